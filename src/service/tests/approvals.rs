use super::*;

async fn get(w: &World, id: &str) -> Approval {
    w.service().get_approval(&caller("support-bot"), id, Duration(0)).await.unwrap()
}

async fn retries_make_one_approval_which_allows_one_attempt_at_that_call_alone(engine: Engine) {
    let w = World::new(engine).await;
    let large = refund(&w.token("orders").await, 24000, "k");
    let decisions = w.race(std::iter::repeat_n(large.clone(), 16)).await;
    let mut ids: Vec<_> =
        decisions.iter().map(|it| it.problem().unwrap().approval_id.unwrap()).collect();
    ids.dedup();
    let [id] = &ids[..] else { panic!("{ids:?}") };
    let approval = get(&w, id).await;
    let shown = approval.payload.unwrap();
    assert_eq!(
        (shown.summary.as_str(), shown.arguments_json.as_str()),
        ("Refund 24000 cents for order 9917", r#"{"amount":24000,"order_id":"9917"}"#)
    );
    assert_eq!(approval.metadata.reasons, ["large-refunds-need-approval"]);
    w.decide(id, true).await.unwrap();

    let sub_agent = w.derive("refund-bot", &large.token, &["orders"]).await;
    for other in [
        refund(&large.token, 24001, "k"),
        refund(&large.token, 24000, "k2"),
        refund(&w.token("orders").await, 24000, "k"),
        refund(&sub_agent, 24000, "k"),
    ] {
        assert_ne!(w.held(&other).await, *id);
    }
    let decisions = w.race(std::iter::repeat_n(large, 16)).await;
    assert_eq!((count(&decisions, "allow"), count(&decisions, "in-progress")), (1, 15));
    let used = get(&w, id).await;
    assert!(used.state == ApprovalState::Used && used.payload.is_none());
}

async fn an_approved_read_runs_once(engine: Engine) {
    let w = World::new(engine).await;
    let vault = call(&w.token("lab").await, "lab/open_vault", "", "");
    w.decide(&w.held(&vault).await, true).await.unwrap();
    let decisions = w.race(std::iter::repeat_n(vault, 16)).await;
    assert_eq!((count(&decisions, "allow"), count(&decisions, "approval-required")), (1, 15));
}

async fn a_rejection_stands_and_a_verdict_is_given_once(engine: Engine) {
    let w = World::new(engine).await;
    let large = refund(&w.token("orders").await, 24000, "k");
    let id = w.held(&large).await;
    w.service()
        .decide_approval(&w.approver("sam", "supervisors"), &id, Choice::Reject, "too\0much".into())
        .await
        .unwrap();
    assert_eq!(
        [
            outcome(&w.decide(&id, false).await),
            outcome(&w.decide(&id, true).await),
            outcome(&w.decide("none", true).await)
        ],
        ["ok", "approval-conflict", "not-found"]
    );
    let problem = w.problem(&large).await;
    assert!(
        problem.kind == ProblemType::ApprovalRejected && problem.detail.contains(r"too\u0000much"),
        "{problem:?}"
    );
    assert!(get(&w, &id).await.payload.is_none());
}

async fn an_approval_ends_with_its_time_or_its_delegation_and_its_arguments_go(engine: Engine) {
    let w = World::with(engine, Files::example().setting("approval_ttl = \"5m\"")).await;
    let large = |token: &str| {
        call(token, "orders/refund_order", r#"{"order_id": "PLANTED", "amount": 24000}"#, "k")
    };
    let exchanged = w.exchange("support-bot", ask(&w.user(json!({})), &["orders"])).await.unwrap();
    let first = w.held(&large(&exchanged.token)).await;
    w.decide(&first, true).await.unwrap();
    w.clock.advance("5m");
    let second = w.held(&large(&exchanged.token)).await;
    assert_ne!(second, first);
    w.revoke(Target::Delegation, &exchanged.claims.delegation_id).await;
    w.sweep().await;
    for id in [first, second] {
        assert_eq!(
            (get(&w, &id).await.state, outcome(&w.decide(&id, true).await)),
            (ApprovalState::Expired, "approval-conflict")
        );
        let stored = w.shared().ledger.read([Read::Approval(id)]).await.unwrap();
        assert!(stored.approval.unwrap().payload.is_none());
    }
}

#[tokio::test]
async fn erased_arguments_leave_the_ledgers_files() {
    let w = World::new(Engine::Sqlite).await;
    let is_on_disk = || {
        ["perpro.db", "perpro.db-wal"].iter().any(|name| {
            std::fs::read(w.dir.path().join(name)).unwrap().windows(7).any(|it| it == b"PLANTED")
        })
    };
    let facts = json!([{
        "uid": { "type": "Order", "id": "PLANTED" },
        "attrs": { "owner": { "type": "User", "id": "a" }, "status": "pending" },
    }]);
    let cancel = ToolCall {
        entities_json: facts.to_string(),
        ..call(&w.token("orders").await, "orders/cancel_order", r#"{"order_id": "PLANTED"}"#, "k")
    };
    let id = w.held(&cancel).await;
    assert!(is_on_disk());
    w.decide(&id, false).await.unwrap();
    // A concurrent reader can put the erasure off until the next sweep.
    for _ in 0..3 {
        w.sweep().await;
    }
    assert!(!is_on_disk());
}

async fn every_other_check_runs_again_and_a_call_denied_anyway_asks_nobody(engine: Engine) {
    let mut w = World::new(engine).await;
    let token = w.token("orders").await;
    let id = w.held(&refund(&token, 24000, "k")).await;
    w.decide(&id, true).await.unwrap();
    let example = w.files.clone();
    w.reload(|files| {
        files.policy(r#"forbid (principal, action == Action::"orders/refund_order", resource);"#)
    });
    assert_eq!(
        [
            w.answer(&refund(&token, 24000, "k")).await,
            w.answer(&refund(&token, 24000, "new")).await
        ],
        ["user-not-permitted"; 2]
    );
    w.reload(|_| example.clone().edit(AGENTS, "amount = 100000", "amount = 100"));
    assert_eq!(
        [
            w.answer(&refund(&token, 24000, "k")).await,
            w.answer(&refund(&token, 24000, "new")).await
        ],
        ["limit-exceeded"; 2]
    );
    assert_eq!(
        w.service()
            .list_approvals(&w.approver("sam", "supervisors"), FIRST_PAGE)
            .await
            .unwrap()
            .items
            .len(),
        0
    );

    // An approval does not cover a reason that its approver never saw.
    w.reload(|_| {
        example.clone().edit(
            "policies/backends/orders.toml",
            "lease = ",
            "approval = \"always\"\nlease = ",
        )
    });
    assert_eq!(
        get(&w, &w.held(&refund(&token, 24000, "k")).await).await.metadata.reasons,
        ["always", "large-refunds-need-approval"]
    );
    w.reload(|_| example);
    assert_eq!(w.answer(&refund(&token, 24000, "k")).await, "allow");
}

async fn revoking_an_approver_ends_their_unused_approvals(engine: Engine) {
    let w = World::new(engine).await;
    let large = refund(&w.token("orders").await, 24000, "k");
    let id = w.held(&large).await;
    w.decide(&id, true).await.unwrap();
    let running = refund(&large.token, 24000, "running");
    w.decide(&w.held(&running).await, true).await.unwrap();
    let attempt = w.attempt(&running).await;
    w.revoke(Target::User, "sam").await;
    w.complete("orders", &attempt, NotExecuted, "").await;
    w.held(&running).await;
    let again = w.held(&large).await;
    assert_eq!(outcome(&w.decide(&again, true).await), "invalid_client");
}

async fn a_retry_never_asks_a_person_twice(engine: Engine) {
    let w = World::new(engine).await;
    let reset = call(&w.token("lab").await, "lab/reset", "", "k");
    w.decide(&w.held(&reset).await, true).await.unwrap();
    w.complete("lab", &w.attempt(&reset).await, NotExecuted, "").await;
    w.attempt(&reset).await;
    w.clock.advance("60s");
    w.complete("lab", &w.attempt(&reset).await, Succeeded, "").await;
    assert_eq!(w.answer(&reset).await, "replay");
}

#[tokio::test]
async fn nothing_that_a_runtime_holds_can_approve() {
    let identity = "identities = [{ issuer = \"corp\", subject = \"workload\" }]";
    let files = Files::example()
        .add("perpro.toml", "issues = \"both\"\napprover_clients = [\"console\"]")
        .add(AGENTS, identity);
    let w = World::with(Engine::Sqlite, files).await;
    let sam = |changes| {
        let claims = json!({
            "sub": "sam",
            "groups": ["support", "supervisors"],
            "aud": "perpro-approvals",
            "azp": "console",
        });
        w.user(merged(claims, &changes))
    };
    let delegated = w.derive("support-bot", &sam(json!({ "aud": "perpro" })), &["orders"]).await;
    let id = w.held(&refund(&w.token("orders").await, 24000, "k")).await;
    for held in [
        caller("support-bot"),
        caller("orders"),
        caller("admin"),
        bearer(&delegated),
        bearer(&sam(json!({ "aud": "perpro" }))),
        bearer(&sam(json!({ "aud": ["perpro", "perpro-approvals"] }))),
        bearer(&sam(json!({ "sub": "workload" }))),
        bearer(&sam(json!({ "sub": "workload", "aud": "perpro" }))),
        bearer(&sam(json!({ "azp": "runtime" }))),
        bearer(&sam(json!({ "act": { "sub": "support-bot" } }))),
    ] {
        assert_eq!(
            w.service()
                .decide_approval(&held, &id, Choice::Approve, String::new())
                .await
                .err()
                .unwrap()
                .kind,
            ProblemType::Unauthenticated
        );
        assert_eq!(
            w.service().list_approvals(&held, FIRST_PAGE).await.err().unwrap().kind,
            ProblemType::Unauthenticated
        );
    }
    assert_eq!(
        outcome(&w.exchange("support-bot", ask(&sam(json!({})), &["orders"])).await),
        "invalid_request"
    );
    assert_eq!(
        outcome(
            &w.service()
                .decide_approval(&bearer(&sam(json!({}))), &id, Choice::Approve, String::new())
                .await
        ),
        "ok"
    );
}

async fn approvers_see_only_what_cedar_lets_them_a_page_at_a_time(engine: Engine) {
    let w = World::new(engine).await;
    let orders = w.token("orders").await;
    let lab = w.token("lab").await;
    let mut ids = Vec::new();
    for key in ["a", "b"] {
        ids.extend([
            w.held(&refund(&orders, 24000, key)).await,
            w.held(&call(&lab, "lab/reset", "", key)).await,
        ]);
    }
    for (approver, expected) in [
        (w.approver("sam", "supervisors"), vec![0, 1, 2, 3]),
        (w.approver("alice", "support"), vec![1, 3]),
        (w.approver("bob", "support"), vec![]),
    ] {
        let mut listed = Vec::new();
        let mut after = Some(0);
        while let Some(position) = after {
            let one = Page { after: position, size: 1 };
            let Paged { items: page, next } =
                w.service().list_approvals(&approver, one).await.unwrap();
            listed.extend(
                page.iter().map(|approval| ids.iter().position(|id| *id == approval.id).unwrap()),
            );
            after = next;
        }
        assert_eq!(listed, expected);
    }
    let alice = w.approver("alice", "support");
    assert_eq!(
        outcome(
            &w.service().decide_approval(&alice, &ids[0], Choice::Approve, String::new()).await
        ),
        "forbidden"
    );
    for stranger in [alice, caller("refund-bot")] {
        assert_eq!(
            outcome(&w.service().get_approval(&stranger, &ids[0], Duration(0)).await),
            "forbidden"
        );
    }
}

async fn a_long_poll_ends_with_the_verdict(engine: Engine) {
    let w = World::new(engine).await;
    let id = w.held(&refund(&w.token("orders").await, 24000, "k")).await;
    let agent = caller("support-bot");
    assert_eq!(
        w.service().get_approval(&agent, &id, Duration(20)).await.unwrap().state,
        ApprovalState::Pending
    );
    let (waited, _) = tokio::join!(
        w.service().get_approval(&agent, &id, Duration::seconds(60)),
        w.decide(&id, true)
    );
    assert_eq!(waited.unwrap().state, ApprovalState::Approved);
}

async fn pending_approvals_are_capped_for_a_delegation_and_a_user(engine: Engine) {
    let files = Files::example()
        .setting("limits = { approvals_per_delegation = 2, approvals_per_user = 3 }");
    let w = World::with(engine, files).await;
    let first = w.token("orders").await;
    let second = w.token("orders").await;
    let id = w.held(&refund(&first, 24000, "a")).await;
    w.held(&refund(&first, 24000, "b")).await;
    assert!(
        w.problem(&refund(&first, 24000, "c")).await.detail.contains("approvals_per_delegation")
    );
    w.held(&refund(&second, 24000, "c")).await;
    let problem = w.problem(&refund(&second, 24000, "d")).await;
    assert!(
        problem.kind == ProblemType::TooManyApprovals
            && problem.detail.contains("approvals_per_user")
            && problem.retry_after.0 > 0
    );
    assert_eq!(w.held(&refund(&first, 24000, "a")).await, id);
    w.decide(&id, false).await.unwrap();
    w.held(&refund(&second, 24000, "d")).await;
}

on_each_engine!(
    retries_make_one_approval_which_allows_one_attempt_at_that_call_alone,
    an_approved_read_runs_once,
    a_rejection_stands_and_a_verdict_is_given_once,
    an_approval_ends_with_its_time_or_its_delegation_and_its_arguments_go,
    every_other_check_runs_again_and_a_call_denied_anyway_asks_nobody,
    revoking_an_approver_ends_their_unused_approvals,
    a_retry_never_asks_a_person_twice,
    approvers_see_only_what_cedar_lets_them_a_page_at_a_time,
    a_long_poll_ends_with_the_verdict,
    pending_approvals_are_capped_for_a_delegation_and_a_user,
);

#[tokio::test]
async fn a_rejection_stands_until_it_expires_though_the_hour_that_held_the_call_has_passed() {
    let mut w = World::with(Engine::Sqlite, Files::example().setting("approval_ttl = '10m'")).await;
    let opening = w.clock.now() + Duration::minutes(1);
    w.reload(|files| {
        files.policy(&format!(
            r#"forbid (principal is Agent, action == Action::"orders/refund_order", resource)
               when {{ context.now < datetime("{opening}") }} unless {{ context.approved }};"#
        ))
    });
    let early = refund(&w.token("orders").await, 5, "k");
    w.decide(&w.held(&early).await, false).await.unwrap();

    w.clock.advance("9m");
    assert_eq!(w.answer(&early).await, "approval-rejected");
    w.clock.advance("1m");
    assert_eq!(w.answer(&early).await, "allow");
}
