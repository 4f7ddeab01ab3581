use super::*;
use crate::prove::Doubt;

const POLICIES: &str = "policies/support.cedar";

fn word(result: &ClaimResult) -> String {
    match result {
        ClaimResult::Proved { is_vacuous: false } => "proved".into(),
        ClaimResult::Proved { is_vacuous: true } => "vacuous".into(),
        ClaimResult::Disproved { .. } => "false".into(),
        ClaimResult::NotProved { doubt: Doubt::ConditionFails, .. } => "can fail".into(),
        ClaimResult::NotProved { doubt, .. } => doubt.to_string(),
    }
}

async fn words(prover: &Prover<'_>, files: &Files) -> Vec<String> {
    prove(prover, files).await.iter().map(word).collect()
}

#[tokio::test]
#[ignore = "needs cvc5"]
async fn weakening_a_policy_of_the_example_breaks_the_claim_that_rests_on_it() {
    let prover = prover().await;
    let example = bundle_at("policies");
    assert_eq!(words(&prover, &example).await, ["proved"; 4]);
    let weakenings = [
        ("amount > 5000 }", "amount > 5001 }", 0),
        ("forbid (principal is Agent,", "forbid (principal == Agent::\"support-bot\",", 0),
        ("status == \"pending\"", "status like \"pending*\"", 1),
        ("(principal in Group::\"support\", action in", "(principal is User, action in", 2),
        (
            "\"refund-bot\", action == Action::\"orders/refund_order\"",
            "\"refund-bot\", action in Action::\"orders/*\"",
            3,
        ),
    ];
    for (from, to, broken) in weakenings {
        let mut expected = ["proved"; 4];
        expected[broken] = "false";
        assert_eq!(
            words(&prover, &example.clone().edit(POLICIES, from, to)).await,
            expected,
            "{to}"
        );
    }
}

#[tokio::test]
#[ignore = "needs cvc5"]
async fn the_solver_knows_what_perpro_does() {
    let prover = prover().await;
    let files = Files::example();
    let claims = [
        // Agents' groups and reach, and who the principal is.
        ("orders/*", r#"!(context.agent in AgentGroup::"support-agents")"#, "vacuous"),
        ("mail/*", r#"context.agent.id == "refund-bot""#, "vacuous"),
        ("orders/*", "principal is User && principal != context.user", "vacuous"),
        // A schema's bounds, choices and defaults.
        ("orders/refund_order", "context.input.amount < 1", "vacuous"),
        ("orders/refund_order", "context.input.amount < 2", "false"),
        (
            "orders/refund_order",
            r#"context.input has reason && context.input.reason like "x*""#,
            "vacuous",
        ),
        ("mail/send_email", "context.input.to.isEmpty()", "vacuous"),
        ("mail/read_inbox", "context.input.limit == 10", "false"),
        // Approval, whether a policy or the tool asks for it.
        ("orders/refund_order", "context.input.amount > 5000", "false"),
        ("orders/cancel_order", "!context.approved", "proved"),
        ("mail/send_email", "!context.approved", "false"),
        ("orders/refund_order", "context.input.amount * 2 < 0", "can fail"),
        // It may be any whole number, and no policy refuses one that Cedar cannot hold.
        ("mail/read_inbox", "context.input.limit > 5 && context.input.limit < 5", "can fail"),
    ];
    for (tool, never, expected) in claims {
        assert_eq!(words(&prover, &with_claim(&files, tool, never)).await, [expected], "{never}");
    }
}

#[tokio::test]
#[ignore = "needs cvc5"]
async fn nothing_is_proved_of_a_backend_that_only_observes() {
    let files = with_claim(&Files::example(), "orders/cancel_order", "!context.approved");
    let files = files.edit(
        "policies/backends/orders.toml",
        "resource_uri",
        "mode = 'observe'\nresource_uri",
    );
    let expected = "the backend orders only observes, so no policy stops its calls";
    assert_eq!(words(&prover().await, &files).await, [expected]);
}

#[tokio::test]
#[ignore = "needs cvc5"]
async fn the_recipes_claims_hold() {
    let prover = prover().await;
    for path in ["examples/recipes", "examples/arguments", "examples/history"] {
        let words = words(&prover, &bundle_at(path)).await;
        assert!(!words.is_empty() && words.iter().all(|it| it == "proved"), "{path}: {words:?}");
    }
}

#[tokio::test]
#[ignore = "needs cvc5"]
async fn an_arguments_name_is_no_command_to_the_solver() {
    let schema = r#"{"type": "object", "required": ["rows"], "properties": {"rows": {"type": "array",
        "items": {"type": "object", "required": ["\r(assert false);"],
                  "properties": {"\r(assert false);": {"type": "boolean"}}}}}}"#;
    let tool = format!("[tools.rows]\nscope = 'lab'\nrisk = 'read'\ninput_schema = '''{schema}'''");
    let files = Files::example().add("policies/backends/lab.toml", &tool);
    let files = with_claim(&files, "lab/rows", "!context.input.rows.isEmpty()");
    assert_eq!(words(&prover().await, &files).await, ["false"]);
}

#[test]
fn a_wrong_claim_is_an_error_at_its_line() {
    let cases = [
        ("orders/refund_order", "context.input.amount >", "claim.toml:4:32: unexpected token"),
        (
            "orders/refund_order",
            "context.input.amout > 5",
            "claim.toml:4:10: attribute `input.amout`",
        ),
        ("orders/*", "context.input.amount > 5", "claim.toml:4:10: attribute `input.amount`"),
        ("orders/refund_order", "context.input.amount", "claim.toml:4:10: unexpected type"),
        (
            "orders/refund_order",
            "true } unless { false",
            "claim.toml:4:10: the condition must be one",
        ),
        ("orders/refund", "true", "claim.toml:3:10: there is no tool"),
        ("delegate", "true", "claim.toml:3:10: there is no tool"),
    ];
    for (tool, never, expected) in cases {
        let files = with_claim(&Files::example(), tool, never);
        let mut diagnostics = Diagnostics::default();
        let read = test_file::read_all(&files.folder(), Some(&files.bundle()), &mut diagnostics);
        let error = diagnostics.errors().next().expect(never).one_line();
        assert!(error.contains(expected) && read.claims.is_empty(), "{error}");
    }
}

#[test]
fn a_claim_needs_a_name() {
    let claim = "[[claim]]\nname = ' '\nnever = 'true'";
    let files = Files::example().add("policies/tests/claim.toml", claim);
    let mut diagnostics = Diagnostics::default();
    test_file::read_all(&files.folder(), Some(&files.bundle()), &mut diagnostics);
    let error = diagnostics.errors().next().unwrap().one_line();
    assert!(error.contains("the claim has no name"), "{error}");
}
