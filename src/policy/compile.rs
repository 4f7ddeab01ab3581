//! Turns a bundle's Cedar files into [`Policies`].

use std::sync::Arc;

use cedar_policy_core::validator::ValidatorSchema;

use super::{
    CedarSchema, Finding, Policies, Sources,
    entities::Store,
    literals::{KnownNames, OWN_REASONS, REPEAT},
    parse::parse_policies,
    slicer::PolicySlicer,
    with_causes,
};

/// Parses, validates and slices the policies. Mistakes in the files are added to `findings`.
pub fn compile(
    mut schema: CedarSchema,
    sources: &Sources<'_>,
    findings: &mut Vec<Finding>,
) -> Result<Policies, String> {
    let with_actions = schema.add_actions(sources)?;
    let validator_schema: &ValidatorSchema = with_actions.as_ref();
    let actions = validator_schema.action_entities().map_err(|error| with_causes(&error))?;
    let store = Store::new(&schema, sources.entities, sources.agents, actions, findings);
    slice(Arc::new(schema), validator_schema, Arc::new(store), sources, findings)
}

impl Policies {
    /// Compiles other policies for the same schema and entities.
    pub fn compile_others(
        &self,
        sources: &Sources<'_>,
        findings: &mut Vec<Finding>,
    ) -> Result<Self, String> {
        let validator_schema = self.schema.with_actions()?.as_ref();
        let schema = Arc::clone(&self.schema);
        slice(schema, validator_schema, Arc::clone(&self.store), sources, findings)
    }
}

fn slice(
    schema: Arc<CedarSchema>,
    validator_schema: &ValidatorSchema,
    store: Arc<Store>,
    sources: &Sources<'_>,
    findings: &mut Vec<Finding>,
) -> Result<Policies, String> {
    let mut slicer = PolicySlicer::new(validator_schema, &schema, sources)?;
    let mut all = Vec::new();
    // A bundle without a repeat guard may have a policy of that id.
    let guards_repeats = sources.tools.iter().any(|(tool, _)| tool.repeat_window.is_some());
    let reserved: Vec<&str> =
        OWN_REASONS.into_iter().filter(|id| *id != REPEAT || guards_repeats).collect();
    let parsed = parse_policies(sources.policies, &reserved, findings);
    let known = KnownNames::new(sources, &store, &parsed);
    for parsed in &parsed {
        slicer.add(parsed, &known, findings);
        all.push(Arc::clone(&parsed.policy));
    }
    let (slices, grantees) = slicer.finish();
    let memberships = grantees.into_memberships(&store);
    let several = all.iter().filter(|policy| policy.approvers > 1);
    let approvers = several.map(|policy| (policy.id.clone(), policy.approvers)).collect();
    let derived_names = sources.derivations.iter().map(|it| it.name.clone()).collect();
    Ok(Policies { all, approvers, slices, store, memberships, schema, derived_names })
}
