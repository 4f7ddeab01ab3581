//! Parses `*.cedar` files, and gives each policy its id.

use std::{collections::HashMap, ops::Range, sync::Arc};

use cedar_policy_core::{
    ast::{self, PolicyID, PrincipalOrResourceConstraint},
    parser,
};

use super::{FileText, Finding, Policy, advice};
use crate::model::{MAX_APPROVERS, text::quote};

/// Deeper expressions could overflow the stack while they are checked or evaluated.
const MAX_EXPRESSION_DEPTH: usize = 250;

/// A policy with its syntax tree, which is needed only until the policy has been sliced.
pub struct ParsedPolicy {
    pub policy: Arc<Policy>,
    pub cedar: ast::Policy,
    /// Scope and conditions as one expression.
    pub whole: ast::Expr,
}

/// Returns the policies of all files, in the order in which they are written. None may have one of
/// the `reserved` ids.
pub fn parse_policies(
    files: &[FileText<'_>],
    reserved: &[&str],
    findings: &mut Vec<Finding>,
) -> Vec<ParsedPolicy> {
    let mut policies = Vec::new();
    let mut location_by_id: HashMap<String, String> = HashMap::new();
    for &FileText { name: file, text } in files {
        let Some(set) = parse_file(file, text, findings) else { continue };
        let mut in_order: Vec<&ast::Policy> = set.policies().collect();
        in_order.sort_by_key(|policy| span_of(policy.loc()).start);
        let mut line = 1;
        let mut previous_start = 0;
        for (index, cedar) in in_order.into_iter().enumerate() {
            let span = span_of(cedar.loc());
            let since_previous = text.get(previous_start..span.start).unwrap_or_default();
            line += since_previous.matches('\n').count();
            previous_start = span.start;

            let id = annotation(cedar, "id").unwrap_or_else(|| format!("{file}#{}", index + 1));
            if id.is_empty() || reserved.contains(&id.as_str()) {
                let message = format!("a policy cannot have the id {}", quote(&id));
                findings.push(Finding::error(file, span.clone(), message));
            } else if let Some(other) = location_by_id.insert(id.clone(), format!("{file}:{line}"))
            {
                let message = format!("two policies have the id {}", quote(&id));
                let help = format!("the other is at {other}");
                findings.push(Finding::error(file, span.clone(), message).help(help));
            }

            let reason = annotation(cedar, "reason");
            let approvers = approvers(cedar).unwrap_or_else(|message| {
                let help = format!("write it like @approvers(\"2\"), from 1 to {MAX_APPROVERS}");
                findings.push(Finding::error(file, span.clone(), message).help(help));
                1
            });
            let cedar = cedar.new_id(PolicyID::from_string(&id));
            let policy = Arc::new(Policy {
                id,
                reason,
                approvers,
                file: file.to_owned(),
                line,
                text: text.get(span.clone()).unwrap_or_default().to_owned(),
                span,
                is_permit: cedar.effect() == ast::Effect::Permit,
                principal: cedar.principal_constraint(),
                condition: remaining_condition(&cedar),
            });
            policies.push(ParsedPolicy { policy, whole: cedar.condition(), cedar });
        }
    }
    policies
}

fn parse_file(file: &str, text: &str, findings: &mut Vec<Finding>) -> Option<ast::PolicySet> {
    let parsed =
        parser::parse_policyset_and_also_return_policy_text(text, Some(MAX_EXPRESSION_DEPTH));
    let set = match parsed {
        Ok((_, set)) => set,
        Err(errors) => {
            let found = errors.iter().map(|error| Finding::from_cedar(file, 0..0, error));
            findings.extend(found.map(|finding| advice::improve_syntax(finding, text)));
            return None;
        }
    };
    for template in set.templates() {
        let finding = Finding::error(file, span_of(template.loc()), "a template would never apply");
        findings.push(finding.help("replace ?principal and ?resource with entities"));
    }
    Some(set)
}

fn span_of(location: Option<&parser::Loc>) -> Range<usize> {
    location.map_or(0..0, |location| location.start()..location.end())
}

fn annotation(cedar: &ast::Policy, name: &str) -> Option<String> {
    let key = name.parse().ok()?;
    Some(cedar.annotation(&key)?.val.to_string())
}

/// Reads `@approvers`. A slip must not pass for one approver.
fn approvers(cedar: &ast::Policy) -> Result<usize, String> {
    let Some(text) = annotation(cedar, "approvers") else { return Ok(1) };
    let count = text.trim().parse().ok().filter(|count| (1..=MAX_APPROVERS).contains(count));
    count.ok_or_else(|| format!("@approvers({}) is no number of people", quote(&text)))
}

/// What is left of a policy without its principal and action: the resource scope and the clauses.
fn remaining_condition(cedar: &ast::Policy) -> Option<ast::Expr> {
    let resource = cedar.resource_constraint();
    let clauses = cedar.non_scope_constraints().cloned();
    if *resource.as_inner() == PrincipalOrResourceConstraint::Any {
        return clauses;
    }
    match clauses {
        Some(clauses) => Some(ast::Expr::and(resource.as_expr(), clauses)),
        None => Some(resource.as_expr()),
    }
}
