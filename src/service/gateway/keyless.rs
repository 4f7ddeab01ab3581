//! Retries without a key. Stock clients send none, so a call stands for every equal one until its
//! result has been written to a client.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use tokio::time::{Instant, sleep};

use crate::{
    bundle::{ArgumentLimits, Arguments},
    clock::Clock,
    json::fingerprint,
    ledger::{Ledger, Page},
    model::{AuditEntry, Duration, Event, Problem, ProblemType, Session, TokenClaims, Tool},
    rules::{
        Read,
        attempt::Attempt,
        idempotency::{AttemptKey, IdempotencyRecord, RecordKey},
        keyless::{Retire, Retirement},
    },
    service::{
        callers::Caller,
        shared::{HeavyWork, Shared},
    },
    upstream::lock,
};

/// How long a result that reached nobody is kept for a retry.
const UNDELIVERED_LIFE: Duration = Duration::minutes(60);
/// A result is marked as delivered only after it is written, so an equal call waits this long for
/// that mark.
const DELIVERY_TIME: Duration = Duration::seconds(2);
const DELIVERY_POLL: Duration = Duration(10);
const RUNNING_POLL: Duration = Duration(100);
const IN_DOUBT_SHOWN: usize = 100;

/// Finds a call's equal, and knows whether its result was delivered.
pub struct KeylessCalls {
    clock: Arc<dyn Clock>,
    ledger: Ledger,
    heavy_work: HeavyWork,
    limits: ArgumentLimits,
    agents_url: String,
    /// Whether each call on this replica was cancelled, by its [`request_key`].
    cancelled: Mutex<HashMap<(String, String), Weak<AtomicBool>>>,
}

/// A result on its way to a client.
pub struct Delivery {
    ledger: Ledger,
    user: String,
    attempt: AttemptKey,
    cancelled: Arc<AtomicBool>,
}

impl Delivery {
    /// Makes the next equal call a new one, unless the client has said that it no longer listens.
    /// If that is not stored, the next one gets this result again.
    pub fn confirm(self) {
        if !self.cancelled.load(Ordering::Relaxed) {
            let rule = Retire { user: self.user, attempt: self.attempt, why: Retirement::Settled };
            tokio::spawn(async move { self.ledger.run(rule).await });
        }
    }
}

impl KeylessCalls {
    pub(super) fn new(shared: &Shared) -> Self {
        Self {
            clock: Arc::clone(&shared.clock),
            ledger: shared.ledger.clone(),
            heavy_work: shared.heavy_work.clone(),
            limits: shared.config.limits.for_arguments(),
            agents_url: shared.config.link("/agents"),
            cancelled: Mutex::default(),
        }
    }

    /// Returns the id of an equal call that is running, and retires one that is too old. The
    /// decision's own transaction then looks again.
    pub(super) async fn look_back(
        &self,
        claims: &TokenClaims,
        tool: &Tool,
        arguments_json: &str,
    ) -> Result<Option<String>, Problem> {
        let hash = || {
            Some(fingerprint(&tool.id, Arguments::parse(arguments_json, self.limits).json().ok()?))
        };
        let user = &claims.user.id;
        let Some(fingerprint) = self.heavy_work.run(user, arguments_json.len(), hash).await else {
            return Ok(None);
        };
        let key = RecordKey::of_latest(&tool.backend, user, claims.agent(), &fingerprint);
        let deadline = Instant::now() + DELIVERY_TIME.into();
        while Instant::now() < deadline {
            let read = Read::Record { key: key.clone(), max_unknown_outcomes: 0 };
            let Some(record) = self.ledger.read([read]).await?.record else { break };
            let now = self.clock.now();
            let Some(age) = record.settlement.as_ref().map(|settled| now - settled.at) else {
                return Ok(record.is_running(now).then_some(record.attempt_id));
            };
            if age >= UNDELIVERED_LIFE {
                let attempt = key.attempt(&record.attempt_id);
                let rule = Retire { user: user.clone(), attempt, why: Retirement::Settled };
                self.ledger.run(rule).await?;
            }
            sleep(DELIVERY_POLL.into()).await;
        }
        Ok(None)
    }

