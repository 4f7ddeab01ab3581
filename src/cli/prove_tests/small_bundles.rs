//! Small bundles made by chance, edits of them, and every request of a small domain.

use rand::{
    RngExt,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};
use serde_json::{Value, json};

use super::TestCase;
use crate::testing::Files;

pub const TOOL: &str = "shop/pay";

/// One thing that policies can ask about: their tests of it, and its values as parts of a `[[test]]`.
#[derive(Clone)]
pub struct Dimension {
    tests: &'static [&'static str],
    values: Vec<Value>,
}

fn dimension(tests: &'static [&'static str], values: Value) -> Dimension {
    Dimension { tests, values: values.as_array().unwrap().clone() }
}

fn argument(name: &str, tests: &'static [&'static str], values: Value) -> Dimension {
    let given = values.as_array().unwrap().iter().map(|value| json!({"arguments": {name: value}}));
    Dimension { tests, values: given.chain([json!({})]).collect() }
}

fn order(owner: &str, folder: &str, parents: Value) -> Value {
    let attributes = json!({
        "owner": {"type": "User", "id": owner},
        "folder": {"type": "Folder", "id": folder},
        "viewers": [{"type": "Group", "id": if owner == "alice" { "top" } else { "g1" }}],
    });
    json!({"uid": {"type": "Order", "id": "1"}, "attrs": attributes, "parents": parents})
}

