//! Edits that people make, and what `--against` says of each.

use super::*;
use crate::prove::Effect;

const AGENTS: &str = "policies/agents.toml";
const MAIL: &str = "policies/backends/mail.toml";
const ORDERS: &str = "policies/backends/orders.toml";
const POLICIES: &str = "policies/support.cedar";

/// All that is not the same, each as `action: result` or `topic: effect`.
async fn differences(prover: &Prover<'_>, new: &Files, old: &Files) -> Vec<String> {
    let comparison = compare(prover, new, old).await;
    let mut lines = Vec::new();
    for change in comparison.settings.iter().filter(|it| it.effect != Effect::Same) {
        lines.push(format!("{}: {}", change.topic, change.effect.name()));
    }
    for action in comparison.actions.iter().filter(|it| it.effect != Effect::Same) {
        let found = action.findings.iter().map(|finding| match &finding.test {
            Ok(_) => finding.widening.name(),
            Err(_) => "not-proved",
        });
        let found = found.collect::<Vec<_>>().join(" ");
        let result = if found.is_empty() { action.effect.name() } else { &found };
        lines.push(format!("{}: {result}", action.action));
    }
    assert_eq!(comparison.widens(), lines.iter().any(|line| !line.ends_with("narrower")));
    lines
}

/// Each edit has what it is reported as. Its reverse is narrower.
async fn check_widenings(old: &Files, edits: &[(&str, &str, &str, &[&str])]) {
    let prover = prover().await;
    for (file, from, to, expected) in edits {
        let new = old.clone().edit(file, from, to);
        assert_eq!(differences(&prover, &new, old).await, *expected, "{from} to {to}");
        let reversed = differences(&prover, old, &new).await;
        let is_narrower =
            !reversed.is_empty() && reversed.iter().all(|it| it.ends_with("narrower"));
        assert!(is_narrower, "{to} to {from}: {reversed:?}");
    }
}

