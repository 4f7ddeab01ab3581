//! Cedar: the generated schema, strict validation, a slice of the policies for each action, and
//! evaluation.

mod advice;
mod compile;
mod derive;
mod derived;
mod directory;
mod entities;
mod entity_list;
mod entity_spelling;
mod evaluate;
mod grantees;
mod history;
mod input;
mod inspect;
mod literals;
mod names;
mod parse;
mod possible;
mod reads;
mod schema;
mod selecting;
mod shape;
mod slicer;
mod type_check;

use std::{ops::Range, sync::Arc};

use cedar_policy_core::ast;
use foldhash::HashMap;

use crate::{
    derived::{Derivation, Plan},
    history::{History, Member},
    json::Selector,
    model::{Agent, Tool, text::with_causes},
};
pub use compile::compile;
pub use entities::Facts;
pub use evaluate::{Answer, ApprovalQuestion, Call, CedarRequest, Unanswerable};
pub use inspect::ActionRules;
pub use literals::{OWN_REASONS, REPEAT};
pub use names::{APPROVE, BuiltIn, DELEGATE, id_of, is_built_in};
pub use schema::CedarSchema;
pub use selecting::{NotHeld, Resolved};
pub use shape::{Field, RecordShape, Shape};

/// The stack of a thread that judges calls. Cedar and JSON Schema recurse, and unoptimized builds
/// use much more stack for each level.
pub const STACK_BYTES: usize = 32 << 20;

/// A file's name and text.
#[derive(Clone, Copy)]
pub struct FileText<'a> {
    pub name: &'a str,
    pub text: &'a str,
}

/// The parts of a bundle that its policies are compiled from.
pub struct Sources<'a> {
    pub policies: &'a [FileText<'a>],
    pub entities: Option<FileText<'a>>,
    pub backends: &'a [&'a str],
    /// Each tool, with the shape of its arguments.
    pub tools: &'a [(&'a Tool, &'a RecordShape)],
    pub agents: &'a [&'a Agent],
    pub derivations: &'a [Arc<Derivation>],
    pub histories: &'a [Arc<History>],
    /// Says why a tool, by its id, cannot find its row of a history.
    pub why_no_key: &'a dyn Fn(&History, &str) -> Option<NotHeld>,
    /// Backends whose files have errors. A policy on their tools is not checked, as it would only
    /// repeat those errors.
    pub broken_backends: &'a [String],
}

/// An error or a warning about a Cedar file.
#[derive(Debug, PartialEq)]
pub struct Finding {
    pub is_error: bool,
    pub file: String,
    pub span: Range<usize>,
    pub message: String,
    pub help: Option<String>,
}

impl Finding {
    fn error(file: &str, span: Range<usize>, message: impl Into<String>) -> Self {
        Self { is_error: true, file: file.to_owned(), span, message: message.into(), help: None }
    }

    fn from_cedar(file: &str, fallback: Range<usize>, error: &dyn miette::Diagnostic) -> Self {
        let label = error.labels().and_then(|mut labels| labels.next());
        let span = match &label {
            Some(label) => label.offset()..label.offset() + label.len(),
            None => fallback,
        };
        let help = match error.help() {
            Some(help) => Some(help.to_string()),
            None => label.as_ref().and_then(|label| label.label()).map(str::to_owned),
        };
        Self { help, ..Self::error(file, span, with_causes(error)) }
    }

    fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    fn into_warning(self) -> Self {
        Self { is_error: false, ..self }
    }
}

/// One `permit` or `forbid`, and where it was written.
pub struct Policy {
    pub id: String,
    /// The `@reason` of a `forbid`.
    pub reason: Option<String>,
    /// Its `@approvers`: how many people must agree to a call that it holds.
    pub approvers: usize,
    pub file: String,
    pub line: usize,
    span: Range<usize>,
    /// As its author wrote it.
    pub text: String,
    is_permit: bool,
    principal: ast::PrincipalConstraint,
    /// What is left to evaluate once its action and principal are known to match: `None` for a
    /// plain grant.
    condition: Option<ast::Expr>,
}

