//! Standing approvals.

use super::{several_approvers::with_leads, *};
use Choice::{Approve, ApproveStanding};

on_each_engine!(
    it_covers_what_its_approver_could_approve_in_that_task_for_that_long,
    it_ends_by_its_approver_its_user_a_revocation_or_a_reload,
    it_covers_only_the_same_destinations,
    it_does_not_come_back_with_a_revoked_agent,
    rejections_and_revocations_still_apply_after_retention,
    some_calls_can_have_none,
);

fn standing(files: Files) -> Files {
    files.edit(ORDERS, "lease =", "standing_approval = '10m'\nlease =")
}

async fn it_covers_what_its_approver_could_approve_in_that_task_for_that_long(engine: Engine) {
    let w = World::with(engine, standing(with_leads(Files::example()))).await;
    let token = w.token("orders").await;
    let first = refund(&token, 6000, "first");
    let id = w.held(&first).await;
    let waiting = w.held(&refund(&token, 7000, "waiting")).await;
    w.decide(&w.held(&refund(&token, 8000, "rejected")).await, false).await.unwrap();
    let lead = w.approver("lee", "leads");
    w.service().decide_approval(&lead, &id, ApproveStanding, String::new()).await.unwrap();
    w.attempt(&first).await;

    let sub_agent = w.derive("refund-bot", &token, &["orders"]).await;
    for (call, expected) in [
        (refund(&token, 20000, "a"), "allow"),
        (refund(&token, 7000, "waiting"), "allow"),
        (refund(&token, 8000, "rejected"), "approval-rejected"),
        (refund(&token, 8000, "rejected, with a new key"), "approval-required"),
        (refund(&token, 20001, "b"), "approval-required"),
        (refund(&sub_agent, 6000, "c"), "approval-required"),
        (refund(&w.token("orders").await, 6000, "d"), "approval-required"),
        (refund(&token, 20000, "e"), "allow"),
        (refund(&token, 20000, "f"), "allow"),
        (refund(&token, 20000, "g"), "allow"),
        (refund(&token, 7001, "h"), "budget-exhausted"),
    ] {
        assert_eq!(w.answer(&call).await, expected, "{}", call.idempotency_key);
    }
    assert_eq!(outcome(&w.decide(&waiting, true).await), "approval-conflict");
    let log = w.log(LogFilter { result: "allow".into(), ..LogFilter::default() }).await;
    assert_eq!(log.iter().filter(|it| it.standing && it.approval_id == id).count(), 5);

    // A covered call that had no effect does not give the first approval back.
    w.complete("orders", &w.attempt(&refund(&token, 5001, "i")).await, NotExecuted, "").await;
    let approval = w.service().get_approval(&lead, &id, Duration(0)).await.unwrap();
    assert_eq!(approval.state, ApprovalState::Used);
    w.clock.advance("10m");
    assert_eq!(w.answer(&refund(&token, 5001, "i")).await, "approval-required");
}

