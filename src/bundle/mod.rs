//! The policy folder as one immutable value, loaded whole or not at all.

mod accents;
mod agents;
mod approvers;
mod arguments;
mod backends;
mod catalog;
mod condition;
mod derivations;
mod folder;
mod gateway;
mod histories;
mod judge;
mod listing;
mod stamp;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::Path,
    sync::Arc,
};

pub use approvers::CallApprovers;
pub use arguments::{ArgumentLimits, Arguments};
use catalog::Catalog;
pub use condition::Condition;
pub use folder::Folder;
pub use gateway::prefixed_name;
use histories::{HistoryPlans, Ingredients};
pub use judge::{Judgement, PolicyInput, Question, Verdict};
pub use stamp::Stamp;

use crate::{
    derived::Derivation,
    files::{Diagnostic, Diagnostics},
    history::{History, HistoryPlan},
    json::{Json, Schema, Selector},
    model::{
        Agent, Backend, Duration, Identity, Mode, Problem, TokenClaims, Tool, User, normal_uri,
    },
    policy::{self, CedarSchema, Finding, Policies, RecordShape, Sources},
    rules::{limits, spending::Charges},
};

/// The agents, backends, tools and policies of one policy folder, checked and compiled.
pub struct Bundle {
    /// The hash of the content, which is the same wherever and however the files were saved.
    pub hash: String,
    pub agents: BTreeMap<String, Arc<Agent>>,
    pub policies: Policies,
    pub derivations: Vec<Arc<Derivation>>,
    pub histories: Vec<Arc<History>>,
    history_plans: HistoryPlans,
    catalog: Arc<Catalog>,
    /// The catalog's tools in a hash map, since every call looks one up.
    tools_by_id: foldhash::HashMap<String, Arc<Tool>>,
    identities: HashMap<Identity, String>,
}

/// What the server's settings name that a bundle must fit.
#[derive(Clone)]
pub struct ServerNames {
    /// The issuers of agents' identities.
    pub agent_issuers: BTreeSet<String>,
    /// The backends whose tools the gateway serves.
    pub upstreams: BTreeSet<String>,
    pub dynamic_agent: Option<String>,
}

/// `None` without a server's settings.
pub type AgentIssuers<'a> = Option<&'a BTreeSet<String>>;

impl Bundle {
    /// Reads and builds the bundle at `path`. Returns it with its warnings, or else the
    /// diagnostics, of which at least one is an error.
    pub fn load(
        path: &Path,
        server: Option<&ServerNames>,
    ) -> Result<(Self, Diagnostics), Diagnostics> {
        Self::build(&Folder::read(path), server)
    }

    pub fn build(
        folder: &Folder,
        server: Option<&ServerNames>,
    ) -> Result<(Self, Diagnostics), Diagnostics> {
        let mut diagnostics = Diagnostics(folder.diagnostics.clone());
        // All that refers to a file that could not be read would only echo its error.
        if folder.has_unreadable_file {
            return Err(diagnostics);
        }
        diagnostics.0.extend(folder.accent_warnings());
        let mut findings = Vec::new();
        let issuers = server.map(|server| &server.agent_issuers);
        let built = Self::assemble(folder, issuers, &mut diagnostics, &mut findings);
        diagnostics.0.extend(findings.into_iter().map(|finding| locate(folder, finding)));
        if let Err(why) = &built {
            diagnostics.push(Diagnostic::about_file(&folder.path, why));
        }
        if let Some((bundle, server)) = built.as_ref().ok().zip(server) {
            gateway::check(bundle, folder, server, &mut diagnostics);
        }
        diagnostics.sort();
        match built {
            Ok(bundle) if diagnostics.error_count() == 0 => Ok((bundle, diagnostics)),
            _ => Err(diagnostics),
        }
    }

    fn assemble(
        folder: &Folder,
        issuers: AgentIssuers<'_>,
        diagnostics: &mut Diagnostics,
        findings: &mut Vec<Finding>,
    ) -> Result<Self, String> {
        let schema = CedarSchema::new(&folder.schemas(), findings)?;
        let known_types = schema.type_names();
        // With a schema file left out, a type that is missing proves nothing.
        let types = if findings.is_empty() { Some(known_types.as_slice()) } else { None };
        let mut catalog = backends::read(folder, types, diagnostics);
        let agents = agents::read(folder, &catalog, issuers, diagnostics);
        catalog.remove_tools_with_unknown_types(&known_types);
        let derivations = derivations::read(folder, &catalog, diagnostics);
        let ingredients = Ingredients {
            catalog: &catalog,
            derivations: derivations.as_deref().unwrap_or_default(),
        };
        // Against a file that is wrong, others would only echo its errors.
        let histories = derivations.as_ref().and_then(|_| ingredients.read(folder, diagnostics));
        let policy_files = if histories.is_some() { folder.policies() } else { Vec::new() };
        let histories = histories.unwrap_or_default();

        let tools = catalog
            .tools
            .values()
            .filter_map(|tool| Some((&**tool, catalog.arguments.get(&tool.id)?)));
        let sources = Sources {
            policies: &policy_files,
            derivations: ingredients.derivations,
            histories: &histories,
            why_no_key: &|history, tool| ingredients.why_no_key(history, tool),
            entities: folder.entities(),
            backends: &catalog.backends.keys().map(String::as_str).collect::<Vec<_>>(),
            tools: &tools.collect::<Vec<_>>(),
            agents: &agents.values().map(Arc::as_ref).collect::<Vec<_>>(),
            broken_backends: &catalog.broken,
        };
        let policies = policy::compile(schema, &sources, findings)?;
        let history_plans = match ingredients.plans(&histories, &policies) {
            Some(plans) => plans,
            None if findings.iter().any(|finding| finding.is_error) => HistoryPlans::default(),
            None => return Err("a tool cannot find its row of a history".into()),
        };
        let derivations = derivations.unwrap_or_default();
        let mut identities = HashMap::new();
        for agent in agents.values() {
            for identity in &agent.identities {
                identities.insert(identity.clone(), agent.name.clone());
            }
        }
        let tools_by_id = catalog.tools.clone().into_iter().collect();
        Ok(Self {
            hash: folder.hash(),
            tools_by_id,
            identities,
            agents,
            policies,
            derivations,
            histories,
            history_plans,
            catalog: Arc::new(catalog),
        })
    }

