//! The job that every server is given.
//!
//! A call is allowed only if its ES256 token verifies, its scope covers the tool, one of the user's
//! groups is among the tool's five, the agent may use the tool, and `amount <= 5000`.

use std::{cell::RefCell, fmt::Write, rc::Rc};

use serde_json::json;

use crate::{
    Result,
    rule::{History, Rule},
};

pub const ISSUER: &str = "http://127.0.0.1:7400";
pub const USERS: usize = 200;
const TEAMS: usize = 1000;

/// The size and kind of the policy set that a server is given.
#[derive(Clone, Copy)]
pub struct Job {
    pub tools: usize,
    /// The number of entities: teams within departments, then users within teams. The callers are
    /// among those users.
    pub entities: usize,
    /// Whether the tools change state, under a budget.
    pub is_durable: bool,
    /// Whether each attempt is completed.
    pub is_completed: bool,
    /// How many of the users make calls.
    pub users: usize,
    /// How many paths each call has in its arguments.
    pub paths: usize,
    pub rule: Rule,
}

impl Job {
    pub const SMALL: Self = Self { tools: 3, ..Self::LARGE };
    pub const LARGE: Self = Self {
        tools: 200,
        entities: 0,
        is_durable: false,
        is_completed: true,
        users: USERS,
        paths: 0,
        rule: Rule::None,
    };
    pub const HUGE: Self = Self { tools: 2000, entities: 100_000, ..Self::LARGE };
    pub const DURABLE: Self = Self { is_durable: true, ..Self::LARGE };

    pub fn with_path_rule(paths: usize) -> Self {
        Self { paths, rule: Rule::Paths, ..Self::LARGE }
    }

    pub fn with_history(history: History) -> Self {
        Self { rule: Rule::History(history), ..Self::DURABLE }
    }

    /// The paths of a call, as a JSON array.
    pub fn paths_json(self) -> Option<Rc<str>> {
        let path = |number: usize| format!("/srv/shared/src/module{number}/main.rs");
        let paths: Vec<String> = (0..self.paths).map(path).collect();
        (!paths.is_empty()).then(|| json!(paths).to_string().into())
    }

    /// The five groups that may call `tool`.
    pub fn groups(tool: usize) -> Vec<String> {
        let teams = (1..5).map(|offset| format!("team{}", (tool + offset) % 50));
        teams.chain(["support".into()]).collect()
    }

    /// The files of perpro's bundle, each as its name and text. Each secret is a line of TOML.
    pub fn bundle(
        self,
        agent_secret: &str,
        backend_secret: &str,
    ) -> Result<Vec<(&'static str, String)>> {
        let mut files = vec![
            ("agents.toml", self.agents_toml(agent_secret)),
            ("backends/orders.toml", self.backend_toml(backend_secret)?),
            ("grants.cedar", self.policies()?),
            ("entities.json", self.entities_json()),
        ];
        files.extend(self.rule.files());
        Ok(files)
    }

    fn agents_toml(self, secret: &str) -> String {
        let mut agents = format!(
            "[agents.support-bot]\n\
             {secret}\n\
             backends = ['orders']\n\
             scopes = ['orders']\n\
             token_ttl = '12h'\n"
        );
        if self.is_durable {
            agents += "[[agents.support-bot.budgets]]\n\
                       tools = ['orders/*']\n\
                       window = '24h'\n\
                       max_total.amount = 1_000_000_000_000\n";
        }
        agents
    }

    fn backend_toml(self, secret: &str) -> Result<String> {
        let risk = if self.is_durable { "write" } else { "read" };
        let mut backend = secret.to_owned();
        let schema = self.schema();
        for tool in 0..self.tools {
            write!(
                backend,
                "\n[tools.tool{tool}]\n\
                 scope = 'orders'\n\
                 risk = '{risk}'\n\
                 input_schema = '{schema}'\n"
            )?;
        }
        Ok(backend)
    }

    fn schema(self) -> serde_json::Value {
        let mut schema = json!({
            "type": "object",
            "required": ["order_id", "amount"],
            "properties": { "order_id": { "type": "string" }, "amount": { "type": "integer" } },
        });
        if self.paths > 0 {
            schema["properties"]["paths"] =
                json!({ "type": "array", "items": { "type": "string" } });
        }
        schema
    }

