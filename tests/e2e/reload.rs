//! Changing the bundle under a running server, and trying one beside it.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

use crate::harness::*;

const FORBID_READS: &str =
    "@id(\"no-reads\") forbid (principal, action == Action::\"orders/get_order\", resource);\n";

#[tokio::test]
async fn a_change_is_taken_up_and_a_bad_one_shows_in_log_metrics_and_status() {
    let server = Project::new().serve();
    let token = server.token("orders").await;
    let read_gets =
        async |expected: &str| answer(&server.authorize(read(&token)).await) == expected;
    server.write("policies/extra.cedar", FORBID_READS);
    eventually("the forbid applies", async || read_gets("user-not-permitted").await).await;

    for (text, error) in [(&FORBID_READS[..30], "extra.cedar:1:"), ("", "has become empty")] {
        server.write("policies/extra.cedar", text);
        eventually("the refusal shows", async || server.run("status").out.contains(error)).await;
        server.run("status").assert_exit(1, &["the last reload was refused"]);
        assert!(read_gets("user-not-permitted").await);
        assert!(server.read("server.log").contains(error));
        assert!(server.metrics().await.contains("perpro_bundle_stale{bundle=\"live\"} 1"));
    }
    std::fs::remove_file(server.path("policies/extra.cedar")).unwrap();
    eventually("the forbid is gone", async || read_gets("DECISION_ALLOW").await).await;
    server.run("status").assert_exit(0, &[]);
}

/// Writes one version of the bundle, and points the link `live` at it in one step. Every fourth
/// version is broken. `orders` is the original text of the backend's file.
#[cfg(unix)]
fn publish(project: &Project, orders: &str, version: usize) {
    let dir = format!("v{version}");
    project.copy_bundle(&dir);
    let with_default =
        format!("{{\"v\": {{\"type\": \"integer\", \"default\": {version}}}, \"order_id\"");
    let backend = orders.replacen("{\"order_id\"", &with_default, 1);
    project.write(&format!("{dir}/backends/orders.toml"), &backend);

    let permit = |kind| {
        format!(
            "@id(\"{kind}-{version}\") \
             permit (principal is {kind}, action == Action::\"orders/get_order\", resource) \
             when {{ context.input.v == {version} }};"
        )
    };
    project.write(&format!("{dir}/user.cedar"), &permit("User"));
    let mut agent_permit = permit("Agent");
    if version % 4 == 3 {
        agent_permit.truncate(50);
    }
    project.write(&format!("{dir}/agent.cedar"), &agent_permit);

    std::os::unix::fs::symlink(dir, project.path("next")).unwrap();
    std::fs::rename(project.path("next"), project.path("live")).unwrap();
}

/// The number that follows the last `separator` in `text`.
#[cfg(unix)]
fn number_after(separator: char, text: &str) -> usize {
    text.rsplit(separator).next().unwrap().parse().unwrap()
}

/// Each version allows the call only if the user's permit, the agent's permit and the tool's schema
/// are all its own.
#[cfg(unix)]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_hundred_reloads_under_load_cause_no_failed_or_mixed_decision() {
    let project = Project::new();
    project.edit("policies/support.cedar", "Action::\"orders/*\", ", "");
    let orders = project.read("policies/backends/orders.toml");
    publish(&project, &orders, 0);
    project.edit("perpro.toml", "\"policies\"", "\"live\"");
    let server = project.serve();
    let token = server.token("orders").await;
    let is_done = AtomicBool::new(false);

    let load = async || {
        while !is_done.load(Ordering::Relaxed) {
            assert_eq!(answer(&server.authorize(read(&token)).await), "DECISION_ALLOW");
        }
    };
    let reloads = async || -> usize {
        let metrics = server.metrics().await;
        let counts = metrics.lines().filter(|line| line.starts_with("perpro_bundle_reloads_total"));
        counts.map(|line| number_after(' ', line)).sum()
    };
    let publisher = async {
        for version in 1..=100 {
            let before = reloads().await;
            publish(&server, &orders, version);
            server.signal("HUP");
            eventually("the reload is tried", async || reloads().await > before).await;
        }
        is_done.store(true, Ordering::Relaxed);
    };
    tokio::join!(load(), load(), publisher);

    let mut versions = std::collections::BTreeSet::new();
    for line in server.run("log --json --event decision").out.lines() {
        let entry: Value = serde_json::from_str(line).unwrap();
        let agent_version = number_after('-', entry["policies"][0].as_str().unwrap());
        let user_version = number_after('-', entry["policies"][1].as_str().unwrap());
        assert_eq!(agent_version, user_version, "{line}");
        assert_ne!(user_version % 4, 3, "{line}");
        versions.insert(user_version);
    }
    assert!(versions.len() > 25, "the load saw only {versions:?}");
}

