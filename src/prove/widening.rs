//! The ways in which a new bundle can give a call more than the old one does: each as a formula,
//! and as a question to the real bundles.

use super::{
    arguments::Input,
    call::{Verdict, reasons_of},
    doubt::Doubt,
    example::{Example, Outcome},
    permissions::{HeldCall, may_approve},
    side::Side,
    terms::*,
    test_text,
    unknowns::Unknowns,
};
use crate::{
    bundle::Bundle,
    model::{Risk, text::quote_all},
};

/// One way to give more.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Widening {
    NewlyPossible,
    NoApproval,
    FewerApprovers,
    /// It is held for other reasons, or at another risk, and so someone else may approve it.
    OtherApprovers,
    /// It is held for other reasons, and so the standing approval of another call may cover it.
    OtherReasons,
}

/// What one bundle makes of a call.
pub struct Judged<'a> {
    pub side: Side<'a>,
    /// `None` if the bundle lacks the tool.
    pub input: Option<Input<'a>>,
    pub verdict: Verdict,
}

impl Judged<'_> {
    pub fn risk(&self) -> Option<Risk> {
        self.input.map(|input| input.tool.risk)
    }

    fn reason(&self, name: &str) -> Term {
        self.verdict.reasons.get(name).cloned().unwrap_or(FALSE)
    }

    fn may_be_approved(&self, unknowns: &mut Unknowns) -> Result<Term, Doubt> {
        let Some(input) = self.input else { return Ok(FALSE) };
        let reasons = unknowns.set_where(self.verdict.reasons.clone());
        let call = HeldCall {
            input,
            tool: text(&input.tool.id),
            risk: text(input.tool.risk.name()),
            reasons,
        };
        may_approve(unknowns, self.side, call)
    }
}

impl Widening {
    pub const ALL: [Self; 5] = [
        Self::NewlyPossible,
        Self::NoApproval,
        Self::FewerApprovers,
        Self::OtherApprovers,
        Self::OtherReasons,
    ];

    /// For programs.
    pub fn name(self) -> &'static str {
        match self {
            Self::NewlyPossible => "newly-possible",
            Self::NoApproval => "no-approval",
            Self::FewerApprovers => "fewer-approvers",
            Self::OtherApprovers => "other-approvers",
            Self::OtherReasons => "other-reasons",
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::NewlyPossible => "newly possible",
            Self::NoApproval => "no longer needs approval",
            Self::FewerApprovers => "needs fewer people",
            Self::OtherApprovers => "other people may approve",
            Self::OtherReasons => "a standing approval may cover more",
        }
    }

    /// The condition on which `new` gives a call more in this way.
    pub fn formula(
        self,
        unknowns: &mut Unknowns,
        new: &Judged<'_>,
        old: &Judged<'_>,
    ) -> Result<Term, Doubt> {
        let both_ask = and(new.verdict.asks.clone(), old.verdict.asks.clone());
        let reasons = reasons_of([&new.verdict, &old.verdict]);
        let has_other_reasons =
            any(reasons.iter().map(|it| not(eq(new.reason(it), old.reason(it)))));
        Ok(match self {
            Self::NewlyPossible => and(new.verdict.is_possible(), not(old.verdict.is_possible())),
            Self::NoApproval => and(new.verdict.allows.clone(), old.verdict.asks.clone()),
            Self::FewerApprovers => {
                let needs_fewer = |people: &usize| {
                    and(
                        old.verdict.needs_at_least(*people),
                        not(new.verdict.needs_at_least(*people)),
                    )
                };
                and(both_ask, any(old.verdict.needs.keys().map(needs_fewer)))
            }
            Self::OtherApprovers => {
                let is_held_otherwise =
                    and(both_ask, or(has_other_reasons, (new.risk() != old.risk()).into()));
                if is_held_otherwise == FALSE {
                    return Ok(FALSE);
                }
                let gains =
                    and(new.may_be_approved(unknowns)?, not(old.may_be_approved(unknowns)?));
                and(is_held_otherwise, gains)
            }
            Self::OtherReasons => {
                let may_stand = new.input.is_some_and(|it| it.tool.standing_approval.is_some());
                all([may_stand.into(), both_ask, has_other_reasons])
            }
        })
    }

    /// Whether the real bundles differ on the call in this way.
    pub fn is_shown_by(self, example: &Example, new: &Bundle, old: &Bundle) -> bool {
        let may_approve = |bundle: &Bundle, reasons: &[String]| {
            bundle
                .tool(&example.tool)
                .is_some_and(|it| example.may_approve(bundle, it.risk, reasons))
        };
        match (self, example.judge(new), example.judge(old)) {
            (Self::NewlyPossible, now, before) => now.is_possible() && !before.is_possible(),
            (Self::NoApproval, Outcome::Allow, Outcome::Ask { .. }) => true,
            (
                _,
                Outcome::Ask { reasons, people },
                Outcome::Ask { reasons: old_reasons, people: old_people },
            ) => match self {
                Self::FewerApprovers => people < old_people,
                Self::OtherApprovers => {
                    !example.approver.id.is_empty()
                        && may_approve(new, &reasons)
                        && !may_approve(old, &old_reasons)
                }
                Self::OtherReasons => old_reasons != reasons,
                Self::NewlyPossible | Self::NoApproval => false,
            },
            _ => false,
        }
    }

    /// The tests that show it.
    pub fn test(self, example: &Example, new: &Bundle, old: &Bundle) -> String {
        let name = format!("{}: {}", example.tool, self.describe());
        let before = match (self, example.judge(old)) {
            (Self::FewerApprovers, Outcome::Ask { people, .. }) => format!("{people} people"),
            (Self::OtherApprovers | Self::OtherReasons, Outcome::Ask { reasons, .. }) => {
                format!("held for {}", quote_all(&reasons))
            }
            (_, outcome) => outcome.name().to_owned(),
        };
        let call = test_text::of_call(&name, example, new, false, Some(&before));
        match (self, example.judge(new)) {
            (Self::OtherApprovers, Outcome::Ask { reasons, .. }) => {
                format!("{call}\n{}", test_text::of_approval(&name, example, &reasons, "deny"))
            }
            _ => call,
        }
    }
}
