//! Values that are worked out from a call's arguments before Cedar runs, since Cedar cannot join
//! strings, parse a URL or look into a list.

mod command;
mod email;
mod folding;
mod glob;
mod path;
mod pattern;
mod scalar;
mod url;
mod value;

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;

use crate::{
    json::{FieldError, Found, Json, MAX_FIELD_ERRORS, Selection, Selector, sha256_of},
    model::Tool,
};
pub use pattern::Pattern;
use pattern::Subject;
pub use scalar::Amount;
pub use value::{Derived, Details, StoredValue};

/// What a derived value takes its arguments for.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Path,
    RelativePath,
    Url,
    Email,
    Command,
    Text,
    Integer,
    Decimal,
    Datetime,
    Item,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Path => "path",
            Self::RelativePath => "relative_path",
            Self::Url => "url",
            Self::Email => "email",
            Self::Command => "command",
            Self::Text => "text",
            Self::Integer => "integer",
            Self::Decimal => "decimal",
            Self::Datetime => "datetime",
            Self::Item => "item",
        }
    }

    pub fn has_patterns(self) -> bool {
        !self.is_amount() && !matches!(self, Self::Datetime | Self::Item)
    }

    pub fn is_amount(self) -> bool {
        matches!(self, Self::Integer | Self::Decimal)
    }
}

/// One table of `derived.toml`.
#[derive(Debug)]
pub struct Derivation {
    pub name: String,
    /// The hash of its table.
    pub definition: String,
    pub kind: Kind,
    pub allow_negative: bool,
    pub patterns: BTreeMap<String, Vec<Pattern>>,
    /// The arguments that feed it, by tool id.
    pub feeds: BTreeMap<String, Arc<Selection>>,
}

/// A derived value for one tool, with the parts of it that are needed. No other is worked out.
#[derive(Debug)]
pub struct Plan {
    pub derivation: Arc<Derivation>,
    /// `None` if no argument of the tool feeds it.
    pub feed: Option<Arc<Selection>>,
    /// The names of the patterns that are needed for `all`, and for `any`.
    pub all: Vec<String>,
    pub any: Vec<String>,
    pub needs_values: bool,
    /// Whether the log may hold the arguments, which a sum or a time would give away.
    pub is_logged: bool,
}

impl Plan {
    /// A plan that needs no pattern and no normal form.
    pub fn new(derivation: &Arc<Derivation>, tool: &Tool) -> Self {
        let feed = derivation.feeds.get(&tool.id).cloned();
        let is_logged = feed.iter().flat_map(|feed| &feed.selectors).all(|it| tool.logs(it));
        let derivation = Arc::clone(derivation);
        Self { derivation, feed, all: Vec::new(), any: Vec::new(), needs_values: false, is_logged }
    }

    /// Differs between any two plans that could give one tool's call different values.
    pub fn hash(&self) -> String {
        sha256_of(&[&self.derivation.definition, &self.all.join(" "), &self.any.join(" ")])
    }

    /// Whether it is made from any of what `selector` selects.
    pub fn reads(&self, selector: &Selector) -> bool {
        self.feed.iter().flat_map(|feed| &feed.selectors).any(|own| own.overlaps(selector))
    }

    /// Works the value out. Each error is of an argument that two programs could read differently.
    pub fn derive(
        self: &Arc<Self>,
        arguments: &Json,
        user: &str,
    ) -> Result<Derived, Vec<FieldError>> {
        let mut tally = Tally::new(self, user);
        let mut errors = Vec::new();
        if let Some(feed) = &self.feed {
            feed.visit(arguments, &mut |found, pointer| {
                let added = match found {
                    _ if errors.len() >= MAX_FIELD_ERRORS => return,
                    Found::Value(value) => tally.add(value),
                    Found::InTheWay { expected } => Err(format!("must be {expected}")),
                };
                errors.extend(added.err().map(|detail| FieldError { pointer: pointer(), detail }));
            });
        }
        if errors.is_empty() { Ok(tally.derived) } else { Err(errors) }
    }
}

/// A derived value while its arguments are being added.
struct Tally<'a> {
    derivation: &'a Derivation,
    needs_values: bool,
    /// The patterns that the flags in [`Details::Texts`] stand for, bound to the user.
    all: Vec<Vec<pattern::Bound<'a>>>,
    any: Vec<Vec<pattern::Bound<'a>>>,
    derived: Derived,
}

impl<'a> Tally<'a> {
    fn new(plan: &'a Arc<Plan>, user: &'a str) -> Self {
        let derivation = &*plan.derivation;
        let bind = |name: &String| {
            let patterns = derivation.patterns.get(name).into_iter().flatten();
            patterns.map(|pattern| pattern.for_user(user)).collect()
        };
        let details = match derivation.kind {
            Kind::Integer | Kind::Decimal => {
                Details::Amounts { sum: Amount::default(), range: None }
            }
            Kind::Datetime => Details::Times { range: None },
            Kind::Item => Details::Items,
            _ => Details::Texts {
                all: vec![true; plan.all.len()],
                any: vec![false; plan.any.len()],
                values: Vec::new(),
            },
        };
        Self {
            derivation,
            needs_values: plan.needs_values,
            all: plan.all.iter().map(bind).collect(),
            any: plan.any.iter().map(bind).collect(),
            derived: Derived { plan: Arc::clone(plan), count: 0, details },
        }
    }

    /// The error says what to send in its place.
    fn add(&mut self, value: &Json) -> Result<(), String> {
        let Derivation { kind, allow_negative, .. } = *self.derivation;
        let is_whole = kind == Kind::Integer;
        match &mut self.derived.details {
            Details::Items => {}
            Details::Amounts { sum, range } => {
                let amount = Amount::read(value, is_whole, allow_negative)?;
                *sum = *sum + amount;
                if !sum.fits(is_whole) {
                    return Err("makes the sum of the amounts too large; send less".into());
                }
                widen(range, amount);
            }
            Details::Times { range } => widen(range, scalar::read_time(value)?),
            Details::Texts { all, any, values } => {
                let subject = Subject::read(kind, value.as_str().ok_or("must be a string")?)?;
                for (holds, patterns) in all.iter_mut().zip(&self.all) {
                    *holds = *holds && patterns.iter().any(|it| it.matches_strictly(&subject));
                }
                for (holds, patterns) in any.iter_mut().zip(&self.any) {
                    *holds = *holds || patterns.iter().any(|it| it.matches_generously(&subject));
                }
                if self.needs_values {
                    values.push(subject.into_normal_form());
                }
            }
        }
        self.derived.count += 1;
        Ok(())
    }
}

/// Makes the least and the greatest value so far take in one more.
fn widen<T: Copy + Ord>(range: &mut Option<[T; 2]>, value: T) {
    let [min, max] = range.unwrap_or([value; 2]);
    *range = Some([min.min(value), max.max(value)]);
}

#[cfg(test)]
mod tests;
