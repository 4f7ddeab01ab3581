//! Finding a task's calls, whether or not they have been filed.

use rusqlite::{Connection, StatementStatus};

use super::{
    execute,
    record_tests::{count, ledger},
};
use crate::{
    ledger::{
        Page,
        sql::{Dialect::Sqlite, Statement},
        tables::task_calls::{self, CALLS_PER_FILING},
    },
    model::Time,
    rules::task::TaskCall,
    testing::Dice,
};

/// Returns the call's position.
fn add(db: &Connection, task: usize) -> i64 {
    let call = TaskCall {
        delegation_id: task.to_string(),
        decision_id: String::new(),
        fingerprint: String::new(),
        time: Time(1),
    };
    execute::write(db, &task_calls::add(Sqlite, call), Time(0)).unwrap();
    db.query_row("SELECT max(position) FROM task_calls", [], |row| row.get(0)).unwrap()
}

fn of_task(task: usize, size: usize) -> Statement {
    task_calls::of_task(Sqlite, &task.to_string(), Page { after: 0, size })
}

#[test]
fn each_call_is_found_once_while_calls_are_filed_and_swept() {
    const TASKS: usize = 5;
    let (db, _dir) = ledger();
    let mut dice = Dice(9457);
    let mut kept = Vec::new();
    for step in 0..40 {
        for _ in 0..dice.below(700) {
            let task = dice.below(TASKS);
            kept.push((add(&db, task), task));
        }
        // The newest go too, as after a step of the clock, so that positions are used again.
        kept.drain(..dice.below(200).min(kept.len()));
        kept.truncate(kept.len().saturating_sub(dice.below(200)));
        let [first, last] = [kept.first(), kept.last()].map(|it| it.map_or(0, |call| call.0));
        let sql = "DELETE FROM task_calls WHERE position NOT BETWEEN ? AND ?";
        db.execute(sql, [first, last]).unwrap();

        for task in 0..TASKS {
            let found = execute::query(&db, &of_task(task, usize::MAX), Time(0)).unwrap();
            let found = found.iter().map(|row| row.position().unwrap());
            let expected = kept.iter().rev().filter(|call| call.1 == task).map(|call| call.0);
            assert!(found.eq(expected), "step {step}");
        }
    }
    assert!(i64::from(count(&db, "filed_task_calls")) > 2 * CALLS_PER_FILING);
    db.execute("DELETE FROM task_calls", []).unwrap();
    assert_eq!(count(&db, "filed_task_calls"), 0);
}

#[test]
fn finding_calls_takes_no_more_steps_among_many() {
    const BUSY: usize = 0;
    const QUIET: usize = 1;
    let (db, _dir) = ledger();
    let sql = "INSERT INTO delegations VALUES (1, ?, 'alice', '', 1, '', '', '')";
    db.execute(sql, [QUIET.to_string()]).unwrap();
    add(&db, QUIET);
    let steps_after = |more_calls: i64| {
        (0..more_calls).for_each(|_| _ = add(&db, BUSY));
        let equal = task_calls::equal(Sqlite, "alice", "", Time(0), 1);
        [of_task(BUSY, 1), of_task(QUIET, 1), equal].map(|statement| {
            assert_eq!(execute::query(&db, &statement, Time(0)).unwrap().len(), 1);
            db.prepare_cached(&statement.sql).unwrap().reset_status(StatementStatus::VmStep)
        })
    };
    assert_eq!(steps_after(2 * CALLS_PER_FILING), steps_after(2 * CALLS_PER_FILING));
}
