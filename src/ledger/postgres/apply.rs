//! Writing a rule's changes, and sweeping away what has expired.

use deadpool_postgres::Object;
use serde_json::to_string as json;

use super::{
    Result, Retention,
    sql::{Params, execute, facets, name},
};
use crate::{
    ledger::{ROWS_PER_SWEEP, expect_one_row},
    model::{Entry, Time},
    rules::{Change, attempt::End, revocation::Target},
};

pub async fn changes(db: &Object, changes: &[Change]) -> Result<()> {
    let entries =
        changes.iter().filter_map(|change| if let Change::Log(entry) = change { Some(&**entry) } else { None });
    let entries: Vec<&Entry> = entries.collect();
    let others = async {
        for one in changes {
            change(db, one).await?;
        }
        Ok(())
    };
    tokio::try_join!(others, log(db, &entries)).map(drop)
}

/// A batch that is sent again after a commit in doubt adds nothing twice.
async fn log(db: &Object, entries: &[&Entry]) -> Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    let ids: Vec<_> = entries.iter().map(|entry| name(&entry.id)).collect();
    let times: Vec<_> = entries.iter().map(|entry| entry.time.0).collect();
    let searchable: Vec<_> =
        entries.iter().map(|entry| facets(crate::ledger::query::facets_of(entry)).concat()).collect();
    let bodies = entries.iter().map(json).collect::<serde_json::Result<Vec<_>>>()?;
    let sql = "INSERT INTO perpro_log (id, at, facets, body)
               SELECT * FROM unnest($1::BYTEA[], $2::BIGINT[], $3::BYTEA[], $4::TEXT[]) ON CONFLICT (id) DO NOTHING";
    execute(db, sql, &[&ids, &times, &searchable, &bodies]).await.map(drop)
}

