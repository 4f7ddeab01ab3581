//! The filters of a list of calls: their form, their links, and the search that they stand for.

use std::ops::Range;

use maud::{Markup, html};

use crate::{
    api::http::pages::{
        Fields,
        links::{CALLS_PATH, with_query},
        reader::Reader,
        text,
    },
    clock::is_id,
    ledger::Order,
    model::{
        ProblemType, Time,
        text::{quote, suggest},
    },
    rules::activity::{CallResult, Facet, FacetKind},
    service::console::Search,
};

/// The fields that are typed, with their labels and an example of each.
const TYPED: [(&str, &str, &str); 8] = [
    ("tool", "Tool", "backend/*"),
    ("agent", "Agent", ""),
    ("user", "User", ""),
    ("policy", "Denying policy", ""),
    ("problem", "Problem", ""),
    ("task", "Task's id", ""),
    ("since", "From (UTC)", "2h, or a date"),
    ("until", "Until (UTC)", ""),
];

/// For a name that a model made up, and that `tool` would trim or take for a pattern.
const EXACT_TOOL: &str = "exact_tool";

/// The address of the calls that have all of `filters`, within `times` if there are any.
pub fn link(reader: &Reader, filters: &[(FacetKind, &str)], times: Option<&Range<Time>>) -> String {
    let parameter = |(kind, name): &(FacetKind, &str)| match kind {
        FacetKind::Backend => (FacetKind::Tool.name(), format!("{name}/*")),
        FacetKind::Tool if *name != name.trim() || name.ends_with("/*") => {
            (EXACT_TOOL, name.to_string())
        }
        kind => (kind.name(), name.to_string()),
    };
    let mut parameters: Vec<_> = filters.iter().map(parameter).collect();
    if let Some(times) = times {
        parameters.extend([("since", times.start.to_string()), ("until", times.end.to_string())]);
    }
    with_query(&reader.link(CALLS_PATH), parameters.iter().map(|(name, it)| (*name, it.as_str())))
}

/// The same list, from another position on.
pub fn next_link(reader: &Reader, query: &Fields, after: i64) -> String {
    let names = ["result"].into_iter().chain(TYPED.map(|(name, _, _)| name));
    let after = after.to_string();
    let given = names.filter_map(|name| Some((name, given(query, name)?)));
    let exact_tool = query.get(EXACT_TOOL).map(|name| (EXACT_TOOL, name));
    with_query(&reader.link(CALLS_PATH), given.chain(exact_tool).chain([("after", after.as_str())]))
}

/// The error says which filter can match nothing.
pub fn search(query: &Fields, now: Time, size: usize) -> Result<Search, String> {
    let mut facets = Vec::from_iter(query.get(EXACT_TOOL).map(|name| FacetKind::Tool.named(name)));
    for kind in [
        FacetKind::Task,
        FacetKind::User,
        FacetKind::Policy,
        FacetKind::Problem,
        FacetKind::Tool,
        FacetKind::Agent,
        FacetKind::Result,
    ] {
        facets.extend(given(query, kind.name()).map(|name| facet(kind, name)).transpose()?);
    }
    let since = given(query, "since").map_or(Ok(Time(0)), |text| Time::parse_start(text, now))?;
    let until = given(query, "until").map_or(Ok(Time::NEVER), |text| Time::parse_end(text, now))?;
    if until <= since {
        return Err("\"Until\" is not after \"From\"".into());
    }
    let after = query.page("after", size).after;
    Ok(Search { facets, times: since..until, order: Order::NewestFirst, after, size })
}

fn facet(kind: FacetKind, name: &str) -> Result<Facet, String> {
    let among = |known: Vec<&str>| match known.contains(&name) {
        true => Ok(kind.named(name)),
        false => Err(format!("{} is no {}; {}", quote(name), kind.name(), suggest(name, known))),
    };
    match (kind, name.strip_suffix("/*")) {
        (FacetKind::Result, _) => among(CallResult::ALL.map(CallResult::name).into()),
        (FacetKind::Problem, _) => among(ProblemType::ALL.iter().map(|it| it.name()).collect()),
        (FacetKind::Task, _) if !is_id(name) => Err("A task's id is 32 hexadecimal digits".into()),
        (FacetKind::Task, _) => Ok(kind.named(&name.to_lowercase())),
        (FacetKind::Tool, Some(backend)) => Ok(FacetKind::Backend.named(backend)),
        (FacetKind::Tool, None) if !name.contains('/') => {
            Err("Write a tool as backend/tool, or backend/* for all of a backend's".into())
        }
        _ => Ok(kind.named(name)),
    }
}

fn given<'a>(query: &'a Fields, name: &str) -> Option<&'a str> {
    query.get(name).map(str::trim).filter(|value| !value.is_empty())
}

pub fn form(reader: &Reader, query: &Fields) -> Markup {
    html! {
        form.filter method="get" action=(reader.link(CALLS_PATH)) role="search" {
            @if let Some(tool) = query.get(EXACT_TOOL) {
                p { "Only the tool " (text::given(tool)) }
            }
            div {
                label for="result" { "Result" }
                select #result name="result" {
                    option value="" { "Any" }
                    @for result in CallResult::ALL {
                        option value=(result.name())
                            selected[given(query, "result") == Some(result.name())] {
                            (label(result))
                        }
                    }
                }
            }
            @for (name, label, example) in TYPED {
                div {
                    label for=(name) { (label) }
                    input id=(name) name=(name) value=[given(query, name)] placeholder=(example)
                        autocapitalize="none" spellcheck="false";
                }
            }
            button { "Filter" }
        }
    }
}

pub fn label(result: CallResult) -> &'static str {
    match result {
        CallResult::Allowed => "Allowed",
        CallResult::Retried => "Retried",
        CallResult::Held => "Held",
        CallResult::Observed => "Observed",
        CallResult::Denied => "Denied",
    }
}
