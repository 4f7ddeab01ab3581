//! The ledger engines, and a PostgreSQL schema for each test.

/// The ledger engine that a test runs on.
#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Sqlite,
    Postgres,
}

/// A session of its own on the PostgreSQL server at `url`.
pub async fn connect_to_postgres(url: &str) -> tokio_postgres::Client {
    let (db, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    db
}

/// Runs statements on the PostgreSQL server at `url`.
pub async fn on_postgres(url: &str, sql: &str) {
    connect_to_postgres(url).await.batch_execute(sql).await.unwrap();
}

/// Creates an empty PostgreSQL schema, and returns a URL that uses it.
pub async fn empty_postgres() -> String {
    let url = std::env::var("PERPRO_TEST_POSTGRES")
        .expect("PERPRO_TEST_POSTGRES names a PostgreSQL server");
    let schema = format!("test_{}", crate::clock::new_id(Default::default()));
    on_postgres(&url, &format!("CREATE SCHEMA {schema}")).await;
    let separator = if url.contains('?') { '&' } else { '?' };
    format!("{url}{separator}options=-csearch_path%3D{schema}")
}
