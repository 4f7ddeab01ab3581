use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};

use super::*;

fn part(token: &str, index: usize) -> serde_json::Value {
    serde_json::from_slice(
        &BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(index).unwrap()).unwrap(),
    )
    .unwrap()
}

#[tokio::test]
async fn a_token_names_user_and_agent_and_nests_only_on_a_hand_over() {
    let w = World::new(Engine::Sqlite).await;
    let token = w.token("orders").await;
    let header = part(&token, 0);
    let claims = part(&token, 1);
    let now = w.shared().clock.now().seconds();
    assert_eq!((&header["typ"], &header["alg"]), (&json!("at+jwt"), &json!("ES256")));
    let expected = json!({
        "iss": "http://127.0.0.1:7400",
        "sub": "alice",
        "act": { "sub": "support-bot" },
        "client_id": "support-bot",
        "aud": "orders",
        "scope": "orders:read orders:write",
        "iat": now,
        "exp": now + 900,
    });
    assert_eq!(
        merged(claims.clone(), &json!({ "jti": null, "delegation_id": null, "perpro": null })),
        expected
    );

    let own = w.derive("support-bot", &token, &["orders"]).await;
    assert_eq!(part(&own, 1)["act"], json!({ "sub": "support-bot" }));
    let handed = part(&w.derive("refund-bot", &own, &["orders"]).await, 1);
    assert_eq!(handed["act"], json!({ "sub": "refund-bot", "act": { "sub": "support-bot" } }));
    assert_eq!(handed["delegation_id"], claims["delegation_id"]);
}

#[tokio::test]
async fn each_fault_has_its_oauth_error() {
    let w = World::new(Engine::Sqlite).await;
    let alice = w.user(json!({}));
    let orders = w.token("orders").await;
    let scoped = |subject: &str, scope: &str| ExchangeParameters {
        scope: scope.into(),
        ..ask(subject, &["orders"])
    };
    for (agent, request, error) in [
        ("orders", ask(&alice, &["orders"]), "invalid_client"),
        ("support-bot", ask(&alice, &[]), "invalid_target"),
        ("support-bot", ask(&alice, &["orders", "billing"]), "invalid_target"),
        ("refund-bot", ask(&alice, &["mail"]), "invalid_target"),
        ("support-bot", ask(&orders, &["mail"]), "invalid_target"),
        ("support-bot", scoped(&alice, "orders:read mail:read"), "invalid_scope"),
        (
            "support-bot",
            scoped(&w.user(json!({ "scope": "orders:read" })), "orders:write"),
            "invalid_scope",
        ),
        ("support-bot", scoped(&w.user(json!({ "scope": "openid" })), ""), "invalid_scope"),
        ("support-bot", ask("", &["orders"]), "invalid_request"),
        (
            "support-bot",
            ask(&w.user(json!({ "groups": ["sales"] })), &["orders"]),
            "invalid_request",
        ),
        (
            "support-bot",
            ask(&w.user(json!({ "act": { "sub": "x" } })), &["orders"]),
            "invalid_request",
        ),
        ("support-bot", ask(&w.user(json!({ "act": 7 })), &["orders"]), "invalid_request"),
        (
            "support-bot",
            ask(&w.derive("refund-bot", &alice, &["orders"]).await, &["orders"]),
            "invalid_request",
        ),
        (
            "support-bot",
            ExchangeParameters { ttl: Some(Duration(-5)), ..ask(&alice, &["orders"]) },
            "invalid_request",
        ),
        (
            "support-bot",
            ExchangeParameters {
                requested_token_type: "urn:saml".into(),
                ..ask(&alice, &["orders"])
            },
            "invalid_request",
        ),
    ] {
        let shown = format!("{agent} {:?} {:?}", request.audience, request.scope);
        assert_eq!(outcome(&w.exchange(agent, request).await), error, "{shown}");
    }
}

#[tokio::test]
async fn no_token_outlives_its_subject_or_its_ttl() {
    let w = World::new(Engine::Sqlite).await;
    let end = w.shared().clock.now().seconds() + 30;
    let first =
        w.exchange("support-bot", ask(&w.user(json!({ "exp": end })), &["orders"])).await.unwrap();
    w.clock.advance("10s");
    let second = w.exchange("refund-bot", ask(&first.token, &["orders"])).await.unwrap();
    assert_eq!(
        (first.expires_in(), second.expires_in(), second.claims.expires.seconds()),
        (30, 20, end)
    );
    for (ttl, expires_in) in [(5, 5), (99_999, 900)] {
        let request = ExchangeParameters {
            ttl: Some(Duration::seconds(ttl)),
            ..ask(&w.user(json!({})), &["orders"])
        };
        assert_eq!(w.exchange("support-bot", request).await.unwrap().expires_in(), expires_in);
    }
}

