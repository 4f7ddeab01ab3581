//! Every row of the idempotency table, and the life of an attempt.

use super::*;
use crate::model::Event;

const CHOSEN: &str = "chosen-by-the-backend";

fn with_attempt(call: &ToolCall, attempt_id: &str) -> ToolCall {
    ToolCall { attempt_id: attempt_id.into(), ..call.clone() }
}

async fn a_settled_call_replays_byte_for_byte_across_tokens_and_restarts(engine: Engine) {
    let mut w = World::new(engine).await;
    for (key, outcome) in [("ok\0\u{202e}'", Succeeded), ("failed", Failed)] {
        let result = " {\"b\": 1.0,\n\"a\": \"\\u0000 é \u{10ffff}\"} ";
        let attempt = w.attempt(&refund(&w.token("orders").await, 5, key)).await;
        assert_eq!(w.complete("orders", &attempt, outcome, result).await, "ok");
        w.restart().await;
        let respelled = call(
            &w.token("orders").await,
            "orders/refund_order",
            r#"{"amount":5.0,"order_id":"\u0039917"}"#,
            key,
        );
        let decision = w.call(&respelled).await;
        assert!(matches!(
            decision,
            Decision::Replay { outcome: got, result: Some(text), .. }
                if got == outcome && text == result
        ));
    }
}

