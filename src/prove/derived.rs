//! Derived values and trusted destinations as unknowns.
//!
//! The solver parses no path and matches no pattern. It knows only that the same definition gives
//! the same value, how patterns that include each other relate, and how an amount or a text follows
//! from its one argument.

use std::collections::BTreeSet;

use cedar_policy_symcc::term_factory::{bvadd, set_is_empty, set_of};

use super::{
    arguments::Input,
    terms::*,
    unknowns::{Feed, Name, Unknowns},
};
use crate::{
    derived::{Derivation, Kind, Pattern},
    json::{Selection, Selector},
    model::{Destinations, Time, Tool},
    policy::Shape,
};

pub const REFUSED: &str = "refused";
/// The most values that a counterexample is given for one derived value.
pub const MAX_VALUES: i64 = 1000;

/// One derived value of a call.
pub struct DerivedValue {
    /// Whether its arguments cannot be read as its type.
    pub is_refused: Term,
    pub count: Term,
    /// The sum and the least value, of an amount.
    pub amounts: Option<[Term; 2]>,
    /// As policies see it.
    pub record: Typed,
}

pub fn feed_of(derivation: &Derivation, tool: &Tool) -> Feed {
    let Derivation { kind, allow_negative, .. } = *derivation;
    let pointers = derivation.feeds.get(&tool.id).map(|feed| pointers(feed)).unwrap_or_default();
    Feed { kind, allow_negative, pointers }
}

pub fn pointers(selection: &Selection) -> BTreeSet<String> {
    selection.selectors.iter().map(Selector::pointer).collect()
}

pub fn pattern_texts(patterns: &[Pattern]) -> BTreeSet<String> {
    patterns.iter().map(|pattern| pattern.text.clone()).collect()
}

/// Follows `policy/derived.rs`.
pub fn derive(unknowns: &mut Unknowns, input: Input<'_>, derivation: &Derivation) -> DerivedValue {
    let feed = feed_of(derivation, input.tool);
    let member = |unknowns: &mut Unknowns, name, cedar_type: &TermType| {
        Typed::new(
            unknowns.value(Name::Derived(feed.clone(), name), cedar_type),
            cedar_type.clone(),
        )
    };
    let is_refused = member(unknowns, REFUSED, &TermType::Bool).term;
    let count = member(unknowns, "count", &LONG).term;
    let has_count = |number| eq(count.clone(), long(number));
    let is_empty = has_count(0);
    let mut axioms = vec![at_most(long(0), count.clone())];
    unknowns.likely.extend([not(is_refused.clone()), at_most(count.clone(), long(MAX_VALUES))]);
    unknowns.tidy.insert(has_count(i64::from(!feed.pointers.is_empty())));

    let selectors = derivation.feeds.get(&input.tool.id).map_or(&[][..], |it| &it.selectors);
    let only = match selectors {
        [selector] => input.select(unknowns, selector),
        _ => None,
    };
    let is_absent = only.as_ref().map_or(selectors.is_empty().into(), |it| it.is_absent.clone());
    axioms.push(implies(is_absent, and(is_empty.clone(), not(is_refused.clone()))));
    if let Some(only) = &only {
        axioms.push(implies(only.is_given.clone(), or(is_refused.clone(), has_count(1))));
    }
    let only_of = |shape: &Shape| only.as_ref().filter(|only| only.shape == shape);

    let mut members = vec![("count", Typed::plain(count.clone()))];
    let mut amounts = None;
    if derivation.kind.has_patterns() {
        let values = member(unknowns, "values", &text_set_type());
        axioms.push(eq(is_empty.clone(), set_is_empty(values.term.clone())));
        if let Some(only) = only_of(&Shape::String).filter(|_| derivation.kind == Kind::Text) {
            let is_value = eq(values.term.clone(), set_of([only.value.clone()], TermType::String));
            axioms.push(implies(only.is_given.clone(), and(is_value, not(is_refused.clone()))));
        }
        members.push(("values", values));
        members.extend(matches(unknowns, derivation, &feed, &is_empty));
    } else if derivation.kind != Kind::Item {
        let (cedar_type, shape) = match derivation.kind {
            Kind::Integer => (LONG, Some(Shape::Long)),
            Kind::Decimal => (DECIMAL, Some(Shape::Decimal)),
            _ => (DATETIME, None),
        };
        let [min, max] = ["min", "max"].map(|name| member(unknowns, name, &cedar_type));
        axioms.push(at_most(min.term.clone(), max.term.clone()));
        axioms.push(implies(has_count(1), eq(min.term.clone(), max.term.clone())));
        if let Some(shape) = shape {
            let sum = member(unknowns, "sum", &cedar_type);
            let sums_to = |total: Term| eq(sum.term.clone(), total);
            axioms.push(implies(is_empty.clone(), sums_to(long(0))));
            axioms.push(implies(has_count(1), sums_to(min.term.clone())));
            axioms.push(implies(has_count(2), sums_to(bvadd(min.term.clone(), max.term.clone()))));
            if !derivation.allow_negative {
                axioms.push(at_most(long(0), min.term.clone()));
                axioms.push(at_most(max.term.clone(), sum.term.clone()));
            }
            if let Some(only) = only_of(&shape) {
                axioms.push(implies(only.is_unfit_number.clone(), is_refused.clone()));
                let is_negative = less(only.value.clone(), long(0));
                let is_barred = and((!derivation.allow_negative).into(), is_negative);
                let is_read = and(not(is_refused.clone()), sums_to(only.value.clone()));
                axioms.push(implies(
                    only.is_given.clone(),
                    ite(is_barred, is_refused.clone(), is_read),
                ));
            }
            amounts = Some([sum.term.clone(), min.term.clone()]);
            members.push(("sum", sum));
        } else {
            unknowns.likely.extend([&min, &max].map(|time| is_real_time(&time.term)));
        }
        members.push(("min", min.only_if(not(is_empty.clone()))));
        members.push(("max", max.only_if(not(is_empty))));
    }
    unknowns.axioms.extend(axioms);
    DerivedValue { is_refused, count, amounts, record: Typed::record(members) }
}