impl Policy {
    pub fn is_permit(&self) -> bool {
        self.is_permit
    }

    /// One of Cedar's errors, as a finding about this policy.
    fn finding(&self, error: &dyn miette::Diagnostic) -> Finding {
        Finding::from_cedar(&self.file, self.span.clone(), error)
    }
}

/// All of a bundle's policies and entities, compiled for evaluation.
pub struct Policies {
    all: Vec<Arc<Policy>>,
    /// The policies that need more than one approver, by id.
    approvers: HashMap<String, usize>,
    /// By action: a tool's id, `delegate` or `approve`.
    slices: HashMap<String, Slice>,
    store: Arc<entities::Store>,
    memberships: grantees::Memberships,
    schema: Arc<CedarSchema>,
    /// The names of all derived values.
    derived_names: Vec<String>,
}

impl Policies {
    pub fn all(&self) -> &[Arc<Policy>] {
        &self.all
    }

    pub fn schema(&self) -> &CedarSchema {
        &self.schema
    }

    pub fn reads_approval(&self, tool: &str) -> bool {
        self.slices.get(tool).is_some_and(|slice| slice.reads.approved)
    }

    /// How many people the policy with this id needs to approve.
    pub fn approvers(&self, id: &str) -> usize {
        self.approvers.get(id).copied().unwrap_or(1)
    }

    /// The derived values of the tool's calls that the policies on `approve` read.
    pub fn plans_for_approvers(&self, tool: &str) -> &[Arc<Plan>] {
        self.slices.get(tool).map_or(&[], |slice| &slice.derived_for_approvers)
    }

    /// What the tool's policies read of a history, if they name it.
    pub fn reads_history(&self, tool: &str, history: &str) -> Option<&[Member]> {
        let mut read = self.slices.get(tool)?.histories.iter();
        read.find(|(name, _)| name == history).map(|(_, members)| members.as_slice())
    }

    /// The ids of the users in `entities.json`.
    pub fn listed_users(&self) -> impl Iterator<Item = &str> {
        self.store.users().keys().map(|id| &**id)
    }

    pub fn reads_exposure(&self, tool: &str) -> bool {
        self.slices.get(tool).is_some_and(|slice| slice.reads.exposure)
    }

    /// Whether a policy of the tool reads any of what `selector` selects, or a value made from it.
    pub fn reads_argument(&self, tool: &str, selector: &Selector) -> bool {
        self.slices.get(tool).is_some_and(|slice| {
            slice.input.reaches(selector) || slice.derived.iter().any(|plan| plan.reads(selector))
        })
    }

    /// Whether a backend's facts could change an answer about the tool.
    pub fn could_use_facts(&self, tool: &str) -> bool {
        let is_own_type = |uid: &ast::EntityUID| !is_built_in(&uid.entity_type().to_string());
        self.slices.get(tool).is_some_and(|slice| {
            slice.resource_is_described || slice.reach.literals.iter().any(is_own_type)
        })
    }

    pub fn has_permit_for_users(&self, tool: &str) -> bool {
        self.slices.get(tool).is_some_and(|slice| slice.permits_users)
    }
}

/// A policy in a slice, with the principals that it applies to.
struct Candidate {
    scope: grantees::PrincipalScope,
    policy: Arc<Policy>,
}

/// The policies of one action, and what they read. Cedar's cost grows with everything that it is
/// given.
struct Slice {
    action: ast::EntityUID,
    resource_type: ast::EntityType,
    /// Whether the resource's type has attributes, tags or parents. Such a resource has to be
    /// supplied, or `in` and `has` would be quietly false.
    resource_is_described: bool,
    permits_users: bool,
    for_users: Vec<Candidate>,
    for_agents: Vec<Candidate>,
    reads: reads::ContextReads,
    /// Only the arguments that these policies read.
    input: RecordShape,
    /// Only the derived values that they read.
    derived: Vec<Arc<Plan>>,
    /// Those that the policies on `approve` read of this tool's calls.
    derived_for_approvers: Vec<Arc<Plan>>,
    /// What they read of each history that they name.
    histories: Vec<(String, Vec<Member>)>,
    reach: reads::Reach,
}
