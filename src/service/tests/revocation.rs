use super::*;

async fn an_agent_revokes_its_token_and_all_below_it_but_nothing_above(engine: Engine) {
    let w = World::new(engine).await;
    let root = w.token("orders").await;
    let middle = w.derive("support-bot", &root, &["orders"]).await;
    let leaf = w.derive("refund-bot", &middle, &["orders"]).await;
    let revoke =
        async |agent, token: &str| outcome(&w.service().revoke_token(&caller(agent), token).await);
    assert_eq!(
        [revoke("refund-bot", &middle).await, revoke("support-bot", "junk").await],
        ["forbidden", "ok"]
    );
    assert_eq!(w.answer(&read(&middle)).await, "allow");
    assert_eq!(revoke("support-bot", &middle).await, "ok");
    assert_eq!(
        [
            w.answer(&read(&root)).await,
            w.answer(&read(&middle)).await,
            w.answer(&read(&leaf)).await
        ],
        ["allow", "token-revoked", "token-revoked"]
    );
    assert_eq!(
        outcome(&w.exchange("refund-bot", ask(&leaf, &["orders"])).await),
        "invalid_request"
    );
}

#[tokio::test]
async fn a_revocation_is_forgotten_only_long_after_its_token_has_expired() {
    let w = World::new(Engine::Sqlite).await;
    let issued = w.exchange("support-bot", ask(&w.user(json!({})), &["orders"])).await.unwrap();
    w.service().revoke_token(&caller("support-bot"), &issued.token).await.unwrap();
    let cache = &w.shared().revocation_cache;

    for (minutes, is_known) in [(0, true), (59, true), (60, false)] {
        cache.forget_expired(issued.claims.expires + Duration::minutes(minutes));
        assert_eq!(cache.look(|it| it.find_for(&issued.claims).is_some()).ok(), Some(is_known));
    }
}

async fn revoking_a_user_refuses_their_earlier_outside_tokens_too(engine: Engine) {
    let w = World::new(engine).await;
    let earlier = w.user(json!({}));
    let first = w.exchange("support-bot", ask(&w.user(json!({})), &["orders"])).await.unwrap();
    let bob = w.derive("support-bot", &w.user(json!({ "sub": "bob" })), &["orders"]).await;
    w.revoke(Target::User, "alice").await;
    w.clock.advance("1s");
    assert_eq!(
        [w.answer(&read(&first.token)).await, w.answer(&read(&bob)).await],
        ["token-revoked", "allow"]
    );
    let renewal = ExchangeParameters {
        delegation_id: first.claims.delegation_id,
        ..ask(&w.user(json!({})), &["orders"])
    };
    for request in
        [ask(&earlier, &["orders"]), ask(&w.user(json!({ "iat": null })), &["orders"]), renewal]
    {
        let problem = w.exchange("support-bot", request).await.err().unwrap();
        assert!(
            w.cause(&problem).await.starts_with("the user \"alice\" was revoked at 2027-"),
            "{problem:?}"
        );
    }
    assert_eq!(w.answer(&read(&w.token("orders").await)).await, "allow");
    let listed = w.service().delegations(&caller("admin"), "alice", FIRST_PAGE).await.unwrap();
    assert_eq!(listed.iter().map(|it| it.status.name()).collect::<Vec<_>>(), ["revoked", "live"]);
}

async fn revoking_or_removing_any_actor_ends_the_token(engine: Engine) {
    let mut w = World::new(engine).await;
    let handed = w.derive("refund-bot", &w.token("orders").await, &["orders"]).await;
    w.revoke(Target::Agent, "support-bot").await;
    assert_eq!(w.answer(&refund(&handed, 5, "a")).await, "token-revoked");
    w.clock.advance("1ms");
    let handed = w.derive("refund-bot", &w.token("orders").await, &["orders"]).await;
    assert_eq!(w.answer(&refund(&handed, 5, "a")).await, "allow");
    let files = w.files.clone();
    let before = w.shared().bundle.get();
    w.reload(|files| files.edit(AGENTS, "agents.support-bot", "agents.helper-bot"));
    assert_eq!(w.answer(&refund(&handed, 5, "a")).await, "token-revoked");
    w.use_cases().revocations.revoke_removed_agents(&before, &w.shared().bundle.get()).await;
    w.reload(|_| files);
    assert_eq!(w.answer(&refund(&handed, 5, "a")).await, "token-revoked");
    let refusals = w
        .log(LogFilter {
            user: "alice".into(),
            result: "token-revoked".into(),
            ..LogFilter::default()
        })
        .await;
    assert_eq!(
        refusals.iter().map(|entry| entry.agent.as_str()).collect::<Vec<_>>(),
        ["refund-bot"; 3]
    );
}

async fn only_an_operator_revokes_and_a_slip_is_no_success(engine: Engine) {
    let w = World::new(engine).await;
    for (who, target, id, error) in [
        ("support-bot", Target::User, "alice", "invalid_client"),
        ("admin", Target::Delegation, "0", "not-found"),
        ("admin", Target::Token, "junk", "invalid-request"),
        ("admin", Target::User, "", "invalid-request"),
    ] {
        assert_eq!(outcome(&w.service().revoke(&caller(who), target.named(id)).await), error);
    }
    w.token("orders").await;
    for (target, id, is_doubtful) in [
        (Target::Agent, "suport-bot", true),
        (Target::User, "alise", true),
        (Target::User, "alice", false),
    ] {
        assert_eq!(
            w.service().revoke(&caller("admin"), target.named(id)).await.unwrap().is_some(),
            is_doubtful
        );
    }
}

#[tokio::test]
async fn a_server_that_has_lost_its_ledger_stops_answering_reads() {
    let w = World::new(Engine::Sqlite).await;
    let token = w.token("orders").await;
    assert_eq!(w.answer(&read(&token)).await, "allow");
    w.shared().ledger.close().await;
    assert_eq!(
        [w.answer(&read(&token)).await, w.answer(&refund(&token, 5, "k")).await],
        ["allow", "unavailable"]
    );
    tokio::time::pause();
    tokio::time::advance(std::time::Duration::from_secs(5)).await;
    assert_eq!(w.answer(&read(&token)).await, "unavailable");
}

on_each_engine!(
    an_agent_revokes_its_token_and_all_below_it_but_nothing_above,
    revoking_a_user_refuses_their_earlier_outside_tokens_too,
    revoking_or_removing_any_actor_ends_the_token,
    only_an_operator_revokes_and_a_slip_is_no_success,
);
