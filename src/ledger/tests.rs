//! What every engine promises a rule. The use cases' tests cover the rest of the SQL.

use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};

use super::*;
use crate::{
    model::Duration,
    rules::{
        Lock, Owner,
        idempotency::RecordKey,
        one_time::SpentCode,
        spending::{Charge, Charges, Usage},
    },
    testing::{
        Engine, ManualClock, connect_to_postgres, empty_postgres, on_each_engine, on_postgres,
    },
};

on_each_engine!(
    a_meter_is_written_only_if_it_is_as_it_was_read,
    a_meter_is_kept_for_as_long_as_an_ended_delegation,
    a_historys_row_is_written_only_if_it_is_as_it_was_read,
    users_who_share_a_lock_lose_no_update,
    a_rule_that_panics_fails_alone,
    one_users_rules_each_see_what_those_before_them_did,
    an_update_that_finds_another_state_commits_nothing,
);

const METER: &str = "shared";

async fn open(engine: Engine) -> (Ledger, tempfile::TempDir) {
    match engine {
        Engine::Sqlite => open_at("sqlite:perpro.db").await,
        Engine::Postgres => open_at(&empty_postgres().await).await,
    }
}

async fn open_at(setting: &str) -> (Ledger, tempfile::TempDir) {
    let dir = tempfile::TempDir::new().unwrap();
    let location = Location::parse(setting, dir.path(), &|_| None).unwrap();
    let clock = Arc::new(ManualClock::default());
    let timeout = std::time::Duration::from_secs(60);
    let settings = Settings { connections: 8, timeout, max_entry_bytes: 16 << 10 };
    (Ledger::open(&location, settings, clock).await.unwrap(), dir)
}

fn read_meter() -> Vec<Read> {
    vec![Read::Meters(vec![METER.into()])]
}

/// The changes that add one to the meter in `rows`.
fn add_one(rows: Rows) -> Vec<Change> {
    add_one_until(Time::NEVER, rows)
}

fn add_one_until(expires: Time, rows: Rows) -> Vec<Change> {
    let mut charges = Charges::default();
    charges.add(Charge {
        meter: METER.into(),
        shared_with: Vec::new(),
        argument: None,
        amount: 1.into(),
        max: 1000.into(),
        window: None,
    });
    let mut changes = Vec::new();
    charges.spend(rows.meters, Time(0), expires, &mut changes);
    changes
}

fn spent(rows: &Rows) -> String {
    let meters = vec![METER.into()];
    let usage = Usage { tools: Vec::new(), argument: None, max: 0.into(), window: None, meters };
    usage.spent(&rows.meters, Time(0)).to_string()
}

async fn total(ledger: &Ledger) -> String {
    spent(&ledger.read(read_meter()).await.unwrap())
}

async fn a_meter_is_written_only_if_it_is_as_it_was_read(engine: Engine) {
    let (ledger, _dir) = open(engine).await;
    // While the meter is absent, once it exists, and when its expiry moves.
    for (expected, expires) in [("1", Time(1)), ("2", Time(1)), ("3", Time::NEVER)] {
        let first = add_one_until(expires, ledger.read(read_meter()).await.unwrap());
        let mut stale = add_one_until(expires, ledger.read(read_meter()).await.unwrap());
        stale.insert(0, Change::PutMeter { key: "beside".into(), meter: Meter::default() });
        ledger.run(first).await.unwrap();
        assert!(ledger.run(stale).await.is_err());
        let rows = ledger.read(read_meter()).await.unwrap();
        assert_eq!(spent(&rows), expected);
        assert!(rows.meters[METER].stored_expiry >= expires);
        assert!(
            ledger.read([Read::Meters(vec!["beside".into()])]).await.unwrap().meters.is_empty()
        );
    }
}

async fn a_meter_is_kept_for_as_long_as_an_ended_delegation(engine: Engine) {
    let (ledger, _dir) = open(engine).await;
    let ended = ledger.clock.now() - Duration::minutes(10);
    ledger.run(add_one_until(ended, Rows::default())).await.unwrap();

    for (records, expected) in [(Duration::minutes(10), "1"), (Duration::minutes(9), "0")] {
        ledger.sweep(Retention { records, log: records, is_log_sealed: false }).await.unwrap();
        assert_eq!(total(&ledger).await, expected);
    }
}

