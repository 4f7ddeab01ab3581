//! `AdminService`.

use tonic::Request;

use super::{
    Grpc, Reply,
    convert::{duration, outcome, page, page_token, timestamp},
    log, pauses,
};
use crate::{
    clock::ClockReport,
    model::limits::effective_json,
    proto::{self, admin_service_server::AdminService, revoke_request},
    rules::{
        idempotency::IdempotencyRecord,
        keys::StoredKey,
        revocation::{Subject, Target},
    },
    service::{DelegationQuery, ListedDelegation, Report, UpstreamStatus, shared::BundleStatus},
};

#[tonic::async_trait]
impl AdminService for Grpc {
    async fn revoke(&self, request: Request<proto::RevokeRequest>) -> Reply<proto::RevokeResponse> {
        const METHOD: &str = "perpro.v1.AdminService/Revoke";
        self.handle(METHOD, request, |service, peer, message| async move {
            let operator = service.authenticator.operator(&peer)?;
            let warning = service.revocations.revoke(&operator, subject(message.target)).await?;
            Ok(proto::RevokeResponse { warning: warning.unwrap_or_default() })
        })
        .await
    }

    async fn pause(&self, request: Request<proto::PauseRequest>) -> Reply<proto::PauseResponse> {
        const METHOD: &str = "perpro.v1.AdminService/Pause";
        self.handle(METHOD, request, |service, peer, message| async move {
            let operator = service.authenticator.operator(&peer)?;
            let target = pauses::to_pause(message.target)?;
            let length = duration(message.duration);
            let pause = service.pauses.pause(&operator, target, message.reason, length).await?;
            Ok(proto::PauseResponse { pause: Some(pauses::to_message(pause)) })
        })
        .await
    }

    async fn resume(&self, request: Request<proto::ResumeRequest>) -> Reply<proto::ResumeResponse> {
        const METHOD: &str = "perpro.v1.AdminService/Resume";
        self.handle(METHOD, request, |service, peer, message| async move {
            let operator = service.authenticator.operator(&peer)?;
            let left = service.pauses.resume(&operator, pauses::to_resume(message.target)?).await?;
            Ok(proto::ResumeResponse { pauses: left.into_iter().map(pauses::to_message).collect() })
        })
        .await
    }

    async fn list_pauses(
        &self,
        request: Request<proto::ListPausesRequest>,
    ) -> Reply<proto::ListPausesResponse> {
        const METHOD: &str = "perpro.v1.AdminService/ListPauses";
        self.handle(METHOD, request, |service, peer, _| async move {
            let auditor = service.authenticator.auditor(&peer)?;
            let all = service.pauses.list(&auditor).await?;
            Ok(proto::ListPausesResponse {
                pauses: all.into_iter().map(pauses::to_message).collect(),
            })
        })
        .await
    }

    async fn list_delegations(
        &self,
        request: Request<proto::ListDelegationsRequest>,
    ) -> Reply<proto::ListDelegationsResponse> {
        const METHOD: &str = "perpro.v1.AdminService/ListDelegations";
        self.handle(METHOD, request, |service, peer, message| async move {
            let auditor = service.authenticator.auditor(&peer)?;
            let query = DelegationQuery {
                page: page(message.page_size, &message.page_token)?,
                user: message.user,
                agent: message.agent,
                include_ended: message.include_ended,
            };
            let found = service.delegations.list(&auditor, query).await?;
            Ok(proto::ListDelegationsResponse {
                delegations: found.items.into_iter().map(delegation).collect(),
                next_page_token: page_token(found.next),
            })
        })
        .await
    }

    async fn list_attempts(
        &self,
        request: Request<proto::ListAttemptsRequest>,
    ) -> Reply<proto::ListAttemptsResponse> {
        const METHOD: &str = "perpro.v1.AdminService/ListAttempts";
        self.handle(METHOD, request, |service, peer, message| async move {
            let auditor = service.authenticator.auditor(&peer)?;
            let page = page(message.page_size, &message.page_token)?;
            let found = service
                .attempts
                .unknown_outcomes(&auditor, &message.backend, &message.user, page)
                .await?;
            Ok(proto::ListAttemptsResponse {
                attempts: found.items.into_iter().map(attempt).collect(),
                next_page_token: page_token(found.next),
            })
        })
        .await
    }

    async fn settle_attempt(
        &self,
        request: Request<proto::SettleAttemptRequest>,
    ) -> Reply<proto::SettleAttemptResponse> {
        const METHOD: &str = "perpro.v1.AdminService/SettleAttempt";
        self.handle(METHOD, request, |service, peer, message| async move {
            let operator = service.authenticator.operator(&peer)?;
            let report = Report {
                outcome: outcome(message.outcome)?,
                attempt_id: message.attempt_id,
                result_json: message.result_json,
            };
            service.attempts.settle(&operator, &message.backend, report).await?;
            Ok(proto::SettleAttemptResponse {})
        })
        .await
    }

    async fn list_keys(
        &self,
        request: Request<proto::ListKeysRequest>,
    ) -> Reply<proto::ListKeysResponse> {
        const METHOD: &str = "perpro.v1.AdminService/ListKeys";
        self.handle(METHOD, request, |service, peer, _| async move {
            let auditor = service.authenticator.auditor(&peer)?;
            let keys = service.keys.list(&auditor).await?;
            Ok(proto::ListKeysResponse { keys: keys.into_iter().map(key).collect() })
        })
        .await
    }

