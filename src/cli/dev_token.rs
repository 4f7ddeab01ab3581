//! `perpro dev-token`. The server has no development mode: this is one more issuer.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;
use tokio_rustls::rustls::pki_types::{PrivatePkcs8KeyDer, pem::PemObject};

use super::{Context, Result, flags::name_and_value};
use crate::{
    bundle::Bundle,
    clock::{Clock, SystemClock, new_id},
    config::Config,
    files::read_secret,
    identity::{IssuerSettings, SigningKey},
    model::Duration,
};

pub const KEY_FILE: &str = "secrets/dev-issuer.pem";
const ISSUER: &str = "dev";

// The arguments of `perpro dev-token`.
#[derive(clap::Args)]
pub struct Args {
    /// The user's name
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub user: String,
    /// The user's groups; '' for none
    #[arg(
        long = "group",
        alias = "groups",
        value_delimiter = ',',
        default_value = "support",
        value_name = "NAME"
    )]
    pub groups: Vec<String>,
    /// The token's scopes [default: all that the bundle's tools use]
    #[arg(long = "scope", value_delimiter = ',', value_name = "SCOPE")]
    pub scopes: Vec<String>,
    /// Another claim, with a text value
    #[arg(long = "claim", value_parser = name_and_value, value_name = "NAME=VALUE")]
    pub claims: Vec<(String, String)>,
    /// How long it is valid
    #[arg(long, default_value = "1h")]
    pub ttl: Duration,
    /// Make a token that approves calls, and cannot be exchanged
    #[arg(long)]
    pub approver: bool,
    /// The issuer's private key [default: secrets/dev-issuer.pem beside the settings]
    #[arg(long, value_name = "FILE")]
    pub key_file: Option<PathBuf>,
}

pub fn run(args: Args, context: &Context) -> Result {
    let token = sign(args, &context.config()?)?;
    context.out.either(&json!({ "token": token }), &token);
    Ok(())
}

pub fn sign(args: Args, config: &Config) -> Result<String> {
    let (issuer, key) = issuer_and_key(config, args.key_file)?;
    let mut scopes: BTreeSet<String> = args.scopes.into_iter().collect();
    if scopes.is_empty() && !args.approver {
        let (bundle, _) = Bundle::load(&config.path(&config.policies), None)?;
        scopes.extend(bundle.tools().map(|tool| tool.scope.clone()));
    }
    let audience = if args.approver {
        issuer.approver_audience.first().ok_or("[issuers.dev] has no approver_audience")?
    } else {
        issuer.audience.first().ok_or("[issuers.dev] has no audience")?
    };
    let groups: Vec<&String> = args.groups.iter().filter(|group| !group.is_empty()).collect();
    let scope = Vec::from_iter(scopes).join(" ");
    let now = SystemClock.now();
    let mut claims = json!({
        "iss": issuer.issuer.first(),
        "aud": audience,
        "sub": args.user,
        "groups": groups,
        "scope": scope,
        "iat": now.seconds(),
        "exp": (now + args.ttl).seconds(),
        "jti": new_id(now),
    });
    for (name, value) in args.claims {
        claims[name] = value.into();
    }
    Ok(key.sign(&claims)?)
}

/// The development issuer's settings, and its key from `key_file` or the usual place.
pub fn issuer_and_key(
    config: &Config,
    key_file: Option<PathBuf>,
) -> Result<(&IssuerSettings, SigningKey)> {
    let issuer = config
        .issuers
        .get(ISSUER)
        .ok_or("the settings have no [issuers.dev]; `perpro init` writes one")?;
    Ok((issuer, read_key(&key_file.unwrap_or_else(|| config.path(KEY_FILE)))?))
}

fn read_key(path: &Path) -> Result<SigningKey> {
    let pem = read_secret(path)?;
    let der = PrivatePkcs8KeyDer::from_pem_slice(pem.as_bytes())
        .map_err(|_| format!("{}: not a PEM private key", path.display()))?;
    let key = SigningKey::from_pkcs8(der.secret_pkcs8_der())
        .map_err(|why| format!("{}: {why}", path.display()))?;
    Ok(key)
}

pub fn to_pem(label: &str, der: &[u8]) -> String {
    let lines: Vec<String> = der.chunks(48).map(|bytes| BASE64_STANDARD.encode(bytes)).collect();
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
}
