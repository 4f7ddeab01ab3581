//! RFC 9457 problems: every way in which perpro says no.

use super::{Duration, text};
use crate::json::FieldError;

macro_rules! problem_types {
    ($($kind:ident $name:literal $status:literal $next:literal $title:literal)*) => {
        /// The type of a [`Problem`]. It fixes the name, HTTP status, next step and title.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum ProblemType { $($kind),* }

        impl ProblemType {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            pub fn name(self) -> &'static str { match self { $(Self::$kind => $name),* } }
            pub fn status(self) -> u16 { match self { $(Self::$kind => $status),* } }
            pub fn next(self) -> &'static str { match self { $(Self::$kind => $next),* } }
            pub fn title(self) -> &'static str { match self { $(Self::$kind => $title),* } }
        }
    };
}

problem_types! {
    InvalidToken           "invalid-token"            401 "stop"           "The token is not valid"
    TokenRevoked           "token-revoked"            401 "stop"           "The token was revoked"
    TokenExpired           "token-expired"            401 "renew_token"    "The token has expired"
    UnknownTool            "unknown-tool"             404 "fix_call"       "There is no such tool"
    InsufficientScope      "insufficient-scope"       403 "ask_user"       "The token lacks the tool's scope"
    UserNotPermitted       "user-not-permitted"       403 "ask_user"       "The user may not make this call"
    AgentNotPermitted      "agent-not-permitted"      403 "ask_user"       "The agent may not make this call"
    InvalidArguments       "invalid-arguments"        422 "fix_call"       "The arguments are not valid"
    PolicyError            "policy-error"             500 "stop"           "A policy could not be evaluated"
    Paused                 "paused"                   403 "stop"           "An operator has paused this"
    ToolChanged            "tool-changed"             409 "stop"           "The tool's definition has changed"
    LimitExceeded          "limit-exceeded"           403 "ask_user"       "The call is beyond a limit"
    BudgetExhausted        "budget-exhausted"         429 "retry_later"    "The budget is used up for now"
    TooManyApprovals       "too-many-approvals"       429 "retry_later"    "Too many approvals are pending"
    TooManyUnsettled       "too-many-unsettled"       429 "retry_later"    "Too many outcomes are unknown"
    ApprovalRequired       "approval-required"        403 "await_approval" "A person must approve this call"
    ApprovalRejected       "approval-rejected"        403 "stop"           "A person rejected this call"
    IdempotencyKeyRequired "idempotency-key-required" 400 "fix_call"       "The call needs an idempotency key"
    IdempotencyKeyReused   "idempotency-key-reused"   422 "fix_call"       "The idempotency key belongs to another call"
    InProgress             "in-progress"              409 "retry_later"    "The call is still running"
    OutcomeUnknown         "outcome-unknown"          409 "check_outcome"  "The call may or may not have happened"
    InvalidResult          "invalid-result"           502 "check_outcome"  "The result is not valid"
    ResultDropped          "result-dropped"           502 "check_outcome"  "The result was too large to keep"
    TooLarge               "too-large"                413 "fix_call"       "The request is too large"
    InvalidRequest         "invalid-request"          400 "stop"           "The request is not valid"
    ExchangeRefused        "exchange-refused"         400 "stop"           "The token exchange was refused"
    Unauthenticated        "unauthenticated"          401 "stop"           "The caller is not authenticated"
    Forbidden              "forbidden"                403 "stop"           "The caller may not do this"
    NotFound               "not-found"                404 "stop"           "Nothing was found"
    AttemptConflict        "attempt-conflict"         409 "stop"           "The attempt is in another state"
    ApprovalConflict       "approval-conflict"        409 "stop"           "The approval is no longer pending"
    Unavailable            "unavailable"              503 "retry_later"    "The service is unavailable"
}

impl ProblemType {
    pub fn is_retryable(self) -> bool {
        matches!(self.next(), "retry_later" | "await_approval")
    }

    /// Whether the error lies with the RPC, and not with the agent's call that it carries.
    pub fn fails_the_rpc(self) -> bool {
        matches!(self, Self::InvalidRequest | Self::AttemptConflict | Self::Unavailable)
    }

    pub fn because(self, detail: impl Into<String>) -> Problem {
        Problem {
            kind: self,
            detail: detail.into(),
            errors: Box::default(),
            retry_after: Duration::default(),
            approval_id: None,
            decision_id: None,
            oauth_error: None,
            reason: None,
        }
    }
}

/// An RFC 9457 problem: a refusal or a failure, as the caller is told of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub kind: ProblemType,
    /// The explanation for the caller. It never holds a policy's id or text, another user's data, a
    /// host name or an internal error.
    pub detail: String,
    pub errors: Box<[FieldError]>,
    pub retry_after: Duration,
    pub approval_id: Option<String>,
    pub decision_id: Option<String>,
    pub oauth_error: Option<OAuthError>,
    /// Why an exchange was refused.
    pub reason: Option<RefusalReason>,
}

impl Problem {
    pub fn unavailable() -> Self {
        let detail = "The authorization service cannot decide right now. \
                      Repeat the same request shortly.";
        ProblemType::Unavailable.because(detail).retry_after(Duration::seconds(1))
    }

    /// `setting` is the key in `[limits]` that was reached.
    pub fn overloaded(setting: &str) -> Self {
        let detail = format!(
            "The service is overloaded (limits.{setting}). Repeat the same request shortly."
        );
        Self { detail, ..Self::unavailable() }
    }

