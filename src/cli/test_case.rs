//! A question to put to a bundle, from a test file or from `explain`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::explanation::{ALLOW, DENY, Explanation, Party};
use crate::{
    bundle::{Arguments, Bundle, PolicyInput},
    config::Limits,
    derived::Derived,
    history::{Member, Seen, Totals},
    json::Json,
    model::{
        Labels, ProblemType, Risk, Time, User,
        text::{quote, suggest},
    },
    policy::{ApprovalQuestion, Facts, OWN_REASONS},
};

const CEDAR_FAILED: &str = "Cedar could not be asked";

/// What a test case asks about.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    #[default]
    Call,
    Delegate,
    Approve,
}

/// One `[[test]]` table: a question for the bundle, and the expected answer.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Case")]
pub struct TestCase {
    pub name: String,
    #[serde(default)]
    pub action: Action,
    pub user: String,
    #[serde(default)]
    pub groups: BTreeSet<String>,
    #[serde(default)]
    pub tags: BTreeMap<String, String>,
    pub agent: String,
    /// The token's scopes. The default is all of the agent's.
    pub scopes: Option<BTreeSet<String>>,
    pub now: Option<toml::Value>,
    pub tool: Option<String>,

    pub arguments: Option<toml::Value>,
    #[serde(alias = "facts")]
    pub entities: Option<toml::Value>,
    pub exposure: Option<Labels>,
    pub approved: Option<bool>,
    pub history: Option<toml::Value>,
    pub repeat: Option<bool>,

    pub handed_by: Option<String>,

    pub approver: Option<String>,
    pub approver_groups: Option<BTreeSet<String>>,
    pub approver_tags: Option<BTreeMap<String, String>>,
    pub reasons: Option<Vec<String>>,

    pub expect: String,
    pub decided_by: Option<BTreeSet<String>>,
    #[serde(skip)]
    pub file: String,
    #[serde(skip)]
    pub line: usize,
}

/// A mistake in one key of a test case.
pub struct KeyError {
    pub key: &'static str,
    pub message: String,
    pub help: String,
}

/// Whether an action takes a key.
#[derive(Clone, Copy)]
enum KeyUse {
    Required,
    Optional,
    Unused,
}

impl TestCase {
    /// Returns the mistakes in this case. Names are checked against `bundle`, since a test with a
    /// misspelt name could pass for the wrong reason.
    pub fn validate(&self, bundle: Option<&Bundle>) -> Vec<KeyError> {
        let mut errors = self.check_keys();
        if let Err(message) = self.time(Time::default()) {
            let help = "give it an offset, such as Z".into();
            errors.push(KeyError { key: "now", message, help });
        }
        let mut verdicts = Vec::new();
        if self.action == Action::Call {
            verdicts.extend(ProblemType::ALL.iter().map(|problem| problem.name()));
        }
        verdicts.extend([ALLOW, DENY]);
        errors.extend(check_name("expect", &self.expect, &verdicts));
        if let Some(bundle) = bundle {
            errors.extend(self.check_names(bundle));
        }
        errors
    }

    /// Checks that the case has the keys that its action needs, and none that it does not take.
    fn check_keys(&self) -> Vec<KeyError> {
        use KeyUse::{Optional, Required, Unused};
        // Each key, whether it is given, and its use in `call`, `delegate` and `approve`.
        let keys = [
            ("tool", self.tool.is_some(), [Required, Unused, Required]),
            ("scopes", self.scopes.is_some(), [Optional, Optional, Unused]),
            ("arguments", self.arguments.is_some(), [Optional, Unused, Optional]),
            ("entities", self.entities.is_some(), [Optional, Unused, Unused]),
            ("exposure", self.exposure.is_some(), [Optional, Unused, Unused]),
            ("approved", self.approved.is_some(), [Optional, Unused, Unused]),
            ("history", self.history.is_some(), [Optional, Unused, Unused]),
            ("repeat", self.repeat.is_some(), [Optional, Unused, Unused]),
            ("handed_by", self.handed_by.is_some(), [Unused, Optional, Unused]),
            ("approver", self.approver.is_some(), [Unused, Unused, Required]),
            ("approver_groups", self.approver_groups.is_some(), [Unused, Unused, Optional]),
            ("approver_tags", self.approver_tags.is_some(), [Unused, Unused, Optional]),
            ("reasons", self.reasons.is_some(), [Unused, Unused, Required]),
        ];
        let mut errors = Vec::new();
        for (key, is_given, [in_call, in_delegate, in_approve]) in keys {
            let key_use = match self.action {
                Action::Call => in_call,
                Action::Delegate => in_delegate,
                Action::Approve => in_approve,
            };
            match key_use {
                Unused if is_given => errors.push(KeyError {
                    key,
                    message: format!("{key} means nothing for this action"),
                    help: "remove it, or change `action`".into(),
                }),
                Required if !is_given => errors.push(KeyError {
                    key,
                    message: format!("the key {} is missing", quote(key)),
                    help: format!("add `{key} = …`"),
                }),
                _ => {}
            }
        }
        errors
    }

