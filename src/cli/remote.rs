//! Reaching a running server, as an operator or an approver.

use std::{path::PathBuf, time::Duration};

use crate::proto::admin_service_client::AdminServiceClient;
use base64::{Engine, prelude::BASE64_STANDARD};
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint},
};

use super::{Context, Failure, Result};
use crate::{
    config::{Config, process_environment},
    files::read_secret,
    model::{secure_url, text::with_causes},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the longest wait that a server grants.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(90);
pub const MAX_REPLY_BYTES: usize = 64 << 20;

/// A channel to the server that authenticates every request.
pub type Connection = InterceptedService<Channel, Authorization>;

// The flags that say where the server is.
#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Server {
    /// The server [default: the settings' url]
    #[arg(long, global = true, env = "PERPRO_URL")]
    url: Option<String>,
    /// The certificate authority of the server's certificate, if the system does not know it
    #[arg(long, global = true, env = "PERPRO_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

// The flags for connecting to the server as an operator.
#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Operator {
    #[command(flatten)]
    server: Server,
    /// The operator's name in the server's settings
    #[arg(
        long,
        global = true,
        env = "PERPRO_OPERATOR",
        default_value = "admin",
        value_name = "NAME"
    )]
    operator: String,
    /// The file with the operator's secret [default: PERPRO_OPERATOR_SECRET, or secrets/NAME beside
    /// the settings]
    #[arg(long, global = true, value_name = "FILE")]
    secret_file: Option<PathBuf>,
}

impl Server {
    pub async fn connect(
        &self,
        context: &Context,
        authorization: Authorization,
    ) -> Result<Connection> {
        let url = match &self.url {
            Some(url) => url.clone(),
            None => context.config_if_any()?.unwrap_or_else(Config::default).url,
        };
        let is_tls = secure_url(&url)?.scheme() == "https";
        let unreachable = |error: tonic::transport::Error| {
            format!("cannot reach perpro at {url}: {}", with_causes(&error))
        };
        let mut endpoint = Endpoint::from_shared(url.clone()).map_err(unreachable)?;
        if is_tls {
            let tls = match &self.ca_file {
                None => ClientTlsConfig::new().with_native_roots(),
                Some(path) => {
                    let pem = std::fs::read(path)
                        .map_err(|error| format!("{}: {error}", path.display()))?;
                    ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem))
                }
            };
            endpoint = endpoint.tls_config(tls).map_err(unreachable)?;
        }
        let endpoint = endpoint.connect_timeout(CONNECT_TIMEOUT).timeout(REQUEST_TIMEOUT);
        let channel =
            endpoint.connect().await.map_err(|error| Failure::Unreachable(unreachable(error)))?;
        Ok(InterceptedService::new(channel, authorization))
    }
}

impl Operator {
    pub async fn connect(&self, context: &Context) -> Result<AdminServiceClient<Connection>> {
        let authorization = Authorization::basic(&self.operator, &self.secret(context)?)?;
        let connection = self.server.connect(context, authorization).await?;
        Ok(AdminServiceClient::new(connection).max_decoding_message_size(MAX_REPLY_BYTES))
    }

    /// Reads the operator's secret. It never comes from an argument, which every user of the
    /// machine can read.
    fn secret(&self, context: &Context) -> Result<String> {
        if let Some(path) = &self.secret_file {
            return Ok(read_secret(path)?);
        }
        if let Some(secret) = process_environment("PERPRO_OPERATOR_SECRET") {
            return Ok(secret);
        }
        let default_path = context.config_path().with_file_name("secrets").join(&self.operator);
        if default_path.exists() {
            return Ok(read_secret(&default_path)?);
        }
        Err("the operator's secret is needed: set PERPRO_OPERATOR_SECRET, or pass --secret-file"
            .into())
    }
}

/// An `authorization` header, and the interceptor that adds it to each request.
#[derive(Clone)]
pub struct Authorization(AsciiMetadataValue);

impl Authorization {
    pub fn basic(name: &str, secret: &str) -> Result<Self> {
        let encoded = BASE64_STANDARD.encode(format!("{name}:{secret}"));
        Self::new(&format!("Basic {encoded}"))
    }

    pub fn bearer(token: &str) -> Result<Self> {
        Self::new(&format!("Bearer {}", token.trim()))
    }

    fn new(value: &str) -> Result<Self> {
        let mut value: AsciiMetadataValue =
            value.parse().map_err(|_| "the token holds characters that no token has")?;
        value.set_sensitive(true);
        Ok(Self(value))
    }
}

impl Interceptor for Authorization {
    fn call(&mut self, mut request: Request<()>) -> std::result::Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

/// One page of a listing.
pub struct Page<T> {
    pub items: Vec<T>,
    /// The token of the next page. It is empty on the last page.
    pub next_token: String,
}

/// Collects every item of a listing. `fetch` gets the page for a page token.
pub async fn all_pages<T>(mut fetch: impl AsyncFnMut(String) -> Result<Page<T>>) -> Result<Vec<T>> {
    let mut items = Vec::new();
    let mut token = String::new();
    loop {
        let page = fetch(token).await?;
        items.extend(page.items);
        if page.next_token.is_empty() {
            return Ok(items);
        }
        token = page.next_token;
    }
}
