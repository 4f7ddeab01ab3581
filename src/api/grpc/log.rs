//! The requests of `AdminService` for the decision log.

use super::convert::{duration, invalid, page, time};
use crate::{
    ledger::LogFilter,
    model::Problem,
    proto,
    service::{ExportQuery, LogQuery},
};

const MAX_CONTAINED_TEXTS: usize = 8;

pub fn query(message: proto::ReadLogRequest) -> Result<LogQuery, Problem> {
    let texts = &message.containing;
    if texts.len() > MAX_CONTAINED_TEXTS || texts.iter().any(|text| text.contains('\0')) {
        return Err(invalid("containing takes at most 8 texts, and none with a NUL."));
    }
    let last = match usize::try_from(message.last) {
        Ok(last @ 1..) if message.cursor.is_empty() => Some(last),
        _ => None,
    };
    let filter = LogFilter {
        id: message.id.trim_start_matches("urn:perpro:decision:").to_owned(),
        user: message.user,
        agent: message.agent,
        tool: message.tool,
        delegation_id: message.delegation_id,
        event: message.event,
        result: message.result,
        trace_id: message.trace_id,
        since: time(message.start_time).unwrap_or_default(),
        until: time(message.end_time),
        containing: message.containing,
        has_all_events: message.all_events,
    };
    let page = page(message.page_size, &message.cursor)?;
    Ok(LogQuery { filter, page, last, wait: duration(message.wait).unwrap_or_default() })
}

pub fn export_query(message: proto::ExportLogRequest) -> Result<ExportQuery, Problem> {
    let cursor = message.cursor.parse();
    Ok(ExportQuery {
        cursor: cursor
            .map_err(|()| invalid("The cursor is not one that an earlier export gave."))?,
        includes_unsealed: message.include_unsealed,
        wait: duration(message.wait).unwrap_or_default(),
    })
}