async fn a_key_is_bound_to_its_call_and_owned_by_user_and_backend(engine: Engine) {
    let w = World::new(engine).await;
    let token = w.token("lab").await;
    w.attempt(&call(&token, "lab/pay", r#"{"id": 9007199254740992}"#, "k")).await;
    assert_eq!(
        w.answer(&call(&token, "lab/pay", r#"{"id": 9007199254740993}"#, "k")).await,
        "idempotency-key-reused"
    );
    assert_eq!(w.answer(&call(&token, "lab/put", "{}", "k")).await, "idempotency-key-reused");
    assert_eq!(w.answer(&refund(&w.token("orders").await, 5, "k")).await, "allow");
    let bob = w.derive("support-bot", &w.user(json!({ "sub": "bob\u{0}" })), &["lab"]).await;
    assert_eq!(w.answer(&call(&bob, "lab/pay", "{}", "k")).await, "allow");
}

async fn concurrent_calls_with_one_key_get_one_allow(engine: Engine) {
    let w = World::new(engine).await;
    let decisions = w.race(std::iter::repeat_n(refund(&w.token("orders").await, 5, "k"), 64)).await;
    assert_eq!((count(&decisions, "allow"), count(&decisions, "in-progress")), (1, 63));
}

async fn concurrent_calls_with_one_attempt_id_get_one_allow(engine: Engine) {
    let w = World::new(engine).await;
    let token = w.token("orders").await;
    // Eight for each id, so that some meet in one transaction.
    let calls = (0..64).map(async |index| {
        let attempt_id = format!("{:016}", index / 8);
        let call = ToolCall {
            tool: "refund_order".into(),
            attempt_id,
            ..refund(&token, 100, &index.to_string())
        };
        w.service().authorize(&caller("orders"), call).await
    });
    let answers = futures_util::future::join_all(calls).await;
    assert_eq!(answers.iter().flatten().filter(|it| word(&it.decision) == "allow").count(), 8);
    assert_eq!(answers.iter().filter(|it| outcome(it) == "attempt-conflict").count(), 56);
}

async fn a_running_call_is_allowed_again_only_to_its_own_attempt(engine: Engine) {
    let w = World::new(engine).await;
    let call = refund(&w.token("orders").await, 5, "k");
    assert_eq!(w.attempt(&with_attempt(&call, CHOSEN)).await, CHOSEN);
    assert_eq!(w.attempt(&with_attempt(&call, CHOSEN)).await, CHOSEN);
    assert_eq!(w.answer(&with_attempt(&call, "another-handler-run")).await, "in-progress");
    assert_eq!(w.problem(&call).await.retry_after, Duration::seconds(1));
    assert_eq!(
        w.answer(&with_attempt(&refund(&call.token, 5, "other"), CHOSEN)).await,
        "attempt-conflict"
    );
    assert_eq!(w.answer(&with_attempt(&call, "too-short")).await, "invalid-request");
}

async fn a_lapsed_or_doubtful_attempt_is_unknown_until_someone_knows(engine: Engine) {
    let w = World::new(engine).await;
    let token = w.token("orders").await;
    let lapsing = refund(&token, 5, "a");
    let doubtful = refund(&token, 5, "b");
    let attempts = [w.attempt(&lapsing).await, w.attempt(&doubtful).await];
    assert_eq!(w.complete("orders", &attempts[1], Unknown, "").await, "ok");
    assert_eq!(w.answer(&doubtful).await, "outcome-unknown");
    w.clock.advance("59999ms");
    assert_eq!(w.answer(&lapsing).await, "in-progress");
    w.clock.advance("1ms");
    let decision = w.call(&with_attempt(&lapsing, &attempts[0])).await;
    assert!(matches!(
        decision,
        Decision::OutcomeUnknown { attempt_id }
            if attempt_id == attempts[0]
    ));
    assert_eq!(w.complete("orders", &attempts[0], Succeeded, "1").await, "ok");
    assert_eq!(w.complete("orders", &attempts[1], NotExecuted, "").await, "ok");
    assert_eq!([w.answer(&lapsing).await, w.answer(&doubtful).await], ["replay", "allow"]);
}

async fn a_repeatable_call_is_taken_over_and_the_old_attempt_cannot_complete(engine: Engine) {
    let w = World::new(engine).await;
    let put = call(&w.token("lab").await, "lab/put", "{}", "k");
    let old = w.attempt(&with_attempt(&put, CHOSEN)).await;
    w.clock.advance("60s");
    let new = w.attempt(&with_attempt(&put, CHOSEN)).await;
    assert_ne!(new, old);
    assert_eq!(w.complete("lab", &old, Succeeded, "1").await, "attempt-conflict");
    // The first attempt may have had the effect, so the key is not free for another call.
    assert_eq!(w.complete("lab", &new, NotExecuted, "").await, "ok");
    assert_eq!(w.answer(&call(&put.token, "lab/pay", "{}", "k")).await, "idempotency-key-reused");
    assert_eq!(w.service().unknown_outcomes(&caller("admin"), FIRST_PAGE).await.unwrap().len(), 1);
}

async fn a_report_is_logged_with_the_chain_of_agents_that_made_its_call(engine: Engine) {
    let files = Files::example()
        .policy(r#"permit (principal is Agent, action == Action::"delegate", resource);"#);
    let w = World::with(engine, files).await;
    let own = w.token("lab").await;
    let first = w.derive("refund-bot", &w.user(json!({})), &["lab"]).await;
    let handed = w.derive("support-bot", &first, &["lab"]).await;
    let chain = ["refund-bot", "support-bot"];

    for (token, key) in [(&handed, "handed"), (&own, "own")] {
        let attempt = w.attempt(&call(token, "lab/put", "{}", key)).await;
        assert_eq!(w.complete("lab", &attempt, Succeeded, "1").await, "ok");
    }

    let entries = w.log(LogFilter::default()).await;
    let reports = entries.into_iter().filter(|entry| entry.event == Event::Completion);
    assert_eq!(Vec::from_iter(reports.map(|entry| entry.actors)), [&chain[..], &[]]);
}

async fn a_takeover_needs_a_tool_repeatable_then_and_now_and_policys_consent(engine: Engine) {
    let mut w = World::new(engine).await;
    let token = w.token("lab").await;
    let put = call(&token, "lab/put", "{}", "put");
    let pay = call(&token, "lab/pay", "{}", "pay");
    w.attempt(&put).await;
    w.attempt(&pay).await;
    w.clock.advance("60s");
    let lab = "policies/backends/lab.toml";
    let example = w.files.clone();
    w.reload(|files| {
        files.edit(lab, "repeatable = true\n", "").edit(
            lab,
            "[tools.pay]",
            "[tools.pay]\nrepeatable = true",
        )
    });
    assert_eq!([w.answer(&put).await, w.answer(&pay).await], ["outcome-unknown"; 2]);
    w.reload(|_| example.clone().policy("forbid (principal, action, resource);"));
    assert_eq!(w.answer(&put).await, "outcome-unknown");
    w.reload(|_| example);
    assert_eq!(w.answer(&put).await, "allow");
}

async fn a_repeatable_call_needs_no_key(engine: Engine) {
    let w = World::new(engine).await;
    let put = call(&w.token("lab").await, "lab/put", "{}", "");
    assert_ne!(w.attempt(&put).await, w.attempt(&put).await);
    assert_eq!(
        w.attempt(&with_attempt(&put, CHOSEN)).await,
        w.attempt(&with_attempt(&put, CHOSEN)).await
    );
    assert_eq!(w.complete("lab", CHOSEN, Succeeded, "1").await, "ok");
}

async fn a_record_answers_its_agent_whatever_the_bundle_now_says(engine: Engine) {
    let mut w = World::new(engine).await;
    let token = w.token("orders").await;
    let other_agent = w.derive("refund-bot", &w.user(json!({})), &["orders"]).await;
    let read_only = w
        .exchange(
            "support-bot",
            ExchangeParameters { scope: "orders:read".into(), ..ask(&token, &["orders"]) },
        )
        .await
        .unwrap()
        .token;
    w.complete("orders", &w.attempt(&refund(&token, 5, "k")).await, Succeeded, "1").await;
    assert_eq!(w.answer(&refund(&other_agent, 5, "k")).await, "replay");
    assert_eq!(w.answer(&refund(&read_only, 5, "k")).await, "insufficient-scope");

    w.reload(|files| files.policy("forbid (principal is Agent, action, resource);"));
    assert_eq!(
        [w.answer(&refund(&token, 5, "k")).await, w.answer(&refund(&other_agent, 5, "k")).await],
        ["replay", "agent-not-permitted"]
    );
    w.reload(|files| {
        files.edit("policies/backends/orders.toml", "\"minimum\": 1", "\"minimum\": 6")
    });
    assert_eq!(
        [w.answer(&refund(&token, 5, "k")).await, w.answer(&refund(&token, 5, "new")).await],
        ["replay", "invalid-arguments"]
    );
    w.reload(|files| {
        [AGENTS, "policies/support.cedar", "policies/backends/orders.toml"]
            .iter()
            .fold(files, |files, path| files.edit(path, "refund_order", "repay"))
    });
    assert_eq!(
        [w.answer(&refund(&token, 5, "k")).await, w.answer(&refund(&token, 5, "new")).await],
        ["replay", "unknown-tool"]
    );
}

async fn giving_up_releases_the_key_and_bars_the_id_even_before_it_is_seen(engine: Engine) {
    let w = World::new(engine).await;
    let token = w.token("orders").await;
    let attempt = w.attempt(&refund(&token, 5, "k")).await;
    for id in [&attempt, &attempt, CHOSEN] {
        assert_eq!(w.complete("orders", id, NotExecuted, "").await, "ok");
        assert_eq!(w.answer(&with_attempt(&refund(&token, 5, "k"), id)).await, "attempt-conflict");
        assert_eq!(w.complete("orders", id, Succeeded, "1").await, "attempt-conflict");
    }
    assert_eq!(w.answer(&refund(&token, 6, "k")).await, "allow");
}

async fn a_report_can_be_repeated_but_not_contradicted_and_only_by_its_backend(engine: Engine) {
    let w = World::new(engine).await;
    let call = refund(&w.token("orders").await, 5, "k");
    let attempt = w.attempt(&call).await;
    assert_eq!(w.complete("mail", &attempt, Succeeded, "1").await, "not-found");
    assert_eq!(w.complete("mail", &attempt, NotExecuted, "").await, "ok");
    assert_eq!(w.answer(&call).await, "in-progress");
    assert_eq!(
        [
            w.complete("orders", &attempt, Succeeded, "1").await,
            w.complete("orders", &attempt, Succeeded, "1").await
        ],
        ["ok"; 2]
    );
    for (outcome, result) in [(Succeeded, "2"), (Failed, "1"), (NotExecuted, ""), (Unknown, "")] {
        assert_eq!(w.complete("orders", &attempt, outcome, result).await, "attempt-conflict");
    }
    let decision = w.call(&call).await;
    assert!(matches!(
        decision,
        Decision::Replay { outcome: Succeeded, result: Some(text), .. }
            if text == "1"
    ));
}

async fn a_lease_is_extended_only_while_it_lasts(engine: Engine) {
    let w = World::new(engine).await;
    let call = refund(&w.token("orders").await, 5, "k");
    let attempt = w.attempt(&call).await;
    let extend = async |backend| w.service().extend(&caller(backend), attempt.clone()).await;
    w.clock.advance("50s");
    assert_eq!(extend("orders").await.unwrap(), w.shared().clock.now() + Duration::seconds(60));
    assert_eq!(outcome(&extend("mail").await), "not-found");
    w.clock.advance("50s");
    assert_eq!(w.answer(&call).await, "in-progress");
    w.clock.advance("10s");
    assert_eq!(outcome(&extend("orders").await), "attempt-conflict");
}

async fn a_bad_result_still_settles_the_call(engine: Engine) {
    let w = World::new(engine).await;
    let token = w.token("lab").await;
    for (key, result) in [("schema", "{}"), ("syntax", "paid\0")] {
        let pay = call(&token, "lab/pay", "{}", key);
        assert_eq!(
            w.complete("lab", &w.attempt(&pay).await, Succeeded, result).await,
            "invalid-result"
        );
        let decision = w.call(&pay).await;
        assert!(matches!(
            decision,
            Decision::Replay { result: Some(text), .. }
                if text == result
        ));
    }
    let pay = call(&token, "lab/pay", "{}", "size");
    let huge = "7".repeat((1 << 20) + 1);
    let attempt = w.attempt(&pay).await;
    assert_eq!(
        [
            w.complete("lab", &attempt, Succeeded, &huge).await,
            w.complete("lab", &attempt, Succeeded, &huge).await
        ],
        ["result-dropped"; 2]
    );
    let replay = w.call(&pay).await;
    assert_eq!((replay.name(), word(&replay)), ("replay", "result-dropped"));
}

async fn settled_records_end_with_their_retention_and_unknown_ones_stay(engine: Engine) {
    let w = World::new(engine).await;
    let token = w.token("orders").await;
    w.complete("orders", &w.attempt(&refund(&token, 5, "settled")).await, Succeeded, "1").await;
    w.attempt(&refund(&token, 5, "unknown")).await;
    for (wait, expected) in [("167h", "replay"), ("1h", "allow")] {
        w.clock.advance(wait);
        w.sweep().await;
        let token = w.token("orders").await;
        assert_eq!(
            [
                w.answer(&refund(&token, 5, "settled")).await,
                w.answer(&refund(&token, 5, "unknown")).await
            ],
            [expected, "outcome-unknown"]
        );
    }
}

async fn too_many_unknown_outcomes_stop_new_attempts_until_an_operator_settles_one(engine: Engine) {
    let w = World::with(engine, Files::example().setting("limits.unsettled = 2")).await;
    let token = w.token("orders").await;
    let first = w.attempt(&refund(&token, 5, "a")).await;
    w.attempt(&refund(&token, 5, "b")).await;
    let settle = async |who| {
        w.service()
            .settle(
                &caller(who),
                "orders",
                Report { attempt_id: first.clone(), outcome: Failed, result_json: "0".into() },
            )
            .await
    };
    assert_eq!(outcome(&settle("admin").await), "attempt-conflict");
    w.clock.advance("60s");
    assert_eq!(w.answer(&refund(&token, 5, "c")).await, "too-many-unsettled");
    assert_eq!(
        [outcome(&settle("orders").await), outcome(&settle("admin").await)],
        ["invalid_client", "ok"]
    );
    assert_eq!(
        [w.answer(&refund(&token, 5, "a")).await, w.answer(&refund(&token, 5, "c")).await],
        ["replay", "allow"]
    );
}

on_each_engine!(
    a_settled_call_replays_byte_for_byte_across_tokens_and_restarts,
    a_key_is_bound_to_its_call_and_owned_by_user_and_backend,
    concurrent_calls_with_one_key_get_one_allow,
    concurrent_calls_with_one_attempt_id_get_one_allow,
    a_running_call_is_allowed_again_only_to_its_own_attempt,
    a_lapsed_or_doubtful_attempt_is_unknown_until_someone_knows,
    a_repeatable_call_is_taken_over_and_the_old_attempt_cannot_complete,
    a_report_is_logged_with_the_chain_of_agents_that_made_its_call,
    a_takeover_needs_a_tool_repeatable_then_and_now_and_policys_consent,
    a_repeatable_call_needs_no_key,
    a_record_answers_its_agent_whatever_the_bundle_now_says,
    giving_up_releases_the_key_and_bars_the_id_even_before_it_is_seen,
    a_report_can_be_repeated_but_not_contradicted_and_only_by_its_backend,
    a_lease_is_extended_only_while_it_lasts,
    a_bad_result_still_settles_the_call,
    settled_records_end_with_their_retention_and_unknown_ones_stay,
    too_many_unknown_outcomes_stop_new_attempts_until_an_operator_settles_one,
);