    async fn rotate_key(
        &self,
        request: Request<proto::RotateKeyRequest>,
    ) -> Reply<proto::RotateKeyResponse> {
        const METHOD: &str = "perpro.v1.AdminService/RotateKey";
        self.handle(METHOD, request, |service, peer, _| async move {
            let operator = service.authenticator.operator(&peer)?;
            let new = service.keys.rotate(&operator).await?;
            Ok(proto::RotateKeyResponse { key: Some(key(new)) })
        })
        .await
    }

    async fn retire_key(
        &self,
        request: Request<proto::RetireKeyRequest>,
    ) -> Reply<proto::RetireKeyResponse> {
        const METHOD: &str = "perpro.v1.AdminService/RetireKey";
        self.handle(METHOD, request, |service, peer, message| async move {
            let operator = service.authenticator.operator(&peer)?;
            service.keys.retire(&operator, message.key_id).await?;
            Ok(proto::RetireKeyResponse {})
        })
        .await
    }

    async fn read_log(
        &self,
        request: Request<proto::ReadLogRequest>,
    ) -> Reply<proto::ReadLogResponse> {
        const METHOD: &str = "perpro.v1.AdminService/ReadLog";
        self.handle(METHOD, request, |service, peer, message| async move {
            let auditor = service.authenticator.auditor(&peer)?;
            let found = service.decision_log.read(&auditor, log::query(message)?).await?;
            Ok(proto::ReadLogResponse {
                entries_json: found.entries.into_iter().map(|entry| entry.item).collect(),
                cursor: found.cursor.to_string(),
                more: found.more,
            })
        })
        .await
    }

    async fn export_log(
        &self,
        request: Request<proto::ExportLogRequest>,
    ) -> Reply<proto::ExportLogResponse> {
        const METHOD: &str = "perpro.v1.AdminService/ExportLog";
        self.handle(METHOD, request, |service, peer, message| async move {
            let auditor = service.authenticator.auditor(&peer)?;
            let page = service.log_exporter.export(&auditor, log::export_query(message)?).await?;
            Ok(proto::ExportLogResponse {
                lines: page.lines,
                cursor: page.cursor.to_string(),
                more: page.more,
                warning: page.warning.into(),
            })
        })
        .await
    }

    async fn get_status(
        &self,
        request: Request<proto::GetStatusRequest>,
    ) -> Reply<proto::GetStatusResponse> {
        const METHOD: &str = "perpro.v1.AdminService/GetStatus";
        self.handle(METHOD, request, |service, peer, _| async move {
            let auditor = service.authenticator.auditor(&peer)?;
            Ok(proto::GetStatusResponse {
                version: env!("CARGO_PKG_VERSION").into(),
                bundle: Some(bundle_status(service.status.live_bundle(&auditor))),
                shadow: service.status.shadow_bundle(&auditor).map(bundle_status),
                clocks: service.status.clocks(&auditor).into_iter().map(clock_status).collect(),
                upstreams: service
                    .status
                    .upstreams(&auditor)
                    .into_iter()
                    .map(upstream_status)
                    .collect(),
                observing_backends: auditor.bundle().observing_backends(),
            })
        })
        .await
    }
}

fn upstream_status(status: UpstreamStatus) -> proto::UpstreamStatus {
    let UpstreamStatus { backend, sessions, changed_tools, failure } = status;
    proto::UpstreamStatus {
        backend,
        sessions: sessions as u64,
        changed_tools,
        last_failure: failure,
    }
}

/// A request that names nothing gives an empty id, which the use case refuses.
fn subject(target: Option<revoke_request::Target>) -> Subject {
    match target {
        Some(revoke_request::Target::DelegationId(id)) => {
            Subject { target: Target::Delegation, id }
        }
        Some(revoke_request::Target::User(id)) => Subject { target: Target::User, id },
        Some(revoke_request::Target::Agent(id)) => Subject { target: Target::Agent, id },
        Some(revoke_request::Target::Token(id)) => Subject { target: Target::Token, id },
        None => Target::Token.named(""),
    }
}

fn delegation(ListedDelegation { delegation, status }: ListedDelegation) -> proto::Delegation {
    proto::Delegation {
        id: delegation.id,
        user: delegation.user,
        agent: delegation.agent,
        scopes: delegation.scopes.into_iter().collect(),
        backends: delegation.backends.into_iter().collect(),
        authorization_details_json: effective_json(&delegation.limits),
        exposure: delegation.exposure.iter().map(|label| label.name().into()).collect(),
        create_time: timestamp(delegation.created),
        expire_time: timestamp(delegation.ends),
        task: delegation.task,
        offline: delegation.is_offline,
        state: status.name().into(),
    }
}

fn attempt(record: IdempotencyRecord) -> proto::Attempt {
    proto::Attempt {
        id: record.attempt_id,
        idempotency_key: record.key.as_given().unwrap_or_default().into(),
        backend: record.key.backend,
        tool: record.tool,
        user: record.key.user,
        agent: record.agent,
        decision_id: record.decision_id,
        start_time: timestamp(record.started),
    }
}

fn key(key: StoredKey) -> proto::Key {
    proto::Key {
        id: key.id,
        algorithm: key.algorithm,
        create_time: timestamp(key.created),
        retire_time: key.retires.and_then(timestamp),
        encrypted: key.encrypted,
    }
}

fn bundle_status(status: BundleStatus) -> proto::BundleStatus {
    proto::BundleStatus {
        hash: status.hash,
        load_time: timestamp(status.loaded),
        errors: status.errors,
    }
}

fn clock_status(report: ClockReport) -> proto::ClockStatus {
    proto::ClockStatus {
        name: report.name.into(),
        jumps: report.jumps,
        last_jump_time: report.last_jump.and_then(|jump| timestamp(jump.time)),
        last_jump_ms: report.last_jump.map_or(0, |jump| jump.size.0),
        offset_ms: report.offset.0,
    }
}
