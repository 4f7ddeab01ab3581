//! Evaluates the policies for a tool call, a delegation or an approval.
//!
//! Cedar's `Evaluator` runs each condition, but its `Authorizer` is not used: that needs the
//! principal's entities, and evaluates the scope of every policy. Measured against it, on the same
//! slices, this serves 55% more logged reads. `bundle/tests/slicing.rs` holds the two to agree.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use cedar_policy_core::{
    ast::{Context, Entity, EntityUID, EntityUIDEntry, Request, Value},
    entities::Entities,
    evaluator::{EvaluationError, Evaluator},
    extensions::Extensions,
};

use super::{
    Candidate, Facts, Policies, Policy, Slice, derived,
    entities::EntityResolver,
    grantees::Principal,
    history,
    input::convert_record,
    names::{self, APPROVE, BuiltIn, DELEGATE},
    reads::ContextReads,
};
use crate::{
    derived::Derived,
    history::{HistoryUse, Seen},
    json::{FieldError, Json},
    model::{Label, Labels, Risk, Time, Tool, User},
};

/// A tool call, as policies see it.
pub struct Call<'a> {
    pub user: &'a User,
    pub agent: &'a str,
    pub tool: &'a Tool,
    /// Already valid against the tool's schema.
    pub arguments: &'a Json,
    pub facts: &'a Facts,
    pub exposure: Labels,
    pub now: Time,
}

/// A call that waits for approval, as the policies on `approve` see it.
pub struct ApprovalQuestion<'a> {
    pub id: &'a str,
    pub user: &'a User,
    pub agent: &'a str,
    pub tool: &'a str,
    pub risk: Risk,
    pub reasons: &'a [String],
    /// The values that are known. A policy that reads another denies.
    pub derived: &'a [Derived],
}

/// The reason why a request could not be given to Cedar.
pub enum Unanswerable {
    /// Arguments that a policy reads are more than Cedar can hold, or could be read in two ways.
    Arguments(Vec<FieldError>),
    ResourceNotSupplied,
    /// The request could not be built. Nothing that loads should cause this.
    Broken,
}

/// The result of evaluating the policies for one principal.
#[derive(Default)]
pub struct Answer<'a> {
    pub matched: Vec<&'a Policy>,
    pub errors: Vec<(&'a Policy, EvaluationError)>,
}

impl<'a> Answer<'a> {
    /// Whether a permit matched, no forbid did, and no policy failed. Cedar skips a policy that
    /// fails; here any error denies, since the policy may have been a `forbid`.
    pub fn allows(&self) -> bool {
        self.errors.is_empty()
            && !self.matched.is_empty()
            && self.matched.iter().all(|policy| policy.is_permit())
    }

    /// The policies that failed, or else the forbids that matched, or else the permits.
    pub fn deciding(&self) -> Vec<&'a Policy> {
        if !self.errors.is_empty() {
            return self.errors.iter().map(|(policy, _)| *policy).collect();
        }
        let is_allowed = self.allows();
        self.matched.iter().copied().filter(|policy| policy.is_permit() == is_allowed).collect()
    }

    /// Combines answers that must all allow. Returns the index of the one that denies, if any, and
    /// the ids of the deciding policies. An answer with an error comes before a plain denial.
    pub fn combine(answers: &[Self]) -> (Option<usize>, Vec<String>) {
        let failed = answers.iter().position(|answer| !answer.errors.is_empty());
        let denied = failed.or_else(|| answers.iter().position(|answer| !answer.allows()));
        let deciding_answers = match denied {
            Some(index) => &answers[index..=index],
            None => answers,
        };
        let deciding = deciding_answers.iter().flat_map(Self::deciding);
        let mut ids: Vec<String> = deciding.map(|policy| policy.id.clone()).collect();
        ids.sort();
        ids.dedup();
        (denied, ids)
    }

    /// Describes the first error without its values, which may be arguments that no log may hold.
    pub fn error_kind(&self) -> Option<&'static str> {
        self.errors.first().map(|(_, error)| match error {
            EvaluationError::EntityDoesNotExist(_) => {
                "a policy read an entity that nobody supplied"
            }
            EvaluationError::EntityAttrDoesNotExist(_)
            | EvaluationError::RecordAttrDoesNotExist(_) => {
                "a policy read an attribute that is absent"
            }
            EvaluationError::IntegerOverflow(_) => "arithmetic in a policy overflowed",
            _ => "a policy failed to evaluate",
        })
    }
}

