//! What every request has: a user, an agent and a time.

use super::{
    derived::is_real_time,
    terms::*,
    unknowns::{Name, Person, Unknowns},
};
use crate::{
    model::Time,
    policy::{ActionRules, BuiltIn},
};

/// From 2030 to 2032, since a time in 1970 looks like a mistake.
const TIDY_TIMES: [Time; 2] = [Time(1_893_456_000_000), Time(1_956_528_000_000)];

/// The id of someone who comes with a token.
pub fn id_of(unknowns: &mut Unknowns, person: Person) -> Term {
    unknowns.value(Name::Id(person), &TermType::String)
}

pub fn agent(unknowns: &mut Unknowns) -> Term {
    unknowns.value(Name::Agent, &TermType::String)
}

/// The members of the context that every action has. `time` is the unknown that stands for `now`.
pub fn common(
    unknowns: &mut Unknowns,
    rules: &ActionRules<'_>,
    time: Name,
) -> Vec<(&'static str, Typed)> {
    let entity = |id, kind: BuiltIn| Typed::new(id, entity_type(kind.entity_type()));
    let mut members = vec![
        ("user", entity(id_of(unknowns, Person::User), BuiltIn::User)),
        ("agent", entity(agent(unknowns), BuiltIn::Agent)),
    ];
    if rules.reads_now {
        let now = unknowns.value(time, &DATETIME);
        let [first, last] = TIDY_TIMES;
        unknowns.axioms.insert(is_real_time(&now));
        unknowns.tidy.insert(is_between(first.0, &now, last.0));
        members.push(("now", Typed::new(now, DATETIME)));
    }
    members
}