/// Whether the time is from 1970 to 9998.
pub fn is_real_time(time: &Term) -> Term {
    const YEAR_9999: Time = Time(253_370_764_800_000);
    is_between(0, time, YEAR_9999.0 - 1)
}

/// The members `all` and `any`.
fn matches(
    unknowns: &mut Unknowns,
    derivation: &Derivation,
    feed: &Feed,
    is_empty: &Term,
) -> [(&'static str, Typed); 2] {
    let mut all_flags = Vec::new();
    let mut any_flags = Vec::new();
    for (name, patterns) in &derivation.patterns {
        let [of_all, of_any] = ["all", "any"].map(|member| {
            growing_flag(unknowns, Name::Matches(feed.clone(), member, pattern_texts(patterns)))
        });
        unknowns.axioms.insert(implies(is_empty.clone(), and(of_all.clone(), not(of_any.clone()))));
        unknowns.likely.insert(implies(of_all.clone(), or(of_any.clone(), is_empty.clone())));
        all_flags.push((name.as_str(), Typed::plain(of_all)));
        any_flags.push((name.as_str(), Typed::plain(of_any)));
    }
    [("all", Typed::record(all_flags)), ("any", Typed::record(any_flags))]
}

/// Whether a call goes only to the trusted destinations.
pub fn is_trusted(unknowns: &mut Unknowns, destinations: &Destinations) -> Term {
    growing_flag(unknowns, trusted_name(destinations))
}

pub fn trusted_name(destinations: &Destinations) -> Name {
    Name::Trusted(pointers(&destinations.arguments), destinations.domains.clone())
}

/// A flag that stays true if its patterns or domains are added to.
fn growing_flag(unknowns: &mut Unknowns, name: Name) -> Term {
    let flag = unknowns.flag(name.clone());
    let mut axioms = Vec::new();
    for other in unknowns.list() {
        let (own, others) = match (&name, &other.name) {
            (Name::Matches(feed, member, own), Name::Matches(other_feed, other_member, others))
                if feed == other_feed && member == other_member =>
            {
                (own, others)
            }
            (Name::Trusted(pointers, own), Name::Trusted(other_pointers, others))
                if pointers == other_pointers =>
            {
                (own, others)
            }
            _ => continue,
        };
        if own.is_subset(others) {
            axioms.push(implies(flag.clone(), other.term.clone()));
        }
        if others.is_subset(own) {
            axioms.push(implies(other.term.clone(), flag.clone()));
        }
    }
    unknowns.axioms.extend(axioms);
    flag
}