fn of_any_action() -> Vec<Dimension> {
    vec![
        dimension(
            &[
                r#"context.user in Group::"g1""#,
                r#"context.user in Group::"top""#,
                r#"context.user in [Group::"g1", Group::"g2"]"#,
            ],
            json!([{}, {"groups": ["g1"]}, {"groups": ["g2"]}, {"groups": ["g1", "top"]}]),
        ),
        dimension(
            &[
                r#"context.user.hasTag("r") && context.user.getTag("r") == "x""#,
                r#"context.user.hasTag("r")"#,
            ],
            json!([{}, {"tags": {"r": "x"}}, {"tags": {"r": "y"}}]),
        ),
        dimension(
            &[r#"context.now < datetime("2020-01-01")"#],
            json!([{"now": "2019-01-01T00:00:00Z"}, {"now": "2021-01-01T00:00:00Z"}]),
        ),
    ]
}

fn amount() -> Dimension {
    argument(
        "amount",
        &[
            "context.input has amount && context.input.amount > 1",
            "context.input has amount && context.input.amount * 4611686018427387904 > 0",
            "context.input has amount",
            "context.derived.total.sum >= 2",
            "context.derived.total has min && context.derived.total.min == 0",
            "context.history.paid.new_sum > 2",
        ],
        json!([-1, 0, 1, 2, 3, 1e30]),
    )
}

fn of_calls() -> Vec<Dimension> {
    let folder = |is_open| json!({"uid": {"type": "Folder", "id": "f"}, "attrs": {"open": is_open}, "parents": [{"type": "Folder", "id": "root"}]});
    let in_folder = json!([{"type": "Folder", "id": "f"}]);
    vec![
        amount(),
        argument(
            "kind",
            &[r#"context.input.kind == "a""#, r#"context.input.kind like "*c""#],
            json!(["b", "c"]),
        ),
        argument(
            "rate",
            &[r#"context.input has rate && context.input.rate.lessThan(decimal("0.5"))"#],
            json!([0.25, 0.5, 0.00001]),
        ),
        argument(
            "notes",
            &[r#"context.input has notes && context.input.notes.contains("x")"#],
            json!([[], ["x", "y"], [1]]),
        ),
        argument(
            "path",
            &["context.derived.file.all.inside", "context.derived.file.any.secret"],
            json!(["/work/a", "/work/.env", "/tmp/a", "a"]),
        ),
        dimension(
            &[
                "resource.owner == context.user",
                r#"resource.owner in Group::"g1""#,
                r#"resource in Folder::"root""#,
                "resource.folder.open",
                "resource.folder has open",
                "context.user in resource.viewers",
            ],
            json!([
                {"entities": []},
                {"entities": [order("alice", "f", in_folder.clone())]},
                {"entities": [order("bob", "f", in_folder), folder(true)]},
                {"entities": [order("bob", "f", json!([])), folder(false)]},
                {"entities": [order("alice", "fixed", json!([{"type": "Folder", "id": "fixed"}]))]},
            ]),
        ),
        dimension(
            &[r#"context.exposure.contains("private_data")"#],
            json!([
                {},
                {"exposure": ["private_data"]},
                {"exposure": ["private_data", "untrusted_content"], "arguments": {"to": "a@one.example"}},
                {"exposure": ["private_data", "untrusted_content"], "arguments": {"to": "a@two.example"}},
            ]),
        ),
        dimension(
            &[
                "context.history.paid.count > 0",
                "context.history.paid.sum > 1",
                "context.history.paid.users.contains(context.user)",
            ],
            json!([{}, {"history": {"paid": {"count": 1, "sum": 2, "users": ["bob"]}}}, {"history": {"paid": {"sum": 1}}}]),
        ),
    ]
}

fn of_delegations() -> Vec<Dimension> {
    vec![
        dimension(
            &[r#"context.scopes.contains("pay")"#, "context.scopes.isEmpty()"],
            json!([{"scopes": []}, {"scopes": ["pay"]}]),
        ),
        dimension(
            &[r#"resource in AgentGroup::"team""#, "principal == resource"],
            json!([{}, {"handed_by": "one"}, {"handed_by": "two"}]),
        ),
    ]
}

fn of_approvals() -> Vec<Dimension> {
    vec![
        dimension(
            &[
                "principal == resource.user",
                r#"principal in Group::"top""#,
                r#"resource.user in Group::"top""#,
            ],
            json!([{"approver": "bob"}, {"approver": "bob", "approver_groups": ["g2"]}, {"approver": "sam", "approver_groups": ["top"]}]),
        ),
        dimension(
            &[
                r#"["always"].containsAll(resource.reasons)"#,
                r#"resource.reasons.contains("trifecta")"#,
            ],
            json!([{}, {"reasons": ["trifecta"]}, {"reasons": ["always", "trifecta"]}]),
        ),
        Dimension {
            tests: &["resource.derived.total.sum <= 1", "resource.derived.total has max"],
            ..amount()
        },
    ]
}

/// The number of settings that are either on or off.
const SWITCHES: usize = 12;

/// A small bundle whose policies are all on one action.
#[derive(Clone)]
pub struct Small {
    pub action: &'static str,
    dimensions: Vec<Dimension>,
    policies: Vec<String>,
    switches: [bool; SWITCHES],
}

impl Small {
    pub fn new(rng: &mut StdRng, action: &'static str) -> Self {
        let mut dimensions = match action {
            "delegate" => of_delegations(),
            "approve" => of_approvals(),
            _ => of_calls(),
        };
        dimensions.shuffle(rng);
        dimensions.truncate(2);
        dimensions.extend(of_any_action().choose(rng).cloned());
        let switches = std::array::from_fn(|_| rng.random_bool(0.3));
        let mut small = Self { action, dimensions, policies: Vec::new(), switches };
        let base = if rng.random_bool(0.7) { "true".into() } else { small.condition(rng, 1) };
        small.policies.push(format!(
            "permit (principal, action == Action::\"{action}\", resource) when {{ {base} }};"
        ));
        for _ in 0..rng.random_range(1..=3) {
            let policy = small.policy(rng);
            small.policies.push(policy);
        }
        small
    }

    pub fn edited(&self, rng: &mut StdRng) -> Self {
        let mut edited = self.clone();
        let index = rng.random_range(1..self.policies.len());
        match rng.random_range(0..5) {
            0 => edited.policies[index].clear(),
            1 => edited.policies.push(self.policy(rng)),
            2 => edited.policies[index] = self.policy(rng),
            _ => edited.switches[rng.random_range(0..SWITCHES)] ^= true,
        }
        edited
    }

    /// It does not read `principal` or `context.approved`.
    pub fn condition(&self, rng: &mut StdRng, depth: usize) -> String {
        let parties = [r#"context.user.id like "a*""#, r#"context.agent in AgentGroup::"team""#];
        let tests = self.dimensions.iter().flat_map(|it| it.tests).chain(&parties);
        let test = format!("({})", tests.collect::<Vec<_>>().choose(rng).unwrap());
        match if depth == 0 { 0 } else { rng.random_range(0..5) } {
            0 | 1 => test,
            2 => format!("!({})", self.condition(rng, depth - 1)),
            3 => format!("({test} && {})", self.condition(rng, depth - 1)),
            _ => format!("({test} || {})", self.condition(rng, depth - 1)),
        }
    }

    fn policy(&self, rng: &mut StdRng) -> String {
        let principals = [
            "",
            " is User",
            " is Agent",
            " in Group::\"top\"",
            " in AgentGroup::\"team\"",
            " == User::\"bob\"",
        ];
        let principal = principals.choose(rng).unwrap();
        let scope =
            format!("(principal{principal}, action == Action::\"{}\", resource)", self.action);
        let when = format!("when {{ {} }}", self.condition(rng, 2));
        match rng.random_range(0..if self.action == TOOL { 6 } else { 2 }) {
            0 => format!("permit {scope} {when};"),
            1 | 2 => format!("forbid {scope} {when};"),
            3 => format!("@approvers(\"3\") forbid {scope} {when} unless {{ context.approved }};"),
            4 => format!("forbid {scope} {when} unless {{ context.approved }};"),
            _ => format!("forbid {scope} {when} when {{ context.approved }};"),
        }
    }

    /// Adds a policy that stops or holds the calls that meet the condition, or only some of them.
    pub fn forbid(&mut self, rng: &mut StdRng, condition: &str) {
        let other = self.condition(rng, 0);
        let unless = *["false", "false", "context.approved", &other].choose(rng).unwrap();
        let scope = format!("(principal, action == Action::\"{TOOL}\", resource)");
        self.policies.push(format!("forbid {scope} when {{ {condition} }} unless {{ {unless} }};"));
    }

    /// The same bundle, but that it allows exactly the calls that meet the condition.
    pub fn allowing(&self, condition: &str) -> Self {
        let policy = format!(
            "permit (principal, action == Action::\"{TOOL}\", resource) when {{ {condition} }};"
        );
        Self { policies: vec![policy], ..self.clone() }
    }

    pub fn files(&self) -> Files {
        let [
            nested,
            listed,
            tagged,
            teamed,
            reaches,
            always,
            two_people,
            bounded,
            third_kind,
            trusts,
            wide_folder,
            fixed_open,
        ] = self.switches;
        let pick = |switch, on, off| -> &str { if switch { on } else { off } };
        let mut amount = json!({"type": "integer"});
        if bounded {
            amount = json!({"type": "integer", "minimum": 0, "maximum": 2});
        }
        let kinds = &["a", "b", "c"][..if third_kind { 3 } else { 2 }];
        let schema = json!({"type": "object", "required": ["id"], "properties": {
            "id": {"type": "string"}, "amount": amount, "kind": {"enum": kinds, "default": "a"},
            "rate": {"type": "number"}, "notes": {"type": "array", "items": {"type": "string"}},
            "path": {"type": "string"}, "to": {"type": "string"},
        }});
        let backend = format!(
            "entity_types = ['Order', 'Folder']\n[tools.pay]\nscope = 'pay'\nrisk = 'write'\n\
             approval = '{}'\napprovers = {}\nlabels = ['sends_out']\n\
             destinations = {{ arguments = ['to'], domains = ['one.example'{}] }}\n\
             resource = {{ type = 'Order', id_from = 'id' }}\ninput_schema = '{schema}'",
            pick(always, "always", "policy"),
            pick(two_people, "2", "1"),
            pick(trusts, ", 'two.example'", ""),
        );
        let agents = format!(
            "[agents.one]\ngroups = ['team']\nbackends = ['shop']\nscopes = ['pay']\n\
             [agents.two]\ngroups = [{}]\nbackends = [{}]\nscopes = ['pay']",
            pick(teamed, "'team'", ""),
            pick(reaches, "", "'shop'"),
        );
        let derived = format!(
            "[total]\ntype = 'integer'\nfrom.'{TOOL}' = ['amount']\n\
             [file]\ntype = 'path'\nfrom.'{TOOL}' = ['path']\n\
             patterns = {{ inside = ['/work/**'{}], secret = ['/**/.env'] }}",
            pick(wide_folder, ", '/tmp/**'", ""),
        );
        let uid = |kind: &str, id: &str| json!({"type": kind, "id": id});
        let entities = json!([
            {"uid": uid("Group", "g2"), "attrs": {}, "parents": [uid("Group", pick(nested, "top", "other"))]},
            {"uid": uid("User", "bob"), "attrs": {}, "parents": [uid("Group", pick(listed, "g1", "g2"))],
             "tags": {pick(tagged, "r", "s"): "x"}},
            {"uid": uid("Folder", "fixed"), "attrs": {"open": fixed_open}, "parents": [uid("Folder", "f")]},
        ]);
        let types = "entity Folder in [Folder] { open: Bool };\n\
                     entity Order in [Folder] { owner: User, folder: Folder, viewers: Set<Group> };";
        // A history that sums the amount refuses each call without one.
        let sums =
            self.dimensions.iter().any(|it| it.tests.iter().any(|test| test.contains("paid")));
        let history =
            format!("[paid]\ntools = ['{TOOL}']\nper = 'user'\nsum = 'amount'\nwindow = '1h'");
        let files = [
            ("agents.toml", agents),
            ("backends/shop.toml", backend),
            ("derived.toml", derived),
            ("entities.json", entities.to_string()),
            ("shop.cedarschema", types.into()),
            ("shop.cedar", self.policies.join("\n")),
        ];
        let files = files
            .into_iter()
            .chain((sums && self.action == TOOL).then_some(("history.toml", history)));
        Files(files.map(|(name, text)| (format!("policies/{name}"), text)).collect())
    }

    /// Each combination of the values that its policies can tell apart.
    pub fn domain(&self) -> Vec<TestCase> {
        let base = match self.action {
            "delegate" => json!({"action": "delegate"}),
            "approve" => {
                json!({"action": "approve", "tool": TOOL, "approver": "sam", "reasons": ["always"], "arguments": {}})
            }
            _ => {
                json!({"tool": TOOL, "arguments": {"id": "1"}, "entities": [order("alice", "f", json!([]))]})
            }
        };
        let mut cases = vec![merged(base, &json!({"name": "", "expect": "allow"}))];
        let has_amount = self.dimensions.iter().any(|it| it.tests == amount().tests);
        if self.action == TOOL && !has_amount {
            cases[0]["arguments"]["amount"] = 1.into();
        }
        let users = [json!({"user": "alice"}), json!({"user": "bob"})];
        let agents = [json!({"agent": "one"}), json!({"agent": "two"})];
        for values in
            self.dimensions.iter().map(|it| it.values.as_slice()).chain([&users[..], &agents[..]])
        {
            cases = cases
                .iter()
                .flat_map(|case| values.iter().map(|it| merged(case.clone(), it)))
                .collect();
        }
        // An agent that renews its own token hands nothing over.
        cases.retain(|case| case["handed_by"] != case["agent"]);
        cases.into_iter().map(|case| serde_json::from_value(case).unwrap()).collect()
    }
}

fn merged(mut into: Value, from: &Value) -> Value {
    let Some(members) = from.as_object() else { return from.clone() };
    for (name, value) in members {
        into[name] = merged(into[name].take(), value);
    }
    into
}
