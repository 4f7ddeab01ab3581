//! The compiled policies and entities, as a proof needs to see them.

use std::sync::Arc;

use cedar_policy_core::ast::{Entity, EntityType, EntityUID, Expr, ExprKind, Literal};

use super::{Candidate, Policies, Policy, RecordShape, id_of};
use crate::{derived::Plan, model::User};

/// The policies that are evaluated for one action, and what they read.
pub struct ActionRules<'a> {
    pub action: &'a EntityUID,
    pub resource_type: &'a EntityType,
    /// Whether a call is denied unless its resource is supplied.
    pub needs_resource: bool,
    pub for_users: Vec<&'a Policy>,
    pub for_agents: Vec<&'a Policy>,
    /// Only the arguments that they read. `None` if they do not read `context.input`.
    pub input: Option<&'a RecordShape>,
    pub derived: &'a [Arc<Plan>],
    pub reads_now: bool,
    pub reads_exposure: bool,
    pub reads_approval: bool,
}

impl<'a> ActionRules<'a> {
    /// One that is for both users and agents comes twice.
    pub fn policies(&self) -> impl Iterator<Item = &'a Policy> {
        self.for_users.iter().chain(&self.for_agents).copied()
    }
}

impl Policy {
    /// What must hold for it to match a request whose action is in its scope.
    pub fn test(&self) -> Expr {
        let principal = self.principal.as_expr();
        match &self.condition {
            Some(condition) => Expr::and(principal, condition.clone()),
            None => principal,
        }
    }

    /// The ids of the actions that it names outside its scope.
    pub fn actions_in_condition(&self) -> Vec<&str> {
        let parts = self.condition.iter().flat_map(Expr::subexpressions);
        let actions = parts.filter_map(|expr| match expr.expr_kind() {
            ExprKind::Lit(Literal::EntityUID(uid)) if uid.is_action() => Some(id_of(uid)),
            _ => None,
        });
        actions.collect()
    }
}

impl Policies {
    /// `action` is a tool's id, `delegate` or `approve`.
    pub fn rules(&self, action: &str) -> Option<ActionRules<'_>> {
        let slice = self.slices.get(action)?;
        Some(ActionRules {
            action: &slice.action,
            resource_type: &slice.resource_type,
            needs_resource: slice.resource_is_described,
            for_users: policies_of(&slice.for_users),
            for_agents: policies_of(&slice.for_agents),
            input: slice.reads.input.then_some(&slice.input),
            derived: &slice.derived,
            reads_now: slice.reads.now,
            reads_exposure: slice.reads.exposure,
            reads_approval: slice.reads.approved,
        })
    }

    /// The bundle's entities, each with all of its ancestors, without the users and the actions.
    pub fn entities(&self) -> impl Iterator<Item = &Entity> {
        self.store.entities().filter(|entity| !entity.uid().is_action())
    }

    /// The user as the bundle alone describes them.
    pub fn listed_user(&self, id: &str) -> Arc<Entity> {
        self.store.user(&User { id: id.to_owned(), ..User::default() })
    }

    /// Whether the two list the user with the same groups and tags, or both not at all.
    pub fn lists_alike(&self, other: &Self, id: &str) -> bool {
        match (self.store.users().get(id), other.store.users().get(id)) {
            (Some(own), Some(other)) => own.is_like(other),
            (own, other) => own.is_none() && other.is_none(),
        }
    }
}

fn policies_of(candidates: &[Candidate]) -> Vec<&Policy> {
    candidates.iter().map(|candidate| &*candidate.policy).collect()
}
