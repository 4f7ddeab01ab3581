use super::*;

fn send(token: &str, to: serde_json::Value) -> ToolCall {
    let arguments = json!({ "to": to, "body": "" }).to_string();
    call(token, "mail/send_email", &arguments, &crate::clock::new_id(Default::default()))
}

/// Tokens for orders and for mail, of one delegation.
async fn task(w: &World) -> (String, String) {
    let root = w.derive("support-bot", &w.user(json!({})), &["orders", "mail"]).await;
    (
        w.derive("support-bot", &root, &["orders"]).await,
        w.derive("support-bot", &root, &["mail"]).await,
    )
}

async fn sending_out_waits_once_a_delegation_has_seen_both_other_labels(engine: Engine) {
    let files = Files::example().edit("policies/backends/mail.toml", ", \"minItems\": 1", "");
    let mut w = World::with(engine, files).await;
    let (orders, mail) = task(&w).await;
    assert_eq!(w.answer(&call(&mail, "mail/read_inbox", "", "")).await, "allow");
    assert_eq!(w.answer(&call(&orders, "orders/get_order", "", "")).await, "invalid-arguments");
    assert_eq!(w.answer(&send(&mail, json!(["bob@evil.test"]))).await, "allow");
    assert_eq!(w.answer(&read(&orders)).await, "allow");

    w.restart().await;
    assert_eq!(
        w.answer(&send(
            &mail,
            json!(["ann@example.com", "Ann@EXAMPLE.com", "https://example.com/x"])
        ))
        .await,
        "allow"
    );
    for to in [
        json!(["ann@example.com.evil.test"]),
        json!(["https://example.com@evil.test/"]),
        json!(["ann@example.com, bob@evil.test"]),
        json!(["ann@example.com", "bob@evil.test"]),
        json!([]),
    ] {
        let id = w.held(&send(&mail, to)).await;
        assert_eq!(
            w.service()
                .get_approval(&caller("support-bot"), &id, Duration(0))
                .await
                .unwrap()
                .metadata
                .reasons,
            ["trifecta"]
        );
    }
    assert_eq!(w.answer(&send(&task(&w).await.1, json!(["bob@evil.test"]))).await, "allow");
}

async fn policy_never_decides_on_stale_exposure(engine: Engine) {
    let tainted = concat!(
        r#"forbid (principal, action in Action::"orders/*", resource) "#,
        r#"when { context.exposure.contains("untrusted_content") };"#,
    );
    let w = World::with(engine, Files::example().policy(tainted)).await;
    let (orders, mail) = task(&w).await;
    assert_eq!(w.answer(&read(&orders)).await, "allow");
    let authorized = w.try_call(call(&mail, "mail/read_inbox", "", "")).await.unwrap();
    let delegation_id = authorized.claims.unwrap().delegation_id.clone();
    for call in [read(&orders), refund(&orders, 5, "k")] {
        // As on a replica that did not see the inbox being read.
        w.shared().exposures.set(&delegation_id, vec![crate::model::Label::PrivateData].into());
        assert_eq!(w.answer(&call).await, "user-not-permitted");
    }
}

async fn a_replay_exposes_the_delegation_that_gets_it(engine: Engine) {
    let files = Files::example().edit(
        "policies/backends/orders.toml",
        "lease = ",
        "labels = [\"private_data\"]\nlease = ",
    );
    let w = World::with(engine, files).await;
    w.complete(
        "orders",
        &w.attempt(&refund(&w.token("orders").await, 5, "k")).await,
        Succeeded,
        "1",
    )
    .await;
    let (orders, mail) = task(&w).await;
    assert_eq!(
        [
            w.answer(&call(&mail, "mail/read_inbox", "", "")).await,
            w.answer(&refund(&orders, 5, "k")).await
        ],
        ["allow", "replay"]
    );
    assert_eq!(w.answer(&send(&mail, json!(["bob@evil.test"]))).await, "approval-required");
}

async fn a_replay_has_the_labels_of_a_tool_that_is_now_denied(engine: Engine) {
    let mut w = World::new(engine).await;
    let (orders, mail) = task(&w).await;
    w.complete("orders", &w.attempt(&refund(&orders, 5, "k")).await, Succeeded, "1").await;
    w.answer(&call(&mail, "mail/read_inbox", "", "")).await;
    assert_eq!(w.answer(&send(&mail, json!(["bob@evil.test"]))).await, "allow");

    w.reload(|files| {
        files
            .edit(ORDERS, "lease =", "labels = ['private_data']\nlease =")
            .policy(r#"forbid (principal, action == Action::"orders/refund_order", resource);"#)
    });
    assert_eq!(w.answer(&refund(&orders, 5, "k")).await, "replay");
    assert_eq!(w.answer(&send(&mail, json!(["bob@evil.test"]))).await, "approval-required");
}

on_each_engine!(
    sending_out_waits_once_a_delegation_has_seen_both_other_labels,
    policy_never_decides_on_stale_exposure,
    a_replay_exposes_the_delegation_that_gets_it,
    a_replay_has_the_labels_of_a_tool_that_is_now_denied,
);