async fn it_ends_by_its_approver_its_user_a_revocation_or_a_reload(engine: Engine) {
    for ending in ["sam", "alice", "revocation", "shorter", "several", "default"] {
        let mut w = World::with(engine, standing(Files::example())).await;
        let token = w.token("orders").await;
        let id = w.held(&refund(&token, 6000, "first")).await;
        w.answer_as("sam", &id, ApproveStanding).await.unwrap();
        w.clock.advance("1m");
        let end_as = async |name| {
            let person = w.use_cases().authenticator.person(&w.approver(name, "supervisors")).await;
            outcome(&w.use_cases().standing_approvals.end(&person.unwrap(), &id).await)
        };
        assert_eq!(end_as("tess").await, "forbidden");
        assert_eq!(w.answer(&refund(&token, 6000, "a")).await, "allow");
        match ending {
            "revocation" => w.revoke(Target::User, "sam").await,
            "shorter" => w.reload(|files| files.edit(ORDERS, "'10m'", "'1m'")),
            "several" => w.reload(|files| files.edit(ORDERS, "lease =", "approvers = 2\nlease =")),
            "default" => w.reload(|files| {
                files.edit(ORDERS, r#""reason": {"#, r#""reason": {"default": "late", "#)
            }),
            name => assert_eq!(end_as(name).await, "ok"),
        }
        assert_eq!(w.answer(&refund(&token, 6000, "b")).await, "approval-required", "{ending}");
    }
}

async fn it_does_not_come_back_with_a_revoked_agent(engine: Engine) {
    let w = World::with(engine, standing(Files::example())).await;
    let parent = w.token("orders").await;
    let id = w.held(&refund(&w.derive("refund-bot", &parent, &["orders"]).await, 6000, "a")).await;
    let approval = w.answer_as("sam", &id, ApproveStanding).await.unwrap();
    w.revoke(Target::Agent, "refund-bot").await;
    w.clock.advance("1s");
    let again = w.derive("refund-bot", &parent, &["orders"]).await;
    assert_eq!(w.answer(&refund(&again, 6000, "b")).await, "approval-required");
    let bundle = w.shared().bundle.get();
    assert!(
        w.use_cases().standing_approvals.given_with(&bundle, &approval).await.unwrap().is_none()
    );
}

async fn rejections_and_revocations_still_apply_after_retention(engine: Engine) {
    let files = Files::example()
        .policy(r#"permit (principal is Agent, action == Action::"delegate", resource);"#)
        .edit(ORDERS, "lease =", "standing_approval = '20d'\nlease =")
        .edit(AGENTS, r#"delegation_ttl = "24h""#, "delegation_ttl = '30d'");
    let w = World::with(engine, files).await;
    let first = w.exchange("support-bot", ask(&w.user(json!({})), &["orders"])).await.unwrap();
    let middle = w.derive("refund-bot", &first.token, &["orders"]).await;
    let handed_back = w.derive("support-bot", &middle, &["orders"]).await;
    let rejected = w.held(&refund(&first.token, 8000, "rejected")).await;
    w.decide(&rejected, false).await.unwrap();
    let id = w.held(&refund(&handed_back, 6000, "first")).await;
    w.answer_as("sam", &id, ApproveStanding).await.unwrap();

    // Past the end of both approvals, and their retention.
    w.clock.advance("10d");
    w.sweep().await;
    let renewal = ExchangeParameters {
        delegation_id: first.claims.delegation_id,
        ..ask(&w.user(json!({})), &["orders"])
    };
    let token = w.exchange("support-bot", renewal).await.unwrap().token;
    assert_eq!(w.answer(&refund(&token, 8000, "again")).await, "approval-required");
    assert_eq!(w.answer(&refund(&token, 7000, "other")).await, "allow");
    w.revoke(Target::Agent, "refund-bot").await;
    assert_eq!(w.answer(&refund(&token, 7001, "late")).await, "approval-required");

    w.clock.advance("27d");
    w.sweep().await;
    for id in [rejected, id] {
        assert!(w.shared().ledger.approval(&id).await.unwrap().is_none());
    }
}

/// A token for mail, of a task that has seen both private data and untrusted content.
async fn exposed(w: &World) -> String {
    let root = w.derive("support-bot", &w.user(json!({})), &["orders", "mail"]).await;
    w.answer(&read(&w.derive("support-bot", &root, &["orders"]).await)).await;
    let mail = w.derive("support-bot", &root, &["mail"]).await;
    w.answer(&call(&mail, "mail/read_inbox", "", "")).await;
    mail
}

fn send(token: &str, to: &[&str], key: &str) -> ToolCall {
    call(token, "mail/send_email", &json!({ "to": to, "body": key }).to_string(), key)
}

fn standing_mail() -> Files {
    Files::example().edit(
        "policies/backends/mail.toml",
        "summary =",
        "standing_approval = '1h'\nsummary =",
    )
}

async fn it_covers_only_the_same_destinations(engine: Engine) {
    let w = World::with(engine, standing_mail()).await;
    let mail = exposed(&w).await;
    let id = w.held(&send(&mail, &["a@x.test", "b@x.test"], "first")).await;
    w.answer_as("sam", &id, ApproveStanding).await.unwrap();
    assert_eq!(w.answer(&send(&mail, &["b@x.test", "a@x.test"], "same")).await, "allow");
    for to in [&["c@x.test"][..], &["a@x.test", "b@x.test", "c@x.test"]] {
        assert_eq!(w.answer(&send(&mail, to, "other")).await, "approval-required");
    }
}

async fn some_calls_can_have_none(engine: Engine) {
    let files = standing(standing_mail())
        .edit("policies/backends/mail.toml", "destinations =", "# destinations =")
        .edit(ORDERS, "lease =", "repeat_window = '1h'\nlease =")
        .edit(
            "policies/backends/lab.toml",
            "[tools.reset]",
            "[tools.reset]\napprovers = 2\nstanding_approval = '1h'",
        );
    let w = World::with(engine, files).await;
    let (orders, lab) = (w.token("orders").await, w.token("lab").await);
    w.attempt(&refund(&orders, 1, "once")).await;
    for (call, why) in [
        (send(&exposed(&w).await, &["a@x.test"], "k"), "where to is not known"),
        (refund(&orders, 1, "again"), "repeats an earlier call"),
        (call(&lab, "lab/reset", "", "k"), "needs several people"),
        (call(&lab, "lab/open_vault", "", ""), "has no standing_approval"),
    ] {
        let id = w.held(&call).await;
        let refused = w.answer_as("sam", &id, ApproveStanding).await.err().unwrap();
        assert!(refused.detail.contains(why), "{}", refused.detail);
        assert_eq!(w.held(&call).await, id);
        w.answer_as("sam", &id, Approve).await.unwrap();
    }
}
