//! A ledger of each released format still opens, whole. The files under `tests/fixtures` are never
//! made again.

use std::{fs, path::Path};

use super::*;
use crate::{
    ledger::Order,
    model::Time,
    rules::activity::{CallResult, FacetKind},
    service::console::Period,
};

on_each_engine!(a_ledger_of_each_format_keeps_all_that_it_held);

async fn a_ledger_of_each_format_keeps_all_that_it_held(engine: Engine) {
    let is_sqlite = engine == Engine::Sqlite;
    let newest_fixture = if is_sqlite { 7 } else { 5 };
    for format in 1..=newest_fixture {
        let (mut w, names) = restore(engine, format).await;
        w.restart().await;
        if format >= if is_sqlite { 6 } else { 5 } {
            check_seals_and_index(&mut w, &names).await;
        }
        check_calls(&w, &names).await;
        let not_filed = refund(names["token"].as_str().unwrap(), 5, "not-filed");
        assert_eq!(
            w.answer(&not_filed).await,
            if is_sqlite && format >= 3 { "in-progress" } else { "allow" }
        );
        let read = Read::Session("hash-of-a-cookie".into());
        let session = w.shared().ledger.read([read]).await.unwrap().session;
        let held = session.map(|it| {
            (
                it.user.id,
                Vec::from_iter(it.user.groups),
                it.name,
                it.issuer,
                it.expires - it.signed_in,
            )
        });
        let stored = (
            "sam".into(),
            vec!["supervisors".into()],
            "Sam Ó".into(),
            "corp".into(),
            Duration::minutes(60),
        );
        assert_eq!(held, (format >= 2).then_some(stored));
        if format >= if is_sqlite { 4 } else { 3 } {
            check_rules_across_calls(&mut w, &names).await;
        }
        if format >= if is_sqlite { 5 } else { 4 } {
            check_approvers_and_logins(&mut w, &names).await;
        }
    }
}

/// Returns a stopped server on a fixture's ledger, and the fixture's JSON file.
///
/// Each fixture holds the same history; PostgreSQL's are from `pg_dump --inserts`. Its JSON file
/// names a token with a total of 30,000 of which 300 is spent, a revoked token, and a pending
/// approval. SQLite's format 3 is format 2 migrated, with one more call begun, so that both tables
/// of keys have rows. SQLite's 4 and PostgreSQL's 3 are the one before, migrated, with a pause, a
/// token whose groups are in the ledger, and its running call in a history and a repeat guard.
/// SQLite's 5 and PostgreSQL's 4 add bob's offline task, with a standing approval and a call that
/// one of two people has approved, and the login of his MCP client. SQLite's 6 and
/// PostgreSQL's 5 have the log sealed, with a key that is in the JSON file, and its first segment
/// indexed. SQLite's 7 is its 6, migrated.
async fn restore(engine: Engine, format: u32) -> (World, serde_json::Value) {
    let prefix = if engine == Engine::Sqlite { "" } else { "postgres-" };
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join(format!("tests/fixtures/{prefix}format-{format}"));
    let text = |extension| fs::read_to_string(fixture.with_extension(extension)).unwrap();
    let mut w = World::new(Engine::Sqlite).await;
    w.stop().await;
    if engine == Engine::Sqlite {
        fs::write(w.dir.path().join("perpro.db"), fs::read(fixture.with_extension("db")).unwrap())
            .unwrap();
    } else {
        let url = empty_postgres().await;
        on_postgres(&url, &text("sql")).await;
        w.environment.insert("PERPRO_LEDGER".into(), url);
    }
    (w, serde_json::from_str(&text("json")).unwrap())
}

async fn check_calls(w: &World, names: &serde_json::Value) {
    let [token, revoked, approval_id] =
        ["token", "revoked_token", "approval_id"].map(|name| names[name].as_str().unwrap());

    let settled = w.call(&refund(token, 100, "settled")).await;
    assert!(matches!(
        settled,
        Decision::Replay { outcome: Succeeded, result: Some(text), .. }
            if text == "{ \"receipt\": 1.0 }"
    ));
    assert_eq!(
        [w.answer(&refund(token, 200, "unknown")).await, w.answer(&refund(revoked, 1, "k")).await],
        ["outcome-unknown", "token-revoked"]
    );
    let given_up = ToolCall { attempt_id: "given-up-before-seen".into(), ..refund(token, 1, "k") };
    assert_eq!(w.answer(&given_up).await, "attempt-conflict");
    assert!(w.problem(&refund(token, 29_701, "k")).await.detail.contains("the 29700 left"));
    assert_eq!(
        w.decide(approval_id, true).await.unwrap().payload.unwrap().summary,
        "Refund 24000 cents for order 9917"
    );
    assert_eq!(w.answer(&refund(token, 24_000, "held")).await, "allow");
    let delegations = w.service().delegations(&caller("admin"), "", FIRST_PAGE).await.unwrap();
    assert!(delegations[0].delegation.exposure.has(crate::model::Label::PrivateData));
    let completions = w.log(LogFilter { event: "completion".into(), ..LogFilter::default() }).await;
    assert_eq!(completions.len(), 3);
}