    fn policies(self) -> Result<String> {
        let mut policies =
            "permit (principal is User, action == Action::\"delegate\", resource);\n".to_owned();
        for tool in 0..self.tools {
            let action = format!("action == Action::\"orders/tool{tool}\"");
            for group in Self::groups(tool) {
                writeln!(
                    policies,
                    "permit (principal in Group::\"{group}\", {action}, resource);"
                )?;
            }
            let limit = "when { context.input.amount <= 5000 }";
            writeln!(
                policies,
                "permit (principal == Agent::\"support-bot\", {action}, resource) {limit};"
            )?;
        }
        Ok(policies)
    }

    fn entities_json(self) -> String {
        let entities: Vec<String> = (0..self.entities).map(entity).collect();
        format!("[{}]", entities.join(",\n"))
    }
}

/// The first `TEAMS` entities are teams, and the rest are users.
fn entity(index: usize) -> String {
    match index.checked_sub(TEAMS) {
        None => member("Group", &format!("team{index}"), &format!("department{}", index % 20)),
        Some(user) => member("User", &format!("user{user}"), &format!("team{}", user % TEAMS)),
    }
}

/// An entity that is in one group, as Cedar's JSON.
fn member(kind: &str, id: &str, group: &str) -> String {
    let entity = json!({
        "uid": { "type": kind, "id": id },
        "parents": [{ "type": "Group", "id": group }],
    });
    entity.to_string()
}

/// One tool call to authorize.
#[derive(Clone)]
pub struct Call {
    pub token: Rc<str>,
    pub tool: usize,
    pub order_id: u64,
    pub amount: u64,
    /// A JSON array.
    pub paths: Option<Rc<str>>,
}

impl Call {
    pub fn arguments(&self) -> String {
        let Self { order_id, amount, .. } = self;
        match &self.paths {
            None => format!(r#"{{"order_id": "{order_id}", "amount": {amount}}}"#),
            Some(paths) => {
                format!(r#"{{"order_id": "{order_id}", "amount": {amount}, "paths": {paths}}}"#)
            }
        }
    }
}

/// The users' tokens and the job, from which calls are drawn.
pub struct Callers {
    pub job: Job,
    /// The paths of every call, as a JSON array.
    pub paths: Option<Rc<str>>,
    /// One token for each user.
    pub tokens: Vec<Rc<str>>,
    /// The token of a user who is in no granted group.
    pub outsider: Rc<str>,
    /// Tokens to use once each, in place of `tokens`. A round ends when none is left.
    pub unused_tokens: Option<RefCell<Vec<Rc<str>>>>,
}

impl Callers {
    /// Draws a random call. No two are alike, so a cache of answers cannot help.
    pub fn next_call(&self) -> Option<Call> {
        let token = match &self.unused_tokens {
            Some(unused) => unused.borrow_mut().pop()?,
            None => Rc::clone(&self.tokens[rand::random_range(..self.job.users)]),
        };
        let tool = rand::random_range(..self.job.tools);
        let amount = rand::random_range(1..=5000);
        let order_id = rand::random_range(..1_u64 << 40);
        Some(Call { token, tool, order_id, amount, paths: self.paths.clone() })
    }

    /// Calls that test a server's answers, each with a description and whether it must be allowed.
    pub fn probes(&self) -> Vec<(&'static str, Call, bool)> {
        let good = Call {
            token: Rc::clone(&self.tokens[0]),
            tool: 1,
            order_id: 9917,
            amount: 5000,
            paths: self.paths.clone(),
        };
        let (claims, _) = self.tokens[1].rsplit_once('.').unwrap_or_default();
        let (_, signature) = self.tokens[0].rsplit_once('.').unwrap_or_default();
        let outsider = Rc::clone(&self.outsider);
        let forged = format!("{claims}.{signature}").into();
        let mut probes = vec![
            ("a good call", good.clone(), true),
            ("an amount of 5001", Call { amount: 5001, ..good.clone() }, false),
            ("an unknown tool", Call { tool: self.job.tools, ..good.clone() }, false),
            ("a user in no granted group", Call { token: outsider, ..good.clone() }, false),
            ("another token's signature", Call { token: forged, ..good.clone() }, false),
        ];
        match self.job.rule {
            Rule::None => {}
            Rule::Paths => {
                let paths = Some(r#"["/srv/work/user1/notes.txt"]"#.into());
                probes.push(("a path in another's folder", Call { paths, ..good }, false));
            }
            Rule::History(_) => {
                probes.push(("an amount of 0 after a call", Call { amount: 0, ..good }, false));
            }
        }
        probes
    }
}