    /// Returns once the attempt is no longer running, on whichever replica it ran.
    pub(super) async fn wait_for(&self, backend: &str, attempt_id: &str) -> Result<(), Problem> {
        loop {
            // First, since the ledger's clock may be a little behind this one.
            sleep(RUNNING_POLL.into()).await;
            match self.ledger.attempts(backend, vec![attempt_id.to_owned()]).await?.pop() {
                Some((_, Attempt::Current(record))) if record.is_running(self.clock.now()) => {}
                _ => return Ok(()),
            }
        }
    }

    /// A flag that [`Self::cancel`] sets.
    pub(super) fn watch(&self, claims: &TokenClaims, request_id: &str) -> Arc<AtomicBool> {
        let mut all = lock(&self.cancelled);
        all.retain(|_, flag| flag.strong_count() > 0);
        let known = all.entry(request_key(claims, request_id)).or_default();
        // Without sessions, two connections of one client can use the same id at once.
        let flag = known.upgrade().filter(|flag| !flag.load(Ordering::Relaxed)).unwrap_or_default();
        *known = Arc::downgrade(&flag);
        flag
    }

    /// Notes that the client will ignore the answer to a request. The call itself runs on.
    pub fn cancel(&self, claims: &TokenClaims, request_id: &str) {
        let key = request_key(claims, request_id);
        if let Some(flag) = lock(&self.cancelled).get(&key).and_then(Weak::upgrade) {
            flag.store(true, Ordering::Relaxed);
        }
    }

    pub(super) fn delivery(
        &self,
        user: &str,
        attempt: AttemptKey,
        cancelled: Arc<AtomicBool>,
    ) -> Delivery {
        Delivery { ledger: self.ledger.clone(), user: user.to_owned(), attempt, cancelled }
    }

    pub(super) fn in_doubt(&self) -> Problem {
        ProblemType::OutcomeUnknown.because(format!(
            "This call was sent, and it is not known whether it took effect. Check that, and tell \
             the user; do not reword it to try again. If it did not, they can let it run again \
             at {}.",
            self.agents_url
        ))
    }

    /// The user's calls in doubt that keep their equals from running, oldest first.
    pub async fn in_doubt_of(
        &self,
        session: &Caller<Session>,
    ) -> Result<Vec<IdempotencyRecord>, Problem> {
        let mut records = Vec::new();
        let mut page = Page { after: 0, size: 1000 };
        while records.len() < IN_DOUBT_SHOWN {
            let found = self.ledger.unknown_outcomes("", &session.user.id, page).await?;
            let Some(last) = found.last() else { break };
            page.after = last.position;
            records.extend(found.into_iter().map(|it| it.item).filter(|it| it.key.is_latest()));
        }
        records.truncate(IN_DOUBT_SHOWN);
        Ok(records)
    }

    /// Makes the next equal call a new one. Nothing that this one spent is given back.
    pub async fn let_run_again(
        &self,
        session: &Caller<Session>,
        attempt: AttemptKey,
    ) -> Result<(), Problem> {
        let user = session.user.id.clone();
        let entry = AuditEntry {
            by: user.clone(),
            ..session.audit_entry(Event::Completion, self.clock.now())
        };
        let why = Retirement::LetRunAgain(Box::new(entry));
        if self.ledger.run(Retire { user, attempt, why }).await? {
            return Ok(());
        }
        Err(ProblemType::NotFound.because("That call is no longer in doubt, or is not yours."))
    }
}

/// Names a request by its login, or else its delegation: a cancellation may come with a newer
/// token.
fn request_key(claims: &TokenClaims, request_id: &str) -> (String, String) {
    let login = claims.parent_ids.first().filter(|_| claims.is_login());
    (login.unwrap_or(&claims.delegation_id).clone(), request_id.to_owned())
}