    /// Checks that the bundle has the agents, the tool and the policies that the case names.
    fn check_names(&self, bundle: &Bundle) -> Vec<KeyError> {
        let mut errors = Vec::new();
        let agents: Vec<&str> = bundle.agents.keys().map(String::as_str).collect();
        errors.extend(check_name("agent", &self.agent, &agents));
        if let Some(agent) = &self.handed_by {
            errors.extend(check_name("handed_by", agent, &agents));
        }
        if let Some(tool) = &self.tool
            && self.expect != ProblemType::UnknownTool.name()
        {
            let tools: Vec<&str> = bundle.tools().map(|tool| tool.id.as_str()).collect();
            errors.extend(check_name("tool", tool, &tools));
        }
        errors.extend(self.seen(bundle).err());
        if let Some(ids) = &self.decided_by {
            let policies: Vec<&str> =
                bundle.policies.all().iter().map(|policy| policy.id.as_str()).collect();
            for id in ids {
                errors.extend(check_name("decided_by", id, &policies));
            }
        }
        errors
    }

    /// Slips that are no error, since an approval may have outlived its policy.
    pub fn warnings(&self, bundle: &Bundle) -> Vec<KeyError> {
        let ids = bundle.policies.all().iter().map(|policy| policy.id.as_str());
        let known: Vec<&str> = ids.chain(OWN_REASONS).collect();
        self.reasons.iter().flatten().filter_map(|it| check_name("reasons", it, &known)).collect()
    }

    /// Asks the bundle exactly what the server would. `now` is used unless the case has its own.
    pub fn evaluate(
        &self,
        bundle: &Bundle,
        limits: &Limits,
        now: Time,
    ) -> Result<Explanation, String> {
        let now = self.time(now)?;
        match self.action {
            Action::Call => self.evaluate_call(bundle, limits, now),
            Action::Delegate => self.evaluate_delegation(bundle, now),
            Action::Approve => self.evaluate_approval(bundle, limits, now),
        }
    }

    fn evaluate_call(
        &self,
        bundle: &Bundle,
        limits: &Limits,
        now: Time,
    ) -> Result<Explanation, String> {
        let tool = self.tool.as_deref().unwrap_or_default();
        let arguments_json = json_text(self.arguments.as_ref());
        let arguments = Arguments::parse(&arguments_json, limits.for_arguments());
        let backend_name = tool.split('/').next().unwrap_or_default();
        let facts = match bundle.backends().get(backend_name) {
            Some(backend) => {
                let entities_json = json_text(self.entities.as_ref());
                let facts = bundle.policies.facts(backend, &entities_json, limits.json_depth);
                facts.map_err(|why| format!("entities: {why}"))?
            }
            None => Facts::default(),
        };
        let user = self.user();
        let scopes = self.scopes(bundle);
        let seen = self.seen(bundle).map_err(|error| error.message)?;
        let input = PolicyInput {
            user: &user,
            agent: &self.agent,
            scopes: &scopes,
            tool,
            arguments: &arguments,
            facts: &facts,
            exposure: self.exposure.unwrap_or_default(),
            now,
        };
        let judgement = bundle.judge(&input, &seen);
        Ok(Explanation::of_call(judgement, &self.user, &self.agent, self.approved == Some(true)))
    }

    fn evaluate_delegation(&self, bundle: &Bundle, now: Time) -> Result<Explanation, String> {
        let user = self.user();
        let scopes = self.scopes(bundle);
        let handed_by = self.handed_by.as_deref();
        let answers = bundle
            .policies
            .about_delegation(&user, handed_by, &self.agent, &scopes, now)
            .map_err(|_| CEDAR_FAILED)?;
        let parties = [
            Party { role: "user", name: &self.user },
            Party { role: "agent", name: handed_by.unwrap_or_default() },
        ];
        Ok(Explanation::of(&answers, &parties))
    }

