//! Reading the decision log.

use super::{
    callers::{Auditor, Caller},
    shared::{AuditQueue, LongPoll, Shared, Shutdown},
};
use crate::{
    ledger::{Ledger, LogFilter, LogPage, Page},
    model::{Duration, Problem},
};

/// Which part of the log to read.
pub struct LogQuery {
    pub filter: LogFilter,
    pub page: Page,
    /// Start this many matching entries before the end.
    pub last: Option<usize>,
    /// How long to wait for an entry if there is none yet.
    pub wait: Duration,
}

/// Shows operators the decision log.
pub struct DecisionLogReader {
    ledger: Ledger,
    audit_queue: AuditQueue,
    shutdown: Shutdown,
}

impl DecisionLogReader {
    pub(super) fn new(shared: &Shared) -> Self {
        Self {
            ledger: shared.ledger.clone(),
            audit_queue: shared.audit_queue.clone(),
            shutdown: shared.shutdown.clone(),
        }
    }

    pub async fn read(
        &self,
        _auditor: &Caller<Auditor>,
        query: LogQuery,
    ) -> Result<LogPage, Problem> {
        let LogQuery { filter, mut page, last, wait } = query;
        // So that the id in a reply can be looked up straight away.
        self.audit_queue.flush().await;
        if let Some(count) = last {
            page.after = self.ledger.log_tail(filter.clone(), count).await?;
        }
        let poll = LongPoll::new(wait, &self.shutdown);
        loop {
            let found = self.ledger.log(filter.clone(), page).await?;
            let has_news = found.more || !found.entries.is_empty();
            if has_news || !poll.next_look(std::future::pending::<()>()).await {
                return Ok(found);
            }
            page.after = found.cursor;
        }
    }
}
