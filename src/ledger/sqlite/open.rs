//! Opening the file: ownership, format and migrations.

use std::{
    fs::{File, TryLockError},
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{
    Connection, OpenFlags, TransactionBehavior, config::DbConfig, functions::FunctionFlags,
};

use crate::{
    files::private,
    ledger::{
        Error, Result,
        sql::Dialect,
        tables::{self, record_keys::key_hash},
    },
};

/// "PPRO", in the file's header.
const APPLICATION_ID: i64 = 0x5050_524f;
pub const BUSY_TIMEOUT: Duration = Duration::from_secs(2);

/// Opens the file and migrates it. Also returns the lock that keeps a second server out for as
/// long as it is held.
pub fn for_writing(path: &Path) -> Result<(Connection, File)> {
    // This tells a first start that was cut short from a file that has lost its content.
    let creating = side_file(path, ".creating");
    if !path.exists() {
        private::open(&creating)?;
    }
    // SQLite gives its side files the permissions of this one.
    private::open(path)?;
    let path = path.canonicalize()?;
    let lock = private::open(&path.with_added_extension("lock"))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Error::InUse,
        TryLockError::Error(error) => error.into(),
    })?;
    if !creating.exists() {
        refuse_empty(&path)?;
    }

    // Through a connection that cannot write, so that a file which is refused stays as it was.
    let format = format_of(&for_reading(&path)?)?;
    let missing = tables::missing_migrations(Dialect::Sqlite, format)?;
    for side in ["", "-wal", "-shm"] {
        private::restrict(&side_file(&path, side))?;
    }

    let mut db = connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    // A larger cache is slower, since SQLite looks through all of it after most commits.
    db.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = FULL;
         PRAGMA fullfsync = ON;
         PRAGMA secure_delete = ON;
         PRAGMA cache_size = -4000;
         PRAGMA temp_store = MEMORY;
         PRAGMA wal_autocheckpoint = 4000;
         PRAGMA journal_size_limit = 67108864;",
    )?;
    if !missing.is_empty() {
        migrate(&mut db, format, missing)?;
    }
    if creating.exists() {
        std::fs::remove_file(creating)?;
    }
    Ok((db, lock))
}

/// Checks that there is a ledger at `path`, without making or changing one.
pub fn require_ledger(path: &Path) -> Result<()> {
    refuse_empty(path)?;
    if format_of(&for_reading(path)?)? == 0 {
        return Err(Error::Unusable("the file holds no ledger".into()));
    }
    Ok(())
}

/// SQLite would take an empty file for a new database, and delete its write-ahead log.
fn refuse_empty(path: &Path) -> Result<()> {
    // SQLite treats a file of one byte as empty too.
    if path.metadata()?.len() > 1 {
        return Ok(());
    }
    Err(Error::Unusable(
        "the file is empty, so all that it held is lost; restore it from a backup, \
         or delete it to start a new ledger"
            .into(),
    ))
}

/// The file whose name is that of the database and then `suffix`.
pub fn side_file(path: &Path, suffix: &str) -> PathBuf {
    let mut file = path.as_os_str().to_owned();
    file.push(suffix);
    file.into()
}

/// Runs all steps or none, so that after a failure the older perpro still opens the file.
fn migrate(db: &mut Connection, from: i64, missing: &[&str]) -> Result<()> {
    let to = from + missing.len() as i64;
    if from > 0 {
        tracing::info!(from, to, "migrating the ledger, which takes longer the larger it is");
    }
    define_key_hash(db)?;
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for migration in missing {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", to)?;
    Ok(transaction.commit()?)
}

/// For migrations alone. If the schema used it, other programs could not write to the file.
fn define_key_hash(db: &Connection) -> Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DIRECTONLY;
    Ok(db.create_scalar_function("key_hash", 3, flags, |call| {
        Ok(key_hash(&call.get::<String>(0)?, &call.get::<String>(1)?, &call.get::<String>(2)?))
    })?)
}

pub fn for_reading(path: &Path) -> Result<Connection> {
    connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
}

fn connect(path: &Path, access: OpenFlags) -> Result<Connection> {
    let db = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    db.busy_timeout(BUSY_TIMEOUT)?;
    db.set_prepared_statement_cache_capacity(128);
    // Otherwise a statement with a `LIMIT ?` is compiled again each time that it is bound.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    Ok(db)
}

fn format_of(db: &Connection) -> Result<i64> {
    let number = |sql: &str| db.query_row(sql, [], |row| row.get::<_, i64>(0));
    let is_empty = number("SELECT count(*) FROM sqlite_schema")? == 0;
    if !is_empty && number("PRAGMA application_id")? != APPLICATION_ID {
        return Err(Error::Unusable("it is a database of another program".into()));
    }
    Ok(number("PRAGMA user_version")?)
}