    fn evaluate_approval(
        &self,
        bundle: &Bundle,
        limits: &Limits,
        now: Time,
    ) -> Result<Explanation, String> {
        let user = self.user();
        let approver = self.approver();
        let tool = self.tool.as_deref().unwrap_or_default();
        let mut derived = Vec::new();
        if self.arguments.is_some() {
            let arguments =
                Arguments::parse(&json_text(self.arguments.as_ref()), limits.for_arguments());
            let arguments = arguments.json().map_err(|problem| problem.detail)?;
            derived = bundle.derive_for_approvers(tool, arguments, &user.id);
        }
        let question = ApprovalQuestion {
            id: "test",
            user: &user,
            agent: &self.agent,
            tool,
            risk: bundle.tool(tool).map_or(Risk::Irreversible, |tool| tool.risk),
            reasons: self.reasons.as_deref().unwrap_or_default(),
            derived: &derived,
        };
        let answer =
            bundle.policies.about_approval(&approver, &question, now).map_err(|_| CEDAR_FAILED)?;
        Ok(Explanation {
            derived: Derived::by_name(&derived, |it| it.to_json(true)),
            ..Explanation::of(&[answer], &[Party { role: "approver", name: &approver.id }])
        })
    }

    /// The arguments, if it has any that parse.
    pub fn parsed_arguments(&self) -> Option<Json> {
        Json::parse(&json_text(self.arguments.as_ref()), Json::DEFAULT_DEPTH).ok()
    }

    /// What the case says that the histories hold.
    fn seen(&self, bundle: &Bundle) -> Result<Seen, KeyError> {
        let error =
            |message: String, help: &str| KeyError { key: "history", message, help: help.into() };
        let mut seen = Seen { is_repeat: self.repeat == Some(true), ..Seen::default() };
        let tool = self.tool.as_deref().and_then(|id| bundle.tool(id));
        if seen.is_repeat && tool.is_some_and(|tool| tool.repeat_window.is_none()) {
            let message = "the tool has no repeat_window".into();
            return Err(KeyError {
                key: "repeat",
                ..error(message, "set one, or remove `repeat`")
            });
        }
        let Some(given) = &self.history else { return Ok(seen) };
        let form = "write it like { refunds = { sum = 9000 } }, or as such JSON";
        let Ok(Json::Object(given)) = Json::parse(&json_text(Some(given)), Json::DEFAULT_DEPTH)
        else {
            return Err(error("history is not a table of histories".into(), form));
        };
        let known: Vec<&str> = bundle.histories.iter().map(|it| it.name.as_str()).collect();
        for (name, values) in given {
            check_name("history", &name, &known).map_or(Ok(()), Err)?;
            if values.get(Member::NewSum.name()).is_some() {
                return Err(error(
                    "new_sum follows from the call".into(),
                    "give `sum` in its place",
                ));
            }
            let totals = Totals::from_json(&values);
            seen.add(
                &name,
                totals.map_err(|why| error(format!("in {}, {why}", quote(&name)), form))?,
            );
        }
        Ok(seen)
    }

    fn user(&self) -> User {
        User { id: self.user.clone(), groups: self.groups.clone(), tags: self.tags.clone() }
    }

    /// The approver. One who is also the user has the user's groups and tags by default.
    fn approver(&self) -> User {
        let id = self.approver.clone().unwrap_or_default();
        let mut approver = if self.approver.as_ref() == Some(&self.user) {
            self.user()
        } else {
            User { id, groups: BTreeSet::new(), tags: BTreeMap::new() }
        };
        if let Some(groups) = &self.approver_groups {
            approver.groups = groups.clone();
        }
        if let Some(tags) = &self.approver_tags {
            approver.tags = tags.clone();
        }
        approver
    }

    fn scopes(&self, bundle: &Bundle) -> BTreeSet<String> {
        if let Some(scopes) = &self.scopes {
            return scopes.clone();
        }
        bundle.agents.get(&self.agent).map(|agent| agent.scopes.clone()).unwrap_or_default()
    }

    fn time(&self, default: Time) -> Result<Time, String> {
        match &self.now {
            None => Ok(default),
            Some(toml::Value::String(text)) => text.parse(),
            Some(other) => other.to_string().parse(),
        }
    }
}

/// Returns an error if `name`, the value of `key`, is not among `known`.
fn check_name(key: &'static str, name: &str, known: &[&str]) -> Option<KeyError> {
    if known.contains(&name) {
        return None;
    }
    let message = format!("{} is not known as {key}", quote(name));
    Some(KeyError { key, message, help: suggest(name, known.iter().copied()) })
}

/// Converts a TOML value to JSON text. A string is JSON text already, which keeps long numbers
/// exact.
fn json_text(value: Option<&toml::Value>) -> String {
    match value {
        None => String::new(),
        Some(toml::Value::String(text)) => text.clone(),
        Some(value) => to_json(value).to_string(),
    }
}

fn to_json(value: &toml::Value) -> serde_json::Value {
    match value {
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.iter().map(to_json).collect(),
        toml::Value::Table(table) => {
            table.iter().map(|(key, value)| (key.clone(), to_json(value))).collect()
        }
        scalar => serde_json::to_value(scalar).unwrap_or_default(),
    }
}
