//! A ledger of each released format still opens, whole. The files under `tests/fixtures` are never made again.

use super::*;

const FORMAT_1: &[u8] = include_bytes!("../../../tests/fixtures/format-1.db");
/// A token that it issued, with a total of 30,000 of which 300 is spent, and the id of its pending approval.
const FORMAT_1_NAMES: &str = include_str!("../../../tests/fixtures/format-1.json");
/// The same history on PostgreSQL, from `pg_dump --inserts`.
const POSTGRES_FORMAT_1: &str = include_str!("../../../tests/fixtures/postgres-format-1.sql");
const POSTGRES_FORMAT_1_NAMES: &str = include_str!("../../../tests/fixtures/postgres-format-1.json");

on_each_engine!(a_ledger_of_format_1_keeps_all_that_it_held);

async fn a_ledger_of_format_1_keeps_all_that_it_held(engine: Engine) {
    let mut w = World::new(Engine::Sqlite).await;
    w.stop().await;
    let names = if engine == Engine::Sqlite {
        std::fs::write(w.dir.path().join("perpro.db"), FORMAT_1).unwrap();
        FORMAT_1_NAMES
    } else {
        let url = empty_postgres().await;
        on_postgres(&url, POSTGRES_FORMAT_1).await;
        w.environment.insert("PERPRO_LEDGER".into(), url);
        POSTGRES_FORMAT_1_NAMES
    };
    w.restart().await;
    assert!(w.service().session("none").await.unwrap().is_none());
    let names: serde_json::Value = serde_json::from_str(names).unwrap();
    let [token, revoked, approval_id] =
        ["token", "revoked_token", "approval_id"].map(|name| names[name].as_str().unwrap());

    assert!(
        matches!(w.call(&refund(token, 100, "settled")).await, Decision::Replay { outcome: Succeeded, result: Some(text) } if text == "{ \"receipt\": 1.0 }")
    );
    assert_eq!(
        [w.answer(&refund(token, 200, "unknown")).await, w.answer(&refund(revoked, 1, "k")).await],
        ["outcome-unknown", "token-revoked"]
    );
    assert_eq!(
        w.answer(&ToolCall { attempt_id: "given-up-before-seen".into(), ..refund(token, 1, "k") }).await,
        "attempt-conflict"
    );
    assert!(w.problem(&refund(token, 29_701, "k")).await.detail.contains("the 29700 left"));
    assert_eq!(w.decide(approval_id, true).await.unwrap().shown.unwrap().summary, "Refund 24000 cents for order 9917");
    assert_eq!(w.answer(&refund(token, 24_000, "held")).await, "allow");
    let delegations =
        w.service().delegations(&caller("admin"), String::new(), String::new(), true, FIRST_PAGE).await.unwrap();
    assert!(delegations[0].1.0.exposure.has(crate::model::Label::PrivateData));
    assert_eq!(w.log(LogFilter { event: "completion".into(), ..LogFilter::default() }).await.len(), 3);
}

#[tokio::test]
#[ignore = "needs a PostgreSQL server in PERPRO_TEST_POSTGRES"]
async fn a_newer_ledger_on_postgres_is_refused() {
    let mut w = World::new(Engine::Postgres).await;
    on_postgres(&w.environment["PERPRO_LEDGER"], "UPDATE perpro_format SET format = 99").await;
    assert!(w.try_restart().await.unwrap_err().contains("its format is 99"));
}
