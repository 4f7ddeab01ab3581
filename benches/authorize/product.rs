//! The real `perpro` binary, with its default settings but for those that a row names.

use std::{
    cell::Cell,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
    rc::Rc,
    time::{Duration, Instant, UNIX_EPOCH},
};

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::future::try_join_all;
use perpro::proto::{
    AuthorizeRequest, AuthorizeResponse, CompleteAttemptRequest, CompleteAttemptResponse, Decision,
    ExchangeTokenRequest, ExchangeTokenResponse, Outcome, ReadLogRequest, ReadLogResponse,
};
use tempfile::TempDir;

use crate::{
    Result,
    job::{Call, Callers, ISSUER, Job, USERS},
    load::{Client, IN_FLIGHT, Server},
    process::{self, Process},
    wire::{Grpc, Http, Method},
};

pub const PERPRO: &str = env!("CARGO_BIN_EXE_perpro");

/// A folder that `perpro init` wrote, with the users' tokens from its development issuer. Every
/// server starts from a copy of it.
#[derive(Clone)]
pub struct Template {
    binary: PathBuf,
    folder: Rc<TempDir>,
    users: Vec<Rc<str>>,
    outsider: Rc<str>,
    has_console: bool,
}

impl Template {
    pub fn new() -> Result<Rc<Self>> {
        let folder = process::folder()?;
        let perpro = |arguments: &[&str]| {
            process::output(Command::new(PERPRO).args(arguments).current_dir(&folder))
        };
        perpro(&["init"])?;
        let dev_token = |name: &str, groups: &str| -> Result<Rc<str>> {
            let arguments =
                ["dev-token", name, "--group", groups, "--scope", "orders", "--ttl", "12h"];
            Ok(perpro(&arguments)?.into())
        };
        let mut users = Vec::new();
        for number in 0..USERS {
            let groups = format!("support,team{}", number % 50);
            users.push(dev_token(&format!("user{number}"), &groups)?);
        }
        let outsider = dev_token("outsider", "guests")?;
        Ok(Rc::new(Self {
            binary: PERPRO.into(),
            folder: folder.into(),
            users,
            outsider,
            has_console: false,
        }))
    }

    pub fn with_console(&self) -> Rc<Self> {
        Rc::new(Self { has_console: true, ..self.clone() })
    }

    /// The same files and users, served by another build of perpro.
    pub fn served_by(&self, binary: &Path) -> Result<Rc<Self>> {
        let binary =
            binary.canonicalize().map_err(|error| format!("{}: {error}", binary.display()))?;
        Ok(Rc::new(Self { binary, ..self.clone() }))
    }
}

/// A folder that a server can start in.
pub struct SetUp {
    folder: TempDir,
    template: Rc<Template>,
    job: Job,
}

impl SetUp {
    pub fn new(template: &Rc<Template>, job: Job) -> Result<Self> {
        let set_up = Self { folder: process::folder()?, template: Rc::clone(template), job };
        let contents = template.folder.path().join(".");
        process::output(Command::new("cp").arg("-a").arg(contents).arg(set_up.path()))?;
        let settings_file = set_up.path().join("perpro.toml");
        let mut settings = fs::read_to_string(&settings_file)?;
        // Older builds refuse these. Sealing is a row of its own, and no row uses the others.
        for key in ["log_seal_key_file", "keep_approved_calls", "login_links"] {
            settings = settings.replace(key, "# ");
        }
        if template.has_console {
            settings.push_str("\n[console]\nauditors = [\"security\"]\n");
        }
        fs::write(settings_file, settings)?;
        let policies = set_up.path().join("policies");
        let secret_in = |file: &str| -> Result<String> {
            let text = fs::read_to_string(policies.join(file))?;
            let line = text.lines().find(|line| line.starts_with("secret_sha256"));
            Ok(line.ok_or("no secret")?.to_owned())
        };
        let files = job.bundle(&secret_in("agents.toml")?, &secret_in("backends/orders.toml")?)?;
        fs::remove_dir_all(&policies)?;
        fs::create_dir_all(policies.join("backends"))?;
        for (name, text) in files {
            fs::write(policies.join(name), text)?;
        }
        Ok(set_up)
    }

