//! The log's checkpoints, and the removal of their ranges.

use crate::{
    ledger::{
        Error, Lane, Ledger, Page, Result,
        sql::{Dialect, Param, Row, Select, Write, first, name, statement},
    },
    model::Time,
    rules::checkpoint::{NewCheckpoint, StoredCheckpoint},
    seal::Checkpoint,
};

fn select(dialect: Dialect, rest: &str) -> String {
    format!("SELECT position, log_end, body FROM {} {rest}", dialect.table("checkpoints"))
}

pub fn last(dialect: Dialect) -> Select {
    Select {
        statement: statement!(select(dialect, "ORDER BY position DESC LIMIT 1")),
        fill: |found, _, rows| {
            rows.last_checkpoint = first(&found, decode)?;
            Ok(())
        },
    }
}

/// In a copy, a range without entries ends where the one before does.
pub fn add(dialect: Dialect, checkpoint: NewCheckpoint) -> Write {
    let [checkpoints, log] = ["checkpoints", "log"].map(|name| dialect.table(name));
    let sql = format!(
        "INSERT INTO {checkpoints} (position, log_end, latest, key_id, body)
         VALUES ($1, coalesce($2, (SELECT max(position) FROM {log} WHERE id = $3),
                              (SELECT log_end FROM {checkpoints} ORDER BY position DESC LIMIT 1),
                              0),
                 $4, $5, $6)"
    );
    let NewCheckpoint { line, content, log_end } = checkpoint;
    let Checkpoint { number, last_id, latest, key_id, .. } = content;
    Write::new(statement!(
        sql,
        number,
        Param::Integer(log_end),
        name(last_id),
        latest,
        key_id,
        line
    ))
}

pub fn remove_ranges(dialect: Dialect, last: &StoredCheckpoint) -> [Write; 2] {
    [("log", last.log_end), ("checkpoints", last.number)].map(|(table, position)| {
        let sql = format!("DELETE FROM {} WHERE position <= $1", dialect.table(table));
        Write::new(statement!(sql, position))
    })
}

pub fn delete_entries(dialect: Dialect, positions: Vec<i64>) -> Write {
    let among = dialect.is_among("position", "$1");
    let sql = format!("DELETE FROM {} WHERE {among}", dialect.table("log"));
    Write::new(statement!(sql, Param::Integers(positions)))
}

impl Ledger {
    /// The checkpoints whose numbers come after `page.after`.
    pub async fn checkpoints(&self, page: Page) -> Result<Vec<StoredCheckpoint>> {
        let sql = select(self.engine.dialect(), "WHERE position > $1 ORDER BY position LIMIT $2");
        self.find(Lane::Listings, statement!(sql, page.after, page.size), decode).await
    }

    /// The newest checkpoint that claims to be of this key, and to have no entry after `time`.
    pub async fn checkpoint_until(
        &self,
        key_id: &str,
        time: Time,
    ) -> Result<Option<StoredCheckpoint>> {
        let rest = "WHERE key_id = $1 AND latest <= $2 ORDER BY latest DESC, position DESC LIMIT 1";
        let statement = statement!(select(self.engine.dialect(), rest), key_id, time);
        Ok(self.find(Lane::Listings, statement, decode).await?.pop())
    }

    /// The positions in a stretch of the log whose entries repeat an earlier one, as after a commit
    /// in doubt.
    pub async fn repeated_entries(&self, after: i64, end: i64) -> Result<Vec<i64>> {
        let sql = match self.engine.dialect() {
            Dialect::Sqlite => {
                "SELECT position FROM log WHERE position > ? AND position <= ? AND EXISTS
                 (SELECT 1 FROM log AS earlier WHERE earlier.id = log.id
                  AND earlier.position < log.position AND earlier.body = log.body)"
            }
            // An id is unique there.
            Dialect::Postgres => return Ok(Vec::new()),
        };
        self.find(Lane::Listings, statement!(sql, after, end), Row::position).await
    }

    /// The id that the entry at a position is found by. Empty if there is none.
    pub async fn id_at(&self, position: i64) -> Result<String> {
        let sql =
            format!("SELECT id FROM {} WHERE position = $1", self.engine.dialect().table("log"));
        let id = |row: &Row| Ok(row.text(0)?.to_owned());
        Ok(self.find(Lane::Listings, statement!(sql, position), id).await?.concat())
    }

    /// Where the entry with this id stands.
    pub async fn positions_of(&self, id: &str) -> Result<Vec<i64>> {
        let log = self.engine.dialect().table("log");
        let sql = format!("SELECT position FROM {log} WHERE id = $1 ORDER BY position");
        self.find(Lane::Listings, statement!(sql, name(id)), Row::position).await
    }
}

fn decode(row: &Row) -> Result<StoredCheckpoint> {
    // One that was tampered with must still reach a verifier.
    let line = String::from_utf8_lossy(row.bytes(2)?).into_owned();
    Ok(StoredCheckpoint { number: row.integer(0)?, log_end: row.integer(1)?, line })
}

/// From a row of a copy, which has only its line.
pub fn decode_line(row: &Row) -> Result<NewCheckpoint> {
    let line = row.text(0)?.to_owned();
    let content = Checkpoint::read_unchecked(&line);
    let content = content.ok_or_else(|| Error::MalformedRow("it is no checkpoint".into()))?;
    Ok(NewCheckpoint { line, content, log_end: None })
}