/// A Cedar request without its principal, so that it can be evaluated for the user and the agent.
/// It borrows nothing, so that it can wait for a history from the ledger.
pub struct CedarRequest {
    /// The derived values that its policies read.
    pub derived: Vec<Derived>,
    action: EntityUID,
    reads: ContextReads,
    pub(super) user: Principal,
    pub(super) agent: Principal,
    resource: EntityUID,
    entities: Entities,
    context: Vec<(&'static str, Value)>,
}

impl Policies {
    /// Builds the request for a tool call.
    pub fn about_call(&self, call: &Call<'_>) -> Result<CedarRequest, Unanswerable> {
        let of_argument = |error| Unanswerable::Arguments(vec![error]);
        let slice = self.slices.get(&call.tool.id).ok_or(Unanswerable::Broken)?;
        let input = if slice.reads.input {
            Some(convert_record(&slice.input, call.arguments).map_err(of_argument)?)
        } else {
            None
        };
        let derived = slice.derived.iter().map(|plan| plan.derive(call.arguments, &call.user.id));
        let derived = derived.collect::<Result<Vec<_>, _>>().map_err(Unanswerable::Arguments)?;
        let resource_id = resource_id(call).map_err(of_argument)?;
        let resource = names::uid(&slice.resource_type, &resource_id);
        let needs_entities = slice.reach.looks_inside || slice.resource_is_described;
        let given = if needs_entities { vec![self.store.user(call.user)] } else { Vec::new() };
        let resolver = EntityResolver { store: &self.store, facts: call.facts, given };
        if slice.resource_is_described && resolver.find(&resource).is_none() {
            return Err(Unanswerable::ResourceNotSupplied);
        }
        let mut request =
            self.request(slice, &resolver, call.user, call.agent, resource, call.now)?;
        if let Some(input) = input {
            request.context.push(("input", input));
        }
        if slice.reads.derived {
            let value = derived::cedar_value(&derived).ok_or(Unanswerable::Broken)?;
            request.context.push(("derived", value));
        }
        request.derived = derived;
        if slice.reads.exposure {
            request.context.push(("exposure", strings(call.exposure.iter().map(Label::name))));
        }
        Ok(request)
    }

    /// The user's answer and the agent's to a request from [`Self::about_call`].
    pub fn answers(&self, request: &CedarRequest, approved: bool) -> [Answer<'_>; 2] {
        let Some(slice) = self.slices.get(names::id_of(&request.action)) else {
            return Default::default();
        };
        let user = request.evaluate(&request.user, &slice.for_users, Some(approved));
        let agent = request.evaluate(&request.agent, &slice.for_agents, Some(approved));
        [user, agent]
    }

    /// Evaluates whether `agent` may act for `user`. Returns the user's answer, then that of the
    /// agent `handed_by`, if there is one.
    pub fn about_delegation(
        &self,
        user: &User,
        handed_by: Option<&str>,
        agent: &str,
        scopes: &BTreeSet<String>,
        now: Time,
    ) -> Result<Vec<Answer<'_>>, Unanswerable> {
        let slice = self.slices.get(DELEGATE).ok_or(Unanswerable::Broken)?;
        let handing = handed_by.map(|name| self.memberships.agent(name));
        let mut resolver = EntityResolver {
            store: &self.store,
            facts: &Facts::default(),
            given: vec![self.store.user(user)],
        };
        if let Some(handing) = &handing
            && let Some(entity) = resolver.find(&handing.uid)
        {
            resolver.given.push(entity);
        }
        let mut request =
            self.request(slice, &resolver, user, agent, BuiltIn::Agent.uid(agent), now)?;
        request.context.push(("scopes", strings(scopes.iter().map(String::as_str))));
        let mut answers = vec![request.evaluate(&request.user, &slice.for_users, None)];
        if let Some(handing) = &handing {
            answers.push(request.evaluate(handing, &slice.for_agents, None));
        }
        Ok(answers)
    }