async fn change(db: &Object, change: &Change) -> Result<()> {
    match change {
        Change::Log(_) => Ok(()),
        Change::AddDelegation(it) => {
            let sql = "INSERT INTO perpro_delegations (id, owner, agent, ends, exposure, body) VALUES ($1, $2, $3, $4, $5, $6)";
            write(
                db,
                sql,
                &[&name(&it.id), &name(&it.user), &name(&it.agent), &it.ends.0, &json(&it.exposure)?, &json(it)?],
            )
            .await
        }
        Change::SetExposure { delegation_id, from, to } => {
            let sql = "UPDATE perpro_delegations SET exposure = $1 WHERE id = $2 AND exposure = $3";
            write(db, sql, &[&json(to)?, &name(delegation_id), &json(from)?]).await
        }
        Change::AddRecord(it) => {
            let sql = "INSERT INTO perpro_records (backend, owner, key, attempt_id, lease_end, body) VALUES ($1, $2, $3, $4, $5, $6)";
            let [backend, owner, key, attempt_id] =
                [&it.key.backend, &it.key.user, &it.key.key, &it.attempt_id].map(|it| name(it));
            write(db, sql, &[&backend, &owner, &key, &attempt_id, &it.lease_end.0, &json(it)?]).await
        }
        Change::UpdateRecord { record: it, from_attempt } => {
            let sql = "UPDATE perpro_records SET attempt_id = $1, lease_end = $2, settled = $3, body = $4, result = $5
                       WHERE backend = $6 AND attempt_id = $7 AND settled IS NULL";
            let (settled, result) = crate::ledger::stored::settlement(it);
            let [attempt_id, backend, from] = [&it.attempt_id, &it.key.backend, from_attempt].map(|it| name(it));
            write(db, sql, &[&attempt_id, &it.lease_end.0, &settled, &json(it)?, &result, &backend, &from]).await
        }
        Change::DeleteRecord { key, from_attempt } => {
            let sql = "DELETE FROM perpro_records WHERE backend = $1 AND attempt_id = $2 AND settled IS NULL";
            write(db, sql, &[&name(&key.backend), &name(from_attempt)]).await
        }
        Change::EndAttempt { key, end, at } => {
            let sql = "INSERT INTO perpro_ended_attempts (backend, id, replaced, at) VALUES ($1, $2, $3, $4)";
            write(db, sql, &[&name(&key.backend), &name(&key.id), &(*end == End::Replaced), &at.0]).await
        }
        Change::PutMeter { key, meter } => {
            let sql = "INSERT INTO perpro_meters (key, expires, body) VALUES ($1, $2, $3)
                       ON CONFLICT (key) DO UPDATE SET expires = $2, body = $3";
            write(db, sql, &[key, &meter.expires.0, &json(meter)?]).await
        }
        Change::AddApproval(it) => {
            let sql =
                "INSERT INTO perpro_approvals (id, binding, delegation_id, owner, actors, state, expires, body, shown)
                       VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)";
            let [id, delegation_id, owner] = [&it.id, &it.about.delegation_id, &it.about.user.id].map(|it| name(it));
            let actors: Vec<_> = it.about.actors.iter().map(|actor| name(actor)).collect();
            let (body, shown) = (json(&it.about)?, it.shown.as_ref().map(json).transpose()?);
            write(
                db,
                sql,
                &[&id, &it.binding, &delegation_id, &owner, &actors, &it.state.name(), &it.expires.0, &body, &shown],
            )
            .await
        }
        Change::UpdateApproval { approval: it, from } => {
            let sql = "UPDATE perpro_approvals SET state = $1, decider = $2, body = $3, shown = $4 WHERE id = $5 AND state = $6";
            let (body, shown) = (json(&it.about)?, it.shown.as_ref().map(json).transpose()?);
            write(db, sql, &[&it.state.name(), &name(&it.about.decider), &body, &shown, &name(&it.id), &from.name()])
                .await
        }
        Change::EndApprovals { subject, at } => {
            let belongs = match subject.target {
                Target::Token => return Ok(()),
                Target::Delegation => "delegation_id = $2",
                Target::User => "(owner = $2 OR state IN ('approved', 'used') AND decider = $2)",
                Target::Agent => "$2 = ANY (actors)",
            };
            let sql =
                format!("UPDATE perpro_approvals SET expires = $1, shown = NULL WHERE expires > $1 AND {belongs}");
            execute(db, &sql, &[&at.0, &name(&subject.id)]).await.map(drop)
        }
        Change::Revoke(it) => {
            let sql = "INSERT INTO perpro_revocations (target, id, whole_id, at, expires) VALUES ($1, $2, $3, $4, $5)
                       ON CONFLICT (target, id) DO UPDATE SET position = DEFAULT, at = $4, expires = $5";
            write(
                db,
                sql,
                &[&it.subject.target.name(), &name(&it.subject.id), &it.subject.id.as_bytes(), &it.at.0, &it.expires.0],
            )
            .await
        }
        Change::PutKey(it) => {
            let sql = "INSERT INTO perpro_signing_keys (id, algorithm, created, retires, encrypted, material)
                       VALUES ($1, $2, $3, $4, $5, $6)
                       ON CONFLICT (id) DO UPDATE SET retires = $4, encrypted = $5, material = $6";
            write(
                db,
                sql,
                &[&it.id, &it.algorithm, &it.created.0, &it.retires.map(|time| time.0), &it.encrypted, &it.material],
            )
            .await
        }
        Change::DeleteKey(id) => write(db, "DELETE FROM perpro_signing_keys WHERE id = $1", &[id]).await,
        Change::PutNotice(it) => {
            let sql = "INSERT INTO perpro_notices (approval_id, due, body) VALUES ($1, $2, $3)
                       ON CONFLICT (approval_id) DO UPDATE SET due = $2, body = $3";
            write(db, sql, &[&it.approval_id, &it.due.0, &json(it)?]).await
        }
        Change::DeleteNotice(id) => {
            execute(db, "DELETE FROM perpro_notices WHERE approval_id = $1", &[id]).await.map(drop)
        }
        Change::AddSession { hash, session } => {
            let sql = "INSERT INTO perpro_sessions (hash, expires, body) VALUES ($1, $2, $3)";
            write(db, sql, &[hash, &session.expires.0, &json(session)?]).await
        }
        Change::DeleteSession(hash) => {
            execute(db, "DELETE FROM perpro_sessions WHERE hash = $1", &[hash]).await.map(drop)
        }
    }
}

/// Rows that a transaction or another replica's sweep holds are left for the next time.
pub async fn sweep(db: &Object, retention: Retention, now: Time) -> Result<bool> {
    let batch = |table: &str, condition: &str| {
        format!(
            "ctid = ANY (ARRAY(SELECT ctid FROM perpro_{table} WHERE {condition} LIMIT {ROWS_PER_SWEEP} FOR UPDATE SKIP LOCKED))"
        )
    };
    let erase = format!(
        "UPDATE perpro_approvals SET shown = NULL WHERE {}",
        batch("approvals", "shown IS NOT NULL AND expires <= $1")
    );
    let oldest =
        format!("at <= $1 AND position IN (SELECT position FROM perpro_log ORDER BY position LIMIT {ROWS_PER_SWEEP})");
    let mut statements =
        vec![(erase, now), (format!("DELETE FROM perpro_log WHERE {}", batch("log", &oldest)), now - retention.log)];
    for (table, column, before) in retention.expiries(now) {
        statements
            .push((format!("DELETE FROM perpro_{table} WHERE {}", batch(table, &format!("{column} <= $1"))), before));
    }
    let mut more = false;
    for (sql, before) in statements {
        more |= execute(db, &sql, &[&before.0]).await? >= ROWS_PER_SWEEP as u64;
    }
    Ok(more)
}

async fn write(db: &Object, sql: &str, params: Params<'_>) -> Result<()> {
    expect_one_row(execute(db, sql, params).await? as usize, sql)
}
