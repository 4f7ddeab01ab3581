//! Exporting the log: each range's entries, and then its checkpoint.

use std::{fmt, str::FromStr};

use super::{
    callers::{Auditor, Caller},
    log_sealer::ENTRIES_PER_RANGE,
    shared::{AuditQueue, LongPoll, Shared, Shutdown},
};
use crate::{
    ledger::{Ledger, Page},
    model::{Duration, Problem},
    rules::checkpoint::StoredCheckpoint,
    seal::{export_line, hash_of},
};

const CHECKPOINTS_PER_PAGE: usize = 500;
const MAY_HAVE_MISSED: &str = "the log no longer holds the cursor's place, as after retention or a \
                               restore, so the export goes on from the oldest entry and may have \
                               missed some";
const NEWLY_SEALED: &str = "the log is now sealed, so the export begins again; only the lines from \
                            here on can be verified";

/// How far an export has come. It names what was last sent and not only its position, which a
/// restore or a copy of the ledger changes.
#[derive(Clone, Default)]
pub enum ExportCursor {
    #[default]
    Start,
    /// Past a checkpoint, and past the position `within` the next range unless that is zero.
    Sealed { number: i64, hash: String, within: i64 },
    /// Past an entry that no checkpoint covered.
    Unsealed { position: i64, id: String },
}

/// Which part of the log to export.
pub struct ExportQuery {
    pub cursor: ExportCursor,
    /// Whether to go on past the last checkpoint. No later checkpoint is sent then.
    pub includes_unsealed: bool,
    /// How long to wait for a line if there is none yet.
    pub wait: Duration,
}

/// The next lines of an export.
#[derive(Default)]
pub struct ExportPage {
    pub lines: Vec<String>,
    pub cursor: ExportCursor,
    pub more: bool,
    /// Set where the lines do not follow on from the cursor.
    pub warning: &'static str,
}

/// Gives auditors the whole log, in the form in which it is sealed.
pub struct LogExporter {
    is_sealing: bool,
    ledger: Ledger,
    audit_queue: AuditQueue,
    shutdown: Shutdown,
}

impl LogExporter {
    pub(super) fn new(shared: &Shared) -> Self {
        Self {
            is_sealing: shared.config.log_seal_key_file.is_some(),
            ledger: shared.ledger.clone(),
            audit_queue: shared.audit_queue.clone(),
            shutdown: shared.shutdown.clone(),
        }
    }

    pub async fn export(
        &self,
        _auditor: &Caller<Auditor>,
        query: ExportQuery,
    ) -> Result<ExportPage, Problem> {
        let ExportQuery { cursor, includes_unsealed, wait } = query;
        let includes_unsealed = includes_unsealed || !self.is_sealing;
        if includes_unsealed {
            self.audit_queue.flush().await;
        }
        let poll = LongPoll::new(wait, &self.shutdown);
        loop {
            let page = self.page(&cursor, includes_unsealed).await?;
            let has_news = page.more || !page.lines.is_empty();
            if has_news || !poll.next_look(std::future::pending::<()>()).await {
                return Ok(page);
            }
        }
    }

    async fn page(
        &self,
        cursor: &ExportCursor,
        includes_unsealed: bool,
    ) -> Result<ExportPage, Problem> {
        let (number, hash, within) = match cursor {
            ExportCursor::Start => (0, "", 0),
            ExportCursor::Sealed { number, hash, within } => (*number, hash.as_str(), *within),
            ExportCursor::Unsealed { .. } if !includes_unsealed => {
                return Ok(restart(NEWLY_SEALED));
            }
            ExportCursor::Unsealed { position, id } => {
                let positions = self.ledger.positions_of(id).await?;
                let found = positions.iter().find(|it| *it == position).or(positions.first());
                let Some(after) = found else { return Ok(restart(MAY_HAVE_MISSED)) };
                return self.unsealed(*after, cursor).await;
            }
        };
        let page = Page { after: number - 1, size: CHECKPOINTS_PER_PAGE };
        let mut checkpoints = self.ledger.checkpoints(page).await?;
        let has_last_sent = checkpoints.first().is_some_and(|it| it.number == number);
        let last_sent = has_last_sent.then(|| checkpoints.remove(0));
        let follows_on = match (&last_sent, checkpoints.first()) {
            _ if number == 0 => true,
            (Some(last_sent), _) => short_hash(last_sent) == hash,
            (None, next) => next.is_some_and(|next| next.number == number + 1),
        };
        if !follows_on {
            return Ok(restart(MAY_HAVE_MISSED));
        }
        let after = within.max(last_sent.map_or(0, |last_sent| last_sent.log_end));
        if !checkpoints.is_empty() {
            self.sealed(after, &checkpoints, cursor).await
        } else if includes_unsealed {
            self.unsealed(after, cursor).await
        } else {
            Ok(ExportPage { cursor: cursor.clone(), ..ExportPage::default() })
        }
    }