    pub fn backends(&self) -> &BTreeMap<String, Arc<Backend>> {
        &self.catalog.backends
    }

    /// The backend that a token's audience stands for, by name or by URI.
    pub fn audience(&self, audience: &str) -> Option<&Backend> {
        if let Some(backend) = self.backends().get(audience) {
            return Some(backend);
        }
        let backends = || self.backends().values().map(Arc::as_ref);
        if let Some(backend) = backends().find(|it| it.resource_uri.as_deref() == Some(audience)) {
            return Some(backend);
        }
        let wanted = normal_uri(audience)?;
        let is_alike = |it: &&Backend| {
            it.resource_uri.as_deref().and_then(normal_uri).is_some_and(|uri| uri == wanted)
        };
        let mut alike = backends().filter(is_alike);
        alike.next().filter(|_| alike.next().is_none())
    }

    pub fn tool(&self, id: &str) -> Option<&Arc<Tool>> {
        self.tools_by_id.get(id)
    }

    pub fn tools(&self) -> impl Iterator<Item = &Tool> + Clone {
        self.catalog.tools.values().map(Arc::as_ref)
    }

    pub fn history_plans(&self, tool: &str) -> &[Arc<HistoryPlan>] {
        self.history_plans.get(tool).map_or(&[], Vec::as_slice)
    }

    pub fn output_schema(&self, tool: &str) -> Option<&Schema> {
        self.tool(tool)?.output.as_ref()
    }

    pub fn arguments(&self, tool: &str) -> Option<&RecordShape> {
        self.catalog.arguments.get(tool)
    }

    pub fn agent_with(&self, identity: &Identity) -> Option<&Arc<Agent>> {
        self.agents.get(self.identities.get(identity)?)
    }

    /// Whether some call of `tool` by `agent` could be allowed: for `user`, or with none, for
    /// anyone.
    pub fn could_allow(&self, user: Option<&User>, agent: &Agent, tool: &Tool) -> bool {
        let Some(backend) = self.backends().get(&tool.backend) else { return false };
        agent.reaches(tool) && self.policies.could_allow(user, &agent.name, backend, tool)
    }

    /// What a call would spend, toward its delegation's limits and toward budgets.
    pub fn charges(
        &self,
        claims: &TokenClaims,
        tool: &Tool,
        arguments: &Json,
    ) -> Result<Charges, Problem> {
        let mut charges = limits::charges(claims, tool, arguments)?;
        self.add_budgets(&mut charges, claims, tool, arguments)?;
        Ok(charges)
    }

    /// Adds what a call counts toward budgets. Every agent in the chain is charged, so that none
    /// escapes its budget by handing the task on. The error is of the first that it cannot fit.
    pub fn add_budgets(
        &self,
        charges: &mut Charges,
        claims: &TokenClaims,
        tool: &Tool,
        arguments: &Json,
    ) -> Result<(), Problem> {
        let user = &claims.user.id;
        let mut fits = Ok(());
        for agent in claims.actors.iter().filter_map(|name| self.agents.get(name)) {
            for budget in &agent.budgets {
                fits = fits.and(charges.add_budget(user, &agent.name, budget, tool, arguments));
            }
        }
        fits
    }

    /// The names of the backends that only observe.
    pub fn observing_backends(&self) -> Vec<String> {
        let observing = self.backends().values().filter(|backend| backend.mode == Mode::Observe);
        observing.map(|backend| backend.name.clone()).collect()
    }

    /// Whether a decision on the tool can depend on any of what `selector` selects.
    pub fn relies_on(&self, tool: &Tool, selector: &Selector) -> bool {
        let destinations = tool.destinations.iter().flat_map(|it| &it.arguments.selectors);
        let mut own = destinations.chain(tool.resource.as_ref().map(|it| &it.id_from));
        own.any(|own| own.overlaps(selector))
            || self.policies.reads_argument(&tool.id, selector)
            || self.history_plans(&tool.id).iter().any(|plan| plan.reads_argument(selector))
    }

    pub fn longest_token_ttl(&self) -> Duration {
        self.agents.values().map(|agent| agent.token_ttl).max().unwrap_or_default()
    }
}

/// Turns a finding into a diagnostic, with its line and snippet.
fn locate(folder: &Folder, finding: Finding) -> Diagnostic {
    let diagnostic = match folder.source(&finding.file) {
        Some(source) => source.error(finding.span, finding.message),
        None => Diagnostic::about_file(&folder.path, finding.message),
    };
    let diagnostic = Diagnostic { help: finding.help, ..diagnostic };
    if finding.is_error { diagnostic } else { diagnostic.into_warning() }
}

pub const NAME_RULE: &str = "use only a-z, 0-9, _ and -";

pub fn is_name(name: &str) -> bool {
    !name.is_empty()
        && name
            .bytes()
            .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"_-".contains(&byte))
}

#[cfg(test)]
mod tests;