async fn a_historys_row_is_written_only_if_it_is_as_it_was_read(engine: Engine) {
    let (ledger, _dir) = open(engine).await;
    let read = async || {
        let mut rows = ledger.read([Read::Histories(vec!["row".into()])]).await.unwrap();
        rows.histories.remove("row").unwrap_or_default()
    };
    // While the row is absent, once it exists, and when its expiry moves.
    for version in [1, 2, 3] {
        let mut row = read().await;
        if version == 3 {
            row.stored_expiry = Time::NEVER;
        }
        let put = || vec![Change::PutHistory { key: "row".into(), row: row.clone() }];
        ledger.run(put()).await.unwrap();
        assert!(ledger.run(put()).await.is_err());
        assert_eq!(read().await.version, version);
    }
}

/// Counts one call of a user on the meter that all users share.
struct CountCall {
    user: String,
}

impl Rule for CountCall {
    type Reply = ();

    fn locks(&self) -> Vec<Lock> {
        vec![
            Lock::Shared { kind: "meter", name: METER.into() },
            Lock::User(Owner::Id(self.user.clone())),
        ]
    }

    fn reads(&self) -> Vec<Read> {
        read_meter()
    }

    fn decide(self, rows: Rows, _now: Time, changes: &mut Vec<Change>) {
        changes.extend(add_one(rows));
        assert_ne!(self.user, "panics");
    }
}

async fn users_who_share_a_lock_lose_no_update(engine: Engine) {
    let (ledger, _dir) = open(engine).await;
    let calls = (0..64).map(|number| ledger.run(CountCall { user: format!("user{number}") }));
    try_join_all(calls).await.unwrap();
    assert_eq!(total(&ledger).await, "64");
}

async fn a_rule_that_panics_fails_alone(engine: Engine) {
    let (ledger, _dir) = open(engine).await;
    let calls = ["alice", "panics", "bob"].map(|user| ledger.run(CountCall { user: user.into() }));
    let replies = join_all(calls).await;
    assert!(matches!(replies[..], [Ok(()), Err(Error::RulePanicked), Ok(())]), "{replies:?}");
    assert_eq!(total(&ledger).await, "2");
}

/// Counts one call of alice's, and spends a code unless it has been spent.
struct SpendCode {
    number: usize,
}

impl SpendCode {
    const CODES: usize = 7;

    fn hash(&self) -> String {
        (self.number % Self::CODES).to_string()
    }

    fn panics(&self) -> bool {
        self.number % 25 == 24
    }
}

impl Rule for SpendCode {
    /// The meter as it found it, and whether it spent the code.
    type Reply = (String, bool);

    fn locks(&self) -> Vec<Lock> {
        vec![Lock::User(Owner::Id("alice".into()))]
    }

    fn reads(&self) -> Vec<Read> {
        match self.number % 3 {
            0 => read_meter(),
            1 => vec![Read::SpentCode(self.hash())],
            _ => Vec::new(),
        }
    }

    fn further_locks(&self, _rows: &Rows) -> Vec<Lock> {
        let lock = || Lock::Shared { kind: "code", name: self.hash() };
        self.number.is_multiple_of(10).then(lock).into_iter().collect()
    }

    /// Whatever it has not read at first.
    fn further_reads(&mut self, _rows: &Rows, _now: Time) -> Vec<Read> {
        let mut reads = if self.number.is_multiple_of(3) { Vec::new() } else { read_meter() };
        reads.extend((self.number % 3 != 1).then(|| Read::SpentCode(self.hash())));
        reads
    }

    fn decide(self, rows: Rows, _now: Time, changes: &mut Vec<Change>) -> Self::Reply {
        let reply = (spent(&rows), !rows.is_code_spent);
        if !rows.is_code_spent {
            changes.push(Change::SpendCode(SpentCode { hash: self.hash(), expires: Time::NEVER }));
        }
        changes.extend(add_one(rows));
        assert!(!self.panics());
        reply
    }
}

async fn one_users_rules_each_see_what_those_before_them_did(engine: Engine) {
    let (ledger, _dir) = open(engine).await;
    let calls = (0..200).map(|number| ledger.run(SpendCode { number }));
    let replies = join_all(calls).await;
    let (replies, failures): (Vec<_>, Vec<_>) = replies.into_iter().partition(Result::is_ok);
    assert!(
        failures.len() == 8 && failures.iter().all(|it| matches!(it, Err(Error::RulePanicked)))
    );

    let (totals, has_spent): (Vec<String>, Vec<bool>) = replies.into_iter().flatten().unzip();
    let mut totals: Vec<usize> = totals.iter().map(|total| total.parse().unwrap()).collect();
    totals.sort();
    assert_eq!(totals, Vec::from_iter(0..192));
    assert_eq!(has_spent.into_iter().filter(|it| *it).count(), SpendCode::CODES);
    assert_eq!(total(&ledger).await, "192");
}