#[tokio::test]
async fn a_chain_holds_five_agents() {
    let files = Files::example()
        .policy(r#"permit (principal is Agent, action == Action::"delegate", resource);"#);
    let w = World::with(Engine::Sqlite, files).await;
    let mut token = w.token("orders").await;
    for agent in ["refund-bot", "support-bot", "refund-bot", "support-bot"] {
        token = w.derive(agent, &token, &["orders"]).await;
    }
    assert_eq!(
        outcome(&w.exchange("refund-bot", ask(&token, &["orders"])).await),
        "invalid_request"
    );
    assert_eq!(outcome(&w.exchange("support-bot", ask(&token, &["orders"])).await), "ok");
}

#[tokio::test]
async fn may_act_narrows_all_the_way_down_and_never_widens() {
    let w = World::new(Engine::Sqlite).await;
    let only_support = w.user(json!({ "may_act": { "sub": "support-bot" } }));
    let token = w.derive("support-bot", &only_support, &["orders"]).await;
    for (agent, subject) in [
        ("refund-bot", only_support),
        ("refund-bot", token),
        (
            "support-bot",
            w.user(json!({ "may_act": { "sub": "support-bot", "iss": "https://other.example" } })),
        ),
        ("support-bot", w.user(json!({ "may_act": "support-bot" }))),
        ("support-bot", w.user(json!({ "may_act": { "sub": "support-bot" }, "groups": [] }))),
    ] {
        assert_eq!(
            outcome(&w.exchange(agent, ask(&subject, &["orders"])).await),
            "invalid_request"
        );
    }
}

async fn a_delegation_is_renewed_within_its_first_grant_until_it_ends(engine: Engine) {
    let w = World::new(engine).await;
    let first = w
        .exchange(
            "support-bot",
            ExchangeParameters {
                scope: "orders:read".into(),
                ..ask(&w.user(json!({})), &["orders"])
            },
        )
        .await
        .unwrap();
    let renewal = |user, audience| ExchangeParameters {
        delegation_id: first.claims.delegation_id.clone(),
        ..ask(&w.user(user), &[audience])
    };
    w.clock.advance("1439m");
    let renewed = w.exchange("support-bot", renewal(json!({}), "orders")).await.unwrap();
    assert_eq!(
        (&renewed.claims.delegation_id, renewed.claims.scope(), renewed.expires_in()),
        (&first.claims.delegation_id, "orders:read".into(), 60)
    );
    for (agent, request, error) in [
        (
            "support-bot",
            ExchangeParameters { scope: "orders:write".into(), ..renewal(json!({}), "orders") },
            "invalid_scope",
        ),
        ("support-bot", renewal(json!({}), "mail"), "invalid_target"),
        ("support-bot", renewal(json!({ "sub": "bob" }), "orders"), "invalid_request"),
        ("refund-bot", renewal(json!({}), "orders"), "invalid_request"),
        (
            "support-bot",
            ExchangeParameters { delegation_id: "none\0".into(), ..renewal(json!({}), "orders") },
            "invalid_request",
        ),
    ] {
        assert_eq!(outcome(&w.exchange(agent, request).await), error);
    }
    w.clock.advance("1m");
    assert!(
        w.exchange("support-bot", renewal(json!({}), "orders"))
            .await
            .err()
            .unwrap()
            .detail
            .contains("has ended")
    );
}

#[tokio::test]
async fn only_a_tokens_audience_or_agent_sees_it_active() {
    let w = World::new(Engine::Sqlite).await;
    let token = w.token("orders").await;
    for (who, is_active) in
        [("orders", true), ("support-bot", true), ("mail", false), ("refund-bot", false)]
    {
        assert_eq!(
            w.service().introspect(&caller(who), &token).await.unwrap().is_some(),
            is_active,
            "{who}"
        );
    }
    assert_eq!(outcome(&w.service().introspect(&Peer::default(), &token).await), "invalid_client");
}

on_each_engine!(a_delegation_is_renewed_within_its_first_grant_until_it_ends);

#[tokio::test]
async fn a_resource_is_the_same_however_a_client_spells_it() {
    for uri in ["https://orders.example.com", "https://orders.example.com/"] {
        let mut files = Files::example();
        let orders = files.0.get_mut("policies/backends/orders.toml").unwrap();
        let others = orders.lines().filter(|line| !line.starts_with("resource_uri"));
        *orders = format!("resource_uri = '{uri}'\n{}", others.collect::<Vec<_>>().join("\n"));
        let w = World::with(Engine::Sqlite, files).await;
        let user = w.user(json!({}));
        let spellings = ["https://orders.example.com", "HTTPS://Orders.example.com:443/"];
        let issued = w.exchange("support-bot", ask(&user, &spellings)).await.unwrap();
        assert_eq!(issued.claims.audience, [uri]);
        assert_eq!(w.answer(&read(&issued.token)).await, "allow");
        for other in ["https://orders.example.com/x", "http://orders.example.com"] {
            let refusal = w.exchange("support-bot", ask(&user, &[other])).await.err().unwrap();
            assert!(refusal.detail.ends_with(&format!("\"orders\", \"{uri}\".")), "{refusal:?}");
        }
    }
}

#[tokio::test]
async fn a_bound_token_is_refused_only_where_the_issuer_is_set_to() {
    for (setting, expected) in [("", "ok"), ("refuse_bound_tokens = true", "invalid_request")] {
        let w = World::with(Engine::Sqlite, Files::example().add("perpro.toml", setting)).await;
        let bound = w.user(json!({ "cnf": { "jkt": "thumbprint" } }));
        assert_eq!(outcome(&w.exchange("support-bot", ask(&bound, &["orders"])).await), expected);
        assert_eq!(w.answer(&read(&w.token("orders").await)).await, "allow");
    }
}

#[tokio::test]
async fn the_delegation_that_logins_share_cannot_be_renewed() {
    let w = World::new(Engine::Sqlite).await;
    let request = ask(&w.user(json!({})), &["orders"]);
    let first = w.exchange("support-bot", request.clone()).await.unwrap();
    let ledger = &w.shared().ledger;
    let stored = ledger.read([Read::Delegation(first.claims.delegation_id)]).await.unwrap();

    for (is_of_logins, expected) in [(false, "ok"), (true, "invalid_request")] {
        let mut delegation = stored.delegation.clone().unwrap();
        delegation.id = expected.into();
        delegation.is_of_logins = is_of_logins;
        ledger.run(vec![Change::AddDelegation(delegation)]).await.unwrap();
        let renewal = ExchangeParameters { delegation_id: expected.into(), ..request.clone() };
        assert_eq!(outcome(&w.exchange("support-bot", renewal).await), expected);
    }
}