async fn check_seals_and_index(w: &mut World, names: &serde_json::Value) {
    let key = seals::Key(hex::decode(names["seal_key"].as_str().unwrap()).unwrap());
    let stored = w.verify(&[&key]).await;
    assert_eq!((json!(stored.sealed), stored.not_yet_sealed), (names["sealed"].clone(), 1));
    w.restart_sealing(&key).await;
    w.seal(&key).await;
    assert_eq!(w.verify(&[&key]).await.sealed, stored.sealed + 2);

    assert_eq!(w.shared().ledger.read([Read::LastSegment]).await.unwrap().last_segment, 1);
    let bobs = [FacetKind::User.named("bob"), CallResult::Held.facet()];
    assert_eq!(w.find_calls(&bobs, &(Time(0)..Time::NEVER), Order::OldestFirst).await.len(), 2);
    let overview = w.use_cases().console.overview(&w.auditor(), Period::DAY).await.unwrap();
    let held = LogFilter { result: "approval-required".into(), ..LogFilter::default() };
    assert_eq!(overview.total(CallResult::Held), w.log(held).await.len() as i64);
}

fn with_rules_across_calls(files: Files) -> Files {
    let history = "[paid]\ntools = ['lab/pay']\nper = 'everyone'\nkey = ['id']\n\
                   sum = 'amount'\nwindow = '1d'";
    let policy = r#"forbid (principal in Group::"treasury", action == Action::"lab/pay", resource)
        when { context.history.paid.users.contains(principal) }
        when { context.history.paid.new_sum.greaterThan(decimal("100.0")) };"#;
    files
        .add("policies/history.toml", history)
        .edit("policies/backends/lab.toml", "[tools.pay]", "[tools.pay]\nrepeat_window = '1h'")
        .policy(policy)
}

async fn check_rules_across_calls(w: &mut World, names: &serde_json::Value) {
    w.reload(with_rules_across_calls);
    let [token, attempt_id] = ["lab_token", "attempt_id"].map(|it| names[it].as_str().unwrap());
    let pay =
        |amount| call(token, "lab/pay", &json!({ "id": 7, "amount": amount }).to_string(), "k");
    assert_eq!(w.answer(&call(token, "lab/reset", "{}", "")).await, "paused");
    assert_eq!(w.answer(&pay(40)).await, "approval-required");
    assert_eq!(w.complete("lab", attempt_id, Succeeded, r#"{"receipt": 1}"#).await, "ok");
    let refused = w.try_call(pay(61)).await.unwrap();
    assert_eq!(word(&refused.decision), "user-not-permitted");
    assert_eq!(w.history_of(&refused, "paid").await, [1, 1, 0, 40]);
}

fn with_approvers_and_logins(files: Files) -> Files {
    let gateway = "[mcp]\ndynamic_agent = 'support-bot'\n\
                   [upstreams.mail]\nurl = 'http://127.0.0.1:9/mcp'";
    let needs_two = r#"@id("two") @approvers("2")
        forbid (principal is Agent, action == Action::"orders/refund_order", resource)
        when { context.input.amount == 7777 } unless { context.approved };"#;
    files
        .add("perpro.toml", gateway)
        .add("perpro.toml", "[issuers.corp.sign_in]\nclient_id = 'pages'")
        .edit(AGENTS, "groups = [", "offline_ttl = '7d'\ngroups = [")
        .edit(ORDERS, "lease =", "standing_approval = '10m'\nlease =")
        .policy(needs_two)
}

async fn check_approvers_and_logins(w: &mut World, names: &serde_json::Value) {
    w.reload(with_approvers_and_logins);
    w.restart().await;
    let text = |name: &str| names[name].as_str().unwrap().to_owned();
    let refresh = ExchangeParameters { refresh_token: text("refresh_token"), ..Default::default() };
    let token = w.exchange("support-bot", refresh).await.unwrap().token;
    assert_eq!(w.answer(&refund(&token, 6001, "covered")).await, "allow");

    let half_approved = refund(&token, 7777, "two");
    let id = w.held(&half_approved).await;
    w.answer_as("tess", &id, Choice::Approve).await.unwrap();
    assert_eq!(w.answer(&half_approved).await, "allow");

    let grant = LoginGrant {
        secret: LoginSecret::parse(&text("login_refresh_token")).unwrap(),
        client_id: text("client_id"),
        resource: String::new(),
        code: None,
    };
    let claims = w.use_cases().logins.redeem(grant).await.unwrap().claims;
    assert_eq!(claims.delegation_id, text("login_delegation_id"));
}

#[tokio::test]
async fn a_migration_that_fails_leaves_the_old_format_whole() {
    for format in [1, 2] {
        let (mut w, names) = restore(Engine::Sqlite, format).await;
        let db = rusqlite::Connection::open(w.dir.path().join("perpro.db")).unwrap();
        // In the way of format 3's last statement.
        db.execute_batch("CREATE TRIGGER delete_key AFTER DELETE ON notices BEGIN SELECT 1; END")
            .unwrap();
        assert!(w.try_restart().await.unwrap_err().contains("delete_key already exists"));
        assert_eq!(db.query_row("PRAGMA user_version", [], |row| row.get(0)), Ok(format));

        db.execute_batch("DROP TRIGGER delete_key").unwrap();
        w.restart().await;
        check_calls(&w, &names).await;
    }
}

#[tokio::test]
#[ignore = "needs a PostgreSQL server in PERPRO_TEST_POSTGRES"]
async fn a_newer_ledger_on_postgres_is_refused() {
    let mut w = World::new(Engine::Postgres).await;
    on_postgres(&w.environment["PERPRO_LEDGER"], "UPDATE perpro_format SET format = 99").await;
    assert!(w.try_restart().await.unwrap_err().contains("its format is 99"));
}
