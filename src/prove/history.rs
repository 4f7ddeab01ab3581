//! Histories as unknowns. Earlier calls may have left any totals.

use cedar_policy_symcc::term_factory::{bvadd, set_is_empty};

use super::{
    arguments::Input,
    derived::{derive, feed_of, is_real_time},
    terms::*,
    unknowns::{Name, Unknowns},
};
use crate::{
    derived::Kind,
    history::{HistoryPlan, Member, Source},
    policy::{BuiltIn, Shape},
};

pub const HAS_LAST: &str = "has_last";

/// `context.history.NAME`, as `policy/history.rs` makes it, if policies read it. Adds to `refusals`
/// each condition on which the call has no key or no amount.
pub fn read(
    unknowns: &mut Unknowns,
    input: Input<'_>,
    plan: &HistoryPlan,
    refusals: &mut Vec<Term>,
) -> Option<Typed> {
    for source in &plan.key {
        refusals.push(not(has_key(unknowns, input, source)));
    }
    let mut added = long(0);
    if let Some(source) = &plan.sum {
        let amount = amount(unknowns, input, source, plan.history.is_whole);
        refusals.push(not(amount.is_valid));
        added = amount.value;
    }
    plan.read.as_ref()?;

    let amount_type = if plan.history.is_whole { LONG } else { DECIMAL };
    let mut total = |member: &'static str, cedar_type: &TermType| {
        unknowns.value(Name::History(plan.history.name.clone(), member), cedar_type)
    };
    let [count, succeeded, running] =
        [Member::Count, Member::Succeeded, Member::Running].map(|it| total(it.name(), &LONG));
    let [users, agents] =
        [Member::Users, Member::Agents].map(|it| total(it.name(), &text_set_type()));
    let sum = total(Member::Sum.name(), &amount_type);
    let last = total(Member::Last.name(), &DATETIME);
    let has_last = total(HAS_LAST, &TermType::Bool);

    let totals = [&count, &succeeded, &running, &sum];
    unknowns.axioms.extend(totals.map(|total| at_most(long(0), total.clone())));
    let is_empty = eq(count.clone(), long(0));
    unknowns.likely.insert(is_real_time(&last));
    unknowns.tidy.extend([
        at_most(bvadd(succeeded.clone(), running.clone()), count.clone()),
        implies(is_empty, all([set_is_empty(users.clone()), set_is_empty(agents.clone())])),
    ]);
    unknowns.tidy.extend(totals.map(|total| at_most(total.clone(), long(1 << 40))));

    let set_of = |kind: BuiltIn| TermType::set_of(entity_type(kind.entity_type()));
    let mut members = vec![
        (Member::Count, Typed::plain(count)),
        (Member::Succeeded, Typed::plain(succeeded)),
        (Member::Running, Typed::plain(running)),
        (Member::Users, Typed::new(users, set_of(BuiltIn::User))),
        (Member::Agents, Typed::new(agents, set_of(BuiltIn::Agent))),
        (Member::Last, Typed::new(last, DATETIME).only_if(has_last)),
    ];
    if plan.history.sum.is_some() {
        // Neither is negative, so a sum that is has overflowed, and Cedar is given the greatest.
        let new_sum = bvadd(sum.clone(), added);
        let new_sum = ite(less(new_sum.clone(), long(0)), long(i64::MAX), new_sum);
        members.push((Member::Sum, Typed::new(sum, amount_type.clone())));
        members.push((Member::NewSum, Typed::new(new_sum, amount_type)));
    }
    Some(Typed::record(members.into_iter().map(|(member, value)| (member.name(), value))))
}

/// Whether the call has exactly one value for a part of the key.
fn has_key(unknowns: &mut Unknowns, input: Input<'_>, source: &Source) -> Term {
    match source {
        Source::WholeCall(_) => TRUE,
        Source::Derived(plan) => {
            let value = derive(unknowns, input, &plan.derivation);
            and(not(value.is_refused), eq(value.count, long(1)))
        }
        Source::Argument(selector) => {
            let has_value = unknowns.flag(Name::Other(format!("key at {}", selector.pointer())));
            if let Some(argument) = input.select(unknowns, selector) {
                unknowns.axioms.insert(implies(argument.is_given, has_value.clone()));
                unknowns.axioms.insert(implies(argument.is_absent, not(has_value.clone())));
            }
            has_value
        }
    }
}

/// What a call adds to a sum.
struct Amount {
    is_valid: Term,
    value: Term,
}

fn amount(unknowns: &mut Unknowns, input: Input<'_>, source: &Source, is_whole: bool) -> Amount {
    let (kind, shape) =
        if is_whole { (Kind::Integer, Shape::Long) } else { (Kind::Decimal, Shape::Decimal) };
    let unknown_value = |unknowns: &mut Unknowns, origin: String| {
        let value = unknowns.value(Name::Other(format!("{} from {origin}", kind.name())), &LONG);
        unknowns.axioms.insert(at_most(long(0), value.clone()));
        value
    };
    match source {
        Source::WholeCall(_) => Amount { is_valid: TRUE, value: long(0) },
        Source::Derived(plan) => {
            let derived = derive(unknowns, input, &plan.derivation);
            let Some([sum, min]) = derived.amounts else {
                return Amount { is_valid: FALSE, value: long(0) };
            };
            let is_valid =
                all([not(derived.is_refused), less(long(0), derived.count), at_most(long(0), min)]);
            let value = match plan.derivation.kind == kind {
                true => sum,
                false => {
                    unknown_value(unknowns, format!("{:?}", feed_of(&plan.derivation, input.tool)))
                }
            };
            Amount { is_valid, value }
        }
        Source::Argument(selector) => {
            let pointer = selector.pointer();
            let is_valid = unknowns.flag(Name::Other(format!("{} at {pointer}", kind.name())));
            let value = unknown_value(unknowns, pointer);
            if let Some(argument) = input.select(unknowns, selector) {
                unknowns.axioms.insert(implies(argument.is_absent, not(is_valid.clone())));
                if *argument.shape == shape {
                    unknowns
                        .axioms
                        .insert(implies(argument.is_unfit_number, not(is_valid.clone())));
                    let is_read = and(is_valid.clone(), eq(value.clone(), argument.value.clone()));
                    let follows =
                        ite(less(argument.value, long(0)), not(is_valid.clone()), is_read);
                    unknowns.axioms.insert(implies(argument.is_given, follows));
                }
            }
            Amount { is_valid, value }
        }
    }
}