    /// Measures the time from starting the process until it takes connections.
    pub async fn load_time(&self) -> Result<Duration> {
        let started = Instant::now();
        let _running = self.serve(&[]).await?;
        Ok(started.elapsed())
    }

    async fn serve(&self, settings: &[(&str, &str)]) -> Result<(Process, SocketAddr)> {
        let mut command = process::on_server_core(&self.template.binary);
        let address = process::free_address()?;
        command.arg("serve").env("PERPRO_LISTEN", address.to_string()).env("PERPRO_URL", ISSUER);
        command.envs(settings.iter().copied());
        let is_ready = async || Http::connect(address).await?.send("/readyz", None).await;
        let process = Process::start(&mut command, self.path(), is_ready).await?;
        Ok((process, address))
    }

    fn path(&self) -> &Path {
        self.folder.path()
    }

    fn method(&self, path: &str, caller: &str) -> Result<Method> {
        let secret = fs::read_to_string(self.path().join("secrets").join(caller))?;
        let pair = format!("{caller}:{}", secret.trim());
        let credentials = format!("Basic {}", BASE64_STANDARD.encode(pair));
        Method::new(&format!("perpro.v1.{path}"), Some(&credentials))
    }
}

/// A running perpro server.
pub struct Perpro {
    process: Process,
    set_up: SetUp,
    address: SocketAddr,
    logs_all: bool,
    /// The position that the log must have reached.
    expected_log_end: Cell<i64>,
}

