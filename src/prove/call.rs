//! A bundle's verdict on a tool call, as formulas. Step for step, it follows `bundle/judge.rs`.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    arguments::Input,
    cedar::{Answer, Compiler, Request},
    context,
    derived::{derive, is_trusted},
    doubt::Doubt,
    entities::{Reference, World},
    history,
    side::Side,
    terms::*,
    unknowns::{Name, Person, Unknowns},
};
use crate::{
    bundle::Bundle,
    model::{Label, Labels, Tool},
    policy::{ActionRules, BuiltIn, REPEAT, Shape},
};

/// Whether the delegation has seen each label.
pub struct Exposure([Term; 3]);

impl Exposure {
    /// It may also have seen the `gained` labels, which tools have only in the new bundle.
    pub fn new(unknowns: &mut Unknowns, gained: Labels) -> Self {
        Self(Label::ALL.map(|label| {
            let has_seen = unknowns.flag(Name::Exposure(label.name()));
            let has_gained = unknowns.flag(Name::Other(format!("gained {}", label.name())));
            unknowns.likely.insert(not(has_gained.clone()));
            or(has_seen, and(gained.has(label).into(), has_gained))
        }))
    }

    fn has(&self, label: Label) -> Term {
        self.0[label as usize].clone()
    }
}

/// What a bundle's policies give for a call.
pub struct Evaluation<'a> {
    input: Input<'a>,
    /// Whether the call gets as far as Cedar, if its arguments are valid.
    pub is_admitted: Term,
    /// The user's answer and the agent's.
    pub unapproved: [Answer<'a>; 2],
    pub approved: [Answer<'a>; 2],
}

/// The verdict on a call whose arguments are valid.
#[derive(PartialEq)]
pub struct Verdict {
    pub allows: Term,
    pub asks: Term,
    /// When each reason for approval is given.
    pub reasons: BTreeMap<String, Term>,
    /// When a held call needs at least so many people.
    pub needs: BTreeMap<usize, Term>,
}

impl Verdict {
    /// That of a bundle without the tool.
    pub const DENY: Self =
        Self { allows: FALSE, asks: FALSE, reasons: BTreeMap::new(), needs: BTreeMap::new() };

    /// Whether the call can get `DECISION_ALLOW`, perhaps after approval.
    pub fn is_possible(&self) -> Term {
        or(self.allows.clone(), self.asks.clone())
    }

    /// The verdict on any call.
    pub fn if_valid(self, is_valid: &Term) -> Self {
        let allows = and(is_valid.clone(), self.allows);
        Self { allows, asks: and(is_valid.clone(), self.asks), ..self }
    }

    pub fn needs_at_least(&self, people: usize) -> Term {
        any(self.needs.range(people..).map(|(_, needs)| needs.clone()))
    }
}

/// `None` if the bundle has no such tool.
pub fn input_of<'a>(bundle: &'a Bundle, tool: &str) -> Option<Input<'a>> {
    Some(Input { tool: bundle.tool(tool)?, shape: bundle.arguments(tool)? })
}

impl<'a> Evaluation<'a> {
    pub fn new(
        unknowns: &mut Unknowns,
        side: Side<'a>,
        input: Input<'a>,
        exposure: &Exposure,
    ) -> Result<Self, Doubt> {
        let Side { bundle, .. } = side;
        let tool = input.tool;
        let parts = bundle.policies.rules(&tool.id).zip(bundle.backends().get(&tool.backend));
        let (rules, backend) = parts.ok_or_else(|| Doubt::unsupported(&tool.id))?;
        let user = context::id_of(unknowns, Person::User);
        let agent = context::agent(unknowns);
        let world = &World {
            side,
            fact_types: &backend.entity_types,
            people: vec![(Person::User, user.clone())],
            held_call: None,
        };

        let reaching = bundle.agents.values().filter(|agent| agent.reaches(tool));
        let mut refusals = vec![not(is_one_of(&agent, reaching.map(|it| it.name.as_str())))];
        let members = context_of(unknowns, bundle, input, &rules, exposure, &mut refusals)?;
        let resource = &resource_id(unknowns, input, &mut refusals);
        if rules.needs_resource {
            let entity = Reference { entity_type: rules.resource_type, id: resource };
            refusals.push(not(world.exists(unknowns, entity)?));
        }

        let compiler = Compiler::new(bundle, &rules)?;
        let mut answers = |is_approved: bool| {
            let approved = ("approved", Typed::plain(is_approved.into()));
            let context = Typed::record(members.iter().cloned().chain([approved]));
            let request = Request { world, resource, context };
            Ok::<_, Doubt>([
                compiler.answer(unknowns, &request, BuiltIn::User, &user)?,
                compiler.answer(unknowns, &request, BuiltIn::Agent, &agent)?,
            ])
        };
        let unapproved = answers(false)?;
        let approved = if rules.reads_approval { answers(true)? } else { unapproved.clone() };
        Ok(Self { input, is_admitted: not(any(refusals)), unapproved, approved })
    }

