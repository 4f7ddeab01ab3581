//! A Cedar condition on calls that is no policy, such as that of a claim.

use std::{collections::BTreeSet, sync::Arc};

use cedar_policy_core::ast::Expr;

use super::{Bundle, PolicyInput, accents, histories::Ingredients};
use crate::{
    history::Seen,
    policy::{BuiltIn, FileText, Finding, Sources},
};

const ID: &str = "condition";

/// A condition, as the one policy of a copy of its bundle. So it is validated, and reads a call,
/// exactly as a policy does.
pub struct Condition(Bundle);

impl Condition {
    /// Compiles `text` for the tools, each `backend/tool` or `backend/*`. The spans of the
    /// findings are within `text`. `None` if one of them is an error.
    pub fn compile(
        bundle: &Bundle,
        tools: &BTreeSet<String>,
        text: &str,
        findings: &mut Vec<Finding>,
    ) -> Option<Self> {
        let actions: Vec<_> = tools.iter().map(|id| BuiltIn::Action.uid(id).to_string()).collect();
        let actions = actions.join(", ");
        let head =
            format!("@id(\"{ID}\") forbid (principal, action in [{actions}], resource) when {{");
        let policy = format!("{head}{}\n}};", accents::compose_group_names(text));
        let error = |message| Finding {
            is_error: true,
            file: String::new(),
            span: 0..0,
            message,
            help: None,
        };

        let mut found = Vec::new();
        let compiled = bundle.with_only_policy(&policy, &mut found);
        if !found.iter().any(|finding| finding.is_error) {
            found.extend(compiled.as_ref().err().cloned().map(error));
            // Such as `true } unless { false`, which is valid within the policy.
            if text.parse::<Expr>().is_err() {
                found.push(error("the condition must be one Cedar expression".into()));
            }
        }
        let has_error = found.iter().any(|finding| finding.is_error);
        findings.extend(found.into_iter().map(|finding| {
            let within_text = |at: usize| at.saturating_sub(head.len()).min(text.len());
            let message = finding.message.replace(&format!("for policy `{ID}`, "), "");
            Finding {
                span: within_text(finding.span.start)..within_text(finding.span.end),
                message: message.replace(&format!("policy \"{ID}\""), "the condition"),
                ..finding
            }
        }));
        compiled.ok().filter(|_| !has_error).map(Self)
    }

    /// The bundle whose one policy matches where the condition holds.
    pub fn as_bundle(&self) -> &Bundle {
        &self.0
    }

    /// Whether it holds with the user or the agent as principal. `None` if it cannot be evaluated.
    pub fn is_met(&self, input: &PolicyInput<'_>, seen: &Seen, approved: bool) -> Option<bool> {
        let answers = self.0.answers(input, seen, approved)?;
        let is_met = answers.iter().any(|answer| !answer.matched.is_empty());
        let has_failed = answers.iter().any(|answer| !answer.errors.is_empty());
        (is_met || !has_failed).then_some(is_met)
    }
}

impl Bundle {
    /// Advice, if `pattern` is neither a tool's id nor `backend/*`.
    pub fn why_no_tool(&self, pattern: &str) -> Option<String> {
        self.catalog.why_no_tool(pattern)
    }

    fn with_only_policy(&self, text: &str, findings: &mut Vec<Finding>) -> Result<Self, String> {
        let ingredients = Ingredients { catalog: &self.catalog, derivations: &self.derivations };
        let tools = self.tools().filter_map(|tool| Some((tool, self.arguments(&tool.id)?)));
        let sources = Sources {
            policies: &[FileText { name: ID, text }],
            derivations: &self.derivations,
            histories: &self.histories,
            why_no_key: &|history, tool| ingredients.why_no_key(history, tool),
            entities: None,
            backends: &self.backends().keys().map(String::as_str).collect::<Vec<_>>(),
            tools: &tools.collect::<Vec<_>>(),
            agents: &self.agents.values().map(Arc::as_ref).collect::<Vec<_>>(),
            broken_backends: &[],
        };
        let policies = self.policies.compile_others(&sources, findings)?;
        let history_plans = ingredients.plans(&self.histories, &policies);
        Ok(Self {
            hash: self.hash.clone(),
            agents: self.agents.clone(),
            derivations: self.derivations.clone(),
            histories: self.histories.clone(),
            history_plans: history_plans.ok_or("a tool cannot find its row of a history")?,
            catalog: Arc::clone(&self.catalog),
            tools_by_id: self.tools_by_id.clone(),
            identities: self.identities.clone(),
            policies,
        })
    }
}
