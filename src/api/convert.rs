//! The values that several services' messages hold.

use crate::{
    ledger::Page,
    model::{Duration, Problem, ProblemType, Time, Tool},
    proto,
    rules::idempotency::Outcome,
};

const DEFAULT_PAGE_SIZE: usize = 50;
const MAX_PAGE_SIZE: usize = 500;

pub fn timestamp(time: Time) -> Option<prost_types::Timestamp> {
    let nanos = time.0.rem_euclid(1000) as i32 * 1_000_000;
    Some(prost_types::Timestamp { seconds: time.seconds(), nanos })
}

pub fn time(timestamp: Option<prost_types::Timestamp>) -> Option<Time> {
    timestamp.map(|timestamp| Time(millis(timestamp.seconds, timestamp.nanos)))
}

pub fn duration(length: Option<prost_types::Duration>) -> Option<Duration> {
    length.map(|length| Duration(millis(length.seconds, length.nanos)))
}

fn millis(seconds: i64, nanos: i32) -> i64 {
    seconds.saturating_mul(1000).saturating_add(i64::from(nanos) / 1_000_000)
}

pub fn outcome(value: i32) -> Result<Outcome, Problem> {
    match proto::Outcome::try_from(value).unwrap_or_default() {
        proto::Outcome::Succeeded => Ok(Outcome::Succeeded),
        proto::Outcome::Failed => Ok(Outcome::Failed),
        proto::Outcome::NotExecuted => Ok(Outcome::NotExecuted),
        proto::Outcome::Unknown => Ok(Outcome::Unknown),
        proto::Outcome::Unspecified => {
            Err(invalid("outcome must be SUCCEEDED, FAILED, NOT_EXECUTED or UNKNOWN."))
        }
    }
}

pub fn tool(tool: &Tool) -> proto::Tool {
    let output_schema_json = tool.output.as_ref().map(|schema| schema.source().to_string());
    proto::Tool {
        backend: tool.backend.clone(),
        name: tool.name.clone(),
        description: tool.description.clone(),
        input_schema_json: tool.input.source().to_string(),
        output_schema_json: output_schema_json.unwrap_or_default(),
        risk: tool.risk.name().into(),
    }
}

pub fn page(size: i32, token: &str) -> Result<Page, Problem> {
    let after = match token.parse() {
        _ if token.is_empty() => 0,
        Ok(after @ 0..) => after,
        _ => return Err(invalid("The page token is not one that an earlier reply gave.")),
    };
    match usize::try_from(size) {
        Err(_) => Err(invalid("page_size cannot be negative.")),
        Ok(0) => Ok(Page { after, size: DEFAULT_PAGE_SIZE }),
        Ok(size) => Ok(Page { after, size: size.min(MAX_PAGE_SIZE) }),
    }
}

/// Empty on the last page.
pub fn page_token(next: Option<i64>) -> String {
    next.map(|position| position.to_string()).unwrap_or_default()
}

pub fn invalid(detail: impl Into<String>) -> Problem {
    ProblemType::InvalidRequest.because(detail)
}