async fn an_update_that_finds_another_state_commits_nothing(engine: Engine) {
    let (ledger, _dir) = open(engine).await;
    let mut changes = add_one(Rows::default());
    let key = RecordKey::given("orders", "alice", "key");
    changes.push(Change::DeleteRecord { key, from_attempt: "absent".into() });
    assert!(matches!(ledger.run(changes).await, Err(Error::Conflict { .. })));
    assert_eq!(total(&ledger).await, "0");
}

/// A user's rule that changes nothing.
struct ReadMeter {
    user: &'static str,
    key: &'static str,
    is_read_first: bool,
}

impl Rule for ReadMeter {
    type Reply = ();

    fn locks(&self) -> Vec<Lock> {
        vec![Lock::User(Owner::Id(self.user.into()))]
    }

    fn reads(&self) -> Vec<Read> {
        self.is_read_first.then(|| Read::Meters(vec![self.key.into()])).into_iter().collect()
    }

    fn further_reads(&mut self, _rows: &Rows, _now: Time) -> Vec<Read> {
        vec![Read::Meters(vec![self.key.into()])]
    }

    fn decide(self, _rows: Rows, _now: Time, _changes: &mut Vec<Change>) {}
}

#[tokio::test]
#[ignore = "needs a PostgreSQL server in PERPRO_TEST_POSTGRES"]
async fn in_a_group_a_damaged_meter_fails_only_the_rules_that_read_it() {
    let url = empty_postgres().await;
    let (ledger, _dir) = open_at(&url).await;
    on_postgres(&url, "INSERT INTO perpro_meters VALUES ('damaged', 0, 'no JSON')").await;

    for is_read_first in [true, false] {
        let meters = ["whole", "damaged"].repeat(10);
        let calls =
            meters.iter().map(|key| ledger.run(ReadMeter { user: "alice", key, is_read_first }));
        let replies = join_all(calls).await;

        for pair in replies.chunks(2) {
            assert!(matches!(pair, [Ok(()), Err(Error::MalformedRow(_))]), "{pair:?}");
        }
    }
}

#[tokio::test]
#[ignore = "needs a PostgreSQL server in PERPRO_TEST_POSTGRES"]
async fn a_busy_users_next_group_waits_for_its_lock_in_the_database() {
    // Counts the connections that wait for a user's lock, whose holder waits for `blocker`.
    const NEXT_IN_LINE: &str = "SELECT count(*) FROM pg_locks AS next, pg_locks AS running
        WHERE NOT next.granted AND next.locktype = 'advisory' AND NOT running.granted
        AND running.pid = ANY (pg_blocking_pids(next.pid))
        AND pg_backend_pid() = ANY (pg_blocking_pids(running.pid))";
    let url = empty_postgres().await;
    let (ledger, _dir) = open_at(&url).await;
    let read = |user| ledger.run(ReadMeter { user, key: METER, is_read_first: true });
    // Only a connection that is open already can be spared.
    try_join_all(["busy", "other"].map(read)).await.unwrap();

    let blocker = connect_to_postgres(&url).await;
    blocker.batch_execute("BEGIN; LOCK perpro_meters").await.unwrap();
    let let_go = async {
        while blocker.query_one(NEXT_IN_LINE, &[]).await.unwrap().get::<_, i64>(0) == 0 {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        blocker.batch_execute("ROLLBACK").await.unwrap();
        Ok(())
    };
    tokio::try_join!(try_join_all(["busy"; 16].map(read)), let_go).unwrap();
}

#[tokio::test]
async fn calls_that_come_one_at_a_time_keep_the_write_ahead_log_short() {
    let (ledger, dir) = open(Engine::Sqlite).await;
    for _ in 0..1000 {
        ledger.run(CountCall { user: "alice".into() }).await.unwrap();
    }
    let pages = dir.path().join("perpro.db-wal").metadata().unwrap().len() / 4096;
    assert!(pages < 700, "{pages} pages");
    assert_eq!(total(&ledger).await, "1000");
}
