//! All that a ledger holds, as changes that put it into another. A test holds this list to the
//! tables that the migrations make.

use std::sync::Arc;

use super::{
    approvals, checkpoints, delegations, group_sets, keys, logins, records, revocations,
    task_calls, verdicts,
};
use crate::{
    ledger::{
        Result,
        sql::{Dialect, Row},
    },
    model::AuditLine,
    rules::{Change, attempt::AttemptEnd, idempotency::AttemptKey, one_time::SpentCode},
};

/// One table, for copying.
pub struct Table {
    /// Without the prefix that it has on PostgreSQL.
    pub name: &'static str,
    /// The columns that `restore` reads.
    columns: &'static str,
    /// Whether listings go by its `position`, so that the order of its rows must be kept.
    pub is_ordered: bool,
    pub restore: fn(&Row) -> Result<Change>,
}

pub const TABLES: [Table; 22] = [
    Table {
        name: "signing_keys",
        columns: "id, algorithm, created, retires, encrypted, material",
        is_ordered: false,
        restore: |row| Ok(Change::PutKey(keys::decode(row)?)),
    },
    Table {
        name: "revocations",
        columns: "target, id, at, expires",
        is_ordered: true,
        restore: |row| Ok(Change::Revoke(revocations::decode(row)?)),
    },
    Table {
        name: "delegations",
        columns: "body, exposure, exposed_by",
        is_ordered: true,
        restore: |row| Ok(Change::AddDelegation(delegations::decode(row)?)),
    },
    Table {
        name: "records",
        columns: "body, result",
        is_ordered: true,
        restore: |row| Ok(Change::AddRecord(records::decode(row)?)),
    },
    Table {
        name: "ended_attempts",
        columns: "backend, id, replaced, at",
        is_ordered: false,
        restore: |row| {
            let key = AttemptKey { backend: row.text(0)?.into(), id: row.text(1)?.into() };
            let end = if row.boolean(2)? { AttemptEnd::Replaced } else { AttemptEnd::Released };
            Ok(Change::EndAttempt { key, end, at: row.time(3)? })
        },
    },
    Table {
        name: "meters",
        columns: "key, body",
        is_ordered: false,
        restore: |row| Ok(Change::PutMeter { key: row.text(0)?.into(), meter: row.json(1)? }),
    },
    Table {
        name: "approvals",
        columns: "shown, body, id, binding, state, expires, ended_by",
        is_ordered: true,
        restore: |row| Ok(Change::AddApproval(approvals::decode(row)?)),
    },
    Table {
        name: "notices",
        columns: "body",
        is_ordered: false,
        restore: |row| Ok(Change::PutNotice(row.json(0)?)),
    },
    Table {
        name: "sessions",
        columns: "hash, body",
        is_ordered: false,
        restore: |row| Ok(Change::AddSession { hash: row.text(0)?.into(), session: row.json(1)? }),
    },
    Table {
        name: "group_sets",
        columns: "hash, expires, body",
        is_ordered: false,
        restore: |row| Ok(Change::KeepGroups(group_sets::decode(row)?)),
    },
    Table {
        name: "histories",
        columns: "key, body",
        is_ordered: false,
        restore: |row| Ok(Change::PutHistory { key: row.text(0)?.into(), row: row.json(1)? }),
    },
    Table {
        name: "pauses",
        columns: "body",
        is_ordered: false,
        restore: |row| Ok(Change::PutPause(row.json(0)?)),
    },
    Table {
        name: "verdicts",
        columns: "json_quote(person), approval_id, expires",
        is_ordered: true,
        restore: |row| Ok(Change::PutVerdict(verdicts::decode(row)?)),
    },
    Table {
        name: "standing_approvals",
        columns: "body",
        is_ordered: false,
        restore: |row| Ok(Change::AddStandingApproval(row.json(0)?)),
    },
    Table {
        name: "task_calls",
        columns: "delegation_id, decision_id, fingerprint, at",
        is_ordered: true,
        restore: |row| Ok(Change::AddTaskCall(task_calls::decode(row)?)),
    },
    Table {
        name: "hand_overs",
        columns: "body",
        is_ordered: false,
        restore: |row| Ok(Change::PutHandOver(row.json(0)?)),
    },
    Table {
        name: "offline_grants",
        columns: "body",
        is_ordered: false,
        restore: |row| Ok(Change::AddOfflineGrant(row.json(0)?)),
    },
    Table {
        name: "spent_codes",
        columns: "hash, expires",
        is_ordered: false,
        restore: |row| {
            Ok(Change::SpendCode(SpentCode { hash: row.text(0)?.into(), expires: row.time(1)? }))
        },
    },
    Table {
        name: "logins",
        columns: "body",
        is_ordered: false,
        restore: |row| Ok(Change::PutLogin(row.json(0)?)),
    },
    Table {
        name: "login_tasks",
        columns: "key, delegation_id",
        is_ordered: false,
        restore: |row| Ok(Change::PutLoginTask(logins::decode_task(row)?)),
    },
    Table {
        name: "log",
        columns: "body",
        is_ordered: true,
        restore: |row| Ok(Change::LogLines(Arc::new([AuditLine::stored(row.text(0)?)?]))),
    },
    // After the log, in which each finds the end of its range.
    Table {
        name: "checkpoints",
        columns: "body",
        is_ordered: true,
        restore: |row| Ok(Change::AddCheckpoint(Box::new(checkpoints::decode_line(row)?))),
    },
];

impl Table {
    pub fn columns(&self, dialect: Dialect) -> &'static str {
        match (self.name, dialect) {
            // There, `id` is only the hash of a long one.
            ("revocations", Dialect::Postgres) => "target, whole_id, at, expires",
            ("verdicts", Dialect::Postgres) => "whole_person, approval_id, expires",
            _ => self.columns,
        }
    }

    pub fn count_sql(&self, dialect: Dialect) -> String {
        // SQLite may hold an entry twice after a commit in doubt, and PostgreSQL keeps it once.
        let counted = if self.name == "log" { "DISTINCT id" } else { "*" };
        format!("SELECT count({counted}) FROM {}", dialect.table(self.name))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::ledger::tables::migrations;

    #[test]
    fn every_table_is_copied() {
        let sql = migrations(Dialect::Postgres).concat();
        let created = sql.split("CREATE TABLE perpro_").skip(1);
        let mut created: BTreeSet<_> =
            created.map(|rest| rest.split(' ').next().unwrap()).collect();
        // Each server fills this one from its bundle.
        assert!(created.remove("several_approvers"));
        // And these from the log.
        for index in ["log_segments", "log_postings", "log_tallies"] {
            assert!(created.remove(index));
        }
        assert_eq!(created, TABLES.iter().map(|table| table.name).collect());
    }
}