#[tokio::test]
async fn a_shadow_bundle_decides_nothing_and_its_differences_are_logged() {
    let project = Project::new();
    project.copy_bundle("candidate");
    project.write("candidate/extra.cedar", FORBID_READS);
    project.setting("shadow_policies = \"candidate\"");
    let server = project.serve();
    let token = server.token("orders").await;
    assert_eq!(answer(&server.authorize(refund(&token, 5, "k")).await), "DECISION_ALLOW");
    let allowed = server.authorize(read(&token)).await;
    assert_eq!(answer(&allowed), "DECISION_ALLOW");
    eventually("the difference is logged", async || {
        !server.run("log --json --event shadow").out.is_empty()
    })
    .await;
    let entry = server.run("log --json --event shadow").json();
    assert_eq!(
        [&entry["verdict"], &entry["result"], &entry["policies"][0], &entry["decision_id"]],
        ["allow", "user-not-permitted", "no-reads", &allowed.decision_id]
    );
}

#[tokio::test]
async fn a_backtest_reports_what_would_change_and_what_it_cannot_judge() {
    let server = Project::new().serve();
    let token = server.token("orders").await;
    let facts = concat!(
        r#"[{"uid": {"type": "Order", "id": "1"}, "#,
        r#""attrs": {"owner": {"type": "User", "id": "a"}, "status": "pending"}}]"#,
    );
    let cancel = perpro::proto::AuthorizeRequest {
        entities_json: facts.into(),
        ..call(&token, "cancel_order", r#"{"order_id": "1"}"#, "c")
    };
    let with_reason =
        call(&token, "refund_order", r#"{"order_id": "1", "amount": 1, "reason": "late"}"#, "r");
    for request in [
        read(&token),
        refund(&token, 100, "a"),
        refund(&token, 3000, "b"),
        refund(&token, 3000, "b"),
        with_reason,
        cancel,
        read("junk"),
    ] {
        server.authorize(request).await;
    }
    let unchanged = [
        "Judged 4 of 5; orders/cancel_order: 0 of 1",
        "None of those that were judged",
        "Of 5 logged calls, 0 would change and 4 would not.",
    ];
    server.run("backtest policies --fail-on-change").assert_exit(0, &unchanged);

    server.copy_bundle("candidate");
    server.edit(
        "candidate/support.cedar",
        "amount > 5000",
        "amount > 2000 || context.input has reason",
    );
    server.write("calls.jsonl", &server.run("log --json").out);
    for source in ["", " --log calls.jsonl"] {
        let output = server.run(&format!("backtest candidate --json --fail-on-change{source}"));
        let report = output.assert_exit(1, &[]).json();
        assert_eq!(
            [&report["changed"], &report["unchanged"], &report["lacking_arguments"]],
            [1, 2, 2]
        );
        assert_eq!(
            [&report["changes"][0]["was"], &report["changes"][0]["would_be"]],
            ["allow", "approval-required"]
        );
    }
    server.edit("calls.jsonl", r#""withheld":["order_id"]"#, r#""arguments":{"order_id":"1"}"#);
    server.run("backtest candidate --log calls.jsonl").assert_exit(0, &["and 1 for lack of facts"]);
}