    pub fn too_many_containers(what: &str, limit: usize) -> Self {
        ProblemType::TooLarge.because(format!(
            "{what} more than {limit} objects and arrays (limits.json_containers)."
        ))
    }

    pub fn too_large(what: &str, size: usize, setting: &str, limit: usize) -> Self {
        ProblemType::TooLarge
            .because(format!("{what} {size} bytes, above the limit of {limit} (limits.{setting})."))
    }

    pub fn invalid_arguments(field_errors: Vec<FieldError>) -> Self {
        ProblemType::InvalidArguments.because_of(field_errors, "Fix the arguments and call again.")
    }

    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: wait.max(Duration(1)), ..self }
    }

    pub fn with_reason(self, reason: RefusalReason) -> Self {
        Self { reason: Some(reason), ..self }
    }

    pub fn logged_as(self, id: &str) -> Self {
        Self { decision_id: Some(id.to_owned()), ..self }
    }
}

impl ProblemType {
    /// Makes a problem whose detail is the first of `field_errors`, then the `advice`.
    pub fn because_of(self, mut field_errors: Vec<FieldError>, advice: &str) -> Problem {
        const MAX_POINTER_CHARS: usize = 300;
        for error in &mut field_errors {
            error.pointer = text::clip(&error.pointer, MAX_POINTER_CHARS);
        }
        let first = match field_errors.first() {
            None => String::new(),
            Some(error) if error.pointer.is_empty() => error.detail.clone(),
            Some(error) => format!("{}: {}", error.pointer, error.detail),
        };
        let more = match field_errors.len() {
            0 | 1 => String::new(),
            count => format!(" (and {} more in `errors`)", count - 1),
        };
        let detail = format!("{}{more}. {advice}", text::visible(&first));
        Problem { errors: field_errors.into(), ..self.because(detail) }
    }
}

/// Why an exchange was refused, for a runtime to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalReason {
    SubjectTokenExpired,
    SubjectTokenInvalid,
    Revoked,
    DelegationEnded,
    NotPermitted,
}

impl RefusalReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::SubjectTokenExpired => "subject-token-expired",
            Self::SubjectTokenInvalid => "subject-token-invalid",
            Self::Revoked => "revoked",
            Self::DelegationEnded => "delegation-ended",
            Self::NotPermitted => "not-permitted",
        }
    }

    /// A refusal for this reason, with the OAuth code that most have.
    pub fn because(self, detail: impl Into<String>) -> Problem {
        OAuthError::InvalidRequest.because(detail).with_reason(self)
    }
}

/// The error codes of RFC 6749 section 5.2, RFC 8693 section 2.2.2, RFC 9396 section 5 and
/// RFC 7591 section 3.2.2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OAuthError {
    InvalidRequest,
    InvalidClient,
    InvalidGrant,
    InvalidScope,
    InvalidTarget,
    InvalidAuthorizationDetails,
    UnsupportedGrantType,
    UnsupportedResponseType,
    InvalidClientMetadata,
    InvalidRedirectUri,
}

impl OAuthError {
    pub const ALL: [Self; 10] = [
        Self::InvalidRequest,
        Self::InvalidClient,
        Self::InvalidGrant,
        Self::InvalidScope,
        Self::InvalidTarget,
        Self::InvalidAuthorizationDetails,
        Self::UnsupportedGrantType,
        Self::UnsupportedResponseType,
        Self::InvalidClientMetadata,
        Self::InvalidRedirectUri,
    ];

    pub fn code(self) -> &'static str {
        match self {
            Self::InvalidRequest => "invalid_request",
            Self::InvalidClient => "invalid_client",
            Self::InvalidGrant => "invalid_grant",
            Self::InvalidScope => "invalid_scope",
            Self::InvalidTarget => "invalid_target",
            Self::InvalidAuthorizationDetails => "invalid_authorization_details",
            Self::UnsupportedGrantType => "unsupported_grant_type",
            Self::UnsupportedResponseType => "unsupported_response_type",
            Self::InvalidClientMetadata => "invalid_client_metadata",
            Self::InvalidRedirectUri => "invalid_redirect_uri",
        }
    }

    pub fn because(self, detail: impl Into<String>) -> Problem {
        let kind = if self == Self::InvalidClient {
            ProblemType::Unauthenticated
        } else {
            ProblemType::ExchangeRefused
        };
        let is_beyond_grant = matches!(self, Self::InvalidScope | Self::InvalidTarget);
        let reason = is_beyond_grant.then_some(RefusalReason::NotPermitted);
        Problem { oauth_error: Some(self), reason, ..kind.because(detail) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reference_has_every_type_and_no_other() {
        let rows = include_str!("../../docs/problems.md")
            .lines()
            .map(|line| line.split(" | ").take(4).collect::<Vec<_>>());
        let mut documented: Vec<String> = rows
            .filter(|cells| cells.get(1).is_some_and(|it| it.parse::<u16>().is_ok()))
            .map(|it| it.join(" | "))
            .collect();
        let row = |it: &ProblemType| {
            format!("| `{}` | {} | `{}` | {}", it.name(), it.status(), it.next(), it.title())
        };
        let mut expected: Vec<String> = ProblemType::ALL.iter().map(row).collect();
        documented.sort();
        expected.sort();
        assert_eq!(documented, expected);
    }
}
