//! What is measured: one row for each server and kind of work.

use std::{cell::RefCell, rc::Rc, time::Duration};

use futures_util::future::try_join_all;

use crate::{
    Options, Result,
    ceiling::Ceiling,
    cerbos::Cerbos,
    distance::far_from,
    job::{Callers, Job},
    load::{self, Round, STEADY_RATE, Server},
    opa::Opa,
    pgbench::Pgbench,
    product::{Perpro, Template},
    rule::{History, Rule},
};

const CHANGES_ONLY: &[(&str, &str)] = &[("PERPRO_DECISION_LOG", "changes")];
const SEALED: &[(&str, &str)] = &[("PERPRO_LOG_SEAL_KEY_FILE", "secrets/log-seal.pem")];
const WARM_UP: Duration = Duration::from_secs(1);
/// How many loads run at once to fill a ledger. More requests in flight make larger commits, which
/// fill it sooner.
const FILLING_LOADS: usize = 8;
/// More new tokens than a core can verify in a second.
const TOKENS_A_SECOND: usize = 12_000;

/// One row of the report: a server and the kind of work that it is given.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Row {
    Ceiling,
    Huge,
    Small,
    Changes,
    All,
    Sealed,
    Indexed,
    Opa,
    Cerbos,
    NewTokens,
    OpaUncached,
    Sqlite,
    AuthorizeAlone,
    FullSqlite,
    Postgres,
    FarPostgres,
    Pgbench,
    Path,
    PathRule,
    ThousandPaths,
    TenThousandPaths,
    UserHistory,
    OrderHistory,
    SharedHistory,
    FullSharedHistory,
    BriefSharedHistory,
    PostgresUserHistory,
    PostgresSharedHistory,
}

impl Row {
    pub fn is_perpro(self) -> bool {
        !matches!(
            self,
            Self::Ceiling | Self::Opa | Self::OpaUncached | Self::Cerbos | Self::Pgbench
        )
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Ceiling => "tonic with no work",
            Self::Small => "perpro, 3 tools",
            Self::Huge => "perpro, 2,000 tools",
            Self::Changes => "perpro, reads not logged",
            Self::All => "perpro, every call logged",
            Self::Sealed => "perpro, logged and sealed",
            Self::Indexed => "perpro, logged, with the console",
            Self::Opa => "OPA",
            Self::Cerbos => "Cerbos",
            Self::NewTokens => "perpro, a new token each call",
            Self::OpaUncached => "OPA, no token cache",
            Self::Sqlite => "perpro, durable, SQLite",
            Self::AuthorizeAlone => "perpro, durable, Authorize alone",
            Self::FullSqlite => "perpro, durable, full SQLite",
            Self::Postgres => "perpro, durable, PostgreSQL",
            Self::FarPostgres => "perpro, one user, far PostgreSQL",
            Self::Pgbench => "pgbench -N",
            Self::Path => "a path, with no rule",
            Self::PathRule => "a path rule",
            Self::ThousandPaths => "a path rule, 1,000 paths",
            Self::TenThousandPaths => "a path rule, 10,000 paths",
            Self::UserHistory => "a history for each user",
            Self::OrderHistory => "a history for each order",
            Self::SharedHistory => "a shared history",
            Self::FullSharedHistory => "a shared history, full",
            Self::BriefSharedHistory => "a shared history, every part used",
            Self::PostgresUserHistory => "a history for each user, PostgreSQL",
            Self::PostgresSharedHistory => "a shared history, PostgreSQL",
        }
    }
}

/// The perpro server that issues the tokens for the peers.
pub struct Issuer {
    server: Rc<Perpro>,
    callers: Rc<Callers>,
}

impl Issuer {
    pub async fn start(template: &Rc<Template>) -> Result<Self> {
        let server = Perpro::start(template, Job::LARGE, CHANGES_ONLY).await?;
        let callers = server.callers().await?;
        Ok(Self { server: server.into(), callers: callers.into() })
    }
}

/// What runs the rounds of one row.
pub enum Runner {
    /// One server for all rounds.
    Server(Rc<dyn Server>, Rc<Callers>),
    /// One server for all rounds, and a new token for each call.
    NewTokens(Rc<Perpro>, Rc<Callers>),
    /// A new server for each round, so that its ledger is empty.
    Empty(Rc<Template>, Job),
    Pgbench(Pgbench),
}

