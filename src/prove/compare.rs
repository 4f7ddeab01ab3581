//! Whether a new bundle grants anything that an old one does not.

use std::collections::{BTreeMap, BTreeSet};

use cedar_policy_symcc::term_factory::{set_is_empty, set_subset};

use super::{
    arguments::Input,
    call::{Evaluation, Exposure, Verdict, input_of},
    context,
    doubt::Doubt,
    example::Example,
    permissions::{HeldCall, may_approve, may_delegate},
    prover::{Prover, Subject},
    settings::{self, Change, Effect},
    side::{Side, Tables},
    terms::*,
    test_text,
    unchanged::Edit,
    unknowns::{Name, Unknowns},
    widening::{Judged, Widening},
};
use crate::{
    bundle::Bundle,
    policy::{APPROVE, DELEGATE, OWN_REASONS},
};

/// How two bundles differ.
pub struct Comparison {
    /// For each tool of either, and then for `delegate` and `approve`.
    pub actions: Vec<ActionResult>,
    /// What differs outside the policies.
    pub settings: Vec<Change>,
}

impl Comparison {
    pub fn widens(&self) -> bool {
        self.actions.iter().any(|action| action.effect == Effect::Wider)
            || self.settings.iter().any(|change| change.effect == Effect::Wider)
    }
}

/// How two bundles differ on one action.
pub struct ActionResult {
    pub action: String,
    /// It is wider with any finding, or if its settings are.
    pub effect: Effect,
    pub findings: Vec<Finding>,
}

/// A widening that was not ruled out.
pub struct Finding {
    pub widening: Widening,
    /// The `[[test]]` that shows it.
    pub test: Result<String, Doubt>,
}

/// What the solver says of one action.
#[derive(Default)]
struct Answers {
    findings: Vec<Finding>,
    /// Whether the old bundle may grant something that the new one does not.
    may_be_narrower: bool,
}

impl Answers {
    fn add(&mut self, widening: Widening, test: Result<Option<String>, Doubt>) {
        self.findings.extend(test.transpose().map(|test| Finding { widening, test }));
    }
}