    /// Evaluates whether `approver` may approve the call.
    pub fn about_approval(
        &self,
        approver: &User,
        call: &ApprovalQuestion<'_>,
        now: Time,
    ) -> Result<Answer<'_>, Unanswerable> {
        let slice = self.slices.get(APPROVE).ok_or(Unanswerable::Broken)?;
        let attributes = [
            ("user", BuiltIn::User.uid(&call.user.id).into()),
            ("agent", BuiltIn::Agent.uid(call.agent).into()),
            ("tool", call.tool.into()),
            ("risk", call.risk.name().into()),
            ("reasons", strings(call.reasons.iter().map(String::as_str))),
            ("derived", derived::call_value(&self.derived_names, call.derived)),
        ];
        let attributes = attributes.map(|(name, value): (&str, Value)| (name.into(), value.into()));
        let resource = BuiltIn::Call.uid(call.id);
        let entity = Entity::new_with_attr_partial_value(
            resource.clone(),
            attributes,
            HashSet::new(),
            HashSet::new(),
            [],
        );
        // The approver comes first: if they are also the call's user, their newer token counts.
        let given = vec![self.store.user(approver), self.store.user(call.user), Arc::new(entity)];
        let resolver = EntityResolver { store: &self.store, facts: &Facts::default(), given };
        let request = self.request(slice, &resolver, call.user, call.agent, resource, now)?;
        Ok(request.evaluate(&self.memberships.user(approver), &slice.for_users, None))
    }

    pub(super) fn request(
        &self,
        slice: &Slice,
        resolver: &EntityResolver<'_>,
        user: &User,
        agent: &str,
        resource: EntityUID,
        now: Time,
    ) -> Result<CedarRequest, Unanswerable> {
        let user = self.memberships.user(user);
        let agent = self.memberships.agent(agent);
        let entities = if slice.reach.looks_inside {
            let mut roots = vec![&agent.uid, &slice.action, &resource];
            roots.extend(resolver.given.iter().map(|entity| entity.uid()));
            resolver.slice(&roots, &slice.reach).ok_or(Unanswerable::Broken)?
        } else {
            Entities::new()
        };
        let mut context = Vec::new();
        if slice.reads.now {
            let now = derived::time_value(now).ok_or(Unanswerable::Broken)?;
            context.push(("now", now));
        }
        let action = slice.action.clone();
        Ok(CedarRequest {
            derived: Vec::new(),
            action,
            reads: slice.reads,
            user,
            agent,
            resource,
            entities,
            context,
        })
    }
}

impl CedarRequest {
    /// Adds `context.history`, if the request's policies read it.
    pub fn add_history(&mut self, calls: &[HistoryUse], seen: &Seen) -> Result<(), Unanswerable> {
        if self.reads.history {
            self.context
                .push(("history", history::cedar_value(calls, seen).ok_or(Unanswerable::Broken)?));
        }
        Ok(())
    }

    pub(super) fn evaluator(&self, principal: &Principal, approved: Option<bool>) -> Evaluator<'_> {
        let mut context = BTreeMap::new();
        for (name, value) in &self.context {
            context.insert((*name).into(), value.clone());
        }
        for (name, party, is_read) in
            [("user", &self.user, self.reads.user), ("agent", &self.agent, self.reads.agent)]
        {
            if is_read {
                context.insert(name.into(), party.uid.clone().into());
            }
        }
        if let Some(approved) = approved.filter(|_| self.reads.approved) {
            context.insert("approved".into(), approved.into());
        }
        let known = |uid: &EntityUID| EntityUIDEntry::known(uid.clone(), None);
        let request = Request::new_unchecked(
            known(&principal.uid),
            known(&self.action),
            known(&self.resource),
            Some(Context::Value(Arc::new(context))),
        );
        Evaluator::new(request, &self.entities, Extensions::all_available())
    }

    fn evaluate<'a>(
        &self,
        principal: &Principal,
        candidates: &'a [Candidate],
        approved: Option<bool>,
    ) -> Answer<'a> {
        let evaluator = LazyCell::new(|| self.evaluator(principal, approved));
        let mut answer = Answer::default();
        for Candidate { scope, policy } in candidates {
            if !principal.is_in(*scope) {
                continue;
            }
            let Some(condition) = &policy.condition else {
                answer.matched.push(policy);
                continue;
            };
            match evaluator.interpret(condition, &HashMap::new()) {
                Ok(value) if value == false.into() => {}
                Ok(_) => answer.matched.push(policy),
                Err(error) => answer.errors.push((policy, error)),
            }
        }
        answer
    }
}

fn resource_id(call: &Call<'_>) -> Result<String, FieldError> {
    let Some(resource) = &call.tool.resource else { return Ok(call.tool.backend.clone()) };
    match resource.id_from.value(call.arguments) {
        Some(Json::String(id)) => Ok(id.clone()),
        Some(Json::Number(id)) if id.is_integer() => Ok(id.to_string()),
        _ => Err(FieldError {
            pointer: resource.id_from.pointer(),
            detail: "is required, as a string or an integer".into(),
        }),
    }
}

fn strings<'a>(texts: impl Iterator<Item = &'a str>) -> Value {
    Value::set(texts.map(Value::from), None)
}
