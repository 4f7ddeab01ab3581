//! Selecting entries. The server narrows the search, and the exact test is made here, so that it is
//! the same for a file and for a server of any version.

use std::collections::BTreeSet;

use serde_json::json;

use super::{
    names,
    source::{Admin, read_to_end},
};
use crate::{
    cli::{Failure, Result, output::Output},
    clock::is_id,
    model::{
        AuditEntry, Event, Time, ToolId,
        text::{quote, quote_all},
    },
    proto::ReadLogRequest,
};

// The flags that select log entries, for `log` and `backtest`.
#[derive(clap::Args, Default, PartialEq)]
pub struct Filter {
    /// Only this user's
    #[arg(long)]
    user: Option<String>,
    /// Only this agent's, and those of the agents that it handed a task on to
    #[arg(long)]
    agent: Option<String>,
    /// Only this backend/tool, or backend/* for all of a backend's
    #[arg(long, value_parser = names::tool)]
    tool: Option<String>,
    /// Only this delegation's
    #[arg(long, value_parser = names::id, value_name = "ID")]
    delegation: Option<String>,
    /// Only those of the tasks with this name, or of the delegation with this id
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    /// Only those that this policy decided
    #[arg(long, value_name = "ID")]
    policy: Option<String>,
    /// Nothing older than this: a date in UTC, a time in RFC 3339, or a length of time such as 2h
    #[arg(long, value_parser = names::since, value_name = "TIME")]
    pub since: Option<Time>,
    /// Only what is older than this. A date includes its whole day
    #[arg(long, value_parser = names::until, value_name = "TIME")]
    until: Option<Time>,
}

// The flags that select among all kinds of entry.
#[derive(clap::Args, Default, PartialEq)]
pub struct MoreFilters {
    /// Only this kind of entry
    #[arg(long, value_parser = Event::NAMES)]
    event: Option<String>,
    /// Only this decision or outcome (such as deny), or this problem (such as limit-exceeded)
    #[arg(long, aliases = ["decision", "problem"], value_name = "NAME")]
    #[arg(value_parser = names::result)]
    result: Option<String>,
    /// Only what this operator, approver or user did
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    /// Only the calls that observe mode let through
    #[arg(long)]
    observed: bool,
    /// Only this W3C trace
    #[arg(long, value_parser = names::id, value_name = "ID")]
    trace: Option<String>,
}

impl MoreFilters {
    pub fn decisions() -> Self {
        Self { event: Some(Event::Decision.name().to_owned()), ..Self::default() }
    }
}

/// Tests entries against the flags.
pub struct Matcher {
    filter: Filter,
    more: MoreFilters,
    /// The delegations that `--task` is known to name. Only an exchange has a task's name.
    tasks: BTreeSet<String>,
    /// Whether more of them may begin, so that no exchange may be filtered out before it is seen.
    awaits_tasks: bool,
}

impl Matcher {
    pub fn new(mut filter: Filter, more: MoreFilters) -> Result<Self> {
        if filter.since.zip(filter.until).is_some_and(|(since, until)| until <= since) {
            return Err(Failure::Usage(
                "--until is not after --since, so nothing can match".into(),
            ));
        }
        if let (Some(event), Some(result)) = (given(&more.event), given(&more.result)) {
            let own = names::results_of(event);
            let can_have_problem =
                ["exchange", "decision", "completion", "shadow"].contains(&event);
            if !(own.contains(&result)
                || can_have_problem && names::problems().any(|it| it == result))
            {
                let choices = quote_all(own);
                let why = format!("no {event} has the result {result}; its results are {choices}");
                return Err(Failure::Usage(why));
            }
        }
        let is_other = |flag, only| given(flag).is_some_and(|it| it != only);
        if more.observed && (is_other(&more.result, "allow") || is_other(&more.event, "decision")) {
            let why = "an observed call is a decision with the result allow; to see what would \
                       have stopped it, add --count-by observed";
            return Err(Failure::Usage(why.into()));
        }
        if filter.delegation.is_none() {
            filter.delegation = filter.task.take_if(|task| is_id(task)).map(|id| id.to_lowercase());
        }
        Ok(Self { filter, more, tasks: BTreeSet::new(), awaits_tasks: false })
    }