    pub fn verdict(&self, unknowns: &mut Unknowns, exposure: &Exposure) -> Verdict {
        let tool = self.input.tool;
        let is_allowed = all(self.unapproved.iter().map(Answer::allows));
        let has_error = any(self.unapproved.iter().map(Answer::fails));
        let is_allowed_once_approved = all(self.approved.iter().map(Answer::allows));

        let mut reasons = own_reasons(unknowns, tool, exposure);
        let is_held = or(not(is_allowed.clone()), any(reasons.values().cloned()));
        let mut needs = BTreeMap::from([(tool.approvers, TRUE)]);
        for (without, with) in self.unapproved.iter().zip(&self.approved) {
            for (without, with) in without.0.iter().zip(&with.0) {
                let is_changed = not(eq(without.matches.clone(), with.matches.clone()));
                if is_changed == FALSE {
                    continue;
                }
                let is_reason = and(not(is_allowed.clone()), is_changed);
                let reason = reasons.entry(with.policy.id.clone()).or_insert(FALSE);
                *reason = or(reason.clone(), is_reason.clone());
                let needs = needs.entry(with.policy.approvers).or_insert(FALSE);
                *needs = or(needs.clone(), is_reason);
            }
        }
        let is_admitted = self.is_admitted.clone();
        Verdict {
            allows: and(is_admitted.clone(), not(is_held.clone())),
            asks: all([is_admitted, is_held, not(has_error), is_allowed_once_approved]),
            reasons,
            needs,
        }
    }
}

/// The reasons for approval that no policy gives.
fn own_reasons(
    unknowns: &mut Unknowns,
    tool: &Tool,
    exposure: &Exposure,
) -> BTreeMap<String, Term> {
    let mut reasons = BTreeMap::new();
    if tool.always_needs_approval {
        reasons.insert("always".to_owned(), TRUE);
    }
    if tool.labels.has(Label::SendsOut) {
        let is_held = |label| or(tool.labels.has(label).into(), exposure.has(label));
        let is_armed = and(is_held(Label::PrivateData), is_held(Label::UntrustedContent));
        let is_trusted = tool.destinations.as_ref().map_or(FALSE, |it| is_trusted(unknowns, it));
        reasons.insert("trifecta".to_owned(), and(is_armed, not(is_trusted)));
    }
    if tool.repeat_window.is_some() {
        reasons.insert(REPEAT.to_owned(), unknowns.flag(Name::IsRepeat));
    }
    reasons
}

/// All of the context but `approved`. Adds each condition on which it cannot be made.
fn context_of(
    unknowns: &mut Unknowns,
    bundle: &Bundle,
    input: Input<'_>,
    rules: &ActionRules<'_>,
    exposure: &Exposure,
    refusals: &mut Vec<Term>,
) -> Result<Vec<(&'static str, Typed)>, Doubt> {
    let mut members = context::common(unknowns, rules, Name::Now);
    if let Some(read) = rules.input {
        members.push(("input", input.read(unknowns, read, refusals)?));
    }
    if rules.reads_exposure {
        let labels = Label::ALL.map(|label| (label.name().to_owned(), exposure.has(label)));
        members.push(("exposure", Typed::plain(unknowns.set_where(labels.into()))));
    }
    let mut derived = Vec::new();
    for plan in rules.derived {
        let value = derive(unknowns, input, &plan.derivation);
        refusals.push(value.is_refused);
        derived.push((plan.derivation.name.as_str(), value.record));
    }
    if !bundle.derivations.is_empty() {
        members.push(("derived", Typed::record(derived)));
    }
    let mut histories = Vec::new();
    for plan in bundle.history_plans(&input.tool.id) {
        let read = history::read(unknowns, input, plan, refusals);
        histories.extend(read.map(|read| (plan.history.name.as_str(), read)));
    }
    if !bundle.histories.is_empty() {
        members.push(("history", Typed::record(histories)));
    }
    Ok(members)
}

fn resource_id(unknowns: &mut Unknowns, input: Input<'_>, refusals: &mut Vec<Term>) -> Term {
    let Some(binding) = &input.tool.resource else { return text(&input.tool.backend) };
    let pointer = binding.id_from.pointer();
    let has_id = unknowns.flag(Name::Other(format!("has an id at {pointer}")));
    let id = unknowns.value(Name::Other(format!("id at {pointer}")), &TermType::String);
    refusals.push(not(has_id.clone()));
    let Some(argument) = input.select(unknowns, &binding.id_from) else { return id };
    unknowns.axioms.insert(implies(argument.is_absent, not(has_id.clone())));
    match argument.shape {
        Shape::String => {
            let is_id = and(has_id, eq(id.clone(), argument.value));
            unknowns.axioms.insert(implies(argument.is_given, is_id));
        }
        Shape::Long => {
            unknowns.axioms.insert(implies(argument.is_given, has_id));
            // The solver cannot spell a number.
            unknowns.likely.insert(and(eq(id.clone(), text("1")), eq(argument.value, long(1))));
        }
        _ => {}
    }
    id
}

/// The reasons that either verdict can give.
pub fn reasons_of(verdicts: [&Verdict; 2]) -> BTreeSet<&String> {
    verdicts.into_iter().flat_map(|verdict| verdict.reasons.keys()).collect()
}
