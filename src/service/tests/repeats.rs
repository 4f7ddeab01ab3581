//! The repeat guard: the same call under a new key waits for a person.

use super::*;

on_each_engine!(
    the_same_call_under_another_key_waits_for_a_person,
    of_many_keys_that_race_one_runs,
    only_a_call_that_may_have_run_within_the_window_counts,
    a_rejected_repeat_stays_rejected_after_the_window,
    an_older_approval_does_not_run_a_rejected_repeat,
    a_rejected_call_stays_rejected_when_it_becomes_a_repeat,
);

async fn world(engine: Engine) -> World {
    let tool = "[tools.refund_order]";
    let guarded = format!("{tool}\nrepeat_window = \"10m\"");
    World::with(engine, Files::example().edit("policies/backends/orders.toml", tool, &guarded))
        .await
}

async fn the_same_call_under_another_key_waits_for_a_person(engine: Engine) {
    let w = world(engine).await;
    let token = w.token("orders").await;
    let started = w.clock.now();
    let first = w.attempt(&refund(&token, 100, "a")).await;
    let respelt = r#"{"amount": 1e2, "order_id": "9917"}"#;
    let again = call(&w.token("orders").await, "orders/refund_order", respelt, "b");
    let id = w.held(&again).await;
    w.complete("orders", &first, Succeeded, "{}").await;

    let supervisor = w.approver("sam", "supervisors");
    let metadata = w.service().get_approval(&supervisor, &id, Duration(0)).await.unwrap().metadata;
    assert_eq!(metadata.reasons, ["repeat"]);
    assert_eq!(
        metadata.earlier_calls.unwrap().describe(),
        format!("The same call was made at {started}, and succeeded.")
    );
    w.decide(&id, true).await.unwrap();
    let bob = w.derive("support-bot", &w.user(json!({ "sub": "bob" })), &["orders"]).await;
    for (call, expected) in [
        (again, "allow"),
        (refund(&token, 100, "a"), "replay"),
        (refund(&token, 100, "c"), "approval-required"),
        (refund(&token, 101, "d"), "allow"),
        (refund(&bob, 100, "e"), "allow"),
    ] {
        assert_eq!(w.answer(&call).await, expected, "{}", call.idempotency_key);
    }
}

async fn of_many_keys_that_race_one_runs(engine: Engine) {
    let w = world(engine).await;
    let token = w.token("orders").await;
    let decisions = w.race((0..8).map(|key| refund(&token, 100, &key.to_string()))).await;
    assert_eq!((count(&decisions, "allow"), count(&decisions, "approval-required")), (1, 7));
}

async fn only_a_call_that_may_have_run_within_the_window_counts(engine: Engine) {
    let w = world(engine).await;
    let token = w.token("orders").await;
    for (amount, outcome, expected) in [
        (1, NotExecuted, "allow"),
        (2, Failed, "approval-required"),
        (3, Unknown, "approval-required"),
    ] {
        let attempt = w.attempt(&refund(&token, amount, &format!("first-{amount}"))).await;
        w.complete("orders", &attempt, outcome, "{}").await;
        let again = refund(&token, amount, &format!("second-{amount}"));
        assert_eq!(w.answer(&again).await, expected, "{amount}");
    }
    w.clock.advance("599s");
    assert_eq!(w.answer(&refund(&token, 2, "late")).await, "approval-required");
    w.clock.advance("1s");
    assert_eq!(w.answer(&refund(&token, 2, "later")).await, "allow");
}

async fn a_rejected_repeat_stays_rejected_after_the_window(engine: Engine) {
    let w = world(engine).await;
    let token = w.token("orders").await;
    w.attempt(&refund(&token, 100, "a")).await;
    let id = w.held(&refund(&token, 100, "b")).await;
    w.clock.advance("11m");
    w.decide(&id, false).await.unwrap();

    let problem = w.problem(&refund(&token, 100, "b")).await;
    assert_eq!((problem.kind, problem.approval_id), (ProblemType::ApprovalRejected, Some(id)));
    assert_eq!(w.answer(&refund(&token, 101, "b")).await, "allow");
    assert_eq!(w.answer(&refund(&token, 100, "c")).await, "allow");
}

async fn an_older_approval_does_not_run_a_rejected_repeat(engine: Engine) {
    let w = world(engine).await;
    let token = w.token("orders").await;
    let [first, second] = ["a", "b"].map(|key| refund(&token, 8000, key));
    for large in [&first, &second] {
        w.decide(&w.held(large).await, true).await.unwrap();
    }
    w.attempt(&first).await;
    let as_repeat = w.held(&second).await;
    w.clock.advance("11m");
    w.decide(&as_repeat, false).await.unwrap();

    let problem = w.problem(&second).await;
    assert_eq!(problem.kind, ProblemType::ApprovalRejected);
    assert_eq!(problem.approval_id, Some(as_repeat));
}

async fn a_rejected_call_stays_rejected_when_it_becomes_a_repeat(engine: Engine) {
    let w = world(engine).await;
    let token = w.token("orders").await;
    let [rejected, approved] = ["a", "b"].map(|key| refund(&token, 8000, key));
    w.decide(&w.held(&rejected).await, false).await.unwrap();
    w.decide(&w.held(&approved).await, true).await.unwrap();
    w.attempt(&approved).await;

    assert_eq!(w.answer(&rejected).await, "approval-rejected");
}

#[tokio::test]
async fn a_call_that_writes_a_default_out_is_a_repeat() {
    let mut w = world(Engine::Sqlite).await;
    let with_default = r#""other"], "default": "other""#;
    w.reload(|files| files.edit("policies/backends/orders.toml", r#""other"]"#, with_default));
    let token = w.token("orders").await;
    let because = |reason: &str| {
        let arguments = json!({ "order_id": "9917", "amount": 100, "reason": reason });
        call(&token, "orders/refund_order", &arguments.to_string(), reason)
    };
    w.attempt(&refund(&token, 100, "a")).await;

    assert_eq!(w.answer(&because("other")).await, "approval-required");
    assert_eq!(w.answer(&because("damaged")).await, "allow");
}

#[tokio::test]
async fn a_change_of_the_window_forgets_no_call() {
    for window in ["5m", "2h"] {
        let mut w = world(Engine::Sqlite).await;
        let token = w.token("orders").await;
        w.attempt(&refund(&token, 100, "a")).await;
        w.reload(|files| files.edit("policies/backends/orders.toml", "10m", window));
        assert_eq!(w.answer(&refund(&token, 100, "b")).await, "approval-required", "{window}");
    }
}