impl Perpro {
    /// `settings` are environment variables.
    pub async fn start(
        template: &Rc<Template>,
        job: Job,
        settings: &[(&str, &str)],
    ) -> Result<Self> {
        let set_up = SetUp::new(template, job)?;
        let (process, address) = set_up.serve(settings).await?;
        let logs_all = !settings.contains(&("PERPRO_DECISION_LOG", "changes"));
        Ok(Self { process, set_up, address, logs_all, expected_log_end: Cell::new(0) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn authorize_method(&self) -> Result<Method> {
        self.set_up.method("AuthorizationService/Authorize", "orders")
    }

    pub async fn callers(&self) -> Result<Callers> {
        let Template { users, outsider, .. } = &*self.set_up.template;
        let tokens = self.exchange(users, USERS).await?;
        let outsider = self.exchange(std::slice::from_ref(outsider), 1).await?.remove(0);
        let job = self.set_up.job;
        Ok(Callers { job, paths: job.paths_json(), tokens, outsider, unused_tokens: None })
    }

    /// Gets `count` new tokens, by exchanging each of `subjects` in turn.
    pub async fn exchange(&self, subjects: &[Rc<str>], count: usize) -> Result<Vec<Rc<str>>> {
        let method = self.set_up.method("TokenService/ExchangeToken", "support-bot")?;
        let grpc = Grpc::connect(self.address).await?;
        let worker = async |first: usize| -> Result<Vec<Rc<str>>> {
            let mut grpc = grpc.clone();
            let mut tokens = Vec::new();
            for number in (first..count).step_by(IN_FLIGHT) {
                let request = ExchangeTokenRequest {
                    subject_token: subjects[number % subjects.len()].to_string(),
                    audience: vec!["orders".into()],
                    ..Default::default()
                };
                let reply: ExchangeTokenResponse = grpc.call(&method, &request).await?;
                tokens.push(reply.access_token.into());
            }
            Ok(tokens)
        };
        let batches = try_join_all((0..IN_FLIGHT).map(worker)).await?;
        Ok(batches.concat())
    }

    pub async fn jwks(&self) -> Result<serde_json::Value> {
        let mut http = Http::connect(self.address).await?;
        let body = http.send("/.well-known/jwks.json", None).await?;
        Ok(serde_json::from_slice(&body)?)
    }

    /// Clients that speak perpro's API to `address`.
    pub async fn clients_of(&self, address: SocketAddr) -> Result<Vec<Box<dyn Client>>> {
        let mut clients: Vec<Box<dyn Client>> = Vec::new();
        for grpc in Grpc::for_each_client(address).await? {
            clients.push(Box::new(Backend {
                grpc,
                authorize: self.authorize_method()?,
                complete: self.set_up.method("AuthorizationService/CompleteAttempt", "orders")?,
                is_durable: self.set_up.job.is_durable,
                is_completed: self.set_up.job.is_completed,
                attempt_id: None,
            }));
        }
        Ok(clients)
    }
}

#[async_trait(?Send)]
impl Server for Perpro {
    fn process(&self) -> &Process {
        &self.process
    }

    async fn clients(&self) -> Result<Vec<Box<dyn Client>>> {
        self.clients_of(self.address).await
    }

    /// Checks that the log has an entry for each request. Reading the log waits until every queued
    /// entry is on disk.
    async fn settle(&self, requests: usize) -> Result<()> {
        let method = self.set_up.method("AdminService/ReadLog", "admin")?;
        let request = ReadLogRequest { last: 1, ..Default::default() };
        let mut grpc = Grpc::connect(self.address).await?;
        let reply: ReadLogResponse = grpc.call(&method, &request).await?;
        let end: i64 = reply.cursor.parse()?;
        let expected = self.expected_log_end.get() + requests as i64;
        if self.logs_all && end < expected {
            return Err(format!("the log lacks {} entries", expected - end).into());
        }
        // Entries that no round asked for must not make up for missing ones.
        self.expected_log_end.set(if requests == 0 { end } else { expected });
        Ok(())
    }
}

/// Makes an attempt id as perpro's own clients do: the time in milliseconds, then random bits.
fn new_attempt_id() -> Result<String> {
    let millis = UNIX_EPOCH.elapsed()?.as_millis();
    let random = rand::random::<u128>() >> 48;
    Ok(format!("{millis:012x}{random:020x}"))
}

/// A client that calls perpro as the `orders` backend.
struct Backend {
    grpc: Grpc,
    authorize: Method,
    complete: Method,
    is_durable: bool,
    is_completed: bool,
    attempt_id: Option<String>,
}

#[async_trait(?Send)]
impl Client for Backend {
    async fn is_allowed(&mut self, call: &Call) -> Result<bool> {
        let mut request = AuthorizeRequest {
            token: call.token.to_string(),
            tool: format!("tool{}", call.tool),
            arguments_json: call.arguments(),
            ..Default::default()
        };
        if self.is_durable {
            // A random key is the worst case for its index.
            request.idempotency_key = format!("{:032x}", rand::random::<u128>());
            request.attempt_id = new_attempt_id()?;
        }
        let reply: AuthorizeResponse = self.grpc.call(&self.authorize, &request).await?;
        let is_allowed = reply.decision() == Decision::Allow;
        self.attempt_id =
            (is_allowed && self.is_durable && self.is_completed).then_some(reply.attempt_id);
        Ok(is_allowed)
    }

    fn has_attempt(&self) -> bool {
        self.attempt_id.is_some()
    }

    async fn complete(&mut self) -> Result<()> {
        let attempt_id = self.attempt_id.take().unwrap_or_default();
        let result_json = format!(r#"{{"receipt": "{attempt_id}"}}"#);
        let request =
            CompleteAttemptRequest { attempt_id, outcome: Outcome::Succeeded.into(), result_json };
        let reply: CompleteAttemptResponse = self.grpc.call(&self.complete, &request).await?;
        match reply.problem {
            Some(problem) => Err(problem.detail.into()),
            None => Ok(()),
        }
    }
}
