//! A tool as the platform graded it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Duration, Labels, text};
use crate::json::{Formats, Json, Schema, Selection, Selector};

/// The most people that one call can be made to need.
pub const MAX_APPROVERS: usize = 20;
pub const DEFAULT_LEASE: Duration = Duration::seconds(60);
/// The scope of a tool that the bundle lacks. No declared tool can have it.
pub const NO_SCOPE: &str = "";
/// For one place in a summary.
const MAX_VALUE_CHARS: usize = 200;

/// How much harm a call of a tool can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Risk {
    Read,
    Write,
    Irreversible,
}

impl Risk {
    pub const ALL: [Self; 3] = [Self::Read, Self::Write, Self::Irreversible];

    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Irreversible => "irreversible",
        }
    }
}

/// A tool, as its backend's file declares it.
pub struct Tool {
    /// `backend/name`.
    pub id: String,
    pub backend: String,
    pub name: String,
    pub description: String,
    /// What MCP clients are shown. Nothing is decided from these two.
    pub title: Option<String>,
    pub annotations: Option<serde_json::Map<String, serde_json::Value>>,
    /// The hash that its upstream's definition of it must have.
    pub upstream_sha256: Option<String>,
    pub scope: String,
    pub risk: Risk,
    pub always_needs_approval: bool,
    /// How many people must agree to a call that is held.
    pub approvers: usize,
    /// How long an approver may allow calls like a held one.
    pub standing_approval: Option<Duration>,
    pub repeatable: bool,
    /// How long an equal call under another key needs approval.
    pub repeat_window: Option<Duration>,
    pub lease: Duration,
    pub labels: Labels,
    pub destinations: Option<Destinations>,
    /// The resource that a call acts on. Without one, the resource is the backend.
    pub resource: Option<ResourceBinding>,
    pub summary: Summary,
    /// The arguments that may be logged, or `None` if all may.
    pub logged_arguments: Option<Selection>,
    pub input: Schema,
    pub output: Option<Schema>,
}

/// How a tool's arguments name the Cedar resource of a call.
pub struct ResourceBinding {
    pub entity_type: String,
    /// The argument that holds the resource's id.
    pub id_from: Selector,
}

/// The two parts of a tool's id, `backend/name`.
#[derive(Clone, Copy)]
pub struct ToolId<'a> {
    pub backend: &'a str,
    pub name: &'a str,
}

impl<'a> ToolId<'a> {
    /// Splits an id at its first slash, since a backend's name holds none. An id without a slash
    /// has an empty backend.
    pub fn parse(id: &'a str) -> Self {
        let (backend, name) = id.split_once('/').unwrap_or(("", id));
        Self { backend, name }
    }

    pub fn joined(self) -> String {
        [self.backend, "/", self.name].concat()
    }
}

/// The arguments that say where a tool sends data, and the domains that are trusted to receive it.
pub struct Destinations {
    pub arguments: Selection,
    /// In lower-case ASCII. One that begins with `*.` stands for all below the rest.
    pub domains: BTreeSet<String>,
}

impl Tool {
    /// What stands for a tool that the bundle lacks, at a backend that only observes: a write that
    /// takes any arguments, and logs none of them.
    pub fn undeclared(id: ToolId<'_>) -> Option<Self> {
        Some(Self {
            id: id.joined(),
            backend: id.backend.to_owned(),
            name: id.name.to_owned(),
            description: String::new(),
            title: None,
            annotations: None,
            upstream_sha256: None,
            scope: NO_SCOPE.to_owned(),
            risk: Risk::Write,
            always_needs_approval: false,
            approvers: 1,
            standing_approval: None,
            repeatable: false,
            repeat_window: None,
            lease: DEFAULT_LEASE,
            labels: Labels::default(),
            destinations: None,
            resource: None,
            summary: Summary::plain(id.name),
            logged_arguments: Some(Selection::default()),
            input: Schema::compile(true.into(), Formats::Unchecked).ok()?,
            output: None,
        })
    }

    /// Reads a selector that is to find only what a call itself gives, and no default.
    pub fn selector(&self, text: &str) -> Selector {
        Selector::parse(text, self.input.has_property(text))
    }

    /// Whether `backend/tool` or `backend/*` names it.
    pub fn is_named_by(&self, pattern: &str) -> bool {
        pattern == self.id || pattern.strip_suffix("/*") == Some(&self.backend)
    }

    /// Whether logs may hold all that `selector` selects.
    pub fn logs(&self, selector: &Selector) -> bool {
        let Some(logged) = &self.logged_arguments else { return true };
        logged.selectors.iter().any(|logged| logged.covers(selector))
    }

