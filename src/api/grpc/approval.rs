//! `ApprovalService`.

use tonic::Request;

use super::{Grpc, Reply, with_room};
use crate::{
    api::approvals,
    proto::{self, approval_service_server::ApprovalService},
};

#[tonic::async_trait]
impl ApprovalService for Grpc {
    async fn get_approval(
        &self,
        request: Request<proto::GetApprovalRequest>,
    ) -> Reply<proto::GetApprovalResponse> {
        const METHOD: &str = "perpro.v1.ApprovalService/GetApproval";
        let mut room = None;
        let reserved = &mut room;
        let reply = self.handle(METHOD, request, |service, peer, message| async move {
            let reader = service.authenticator.approval_reader(&peer).await?;
            let approval = approvals::get(&self.0, &reader, message, reserved).await?;
            Ok(proto::GetApprovalResponse { approval: Some(approval) })
        });
        with_room(reply.await, room)
    }

    async fn list_approvals(
        &self,
        request: Request<proto::ListApprovalsRequest>,
    ) -> Reply<proto::ListApprovalsResponse> {
        const METHOD: &str = "perpro.v1.ApprovalService/ListApprovals";
        self.handle(METHOD, request, |service, peer, message| async move {
            let person = service.authenticator.person(&peer).await?;
            approvals::list(&self.0, &person, message).await
        })
        .await
    }

    async fn decide_approval(
        &self,
        request: Request<proto::DecideApprovalRequest>,
    ) -> Reply<proto::DecideApprovalResponse> {
        const METHOD: &str = "perpro.v1.ApprovalService/DecideApproval";
        self.handle(METHOD, request, |service, peer, message| async move {
            let person = service.authenticator.person(&peer).await?;
            let approval = approvals::decide(&self.0, &person, message).await?;
            Ok(proto::DecideApprovalResponse { approval: Some(approval) })
        })
        .await
    }

    async fn end_standing_approval(
        &self,
        request: Request<proto::EndStandingApprovalRequest>,
    ) -> Reply<proto::EndStandingApprovalResponse> {
        const METHOD: &str = "perpro.v1.ApprovalService/EndStandingApproval";
        self.handle(METHOD, request, |service, peer, message| async move {
            let person = service.authenticator.person(&peer).await?;
            service.standing_approvals.end(&person, &message.approval_id).await?;
            Ok(proto::EndStandingApprovalResponse {})
        })
        .await
    }
}