    /// Looks for the delegations that `--task` names, which may have begun before `--since`.
    pub async fn find_tasks(
        &mut self,
        admin: &mut Admin,
        out: &Output,
        may_begin_later: bool,
    ) -> Result {
        let Some(task) = given(&self.filter.task).map(str::to_owned) else { return Ok(()) };
        let mut request = ReadLogRequest {
            event: Event::Exchange.name().to_owned(),
            containing: vec![format!(r#""task":{}"#, json!(task))],
            ..whole_pages()
        };
        read_to_end(admin, &mut request, out, |text| self.accepts(&text).map(drop)).await?;
        match self.tasks.len() {
            _ if may_begin_later => self.awaits_tasks = true,
            0 => return Err(format!("the log has no task named {}", quote(&task)).into()),
            1 if self.filter.delegation.is_none() => {
                self.filter.delegation = self.tasks.first().cloned()
            }
            _ => {}
        }
        Ok(())
    }

    /// A request that finds all that matches, and perhaps more.
    pub fn request(&self) -> ReadLogRequest {
        let Self { filter, more, .. } = self;
        let text = |flag: &Option<String>| flag.clone().unwrap_or_default();
        if self.awaits_tasks {
            let start_time = filter.since.map(timestamp);
            return ReadLogRequest { user: text(&filter.user), start_time, ..whole_pages() };
        }
        let quoted = [&filter.agent, &filter.policy, &more.by].into_iter().filter_map(given);
        let mut containing: Vec<String> = quoted.map(|name| json!(name).to_string()).collect();
        if more.observed {
            containing.push(r#""observed":"#.to_owned());
        }
        let mut tool = text(&filter.tool);
        if let Some(backend) = tool.strip_suffix("/*") {
            containing.push(format!(r#""tool":"{backend}/"#));
            tool.clear();
        }
        ReadLogRequest {
            user: text(&filter.user),
            tool,
            delegation_id: text(&filter.delegation),
            event: text(&more.event),
            result: text(&more.result),
            trace_id: text(&more.trace),
            start_time: filter.since.map(timestamp),
            end_time: filter.until.map(timestamp),
            containing,
            ..whole_pages()
        }
    }

    pub fn accepts(&mut self, text: &str) -> Result<bool> {
        Ok(self.matches(&AuditEntry::parse(text)?))
    }

    /// Entries must come in the log's order.
    pub fn matches(&mut self, entry: &AuditEntry) -> bool {
        let Self { filter, more, tasks, .. } = self;
        if given(&filter.task) == Some(&entry.task) {
            tasks.insert(entry.delegation_id.clone());
        }
        let is = |flag: &Option<String>, found: &str| given(flag).is_none_or(|it| it == found);
        let is_among =
            |flag: &Option<String>, found: &[String]| found.iter().any(|it| is(flag, it));
        let backend = format!("{}/*", ToolId::parse(&entry.tool).backend);
        entry.event != Event::Unknown
            && is(&filter.user, &entry.user)
            && (is(&filter.agent, &entry.agent) || is_among(&filter.agent, &entry.actors))
            && (is(&filter.tool, &entry.tool) || is(&filter.tool, &backend))
            && is(&filter.delegation, &entry.delegation_id)
            && (given(&filter.task).is_none() || tasks.contains(&entry.delegation_id))
            && (given(&filter.policy).is_none() || is_among(&filter.policy, &entry.policies))
            && filter.since.is_none_or(|since| since <= entry.time)
            && filter.until.is_none_or(|until| entry.time < until)
            && is(&more.event, entry.event.name())
            && (is(&more.result, &entry.result) || is(&more.result, &entry.problem))
            && is(&more.trace, &entry.trace_id)
            && is(&more.by, &entry.by)
            && (!more.observed || !entry.observed.is_empty())
    }
}

/// An empty flag, as from a variable that is not set, selects nothing out.
fn given(flag: &Option<String>) -> Option<&str> {
    flag.as_deref().filter(|text| !text.is_empty())
}

fn whole_pages() -> ReadLogRequest {
    ReadLogRequest { page_size: 500, all_events: true, ..ReadLogRequest::default() }
}

fn timestamp(time: Time) -> prost_types::Timestamp {
    prost_types::Timestamp {
        seconds: time.seconds(),
        nanos: time.0.rem_euclid(1000) as i32 * 1_000_000,
    }
}