    /// As many whole ranges as one page of the log holds. Only one that was added to is split.
    async fn sealed(
        &self,
        after: i64,
        checkpoints: &[StoredCheckpoint],
        cursor: &ExportCursor,
    ) -> Result<ExportPage, Problem> {
        let found = self.ledger.next_entries(Page { after, size: ENTRIES_PER_RANGE }).await?;
        let mut page = ExportPage { cursor: cursor.clone(), more: true, ..ExportPage::default() };
        let oldest = self.ledger.checkpoints(Page { after: 0, size: 1 }).await?;
        if oldest.first().map(|it| it.number) > checkpoints.first().map(|it| it.number) {
            // Retention has just taken some of them.
            return Ok(page);
        }
        let mut entries = found.entries.into_iter().peekable();
        for checkpoint in
            checkpoints.iter().take_while(|it| it.log_end <= found.cursor || !found.more)
        {
            while let Some(entry) = entries.next_if(|entry| entry.position <= checkpoint.log_end) {
                page.lines.push(export_line(&entry.item));
            }
            page.lines.push(export_line(&checkpoint.line));
            let hash = short_hash(checkpoint);
            page.cursor = ExportCursor::Sealed { number: checkpoint.number, hash, within: 0 };
        }
        if page.lines.is_empty() {
            page.lines.extend(entries.map(|entry| export_line(&entry.item)));
            let (number, hash) = match page.cursor {
                ExportCursor::Sealed { number, hash, .. } => (number, hash),
                _ => (0, String::new()),
            };
            page.cursor = ExportCursor::Sealed { number, hash, within: found.cursor };
        }
        Ok(page)
    }

    async fn unsealed(&self, after: i64, cursor: &ExportCursor) -> Result<ExportPage, Problem> {
        let found = self.ledger.next_entries(Page { after, size: ENTRIES_PER_RANGE }).await?;
        let cursor = match found.entries.last() {
            Some(last) => {
                let id = self.ledger.id_at(last.position).await?;
                ExportCursor::Unsealed { position: last.position, id }
            }
            None => cursor.clone(),
        };
        let lines = found.entries.iter().map(|entry| export_line(&entry.item)).collect();
        Ok(ExportPage { lines, cursor, more: found.more, warning: "" })
    }
}

fn restart(warning: &'static str) -> ExportPage {
    ExportPage { more: true, warning, ..ExportPage::default() }
}

fn short_hash(checkpoint: &StoredCheckpoint) -> String {
    hash_of(&checkpoint.line)[..16].to_owned()
}

impl fmt::Display for ExportCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start => Ok(()),
            Self::Sealed { number, hash, within } => {
                write!(f, "checkpoint:{number}:{within}:{hash}")
            }
            Self::Unsealed { position, id } => write!(f, "entry:{position}:{id}"),
        }
    }
}

impl FromStr for ExportCursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let count =
            |text: &str| text.parse().ok().filter(|it| (0..i64::MAX).contains(it)).ok_or(());
        match text.split(':').collect::<Vec<_>>()[..] {
            [""] => Ok(Self::Start),
            ["checkpoint", number, within, hash] => Ok(Self::Sealed {
                number: count(number)?,
                within: count(within)?,
                hash: hash.into(),
            }),
            ["entry", position, ref id @ ..] => {
                Ok(Self::Unsealed { position: count(position)?, id: id.join(":") })
            }
            _ => Err(()),
        }
    }
}
