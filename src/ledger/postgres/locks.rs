//! A rule's locks, as advisory locks.
//!
//! Replicas of different versions share a database, so no lock's number may ever change.

use std::{sync::LazyLock, time::Instant};

use super::{
    connection::Connection,
    execute::{NOW, hash, send, stored_name},
};
use crate::{
    clock::Clock,
    ledger::Result,
    model::Time,
    rules::{Lock, Owner, Rows, attempt::Attempt, revocation::Subject},
};

/// One lock in the database. Transactions take theirs in sorted order, so none can deadlock.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AdvisoryLock {
    pub rank: Rank,
    pub key: i64,
    pub is_shared: bool,
}

/// What a lock is on.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    User,
    Attempt,
    Subject,
    SharedState,
}

impl AdvisoryLock {
    fn exclusive(rank: Rank, kind: &str, name: &[u8]) -> Self {
        Self { rank, key: u128::from_be_bytes(hash(kind, name)) as i64, is_shared: false }
    }

    fn on_subject(subject: &Subject) -> Self {
        let kind = format!("revoked {}", subject.target.name());
        Self::exclusive(Rank::Subject, &kind, subject.id.as_bytes())
    }
}

/// The advisory locks for `locks`, in order. `user` is the stored name of their [`Owner`].
pub fn in_order(locks: &[Lock], user: Option<&[u8]>) -> Vec<AdvisoryLock> {
    let mut advisory = Vec::new();
    for lock in locks {
        match lock {
            Lock::User(_) => {
                advisory.extend(user.map(|user| AdvisoryLock::exclusive(Rank::User, "user", user)));
            }
            Lock::Attempt(key) => {
                let kind = format!("attempt {}", key.backend);
                advisory.push(AdvisoryLock::exclusive(Rank::Attempt, &kind, key.id.as_bytes()));
            }
            Lock::NotRevoked(subject) => {
                advisory
                    .push(AdvisoryLock { is_shared: true, ..AdvisoryLock::on_subject(subject) });
            }
            Lock::Revoking(subject) => {
                advisory.push(AdvisoryLock::on_subject(subject));
                // Revocations commit in the order of their positions, or a replica that follows
                // them could skip one.
                advisory.push(AdvisoryLock::exclusive(Rank::SharedState, "revocations", b""));
            }
            Lock::Shared { kind, name } => {
                advisory.push(AdvisoryLock::exclusive(Rank::SharedState, kind, name.as_bytes()));
            }
        }
    }
    advisory.sort();
    advisory
}

/// Asks to begin, and then as [`take`].
pub async fn begin<'a>(
    db: &'a Connection,
    locks: &[AdvisoryLock],
    clock: &'a dyn Clock,
) -> Result<impl Future<Output = Result<Time>> + use<'a>> {
    let begun = send(db.batch_execute("BEGIN")).await?;
    let locked = take(db, locks, clock).await?;
    Ok(async move {
        begun.await?;
        locked.await
    })
}

/// Asks to take the locks, so that what is sent next runs under them. The answer is the time
/// after that.
pub async fn take<'a>(
    db: &'a Connection,
    locks: &[AdvisoryLock],
    clock: &'a dyn Clock,
) -> Result<impl Future<Output = Result<Time>> + use<'a>> {
    static LOCK: LazyLock<String> = LazyLock::new(|| {
        format!(
            "WITH taken AS MATERIALIZED (
                 SELECT CASE WHEN is_shared THEN pg_advisory_xact_lock_shared(key)
                             ELSE pg_advisory_xact_lock(key) END
                 FROM unnest($1::BIGINT[], $2::BOOLEAN[]) AS wanted (key, is_shared))
             SELECT {NOW} FROM (SELECT count(*) FROM taken) AS done"
        )
    });
    let keys: Vec<i64> = locks.iter().map(|lock| lock.key).collect();
    let sharing: Vec<bool> = locks.iter().map(|lock| lock.is_shared).collect();
    let statement = db.prepare_cached(&LOCK).await?;
    let asked = Instant::now();
    let locked = send(async move { db.query_one(&statement, &[&keys, &sharing]).await }).await?;
    Ok(async move {
        let time = Time(locked.await?.try_get(0)?);
        Ok(clock.given_database_time(time, asked))
    })
}

pub fn owner_of(locks: &[Lock]) -> Option<&Owner> {
    locks.iter().find_map(|lock| match lock {
        Lock::User(owner) => Some(owner),
        _ => None,
    })
}

/// Whether an attempt turns out to be another user's than the one locked, as when it began after
/// its user was looked for.
pub fn has_locked_wrong_user(locks: &[Lock], locked: Option<&[u8]>, rows: &Rows) -> bool {
    match (owner_of(locks), &rows.attempt) {
        (Some(Owner::OfAttempt(_)), Some(Attempt::Current(record))) => {
            locked != Some(&stored_name(&record.key.user))
        }
        _ => false,
    }
}

/// The stored name of the user whose row it is. `None` if there is no such row.
pub async fn find_user(db: &Connection, owner: &Owner) -> Result<Option<Vec<u8>>> {
    let (sql, names) = match owner {
        Owner::Id(user) => return Ok(Some(stored_name(user))),
        Owner::OfAttempt(key) => (
            "SELECT owner FROM perpro_records WHERE backend = $1 AND attempt_id = $2",
            vec![stored_name(&key.backend), stored_name(&key.id)],
        ),
        Owner::OfApproval(id) => {
            ("SELECT owner FROM perpro_approvals WHERE id = $1", vec![stored_name(id)])
        }
        Owner::OfDelegation(id) => {
            ("SELECT owner FROM perpro_delegations WHERE id = $1", vec![stored_name(id)])
        }
    };
    let params: Vec<_> = names.iter().map(|name| name as _).collect();
    let row = db.query_opt(&db.prepare_cached(sql).await?, &params).await?;
    Ok(row.map(|row| row.try_get(0)).transpose()?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::{idempotency::AttemptKey, revocation::Target};

    /// The numbers are the last 8 of the first 16 bytes of `printf 'user:alice' | sha256sum`, and
    /// so on.
    #[test]
    fn locks_keep_their_released_numbers_and_order() {
        let locks = [
            Lock::Shared { kind: "keys", name: String::new() },
            Lock::NotRevoked(Target::Agent.named("bot")),
            Lock::Attempt(AttemptKey { backend: "orders".into(), id: "a1".into() }),
            Lock::User(Owner::Id("alice".into())),
        ];
        let taken = |locks: &[Lock]| -> Vec<String> {
            let describe = |it: &AdvisoryLock| format!("{:016x} {}", it.key, it.is_shared);
            in_order(locks, Some(b"alice")).iter().map(describe).collect()
        };
        assert_eq!(
            taken(&locks),
            [
                "06274f61f1bf9778 false",
                "e36501e178da9122 false",
                "d2abce72bcf630c5 true",
                "1e554dc904ad7b92 false"
            ]
        );
        let revoking = Lock::Revoking(Target::Agent.named("bot"));
        assert_eq!(taken(&[revoking]), ["d2abce72bcf630c5 false", "e9621f2940bea3f4 false"]);
    }
}