impl Prover<'_> {
    pub async fn compare(&self, new: &Bundle, old: &Bundle) -> Comparison {
        let [new_tables, old_tables] = Tables::of_two(new, old);
        let new = Side { bundle: new, tables: &new_tables };
        let old = Side { bundle: old, tables: &old_tables };
        let settings = settings::compare(new, old);
        let edit = Edit::new(new, old, &settings);

        let tools = new.bundle.tools().chain(old.bundle.tools());
        let tools: BTreeSet<&str> = tools.map(|tool| tool.id.as_str()).collect();
        let total = tools.len() + 2;
        let mut actions = Vec::new();
        for (done, action) in tools.into_iter().chain([DELEGATE, APPROVE]).enumerate() {
            let mut answers = Answers::default();
            if edit.touches(action) {
                (self.progress)(format!("Comparing {action}, {} of {total}", done + 1));
                let compared = match action {
                    DELEGATE => self.compare_delegation(new, old, &mut answers).await,
                    APPROVE => self.compare_approval(new, old, &mut answers).await,
                    tool => self.compare_tool(&edit, tool, &mut answers).await,
                };
                answers.add(Widening::NewlyPossible, compared.map(|()| None));
            }
            let by_solver = match answers {
                _ if !answers.findings.is_empty() => Effect::Wider,
                Answers { may_be_narrower: true, .. } => Effect::Narrower,
                _ => Effect::Same,
            };
            let effect = by_solver.max(edit.effect_of_settings(action));
            actions.push(ActionResult {
                action: action.to_owned(),
                effect,
                findings: answers.findings,
            });
        }
        Comparison { actions, settings }
    }

    async fn compare_tool(
        &self,
        edit: &Edit<'_>,
        tool: &str,
        answers: &mut Answers,
    ) -> Result<(), Doubt> {
        let unknowns = &mut Unknowns::default();
        let exposure = Exposure::new(unknowns, edit.gained_labels);
        let new = judge(unknowns, edit.new, tool, &exposure)?;
        let exposure = Exposure::new(unknowns, Default::default());
        let old = judge(unknowns, edit.old, tool, &exposure)?;
        if let Some((new, old)) = new.input.zip(old.input)
            && !new.tool.input.is_same(&old.tool.input)
        {
            new.vary_all(unknowns);
            old.vary_all(unknowns);
        }
        let [new, old] = [new, old].map(|judged| {
            let is_valid = judged.input.map_or(FALSE, |input| input.could_be_valid(unknowns));
            Judged { verdict: judged.verdict.if_valid(&is_valid), ..judged }
        });

        if new.verdict == old.verdict && new.risk() == old.risk() {
            return Ok(());
        }
        let [new_bundle, old_bundle] = [edit.new.bundle, edit.old.bundle];
        let subject = Subject { side: edit.new, other: old_bundle, tool };
        for widening in Widening::ALL {
            let formula = widening.formula(unknowns, &new, &old)?;
            let shows = |example: &Example| widening.is_shown_by(example, new_bundle, old_bundle);
            let found = self.find(unknowns, formula, &subject, &shows).await;
            answers.add(
                widening,
                found.map(|it| it.map(|it| widening.test(&it, new_bundle, old_bundle))),
            );
        }
        let reversed = Widening::ALL.map(|it| it.formula(unknowns, &old, &new).unwrap_or(TRUE));
        self.check_narrower(unknowns, any(reversed), answers).await;
        Ok(())
    }

    async fn compare_delegation(
        &self,
        new: Side<'_>,
        old: Side<'_>,
        answers: &mut Answers,
    ) -> Result<(), Doubt> {
        let unknowns = &mut Unknowns::default();
        let now = may_delegate(unknowns, new)?;
        let before = may_delegate(unknowns, old)?;
        let subject = Subject { side: new, other: old.bundle, tool: "" };
        let shows = |it: &Example| it.may_delegate(new.bundle) && !it.may_delegate(old.bundle);
        let found =
            self.find(unknowns, and(now.clone(), not(before.clone())), &subject, &shows).await?;
        let test = found.map(|it| test_text::of_delegation("a delegation: newly possible", &it));
        answers.add(Widening::NewlyPossible, Ok(test));
        self.check_narrower(unknowns, and(before, not(now)), answers).await;
        Ok(())
    }

    /// Compares who may approve the same held call. Each tool answers for a call that is now held
    /// in another way.
    async fn compare_approval(
        &self,
        new: Side<'_>,
        old: Side<'_>,
        answers: &mut Answers,
    ) -> Result<(), Doubt> {
        for tools in alike_for_approvers(new.bundle, old.bundle) {
            let Some([new_input, old_input]) = tools.first().copied() else { continue };
            let unknowns = &mut Unknowns::default();
            let tool = unknowns.value(Name::Tool, &TermType::String);
            let risk = text(new_input.tool.risk.name());
            let reasons = unknowns.value(Name::Reasons, &text_set_type());
            let ids = new.bundle.policies.all().iter().filter(|it| !it.is_permit());
            let known = ids.map(|policy| policy.id.as_str()).take(100).chain(OWN_REASONS);
            unknowns.tidy.insert(set_subset(reasons.clone(), texts(known)));
            let agent = context::agent(unknowns);
            let is_held = all([
                is_one_of(&tool, tools.iter().map(|[it, _]| it.tool.id.as_str())),
                is_one_of(&agent, new.bundle.agents.keys().map(String::as_str)),
                not(set_is_empty(reasons.clone())),
            ]);
            let call = |input| HeldCall {
                input,
                tool: tool.clone(),
                risk: risk.clone(),
                reasons: reasons.clone(),
            };
            let now = may_approve(unknowns, new, call(new_input))?;
            let before = may_approve(unknowns, old, call(old_input))?;

            let subject = Subject { side: new, other: old.bundle, tool: "" };
            let shows = |it: &Example| {
                let may_approve = |bundle| it.may_approve(bundle, new_input.tool.risk, &it.reasons);
                let is_real = !it.reasons.is_empty() && !it.approver.id.is_empty();
                is_real && may_approve(new.bundle) && !may_approve(old.bundle)
            };
            let gains = and(is_held.clone(), and(now.clone(), not(before.clone())));
            if let Some(found) = self.find(unknowns, gains, &subject, &shows).await? {
                let test = test_text::of_approval(
                    "an approval: newly possible",
                    &found,
                    &found.reasons,
                    "deny",
                );
                answers.add(Widening::NewlyPossible, Ok(Some(test)));
                break;
            }
            self.check_narrower(unknowns, and(is_held, and(before, not(now))), answers).await;
        }
        Ok(())
    }

    async fn check_narrower(&self, unknowns: &Unknowns, loses: Term, answers: &mut Answers) {
        if answers.findings.is_empty() && !answers.may_be_narrower {
            answers.may_be_narrower = !matches!(self.solver.solve(unknowns, loses).await, Ok(None));
        }
    }
}

fn judge<'a>(
    unknowns: &mut Unknowns,
    side: Side<'a>,
    tool: &str,
    exposure: &Exposure,
) -> Result<Judged<'a>, Doubt> {
    let input = input_of(side.bundle, tool);
    let verdict = match input {
        Some(input) => {
            Evaluation::new(unknowns, side, input, exposure)?.verdict(unknowns, exposure)
        }
        None => Verdict::DENY,
    };
    Ok(Judged { side, input, verdict })
}

/// The tools of both bundles, each as the new and the old one has it, in groups that policies on
/// `approve` can tell apart only by name. A tool that only the new one has is newly possible, or
/// is never held.
fn alike_for_approvers<'a>(
    new: &'a Bundle,
    old: &'a Bundle,
) -> impl Iterator<Item = Vec<[Input<'a>; 2]>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for tool in new.tools() {
        let Some((new_input, old_input)) = input_of(new, &tool.id).zip(input_of(old, &tool.id))
        else {
            continue;
        };
        let plans = [new, old].map(|bundle| bundle.policies.plans_for_approvers(&tool.id));
        let is_fed = plans.into_iter().flatten().any(|plan| plan.feed.is_some());
        groups
            .entry((tool.risk, is_fed.then_some(&tool.id)))
            .or_default()
            .push([new_input, old_input]);
    }
    groups.into_values()
}
