//! The policies of one action as formulas: when each matches, and when it fails.

use std::collections::BTreeSet;

use cedar_policy::{RequestEnv, Schema};
use cedar_policy_core::ast::{self, Effect, PolicyID};
use cedar_policy_symcc::{
    CompiledPolicy, SymEnv, WellFormedAsserts, never_errors_asserts, never_matches_asserts,
};
use serde_json::{Map, Value};

use super::{
    doubt::Doubt,
    entities::World,
    lowering::{Lowering, disguised},
    terms::*,
    unknowns::Unknowns,
};
use crate::{
    bundle::Bundle,
    model::text::with_causes,
    policy::{ActionRules, BuiltIn, Policy, id_of, is_built_in},
};

/// When one policy matches, and when it fails to evaluate.
#[derive(Clone)]
pub struct Match<'a> {
    pub policy: &'a Policy,
    pub matches: Term,
    pub fails: Term,
}

/// What the policies give for one principal, as [`crate::policy::Answer`] does for a real call.
#[derive(Clone)]
pub struct Answer<'a>(pub Vec<Match<'a>>);

impl Answer<'_> {
    pub fn fails(&self) -> Term {
        any(self.0.iter().map(|it| it.fails.clone()))
    }

    pub fn is_permitted(&self) -> Term {
        any(self.0.iter().filter(|it| it.policy.is_permit()).map(|it| it.matches.clone()))
    }

    pub fn is_forbidden(&self) -> Term {
        any(self.0.iter().filter(|it| !it.policy.is_permit()).map(|it| it.matches.clone()))
    }

    pub fn allows(&self) -> Term {
        all([self.is_permitted(), not(self.is_forbidden()), not(self.fails())])
    }
}

/// A request, but for its principal.
pub struct Request<'a> {
    pub world: &'a World<'a>,
    /// Its id.
    pub resource: &'a Term,
    pub context: Typed,
}

/// Compiles the policies of one action.
pub struct Compiler<'r, 'a> {
    rules: &'r ActionRules<'a>,
    /// What the policies are type-checked against.
    schema: Schema,
    environment: SymEnv,
}

impl<'r, 'a> Compiler<'r, 'a> {
    pub fn new(bundle: &Bundle, rules: &'r ActionRules<'a>) -> Result<Self, Doubt> {
        let build = |json| Schema::from_json_value(json).map_err(|error| doubt(&error));
        let json = schema_for(bundle.policies.schema().to_json(), rules);
        let lenient = build(with_missing_entities(json.clone()))?;
        let environment = SymEnv::new(&lenient, &request_types(rules, BuiltIn::User));
        Ok(Self { rules, schema: build(json)?, environment: environment.map_err(|it| doubt(&it))? })
    }

    /// `kind` is `User` or `Agent`.
    pub fn answer(
        &self,
        unknowns: &mut Unknowns,
        request: &Request<'_>,
        kind: BuiltIn,
        principal: &Term,
    ) -> Result<Answer<'a>, Doubt> {
        let entity = |id: &Term, name| disguised(Typed::new(id.clone(), entity_type(name)));
        let mut environment = self.environment.clone();
        environment.request.principal = entity(principal, kind.entity_type());
        environment.request.resource = entity(request.resource, self.rules.resource_type);
        environment.request.context = disguised(request.context.clone());
        let types = request_types(self.rules, kind);
        let policies = match kind {
            BuiltIn::Agent => &self.rules.for_agents,
            _ => &self.rules.for_users,
        };
        let mut answer = Vec::new();
        for &policy in policies {
            let test = permit_when(policy.test());
            let compiled = CompiledPolicy::compile_with_custom_symenv(
                &test,
                &types,
                &self.schema,
                environment.clone(),
            );
            let compiled = compiled.map_err(|error| {
                Doubt::Unsupported(format!("the policy {}: {}", policy.id, with_causes(&error)))
            })?;
            let matches = counterexample_to(&never_matches_asserts(&compiled))?;
            let fails = counterexample_to(&never_errors_asserts(&compiled))?;
            let mut lowering = Lowering::new(request.world, unknowns);
            answer.push(Match {
                policy,
                matches: lowering.lower(&matches)?,
                fails: lowering.lower(&fails)?,
            });
        }
        Ok(Answer(answer))
    }
}

pub fn permit_when(test: ast::Expr) -> cedar_policy::Policy {
    ast::Policy::from_when_clause(Effect::Permit, test, PolicyID::from_string("test"), None).into()
}

/// The condition on which a property of a policy is false. The crate gives no other way to a
/// policy's formula. Its earlier assertions are about its own hierarchy of entities.
fn counterexample_to(property: &WellFormedAsserts<'_>) -> Result<Term, Doubt> {
    property.asserts().last().cloned().ok_or_else(|| Doubt::unsupported("an empty formula"))
}

fn doubt(error: &dyn std::error::Error) -> Doubt {
    Doubt::Unsupported(format!("the schema: {}", with_causes(error)))
}

fn request_types(rules: &ActionRules<'_>, principal: BuiltIn) -> RequestEnv {
    let principal = principal.entity_type().clone().into();
    RequestEnv::new(principal, rules.action.clone().into(), rules.resource_type.clone().into())
}

/// The schema with only the actions that the rules name, so that a question about one tool costs
/// the same in a bundle of any size.
fn schema_for(whole: &Value, rules: &ActionRules<'_>) -> Value {
    let mut pending = vec![id_of(rules.action).to_owned()];
    pending.extend(rules.policies().flat_map(Policy::actions_in_condition).map(str::to_owned));
    let mut actions = Map::new();
    let mut seen = BTreeSet::new();
    while let Some(name) = pending.pop() {
        if seen.insert(name.clone()) {
            let action = &whole[""]["actions"][&name];
            let groups = action["memberOf"].as_array().into_iter().flatten();
            pending.extend(groups.filter_map(|group| group["id"].as_str().map(str::to_owned)));
            actions.insert(name, action.clone());
        }
    }
    let mut schema = Value::Null;
    for (namespace, content) in whole.as_object().into_iter().flatten() {
        for (kind, declared) in content.as_object().into_iter().flatten() {
            schema[namespace][kind] =
                if kind == "actions" { Map::new().into() } else { declared.clone() };
        }
    }
    schema[""]["actions"] = actions.into();
    schema
}

/// Makes all that may be missing optional, so that to read it can fail: each attribute of the
/// bundle's own entities, and each derived value of a held call. Any id is valid, as one that comes
/// from an argument is.
fn with_missing_entities(mut schema: Value) -> Value {
    for (namespace, content) in members(Some(&mut schema)) {
        for (name, declared) in members(content.get_mut("entityTypes")) {
            if !(namespace.is_empty() && is_built_in(name)) {
                declared.as_object_mut().map(|declared| declared.remove("enum"));
                make_optional(declared.get_mut("shape"));
            }
        }
    }
    make_optional(schema.pointer_mut("/Perpro/commonTypes/Derived"));
    schema
}

fn make_optional(record: Option<&mut Value>) {
    for (_, attribute) in members(record.and_then(|record| record.get_mut("attributes"))) {
        attribute["required"] = false.into();
    }
}

fn members(object: Option<&mut Value>) -> impl Iterator<Item = (&String, &mut Value)> {
    object.and_then(Value::as_object_mut).into_iter().flatten()
}