#[tokio::test]
#[ignore = "needs cvc5"]
async fn a_reformatted_or_reordered_bundle_is_the_same() {
    let prover = prover().await;
    for path in ["policies", "examples/recipes", "examples/arguments", "examples/history"] {
        let old = bundle_at(path);
        let mut new = old.clone();
        for (path, text) in new.0.iter_mut().filter(|(path, _)| path.ends_with(".cedar")) {
            let mut policies: Vec<&str> = text.split("\n\n").collect();
            policies.reverse();
            *text = format!(
                "// {path}\n{}",
                policies.join("\n").replace("(principal", "(\n  principal")
            );
        }
        assert_eq!(differences(&prover, &new, &old).await, [""; 0], "{path}");
    }

    // Without ids, a policy's name among the reasons is its position.
    let unnamed = bundle_at("policies").edit(POLICIES, "@id(", "@note(");
    let moved = unnamed.clone().edit(
        POLICIES,
        "@note(\"staff-use",
        "forbid (principal, action, resource) when { false };\n@note(\"staff-use",
    );
    let reworded = moved
        .edit(POLICIES, "context.input.amount > 5000", "!(context.input.amount < 5001)")
        .edit(
            ORDERS,
            r#"["order_id", "amount"], "properties": {"#,
            r#"["amount", "order_id"], "title": "A refund", "properties": {"#,
        )
        .edit(AGENTS, r#"["orders", "mail"]"#, r#"["mail", "orders"]"#)
        .edit(AGENTS, r#"token_ttl = "15m""#, r#"token_ttl = "900s""#);
    assert_eq!(differences(&prover, &reworded, &unnamed).await, [""; 0]);
}

#[tokio::test]
#[ignore = "needs cvc5"]
async fn edits_of_policies() {
    // No agent hands a task to itself, so a wider `delegate` shows only with a third.
    let third = "[agents.third]\nbackends = []\nscopes = []\n[agents.refund-bot]";
    let old = bundle_at("policies")
        .edit(POLICIES, "@reason(\"Refunds", "@approvers(\"2\") @reason(\"Refunds")
        .edit(AGENTS, "[agents.refund-bot]", third);
    let cancel_rule = "forbid (principal, action == Action::\"orders/cancel_order\", resource)\nunless { resource.status == \"pending\" };";
    let void_rule = "forbid (principal, action, resource) when { false };";
    let edits: &[(_, _, _, &[_])] = &[
        (POLICIES, "> 5000 }", "> 6000 }", &["orders/refund_order: no-approval"]),
        (POLICIES, cancel_rule, void_rule, &["orders/cancel_order: newly-possible"]),
        (POLICIES, "@approvers(\"2\")", "", &["orders/refund_order: fewer-approvers"]),
        (
            POLICIES,
            "principal == Agent::\"support-bot\", action == ",
            "principal is Agent, action == ",
            &["delegate: newly-possible"],
        ),
        (POLICIES, "unless { principal == resource.user }", "", &["approve: newly-possible"]),
    ];
    check_widenings(&old, edits).await;
}

#[tokio::test]
#[ignore = "needs cvc5"]
async fn edits_of_tools() {
    let refund = ["tool orders/refund_order: wider", "orders/refund_order: wider"];
    let new_refund = ["tool orders/refund_order: wider", "orders/refund_order: newly-possible"];
    let edits: &[(_, _, _, &[_])] = &[
        (ORDERS, "risk = \"write\"", "risk = \"read\"", &refund),
        (
            ORDERS,
            "risk = \"irreversible\"",
            "risk = \"write\"",
            &[
                "tool orders/cancel_order: wider",
                "tool orders/cancel_order: wider",
                "orders/cancel_order: no-approval",
            ],
        ),
        (ORDERS, "\"minimum\": 1", "\"minimum\": 0", &new_refund),
        (ORDERS, "\"late\",", "\"late\", \"lost\",", &new_refund),
        (
            ORDERS,
            "  \"reason\":",
            "  \"account\": {\"type\": \"string\"}, \"reason\":",
            &new_refund,
        ),
        (ORDERS, "lease =", "repeatable = true\nlease =", &refund),
        (ORDERS, "lease =", "standing_approval = '1h'\nlease =", &refund),
        (
            ORDERS,
            "labels = [\"private_data\"]",
            "",
            &["tool orders/get_order: wider", "orders/get_order: wider"],
        ),
        (ORDERS, "resource_uri", "mode = 'observe'\nresource_uri", &["backend orders: wider"]),
        (
            MAIL,
            "[\"example.com\"]",
            "[\"example.com\", \"example.org\"]",
            &["tool mail/send_email: wider", "mail/send_email: no-approval"],
        ),
    ];
    check_widenings(&bundle_at("policies"), edits).await;
}

#[tokio::test]
#[ignore = "needs cvc5"]
async fn edits_of_agents() {
    let support_bot = ["agent support-bot: wider"];
    let edits: &[(_, _, _, &[_])] = &[
        (
            AGENTS,
            "backends = [\"orders\"]",
            "backends = [\"orders\", \"mail\"]",
            &["agent refund-bot: wider"],
        ),
        (AGENTS, "amount = 100000", "amount = 100001", &support_bot),
        (AGENTS, "max_calls = 500", "", &support_bot),
        (AGENTS, "\"15m\"", "\"16m\"", &support_bot),
        (
            AGENTS,
            "trifecta =",
            "offline_ttl = '2d'\ntrifecta =",
            &["agent support-bot: wider", "delegate: newly-possible"],
        ),
    ];
    check_widenings(&bundle_at("policies"), edits).await;
}

#[tokio::test]
#[ignore = "needs cvc5"]
async fn edits_of_entities() {
    const ENTITIES: &str = "policies/entities.json";
    let member = |kind: &str, id: &str, group: &str| {
        format!(
            r#"{{"uid": {{"type": "{kind}", "id": "{id}"}}, "attrs": {{}}, "parents": [{{"type": "Group", "id": "{group}"}}]}}"#
        )
    };
    // The second list is too long for the solver to be told of everyone.
    for users in [2, 1500] {
        let listed: Vec<_> =
            (0..users).map(|it| member("User", &format!("u{it}"), "staff")).collect();
        let old = bundle_at("policies").add(ENTITIES, &format!("[{}\n]", listed.join(",")));
        let [user, group] = [("User", "eve"), ("Group", "staff")]
            .map(|(kind, id)| format!(",{}]", member(kind, id, "supervisors")));
        let expected = &["approve: newly-possible"][..];
        check_widenings(
            &old,
            &[(ENTITIES, "\n]", &user, expected), (ENTITIES, "\n]", &group, expected)],
        )
        .await;
    }
}

#[tokio::test]
#[ignore = "needs cvc5"]
async fn what_cedar_alone_would_call_harmless_can_widen() {
    let prover = prover().await;
    let new = bundle_at("policies");
    let redundant = |action: &str, when: &str| {
        format!(
            "permit (principal in Group::\"support\", action == Action::\"{action}\", resource) when {{ {when} }};"
        )
    };
    let olds = [
        // An overflow denies, and so does a number that a policy reads and Cedar cannot hold.
        (redundant("orders/refund_order", "context.input.amount * 2 > 0"), "orders/refund_order: newly-possible"),
        (redundant("mail/read_inbox", "context.input.limit > 0"), "mail/read_inbox: newly-possible"),
        // It is held either way, but without this reason the user may approve it.
        (
            "forbid (principal, action == Action::\"orders/cancel_order\", resource) unless { context.approved };".into(),
            "orders/cancel_order: other-approvers",
        ),
    ];
    for (policy, expected) in olds {
        assert_eq!(
            differences(&prover, &new, &new.clone().add(POLICIES, &policy)).await,
            [expected]
        );
    }
}

#[tokio::test]
#[ignore = "needs cvc5"]
async fn a_call_may_be_approved_at_another_hour_than_it_is_made() {
    let with_night_from = |hour: &str| {
        let policies = format!(
            r#"@id("night")
               forbid (principal, action == Action::"orders/cancel_order", resource)
               when {{ context.now.toTime() >= duration("{hour}") }} unless {{ context.approved }};
               @id("office-hours")
               forbid (principal, action == Action::"approve", resource)
               when {{ context.now.toTime() >= duration("17h") }};"#
        );
        bundle_at("policies").add(POLICIES, &policies)
    };
    assert_eq!(
        differences(&prover().await, &with_night_from("22h"), &with_night_from("18h")).await,
        ["orders/cancel_order: other-approvers"]
    );
}

/// Each of these would pass for narrower, or for the same, by a reading of the edit alone.
#[tokio::test]
#[ignore = "needs cvc5"]
async fn edits_that_only_look_harmless() {
    let prover = prover().await;
    let example = bundle_at("policies");
    let with_tool = |schema: &str, settings: &str| {
        let tool = format!(
            "[tools.t]\nscope = 'orders:read'\nrisk = 'write'\ninput_schema = '''{schema}'''\n{settings}"
        );
        example.clone().add(ORDERS, &tool)
    };
    let forbid = |clause: &str| {
        format!("forbid (principal, action == Action::\"orders/t\", resource) {clause};")
    };

    let open_by_union = with_tool(
        r#"{"allOf": [{"properties": {"a": {"type": "boolean"}}}], "oneOf": [{"type": "object", "required": ["a"]}]}"#,
        "",
    );
    let required_in_vain = with_tool(
        r##"{"$schema": "http://json-schema.org/draft-07/schema#", "required": ["o"],
            "properties": {"o": {"$ref": "#/definitions/O", "required": ["x"]}},
            "definitions": {"O": {"type": "object", "properties": {"x": {"type": "boolean"}}}}}"##,
        "",
    );
    let list = with_tool(r#"{"required": ["xs"], "properties": {"xs": {"type": "array", "items": {"type": "number"}}}}"#, "")
        .add(POLICIES, &forbid("when { context.input.xs != context.input.xs }"));
    let standing = with_tool(
        r#"{"required": ["a"], "properties": {"a": {"type": "integer"}}}"#,
        "approval = 'always'\nstanding_approval = '1h'",
    )
    .add(POLICIES, &forbid("when { context.input.a > 1000 } unless { context.approved }"));
    let by_trifecta = example.clone().edit(MAIL, "approval = \"policy\"", "").add(
        POLICIES,
        r#"permit (principal in Group::"security", action == Action::"approve", resource)
           when { resource.reasons.contains("trifecta") };"#,
    );
    let with_identity = example.clone().edit(AGENTS, "# identities", "identities");

    let edits = [
        (
            open_by_union.clone(),
            open_by_union.add(POLICIES, &forbid("when { context.input has force }")),
            "orders/t: newly-possible",
        ),
        (
            required_in_vain.clone(),
            required_in_vain.add(POLICIES, &forbid("unless { context.input.o has x }")),
            "orders/t: not-proved",
        ),
        (list.clone().edit(ORDERS, "\"number\"", "\"integer\""), list, "orders/t: n"),
        (standing.clone().edit(POLICIES, "> 1000", "> 0"), standing, "orders/t: other-reasons"),
        (
            by_trifecta.clone().edit(ORDERS, "lease =", "labels = ['private_data']\nlease ="),
            by_trifecta,
            "mail/send_email: not-proved",
        ),
        (example.clone(), with_identity, "agent refund-bot: wider"),
    ];
    for (new, old, expected) in edits {
        let found = differences(&prover, &new, &old).await;
        let is_found = |line: &String| line.starts_with(expected) && !line.ends_with("narrower");
        assert!(found.iter().any(is_found), "{expected}: {found:?}");
    }
}

/// Each `forbid` of the recipes matters, whatever it reads, and a real call shows that.
#[tokio::test]
#[ignore = "needs cvc5"]
async fn dropping_any_forbid_of_the_recipes_is_shown_by_a_call() {
    let prover = prover().await;
    for path in ["examples/recipes", "examples/arguments", "examples/history"] {
        let old = bundle_at(path);
        for policy in old.bundle().policies.all().iter().filter(|it| !it.is_permit()) {
            let new = old.clone().edit(&format!("policies/{}", policy.file), &policy.text, "");
            let found = differences(&prover, &new, &old).await;
            let is_shown =
                |line: &String| !line.contains("not-proved") && !line.ends_with("narrower");
            assert!(found.iter().any(is_shown), "{}: {found:?}", policy.id);
        }
    }
}
