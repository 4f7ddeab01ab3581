//! gRPC and HTTP as they appear on the one port.

use perpro::proto::{self, token_service_client::TokenServiceClient};
use serde_json::{Value, json};
use tonic::Code;

use crate::harness::*;

#[tokio::test]
async fn a_refusal_is_a_problem_whose_instance_leads_to_the_deciding_policy() {
    let server = Project::new().serve();
    let token = server.token("orders").await;
    let reply = server.authorize(refund(&token, 24000, "k")).await;
    let problem = reply.problem.unwrap();
    assert_eq!((reply.user.as_str(), reply.agent.as_str()), ("alice", "support-bot"));
    assert_eq!(
        (problem.r#type.as_str(), problem.status, problem.next.as_str(), problem.retryable),
        ("urn:perpro:problem:approval-required", 403, "await_approval", true)
    );
    assert!(problem.approval_url.ends_with(&format!("/approvals/{}", problem.approval_id)));
    assert!(!problem.detail.contains("large-refunds"));
    let entry = server.run(&format!("log {}", problem.instance));
    entry.assert_exit(0, &["large-refunds-need-approval", r#"{"amount":24000,"order_id":"9917"}"#]);
}

#[tokio::test]
async fn every_grpc_error_carries_its_reason_and_a_problem() {
    let server = Project::new().serve();
    let mut tokens = TokenServiceClient::new(server.channel.clone());
    let exchange = proto::ExchangeTokenRequest {
        subject_token: server.dev_token("alice"),
        audience: vec!["nowhere".into()],
        ..Default::default()
    };
    let mut raw = tonic::client::Grpc::new(server.channel.clone());
    let mut unary = async |path: &'static str, message: proto::Problem| {
        raw.ready().await.unwrap();
        let request = tonic::Request::new(message);
        let codec = tonic_prost::ProstCodec::default();
        raw.unary::<_, (), _>(request, path.parse().unwrap(), codec).await.unwrap_err()
    };
    let not_a_request = proto::Problem { status: 7, ..Default::default() };
    for (status, code, reason, name) in [
        (
            tokens.exchange_token(exchange.clone()).await.unwrap_err(),
            Code::Unauthenticated,
            "INVALID_CLIENT",
            "unauthenticated",
        ),
        (
            tokens.exchange_token(server.authenticated("support-bot", exchange)).await.unwrap_err(),
            Code::InvalidArgument,
            "INVALID_TARGET",
            "exchange-refused",
        ),
        (
            server.try_authorize(call("", "x", &" ".repeat(5 << 20), "")).await.unwrap_err(),
            Code::ResourceExhausted,
            "TOO_LARGE",
            "too-large",
        ),
        (
            unary("/perpro.v1.TokenService/Nothing", not_a_request.clone()).await,
            Code::Unimplemented,
            "NOT_FOUND",
            "not-found",
        ),
        (
            unary("/perpro.v1.AuthorizationService/Authorize", not_a_request).await,
            Code::InvalidArgument,
            "INVALID_REQUEST",
            "invalid-request",
        ),
    ] {
        let details = details(&status);
        assert_eq!(
            (status.code(), details.reason.as_str(), details.problem.r#type),
            (code, reason, format!("urn:perpro:problem:{name}"))
        );
    }
}

#[tokio::test]
async fn health_answers_on_both_protocols_and_other_http_errors_are_problems() {
    let server = Project::new().serve();
    let request =
        tonic_health::pb::HealthCheckRequest { service: "perpro.v1.AuthorizationService".into() };
    let mut client = tonic_health::pb::health_client::HealthClient::new(server.channel.clone());
    let health = client.check(request).await.unwrap();
    assert_eq!(health.into_inner().status().as_str_name(), "SERVING");
    for (path, status) in [
        ("healthz", 200),
        ("readyz", 200),
        ("metrics", 401),
        ("nothing", 404),
        ("oauth/token", 405),
    ] {
        let reply = send(http().get(format!("{}/{path}", server.url()))).await;
        let is_problem = reply.content_type == "application/problem+json";
        assert_eq!((reply.status, is_problem), (status, status != 200), "{path}");
    }
}

#[tokio::test]
async fn the_token_route_counts_every_audience_and_keeps_oauths_errors() {
    let server = Project::new().serve();
    let post = async |secret: &str, form: &str| {
        let request = http()
            .post(format!("{}/oauth/token", server.url()))
            .basic_auth("support-bot", Some(secret))
            .header("content-type", "application/x-www-form-urlencoded")
            .body(form.to_owned());
        let reply = send(request).await;
        (reply.status, serde_json::from_str::<Value>(&reply.body).unwrap())
    };
    let secret = server.secret("support-bot");
    let form = format!(
        "grant_type=urn:ietf:params:oauth:grant-type:token-exchange&subject_token={}",
        server.dev_token("alice")
    );
    for targets in [
        "audience=orders&audience=mail",
        "resource=https://orders.example.com/&resource=https://orders.example.com/&audience=mail",
    ] {
        let (status, body) = post(&secret, &format!("{form}&{targets}")).await;
        assert_eq!(
            (status, &body["scope"]),
            (200, &json!("mail:read mail:send orders:read orders:write"))
        );
    }
    let with_limits = |limits: &str| format!("{form}&audience=orders&{limits}");
    let bad_limits = "invalid_authorization_details";
    for (secret, form, status, error) in [
        ("wrong", format!("{form}&audience=orders"), 401, "invalid_client"),
        (&secret, format!("{form}&audience=orders&audience=nowhere"), 400, "invalid_target"),
        (&secret, format!("{form}&audience=orders&scope=a&scope=b"), 400, "invalid_request"),
        (&secret, with_limits("authorization_details=x"), 400, bad_limits),
        (&secret, with_limits("authorization_details_json=x"), 400, bad_limits),
        (
            &secret,
            with_limits("authorization_details=x&authorization_details_json=x"),
            400,
            "invalid_request",
        ),
        (&secret, "grant_type=password".into(), 400, "unsupported_grant_type"),
    ] {
        let (got, body) = post(secret, &form).await;
        assert_eq!((got, &body["error"]), (status, &json!(error)));
    }
}

#[tokio::test]
async fn the_json_routes_follow_the_same_rules() {
    let server = Project::new().serve();
    let token = server.token("orders").await;
    let post = async |route: &str, body: String| {
        let request = http()
            .post(format!("{}/v1/{route}", server.url()))
            .basic_auth("orders", Some(server.secret("orders")));
        let reply = send(request.body(body)).await;
        let expected_type =
            if reply.status == 200 { "application/json" } else { "application/problem+json" };
        assert_eq!(reply.content_type, expected_type);
        (reply.status, serde_json::from_str::<Value>(&reply.body).unwrap())
    };
    let authorize = async |arguments: &str| {
        let body = format!(
            "{{\"token\": \"{token}\", \"tool\": \"refund_order\", \"idempotency_key\": \"k\", \
             \"arguments\": {arguments}}}"
        );
        let (_, reply) = post("authorize", body).await;
        reply
    };
    let twice = authorize(r#"{"order_id": "1", "amount": 1, "amount": 9999}"#).await;
    assert_eq!(
        (&twice["decision"], &twice["problem"]["errors"][0]["pointer"]),
        (&json!("DECISION_DENY"), &json!("/amount"))
    );

    let allowed = authorize(r#"{"order_id": "9917", "amount": 2.4e3}"#).await;
    assert_eq!(
        (&allowed["decision"], &allowed["arguments_json"]),
        (&json!("DECISION_ALLOW"), &json!(r#"{"amount":2400,"order_id":"9917"}"#))
    );
    let id = &allowed["attempt_id"];
    let (_, extended) = post("extend", json!({ "attempt_id": id }).to_string()).await;
    assert!(extended["lease_expire_time"].as_str() >= allowed["lease_expire_time"].as_str());
    let result = r#"{"z": 9007199254740993.0, "a": 1}"#;
    let completion =
        format!(r#"{{"attempt_id": {id}, "outcome": "OUTCOME_SUCCEEDED", "result": {result} }}"#);
    assert_eq!(post("complete", completion).await, (200, json!({})));
    assert_eq!(server.authorize(refund(&token, 2400, "k")).await.result_json, result);
    assert_eq!(authorize(r#"{"order_id": "9917", "amount": 2400}"#).await["result_json"], result);

    for (route, body, status, cause) in [
        ("extend", json!({ "attempt_id": id }).to_string(), 409, "lease has ended"),
        (
            "complete",
            json!({ "attempt_id": id, "outcome": "done" }).to_string(),
            400,
            "OUTCOME_SUCCEEDED",
        ),
        ("authorize", r#"{"idempotencyKey": "k"}"#.into(), 400, "did you mean \"idempotency_key\""),
        ("authorize", "[".into(), 400, "one JSON object"),
        ("authorize", format!(r#"{{"arguments": {}"#, "[".repeat(100_000)), 413, "json_depth"),
    ] {
        let (got, problem) = post(route, body).await;
        assert_eq!(got, status, "{problem}");
        assert!(problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
    let anonymous = http().post(format!("{}/v1/authorize", server.url())).body("{}");
    assert_eq!(send(anonymous).await.status, 401);
}

#[tokio::test]
async fn tls_serves_both_protocols_on_one_port() {
    let project = Project::new();
    let certificate = project.enable_tls();
    let server = project.serve();
    let url = format!("https://{}", server.address);
    server.run(&format!("keys --url {url} --ca-file tls.pem")).assert_exit(0, &["signing"]);
    server.run(&format!("keys --url {url}")).assert_exit(1, &["cannot reach perpro"]);
    let root = reqwest::Certificate::from_pem(certificate.as_bytes()).unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([root]).build().unwrap();
    assert_eq!(send(client.get(format!("{url}/healthz"))).await.status, 200);
    assert!(http().get(format!("{}/healthz", server.url())).send().await.is_err());
}

#[tokio::test]
async fn the_servers_log_names_the_cause_as_one_line_without_the_token() {
    let project = Project::new();
    project.setting("log_format = \"json\"");
    let server = project.serve();
    let token = server.dev_token("alice --claim aud=billing\nFAKE\u{1b}[2J");
    let request = proto::ExchangeTokenRequest {
        subject_token: token.clone(),
        audience: vec!["orders".into()],
        ..Default::default()
    };
    let mut client = TokenServiceClient::new(server.channel.clone());
    let status =
        client.exchange_token(server.authenticated("support-bot", request)).await.unwrap_err();
    assert!(!status.message().contains("perpro"), "{status:?}");
    let log = server.read("server.log");
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        lines.last().unwrap()["cause"],
        r#"issuer "dev": its "aud" is "billing\u000aFAKE\u001b[2J"; `audience` expects "perpro""#
    );
    let signature = token.rsplit('.').next().unwrap();
    assert!(!log.contains(signature));
}