    /// Whether logs may hold all that fills in its summary.
    pub fn logs_summary(&self) -> bool {
        self.summary.0.iter().all(|part| match part {
            Part::Text(_) => true,
            Part::Argument(selector) => self.logs(selector),
        })
    }

    /// What logs and traces may hold of `arguments`.
    pub fn loggable(&self, arguments: &Json) -> Option<Json> {
        match &self.logged_arguments {
            None => Some(arguments.clone()),
            Some(logged) if logged.selectors.is_empty() => None,
            Some(logged) => Some(logged.excerpt(arguments)),
        }
    }

    pub fn summarize(&self, arguments: &Json) -> String {
        let pieces = self.fill_summary(arguments, |values| {
            let shown: Vec<String> = values.into_iter().map(Json::to_plain).collect();
            vec![Piece::Given(text::clip(&shown.join(", "), MAX_VALUE_CHARS))]
        });
        let as_text = |piece| match piece {
            Piece::Own(words) => words,
            Piece::Given(value) | Piece::Suspect(value) => text::visible(&value),
        };
        pieces.into_iter().map(as_text).collect()
    }

    /// The summary for a heading. Of a long list it has only a few values, the `suspects` first and
    /// in their order.
    pub fn summary_pieces(&self, arguments: &Json, suspects: &[&str]) -> Vec<Piece> {
        const VALUES_SHOWN: usize = 3;
        let suspects = &suspects[..suspects.len().min(VALUES_SHOWN)];
        let rank = |value: &Json| suspects.iter().position(|it| Some(*it) == value.as_str());
        self.fill_summary(arguments, |mut values| {
            values.sort_by_key(|value| rank(value).unwrap_or(usize::MAX));
            let mut pieces = Vec::new();
            for value in values.iter().take(VALUES_SHOWN) {
                pieces.extend((!pieces.is_empty()).then(|| Piece::Own(", ".to_owned())));
                let shown = text::clip(&value.to_plain(), MAX_VALUE_CHARS);
                pieces.push(if rank(value).is_some() {
                    Piece::Suspect(shown)
                } else {
                    Piece::Given(shown)
                });
            }
            let more = values.len().saturating_sub(VALUES_SHOWN);
            pieces.extend((more > 0).then(|| Piece::Own(format!(" and {more} more"))));
            pieces
        })
    }

    fn fill_summary(
        &self,
        arguments: &Json,
        show: impl Fn(Vec<&Json>) -> Vec<Piece>,
    ) -> Vec<Piece> {
        let pieces = self.summary.0.iter().flat_map(|part| match part {
            Part::Text(text) => vec![Piece::Own(text.clone())],
            Part::Argument(selector) => {
                let values: Vec<&Json> = selector.places(arguments).into_iter().flatten().collect();
                if values.is_empty() {
                    return vec![Piece::Own("(not given)".to_owned())];
                }
                show(values.into_iter().flat_map(Json::one_or_many).collect())
            }
        });
        pieces.collect()
    }
}

/// A piece of a filled-in summary: the platform's own words, or a value that the model gave.
pub enum Piece {
    Own(String),
    Given(String),
    /// A value that may have been made to look like another.
    Suspect(String),
}

/// The template of the sentence that an approver reads about a call.
#[derive(PartialEq)]
pub struct Summary(Vec<Part>);

#[derive(PartialEq)]
enum Part {
    Text(String),
    Argument(Selector),
}

impl Summary {
    pub fn plain(text: &str) -> Self {
        Self(vec![Part::Text(text.to_owned())])
    }

    /// The arguments that a template names.
    pub fn placeholders(template: &str) -> Vec<String> {
        let mut names = Vec::new();
        let _ = Self::parse(template, |name| {
            names.push(name.to_owned());
            Selector::parse(name, false)
        });
        names
    }

    /// Parses a template with `{argument}` placeholders; `{{` and `}}` are plain braces.
    pub fn parse(
        mut template: &str,
        mut selector: impl FnMut(&str) -> Selector,
    ) -> Result<Self, String> {
        let mut parts = Vec::new();
        while let Some(start) = template.find(['{', '}']) {
            let (text, rest) = template.split_at(start);
            parts.push(Part::Text(text.to_owned()));
            template = if rest.starts_with("{{") || rest.starts_with("}}") {
                parts.push(Part::Text(rest[..1].to_owned()));
                &rest[2..]
            } else {
                let placeholder = rest.strip_prefix('{').and_then(|rest| rest.split_once('}'));
                let (name, rest) =
                    placeholder.ok_or("the summary has a brace without its partner")?;
                parts.push(Part::Argument(selector(name)));
                rest
            };
        }
        parts.push(Part::Text(template.to_owned()));
        Ok(Self(parts))
    }
}
