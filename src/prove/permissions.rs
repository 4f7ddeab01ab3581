//! Whether a user may delegate, and whether a person may approve, as formulas. They follow
//! `about_delegation` and `about_approval` in `policy/evaluate.rs`.

use std::collections::{BTreeMap, BTreeSet};

use cedar_policy_core::ast::{Expr, ExprKind};
use cedar_policy_symcc::term_factory::set_subset;

use super::{
    arguments::Input,
    cedar::{Compiler, Request},
    context,
    derived::derive,
    doubt::Doubt,
    entities::World,
    side::Side,
    terms::*,
    unknowns::{Name, Person, Unknowns},
};
use crate::{
    model::{Agent, OFFLINE_ACCESS},
    policy::{APPROVE, ActionRules, BuiltIn, DELEGATE},
};

/// No backend takes part in these requests.
const NO_FACTS: &BTreeSet<String> = &BTreeSet::new();

/// Every scope that a policy on `delegate` can see for the agent.
pub fn scopes_of(agent: &Agent) -> impl Iterator<Item = &str> {
    agent.scopes.iter().map(String::as_str).chain(agent.offline_ttl.map(|_| OFFLINE_ACCESS))
}

pub fn may_delegate(unknowns: &mut Unknowns, side: Side<'_>) -> Result<Term, Doubt> {
    let rules = rules_of(side, DELEGATE)?;
    let user = context::id_of(unknowns, Person::User);
    let agent = context::agent(unknowns);
    let scopes = unknowns.value(Name::Scopes, &text_set_type());
    let is_handed_over = unknowns.flag(Name::IsHandedOver);
    let handed_by = unknowns.value(Name::HandedBy, &TermType::String);
    let agents = &side.bundle.agents;
    let is_registered = any(agents.values().map(|it| {
        and(eq(agent.clone(), text(&it.name)), set_subset(scopes.clone(), texts(scopes_of(it))))
    }));

    let people = vec![(Person::User, user.clone())];
    let world = &World { side, fact_types: NO_FACTS, people, held_call: None };
    let mut members = context::common(unknowns, &rules, Name::Now);
    members.push(("scopes", Typed::plain(scopes)));
    let request = Request { world, resource: &agent, context: Typed::record(members) };
    let compiler = Compiler::new(side.bundle, &rules)?;
    let of_user = compiler.answer(unknowns, &request, BuiltIn::User, &user)?;
    let of_agent = compiler.answer(unknowns, &request, BuiltIn::Agent, &handed_by)?;
    let is_other_agent = and(
        is_one_of(&handed_by, agents.keys().map(String::as_str)),
        not(eq(handed_by.clone(), agent.clone())),
    );
    let may_hand_over = and(is_other_agent, of_agent.allows());
    Ok(all([is_registered, of_user.allows(), implies(is_handed_over, may_hand_over)]))
}

/// A call that waits for approval.
pub struct HeldCall<'a> {
    /// Of a tool whose calls have the same derived values as this one's.
    pub input: Input<'a>,
    pub tool: Term,
    pub risk: Term,
    pub reasons: Term,
}

pub fn may_approve(
    unknowns: &mut Unknowns,
    side: Side<'_>,
    call: HeldCall<'_>,
) -> Result<Term, Doubt> {
    let rules = rules_of(side, APPROVE)?;
    if rules.policies().any(|policy| sees_whether_derived(&policy.test())) {
        let what =
            "a policy on approve that tests resource.derived with `has`, or compares it whole";
        return Err(Doubt::unsupported(what));
    }
    let approver = context::id_of(unknowns, Person::Approver);
    let user = context::id_of(unknowns, Person::User);
    let mut derived = Vec::new();
    for plan in side.bundle.policies.plans_for_approvers(&call.input.tool.id) {
        let value = derive(unknowns, call.input, &plan.derivation);
        derived.push((plan.derivation.name.as_str(), value.record.only_if(not(value.is_refused))));
    }
    let attributes = BTreeMap::from([
        ("user", user.clone()),
        ("agent", context::agent(unknowns)),
        ("tool", call.tool),
        ("risk", call.risk),
        ("reasons", call.reasons),
        ("derived", Typed::record(derived).term),
    ]);
    let id = unknowns.value(Name::Other("approval".into()), &TermType::String);
    let world = &World {
        side,
        fact_types: NO_FACTS,
        people: vec![(Person::Approver, approver.clone()), (Person::User, user)],
        held_call: Some((id.clone(), attributes)),
    };
    let context = Typed::record(context::common(unknowns, &rules, Name::ApprovalTime));
    let request = Request { world, resource: &id, context };
    let compiler = Compiler::new(side.bundle, &rules)?;
    Ok(compiler.answer(unknowns, &request, BuiltIn::User, &approver)?.allows())
}

fn rules_of<'a>(side: Side<'a>, action: &str) -> Result<ActionRules<'a>, Doubt> {
    side.bundle.policies.rules(action).ok_or_else(|| Doubt::unsupported(action))
}

/// Whether a policy does more with a held call's derived value than look into it. One that could
/// not be worked out is absent in a formula, but `false` in a real request.
fn sees_whether_derived(test: &Expr) -> bool {
    fn subject_of(expr: &Expr) -> Option<&Expr> {
        match expr.expr_kind() {
            ExprKind::GetAttr { expr, .. } => Some(expr),
            _ => None,
        }
    }
    let is_all = |expr: &Expr| matches!(expr.expr_kind(), ExprKind::GetAttr { attr, .. } if attr == "derived");
    let is_one = |expr: &Expr| subject_of(expr).is_some_and(is_all);
    let mut uses = 0;
    let mut looks_inside = 0;
    for expr in test.subexpressions() {
        uses += usize::from(is_all(expr));
        looks_inside += match expr.expr_kind() {
            ExprKind::GetAttr { expr, .. } | ExprKind::HasAttr { expr, .. } => is_one(expr).into(),
            ExprKind::ExtHasAttr { attrs, .. } if attrs.iter().any(|it| it == "derived") => {
                return true;
            }
            ExprKind::ExtHasAttr { expr, .. } => is_one(expr).into(),
            _ => 0,
        };
    }
    uses != looks_inside
}
