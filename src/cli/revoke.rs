//! `perpro revoke`.

use crate::proto::{RevokeRequest, revoke_request::Target};
use serde_json::json;

use super::{Context, Result, remote::Operator};
use crate::model::text::visible;

// The arguments of `perpro revoke`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    operator: Operator,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct TargetArgs {
    /// End this delegation and all of its tokens
    #[arg(long, value_name = "ID")]
    delegation: Option<String>,
    /// End this user's delegations, and refuse their provider's tokens issued until now
    #[arg(long)]
    user: Option<String>,
    /// End every token issued until now that has this agent in its chain
    #[arg(long)]
    agent: Option<String>,
    /// End this token and those exchanged from it: its jti, or - to read the token from standard
    /// input
    #[arg(long, value_name = "JTI")]
    token: Option<String>,
}

impl TargetArgs {
    fn into_target(self) -> Result<Target> {
        Ok(match self {
            Self { delegation: Some(id), .. } => Target::DelegationId(id),
            Self { user: Some(user), .. } => Target::User(user),
            Self { agent: Some(agent), .. } => Target::Agent(agent),
            Self { token: Some(token), .. } if token != "-" => Target::Token(token),
            Self { .. } => {
                let token = std::io::read_to_string(std::io::stdin())?;
                Target::Token(token.trim().to_owned())
            }
        })
    }
}

pub async fn run(args: Args, context: &Context) -> Result {
    let target = args.target.into_target()?;
    let kind = match target {
        Target::DelegationId(_) => "delegation",
        Target::User(_) => "user",
        Target::Agent(_) => "agent",
        Target::Token(_) => "token",
    };
    let mut admin = args.operator.connect(context).await?;
    let request = RevokeRequest { target: Some(target) };
    let warning = admin.revoke(request).await?.into_inner().warning;
    if !warning.is_empty() {
        context.out.note(&format!("warning: {}", visible(&warning)));
    }
    let value = json!({ "revoked": kind, "warning": warning });
    context.out.either(&value, format!("The {kind} is revoked."));
    Ok(())
}
