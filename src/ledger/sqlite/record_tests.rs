//! Finding records through the two tables of key hashes.

use std::collections::HashMap;

use rusqlite::{Connection, StatementStatus, params};
use serde_json::json;

use super::{execute, open};
use crate::{
    ledger::{
        Result,
        sql::{Dialect, Select, Write},
        tables::{
            self,
            record_keys::{self, RANGES, RECORDS_PER_FILING, key_hash},
        },
    },
    model::Time,
    rules::{
        Change, Read, Rows,
        idempotency::{IdempotencyRecord, RecordKey},
    },
    testing::Dice,
};

fn finding(key: &RecordKey) -> Vec<Select> {
    let read = Read::Record { key: key.clone(), max_unknown_outcomes: 1 };
    tables::selects(Dialect::Sqlite, vec![read])
}

fn adding(record: &IdempotencyRecord) -> Write {
    let change = Change::AddRecord(record.clone());
    tables::writes(Dialect::Sqlite, vec![change], usize::MAX).unwrap().statements.remove(0)
}

fn add(db: &Connection, record: &IdempotencyRecord) -> Result<()> {
    execute::write(db, &adding(record), Time(0))
}

fn file(db: &Connection, range: i64) {
    for statement in record_keys::file(range) {
        execute::execute(db, &statement, Time(0)).unwrap();
    }
}

pub fn ledger() -> (Connection, tempfile::TempDir) {
    let dir = tempfile::TempDir::new().unwrap();
    let (db, _lock) = open::for_writing(&dir.path().join("perpro.db")).unwrap();
    db.execute_batch("PRAGMA synchronous = OFF").unwrap();
    (db, dir)
}

fn key(number: usize) -> RecordKey {
    RecordKey::given(
        ["orders", "mail"][number % 2],
        ["alice", "bob"][number / 2 % 2],
        &(number / 4).to_string(),
    )
}

fn record(key: &RecordKey, attempt_id: &str) -> IdempotencyRecord {
    let body = json!({
        "key": key, "agent": "", "delegation_id": "", "tool": "", "fingerprint": "", "scope": "",
        "labels": [], "repeatable": false, "lease": "1m", "attempt_id": attempt_id,
        "decision_id": "", "started": 0, "lease_end": 0, "taken_over": false, "spent": [],
    });
    serde_json::from_value(body).unwrap()
}

fn attempt_of(db: &Connection, key: &RecordKey) -> Option<String> {
    let mut rows = Rows::default();
    execute::load(db, finding(key), Time(0), &mut rows).unwrap();
    rows.record.map(|record| record.attempt_id)
}

pub fn count(db: &Connection, table: &str) -> u32 {
    db.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
}

fn file_all(db: &Connection) {
    (0..RANGES).for_each(|range| file(db, range));
}

#[test]
fn records_are_found_as_in_a_map_while_their_keys_are_filed() {
    let (db, _dir) = ledger();
    let mut dice = Dice(8693);
    let mut map = HashMap::new();
    for step in 0..4000 {
        let key = key(dice.below(1000));
        assert_eq!(attempt_of(&db, &key).as_ref(), map.get(&key), "step {step}");
        match map.remove(&key) {
            Some(id) => {
                assert_eq!(db.execute("DELETE FROM records WHERE attempt_id = ?", [id]), Ok(1))
            }
            None => {
                add(&db, &record(&key, &step.to_string())).unwrap();
                map.insert(key, step.to_string());
            }
        }
        if dice.below(4) == 0 {
            file(&db, dice.below(RANGES as usize) as i64);
        }
    }
    let new = count(&db, "new_keys");
    let filed = count(&db, "filed_keys");
    assert!(new > 100 && filed > 100, "{new} new and {filed} filed");
    assert_eq!((new + filed) as usize, map.len());
}

#[test]
fn adding_records_files_every_range_in_turn() {
    let (db, _dir) = ledger();
    (0..2000).for_each(|number| add(&db, &record(&key(number), &number.to_string())).unwrap());
    // Each step skips to the position before a filing, which saves adding the records between.
    for turn in 100..100 + RANGES {
        let sql = "INSERT INTO records VALUES (?1, -1, '', '', ?1, ?1, 0, NULL, '', NULL)";
        db.execute(sql, [turn * RECORDS_PER_FILING - 1]).unwrap();
        add(&db, &record(&key(2000 + turn as usize), &format!("turn {turn}"))).unwrap();
    }
    assert_eq!(count(&db, "filed_keys WHERE position <= 2000"), 2000);
}

#[test]
fn a_second_record_for_a_key_is_refused_before_and_after_filing() {
    let (db, _dir) = ledger();
    add(&db, &record(&key(0), "first")).unwrap();
    for table in ["new_keys", "filed_keys"] {
        assert_eq!(count(&db, table), 1);
        let error = add(&db, &record(&key(0), "second")).unwrap_err();
        assert_eq!(error.to_string(), "a key may have only one record");
        assert_eq!(
            (attempt_of(&db, &key(0)).unwrap().as_str(), count(&db, "records")),
            ("first", 1)
        );
        file_all(&db);
    }
}

#[test]
fn keys_that_share_a_hash_stay_apart() {
    let (db, _dir) = ledger();
    let ours = key(0);
    let hash = key_hash(&ours.backend, &ours.user, &ours.key);
    for other in [key(1), key(2), key(4)] {
        let id = format!("{other:?}");
        let sql = "INSERT INTO records VALUES (NULL, ?, ?, ?, ?, ?, 0, NULL, ?, NULL)";
        let body = serde_json::to_string(&record(&other, &id)).unwrap();
        db.execute(sql, params![hash, other.backend, other.user, other.key, id, body]).unwrap();
    }
    assert_eq!(attempt_of(&db, &ours), None);
    add(&db, &record(&ours, "ours")).unwrap();
    db.execute("DELETE FROM records WHERE backend = 'mail'", []).unwrap();
    assert_eq!((attempt_of(&db, &ours).as_deref(), count(&db, "record_keys")), (Some("ours"), 3));
}

#[test]
fn adding_and_finding_take_no_more_steps_among_many() {
    let (db, _dir) = ledger();
    let statements = [adding(&record(&key(0), "")).statement, finding(&key(0)).remove(0).statement];
    let steps_of =
        |sql: &str| db.prepare_cached(sql).unwrap().reset_status(StatementStatus::VmStep);
    let steps = || statements.each_ref().map(|statement| steps_of(&statement.sql));
    let steps_of_each = (0..1000).map(|number| {
        assert_eq!(attempt_of(&db, &key(number)), None);
        add(&db, &record(&key(number), &number.to_string())).unwrap();
        steps()
    });
    let most = steps_of_each.flatten().max().unwrap();
    assert!((1..200).contains(&most), "{most} steps");
}