/// The figures from one round of one row.
pub struct Sample {
    pub rate: f64,
    pub detail: Option<Detail>,
}

/// The latencies, CPU time and memory of a round. `pgbench` has none.
pub struct Detail {
    pub saturated: Round,
    /// `None` for a job that cannot keep the steady rate.
    pub steady: Option<Round>,
    pub peak_mebibytes: f64,
}

impl Runner {
    /// Starts the row's server and warms it up. Returns `None` if the row needs a program that was
    /// not given.
    pub async fn start(
        row: Row,
        options: &Options,
        template: &Rc<Template>,
        issuer: &Issuer,
    ) -> Result<Option<Self>> {
        let peer = |server: Rc<dyn Server>| Self::Server(server, Rc::clone(&issuer.callers));
        let empty = |job: Job| Self::Empty(Rc::clone(template), job);
        let jwks = issuer.server.jwks().await?;
        let runner = match row {
            Row::Ceiling => {
                // It allows every call, so its answers are not checked.
                let ceiling = Ceiling::start(Rc::clone(&issuer.server)).await?;
                return Ok(Some(peer(Rc::new(ceiling))));
            }
            Row::Small => Self::perpro(template, Job::SMALL, CHANGES_ONLY).await?,
            Row::Huge => Self::perpro(template, Job::HUGE, CHANGES_ONLY).await?,
            Row::Changes => Self::perpro(template, Job::LARGE, CHANGES_ONLY).await?,
            Row::All => Self::perpro(template, Job::LARGE, &[]).await?,
            Row::Sealed => Self::perpro(template, Job::LARGE, SEALED).await?,
            Row::Indexed => Self::perpro(&template.with_console(), Job::LARGE, &[]).await?,
            Row::Opa | Row::OpaUncached => {
                let Some(program) = &options.opa else { return Ok(None) };
                let caches_tokens = row == Row::Opa;
                peer(Rc::new(Opa::start(program, &jwks, caches_tokens).await?))
            }
            Row::Cerbos => {
                let Some(program) = &options.cerbos else { return Ok(None) };
                peer(Rc::new(Cerbos::start(program, &jwks).await?))
            }
            Row::NewTokens => {
                let server = Perpro::start(template, Job::LARGE, &[]).await?;
                let callers =
                    Callers { unused_tokens: Some(RefCell::default()), ..server.callers().await? };
                Self::NewTokens(server.into(), callers.into())
            }
            Row::Sqlite => empty(Job::DURABLE),
            Row::AuthorizeAlone => empty(Job { is_completed: false, ..Job::DURABLE }),
            Row::FullSqlite => Self::perpro(template, Job::DURABLE, &[]).await?,
            Row::Postgres | Row::PostgresUserHistory | Row::PostgresSharedHistory => {
                let Some(url) = &options.postgres else { return Ok(None) };
                let job = match row {
                    Row::PostgresUserHistory => Job::with_history(History::EACH_USER),
                    Row::PostgresSharedHistory => Job::with_history(History::SHARED),
                    _ => Job::DURABLE,
                };
                Self::perpro(template, job, &[("PERPRO_LEDGER", url)]).await?
            }
            Row::FarPostgres => {
                let Some(url) = &options.postgres else { return Ok(None) };
                let job = Job { users: 1, ..Job::DURABLE };
                Self::perpro(template, job, &[("PERPRO_LEDGER", &far_from(url)?)]).await?
            }
            Row::Pgbench => {
                let Some(url) = &options.postgres else { return Ok(None) };
                Self::Pgbench(Pgbench::prepare(url)?)
            }
            Row::Path => Self::perpro(template, Job { paths: 1, ..Job::LARGE }, &[]).await?,
            Row::PathRule => Self::perpro(template, Job::with_path_rule(1), &[]).await?,
            Row::ThousandPaths => Self::perpro(template, Job::with_path_rule(1000), &[]).await?,
            Row::TenThousandPaths => {
                Self::perpro(template, Job::with_path_rule(10_000), &[]).await?
            }
            Row::UserHistory => empty(Job::with_history(History::EACH_USER)),
            Row::OrderHistory => empty(Job::with_history(History::EACH_ORDER)),
            Row::SharedHistory => empty(Job::with_history(History::SHARED)),
            Row::FullSharedHistory => {
                Self::perpro(template, Job::with_history(History::SHARED), &[]).await?
            }
            Row::BriefSharedHistory => empty(Job::with_history(History::SHARED_BRIEFLY)),
        };
        runner.check_answers().await?;
        if let Self::Server(server, callers) = &runner {
            let mut requests = load::saturate(&**server, callers, WARM_UP).await?.requests;
            // The ledger is filled through the API, so that the log and the indexes are as real use
            // would leave them. A record takes two requests.
            let is_full = matches!(row, Row::FullSqlite | Row::FullSharedHistory);
            while is_full && requests < 2 * options.records {
                let loads = (0..FILLING_LOADS).map(|_| load::saturate(&**server, callers, WARM_UP));
                for round in try_join_all(loads).await? {
                    requests += round.requests;
                }
            }
        }
        Ok(Some(runner))
    }

