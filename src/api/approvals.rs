//! The methods of `ApprovalService`, from message to message, for gRPC and JSON alike.

use super::{
    Api,
    convert::{duration, invalid, page, page_token, timestamp},
};
use crate::{
    model::Problem,
    proto,
    rules::{
        approval::{Approval, ApprovalPayload, ApprovalState},
        standing::StandingApproval,
    },
    service::{ApprovalReader, Caller, Choice, Person, shared::ReplyRoom},
};

/// `room` is given the reply's place in the budget, if it needs one.
pub async fn get(
    api: &Api,
    reader: &ApprovalReader,
    request: proto::GetApprovalRequest,
    room: &mut Option<ReplyRoom>,
) -> Result<proto::Approval, Problem> {
    let service = &api.service;
    let wait = duration(request.wait).unwrap_or_default();
    let approval = service.approvals.get(reader, &request.approval_id, wait).await?;
    let standing = service.standing_approvals.given_with(reader.bundle(), &approval).await?;
    let approval = to_message(approval, standing);
    *room = api.reply_budget.reserve(Some(&approval.user), approval.arguments_json.len())?;
    Ok(approval)
}

pub async fn list(
    api: &Api,
    person: &Caller<Person>,
    request: proto::ListApprovalsRequest,
) -> Result<proto::ListApprovalsResponse, Problem> {
    let page = page(request.page_size, &request.page_token)?;
    let found = api.service.approvals.list(person, page).await?;
    Ok(proto::ListApprovalsResponse {
        approvals: found.items.into_iter().map(|it| to_message(it, None)).collect(),
        next_page_token: page_token(found.next),
    })
}

pub async fn decide(
    api: &Api,
    person: &Caller<Person>,
    request: proto::DecideApprovalRequest,
) -> Result<proto::Approval, Problem> {
    let service = &api.service;
    let choice = choice(&request)?;
    let id = &request.approval_id;
    let approval = service.approvals.decide(person, id, choice, request.comment).await?;
    let standing = service.standing_approvals.given_with(person.bundle(), &approval).await?;
    Ok(to_message(approval, standing))
}

fn choice(message: &proto::DecideApprovalRequest) -> Result<Choice, Problem> {
    match (message.verdict(), message.standing) {
        (proto::Verdict::Approve, false) => Ok(Choice::Approve),
        (proto::Verdict::Approve, true) => Ok(Choice::ApproveStanding),
        (proto::Verdict::Reject, false) => Ok(Choice::Reject),
        (proto::Verdict::Reject, true) => Err(invalid("standing goes only with APPROVE.")),
        (proto::Verdict::Unspecified, _) => Err(invalid("verdict must be APPROVE or REJECT.")),
    }
}

fn to_message(approval: Approval, standing: Option<StandingApproval>) -> proto::Approval {
    let agent = approval.agent().to_owned();
    let approved_by = approval.approvals().map(|verdict| verdict.by.clone()).collect();
    let Approval { id, state, expires, payload, metadata, .. } = approval;
    let erased =
        || ApprovalPayload { summary: metadata.tool.clone(), ..ApprovalPayload::default() };
    let ApprovalPayload { summary, arguments_json, .. } = payload.unwrap_or_else(erased);
    let state = match state {
        ApprovalState::Pending => proto::ApprovalState::Pending,
        ApprovalState::Approved => proto::ApprovalState::Approved,
        ApprovalState::Rejected => proto::ApprovalState::Rejected,
        ApprovalState::Used => proto::ApprovalState::Used,
        ApprovalState::Expired => proto::ApprovalState::Expired,
    };
    proto::Approval {
        id,
        state: state.into(),
        user: metadata.user.id,
        agent,
        tool: metadata.tool,
        summary,
        arguments_json,
        reasons: metadata.reasons,
        decider: metadata.decider,
        comment: metadata.comment,
        expire_time: timestamp(expires),
        actors: metadata.actors,
        risk: metadata.risk.name().into(),
        approvers_needed: metadata.approvers_needed.try_into().unwrap_or(i32::MAX),
        approved_by,
        standing_end_time: standing.and_then(|standing| timestamp(standing.expires)),
        earlier_calls: metadata.earlier_calls.map(|earlier| proto::EarlierCalls {
            last_time: timestamp(earlier.last),
            count: earlier.count,
            succeeded: earlier.succeeded,
            running: earlier.running,
            description: earlier.describe(),
        }),
    }
}
