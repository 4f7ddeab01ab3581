//! Reading the rows that a rule needs.

use deadpool_postgres::Object;
use serde::de::DeserializeOwned;
use tokio_postgres::Row;

use super::{
    Result,
    sql::{all, name, number, one},
};
use crate::{
    ledger::stored,
    model::Time,
    rules::{
        Needs, Rows,
        approval::Approval,
        attempt::{Attempt, AttemptKey},
        delegation::Delegation,
        idempotency::Record,
        keys::StoredKey,
        revocation::Revocation,
    },
};

pub async fn rows(db: &Object, needs: &Needs, now: Time, mut rows: Rows) -> Result<Rows> {
    // Polled together, these share one round trip.
    let (record, attempt, delegation, meters) = tokio::try_join!(
        record_and_unsettled(db, needs, now),
        async { Ok(if let Some(key) = &needs.attempt { attempt(db, key).await? } else { None }) },
        async {
            let Some(id) = &needs.delegation else { return Ok(None) };
            one(db, "SELECT body, exposure FROM perpro_delegations WHERE id = $1", &[&name(id)], delegation).await
        },
        async {
            if needs.meters.is_empty() {
                return Ok(Vec::new());
            }
            let sql = "SELECT key, body FROM perpro_meters WHERE key = ANY ($1)";
            all(db, sql, &[&needs.meters], |row| Ok((row.try_get(0)?, json(row, 1)?))).await
        },
    )?;
    (rows.record, rows.unsettled) = (rows.record.or(record.0), record.1);
    (rows.attempt, rows.delegation) = (rows.attempt.or(attempt), rows.delegation.or(delegation));
    rows.meters.extend(meters);

    if let Some(id) = &needs.approval {
        let sql = "SELECT body, shown, id, binding, state, expires FROM perpro_approvals WHERE id = $1";
        rows.approval = one(db, sql, &[&name(id)], approval).await?;
    }
    if let Some(binding) = &needs.binding {
        let sql = "SELECT body, shown, id, binding, state, expires FROM perpro_approvals
                   WHERE binding = $1 AND expires > $2 AND state <> 'used'
                   ORDER BY state = 'approved' DESC, position DESC LIMIT 1";
        rows.approval = one(db, sql, &[&binding.hash, &now.0], approval).await?;
        let sql =
            "SELECT delegation_id = $3 FROM perpro_approvals WHERE state = 'pending' AND owner = $1 AND expires > $2";
        let is_own = |row: &Row| Ok(row.try_get::<_, bool>(0)?);
        let pending = all(db, sql, &[&name(&binding.user), &now.0, &name(&binding.delegation_id)], is_own).await?;
        (rows.pending_for_user, rows.pending_in_delegation) =
            (pending.len(), pending.iter().filter(|own| **own).count());
    }
    if !needs.revocations.is_empty() {
        let (targets, ids): (Vec<_>, Vec<_>) =
            needs.revocations.iter().map(|it| (it.target.name(), name(&it.id))).unzip();
        let sql = "SELECT target, whole_id, at, expires FROM perpro_revocations
                   WHERE (target, id) IN (SELECT * FROM unnest($1::TEXT[], $2::BYTEA[]))";
        rows.revocations = all(db, sql, &[&targets, &ids], revocation).await?;
    }
    if needs.keys {
        let sql = "SELECT id, algorithm, created, retires, encrypted, material FROM perpro_signing_keys
                   WHERE retires IS NULL OR retires > $1 ORDER BY retires IS NULL, created, id";
        rows.keys = all(db, sql, &[&now.0], key).await?;
        rows.last_delegation_end = Time(number(db, "SELECT max(ends) FROM perpro_delegations", &[]).await?);
    }
    if needs.due_notices > 0 {
        let sql = "SELECT body FROM perpro_notices WHERE due <= $1 ORDER BY due LIMIT $2";
        rows.notices = all(db, sql, &[&now.0, &(needs.due_notices as i64)], |row| json(row, 0)).await?;
    }
    if let Some(hash) = &needs.session {
        let sql = "SELECT body FROM perpro_sessions WHERE hash = $1 AND expires > $2";
        rows.session = one(db, sql, &[hash, &now.0], |row| json(row, 0)).await?;
    }
    Ok(rows)
}

async fn record_and_unsettled(db: &Object, needs: &Needs, now: Time) -> Result<(Option<Record>, usize)> {
    let Some(key) = &needs.record else { return Ok((None, 0)) };
    let (backend, owner, key, most) =
        (name(&key.backend), name(&key.user), name(&key.key), needs.unsettled_up_to as i64);
    let by_key = "SELECT body, result FROM perpro_records WHERE backend = $1 AND owner = $2 AND key = $3";
    let unknown = "SELECT count(*) FROM (SELECT 1 FROM perpro_records
                   WHERE backend = $1 AND owner = $2 AND settled IS NULL AND lease_end <= $3 LIMIT $4) AS unknown";
    tokio::try_join!(async { one(db, by_key, &[&backend, &owner, &key], record).await }, async {
        Ok(number(db, unknown, &[&backend, &owner, &now.0, &most]).await? as usize)
    },)
}

/// In one statement, so that an attempt which is being replaced is found in one table or the other.
async fn attempt(db: &Object, key: &AttemptKey) -> Result<Option<Attempt>> {
    let sql = "SELECT body, result, NULL FROM perpro_records WHERE backend = $1 AND attempt_id = $2
               UNION ALL SELECT NULL, NULL, replaced FROM perpro_ended_attempts WHERE backend = $1 AND id = $2";
    let read = |row: &Row| match row.try_get(2)? {
        Some(replaced) => Ok(stored::ended_attempt(replaced)),
        None => Ok(Attempt::Current(Box::new(record(row)?))),
    };
    one(db, sql, &[&name(&key.backend), &name(&key.id)], read).await
}

pub fn record(row: &Row) -> Result<Record> {
    stored::record(json(row, 0)?, row.try_get(1)?)
}

pub fn delegation(row: &Row) -> Result<Delegation> {
    Ok(Delegation { exposure: json(row, 1)?, ..json(row, 0)? })
}

pub fn approval(row: &Row) -> Result<Approval> {
    Ok(Approval {
        about: json(row, 0)?,
        shown: row.try_get::<_, Option<&str>>(1)?.map(serde_json::from_str).transpose()?,
        id: stored::text(row.try_get(2)?)?,
        binding: row.try_get(3)?,
        state: stored::state(row.try_get(4)?)?,
        expires: Time(row.try_get(5)?),
    })
}

pub fn revocation(row: &Row) -> Result<Revocation> {
    let subject = stored::target(row.try_get(0)?)?.named(&stored::text(row.try_get(1)?)?);
    Ok(Revocation { subject, at: Time(row.try_get(2)?), expires: Time(row.try_get(3)?) })
}

fn key(row: &Row) -> Result<StoredKey> {
    Ok(StoredKey {
        id: row.try_get(0)?,
        algorithm: row.try_get(1)?,
        created: Time(row.try_get(2)?),
        retires: row.try_get::<_, Option<i64>>(3)?.map(Time),
        encrypted: row.try_get(4)?,
        material: row.try_get(5)?,
    })
}

pub fn json<T: DeserializeOwned>(row: &Row, column: usize) -> Result<T> {
    Ok(serde_json::from_str(row.try_get(column)?)?)
}