    async fn perpro(template: &Rc<Template>, job: Job, settings: &[(&str, &str)]) -> Result<Self> {
        let server = Perpro::start(template, job, settings).await?;
        let callers = server.callers().await?;
        Ok(Self::Server(Rc::new(server), callers.into()))
    }

    async fn warm_up(&self) -> Result<()> {
        if let Self::Server(server, callers) = self {
            load::saturate(&**server, callers, WARM_UP).await?;
        }
        Ok(())
    }

    pub async fn check_answers(&self) -> Result<()> {
        match self {
            Self::Server(server, callers) => load::check_answers(&**server, callers).await,
            Self::NewTokens(server, callers) => load::check_answers(&**server, callers).await,
            Self::Empty(..) | Self::Pgbench(_) => Ok(()),
        }
    }

    pub async fn round(&self, length: Duration) -> Result<Sample> {
        match self {
            Self::Server(server, callers) => {
                measure(&**server, callers, length, async |_| Ok(())).await
            }
            Self::NewTokens(server, callers) => {
                let refill_tokens = async |count: usize| {
                    let Some(unused) = &callers.unused_tokens else { return Ok(()) };
                    let missing = count.saturating_sub(unused.borrow().len());
                    let tokens = server.exchange(&callers.tokens, missing).await?;
                    unused.borrow_mut().extend(tokens);
                    server.settle(0).await
                };
                measure(&**server, callers, length, refill_tokens).await
            }
            Self::Empty(template, job) => {
                let runner = Self::perpro(template, *job, &[]).await?;
                runner.check_answers().await?;
                if job.rule == Rule::History(History::SHARED_BRIEFLY) {
                    runner.warm_up().await?;
                }
                Box::pin(runner.round(length)).await
            }
            Self::Pgbench(pgbench) => Ok(Sample { rate: pgbench.round(length)?, detail: None }),
        }
    }
}

/// Measures a server at saturation, then at the steady rate. Before each, `prepare` is told how
/// many calls may follow.
async fn measure(
    server: &dyn Server,
    callers: &Rc<Callers>,
    length: Duration,
    prepare: impl AsyncFn(usize) -> Result<()>,
) -> Result<Sample> {
    let seconds = length.as_secs() as usize;
    prepare(TOKENS_A_SECOND * seconds).await?;
    let saturated = load::saturate(server, callers, length).await?;
    prepare(STEADY_RATE as usize * seconds).await?;
    // Many paths take too long for that rate, and one user may not reach it.
    let steady = match callers.job {
        Job { paths: 0 | 1, users: 2.., .. } => {
            // Untimed, so that work which the saturation has left is not counted.
            load::at_steady_rate(server, callers, length / 8).await?;
            Some(load::at_steady_rate(server, callers, length / 2).await?)
        }
        _ => None,
    };
    let peak_mebibytes = server.process().peak_mebibytes()?;
    Ok(Sample { rate: saturated.rate, detail: Some(Detail { saturated, steady, peak_mebibytes }) })
}
