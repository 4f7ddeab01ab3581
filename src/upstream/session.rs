//! A conversation with one upstream, in whichever era it speaks.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::{
    sync::{Mutex, mpsc},
    time::{Instant, timeout},
};

use super::{
    http::{Endpoint, Http},
    message::{Failure, Outgoing, Progress, Reply},
    process::Program,
    stdio::Stdio,
};
use crate::{
    json::{Json, has_more_containers},
    mcp::{
        self, Era, META_CAPABILITIES, META_VERSION, MODERN_VERSION,
        headers::{Mirrored, mirrored},
        results::definition_hash,
    },
    model::Tool,
};

/// `npx` may first have to download the program.
pub const START_TIMEOUT: Duration = Duration::from_secs(60);
/// A legacy server may ignore `server/discover`, so after this long it is sent `initialize` too.
const DISCOVER_TIME: Duration = Duration::from_secs(3);
/// Not every server says when its tools change.
const DEFINITIONS_LIFE: Duration = Duration::from_secs(5);
const MAX_LIST_BYTES: usize = 8 << 20;
const MAX_LIST_PAGES: usize = 200;
/// However short a call's timeout, a program may be silent for this long before it counts as hung.
const LEAST_SILENCE: Duration = Duration::from_secs(10);

/// The hash of each tool's definition, by its name.
pub type Definitions = BTreeMap<String, String>;

/// Where an upstream is.
pub enum Target {
    Program(Program),
    Endpoint(Arc<Endpoint>),
}

enum Transport {
    Stdio(Stdio),
    Http(Http),
}

/// Why a session did not begin.
#[derive(Clone)]
pub struct StartError {
    pub cause: String,
    /// The end of the program's standard error, for a person at a terminal.
    pub last_words: String,
}

/// A process, or a session over HTTP, that is ready for calls.
pub struct Session {
    transport: Transport,
    era: Era,
    next_id: AtomicU64,
    replies: AtomicU64,
    is_probed: AtomicBool,
    definitions: Mutex<Option<(Instant, Arc<Definitions>)>>,
}

/// A call that has been authorized.
pub struct Call<'a> {
    pub tool: &'a Tool,
    pub arguments_json: &'a str,
    pub progress: Option<mpsc::Sender<Progress>>,
    pub is_cancellable: bool,
    /// For a call that is still waited for after its time.
    pub send_by: Option<Instant>,
}

impl Session {
    /// 2026-07-28, Versioning: probes with `server/discover`, and falls back to `initialize`.
    pub async fn start(target: &Target) -> Result<Self, StartError> {
        let mut session = Self::new(target)?;
        let mut found = timeout(START_TIMEOUT, session.find_era()).await;
        // Some legacy programs exit at a first message that is not `initialize`.
        if matches!(found, Ok(Err(_)))
            && matches!(target, Target::Program(_))
            && !session.is_alive()
        {
            session = Self::new(target)?;
            found = timeout(START_TIMEOUT, session.initialize()).await;
        }
        match found.unwrap_or_else(|_| Err("it did not answer within 60 s of its start".into())) {
            Ok(era) => Ok(Self { era, ..session }),
            Err(cause) => {
                session.close().await;
                Err(StartError { cause, last_words: session.last_words() })
            }
        }
    }

    fn new(target: &Target) -> Result<Self, StartError> {
        let transport = match target {
            Target::Program(program) => Stdio::start(program).map(Transport::Stdio),
            Target::Endpoint(endpoint) => Ok(Transport::Http(Http::new(Arc::clone(endpoint)))),
        };
        let transport =
            transport.map_err(|cause| StartError { cause, last_words: String::new() })?;
        Ok(Self {
            transport,
            era: Era::Modern,
            next_id: 1.into(),
            replies: 0.into(),
            is_probed: false.into(),
            definitions: Mutex::default(),
        })
    }

    async fn find_era(&self) -> Result<Era, String> {
        let mut is_modern = pin!(async {
            let discovered = self.ask(Era::Modern, "server/discover", json!({})).await.ok();
            let discovered: Option<Value> =
                discovered.and_then(|it| serde_json::from_str(&it).ok());
            let versions = discovered.as_ref().and_then(|it| it["supportedVersions"].as_array());
            versions.is_some_and(|versions| versions.contains(&MODERN_VERSION.into()))
        });
        if let Transport::Http(_) = &self.transport {
            return if is_modern.await { Ok(Era::Modern) } else { self.initialize().await };
        }
        match timeout(DISCOVER_TIME, &mut is_modern).await {
            Ok(true) => Ok(Era::Modern),
            Ok(false) => self.initialize().await,
            Err(_) => tokio::select! {
                biased;
                true = &mut is_modern => Ok(Era::Modern),
                initialized = self.initialize() => initialized,
            },
        }
    }

    /// Declares no capability: a client's roots would replace a server's allowed folders.
    async fn initialize(&self) -> Result<Era, String> {
        let params = json!({
            "protocolVersion": mcp::LEGACY_VERSIONS[0],
            "capabilities": {},
            "clientInfo": mcp::implementation(),
        });
        let result = self.ask(Era::Legacy, "initialize", params).await?;
        let result: Value = serde_json::from_str(&result).unwrap_or_default();
        let version = result["protocolVersion"].as_str().ok_or("it named no protocolVersion")?;
        let done = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }).to_string();
        match &self.transport {
            Transport::Stdio(stdio) => stdio.notify(done).await,
            Transport::Http(http) => {
                http.set_legacy_version(version.to_owned());
                http.notify(done).await;
            }
        }
        Ok(Era::Legacy)
    }

    pub async fn call(&self, call: Call<'_>) -> Result<Reply, Failure> {
        let Call { tool, arguments_json, progress, is_cancellable, send_by } = call;
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let mut meta = metadata(self.era);
        if progress.is_some() {
            meta["progressToken"] = id.into();
        }
        let mut params = vec![
            ("name", mcp::quoted(&tool.name)),
            ("arguments", mcp::one_line(arguments_json.to_owned())),
        ];
        params.extend((!meta.is_null()).then(|| ("_meta", meta.to_string())));
        let mut headers = Vec::new();
        if let Transport::Http(_) = self.transport {
            headers = mirrored(tool.input.source(), arguments_json);
            headers.push(Mirrored { name: "Mcp-Name".into(), value: Some(tool.name.clone()) });
        }
        let request = outgoing(id, "tools/call", &mcp::object(&params));
        self.send(Outgoing { headers, progress, is_cancellable, send_by, ..request }).await
    }

    /// Every tool's definition, as JSON text.
    pub async fn list_tools(&self) -> Result<Vec<String>, String> {
        #[derive(Deserialize)]
        struct Page<'a> {
            #[serde(borrow)]
            tools: Vec<&'a RawValue>,
            #[serde(rename = "nextCursor")]
            next_cursor: Option<String>,
        }

        let mut tools = Vec::new();
        let mut bytes = 0;
        let mut params = json!({});
        for _ in 0..MAX_LIST_PAGES {
            let text = self.ask(self.era, "tools/list", params).await?;
            bytes += text.len();
            if bytes > MAX_LIST_BYTES {
                return Err("its list of tools is over 8 MiB".into());
            }
            let page: Page<'_> =
                serde_json::from_str(&text).map_err(|_| "it gave no list of tools")?;
            tools.extend(page.tools.iter().map(|tool| tool.get().to_owned()));
            match page.next_cursor.filter(|cursor| !cursor.is_empty()) {
                Some(cursor) => params = json!({ "cursor": cursor }),
                None => return Ok(tools),
            }
        }
        Err(format!("its list of tools has over {MAX_LIST_PAGES} pages"))
    }

    /// As the upstream listed them a moment ago. Callers that wait together share one listing.
    pub async fn definitions(&self) -> Result<Arc<Definitions>, String> {
        let mut known = self.definitions.lock().await;
        let has_changed = match &self.transport {
            Transport::Stdio(stdio) => stdio.take_tools_changed(),
            Transport::Http(http) => http.take_tools_changed(),
        };
        *known = known.take().filter(|(time, _)| !has_changed && time.elapsed() < DEFINITIONS_LIFE);
        if let Some((_, definitions)) = &*known {
            return Ok(Arc::clone(definitions));
        }
        let mut definitions = Definitions::new();
        for text in self.list_tools().await? {
            if let Ok(tool) = parse_definition(&text)
                && let Some(name) = tool.get("name").and_then(Json::as_str)
            {
                definitions.entry(name.to_owned()).or_insert_with(|| definition_hash(&tool));
            }
            tokio::task::coop::consume_budget().await;
        }
        let definitions = Arc::new(definitions);
        *known = Some((Instant::now(), Arc::clone(&definitions)));
        Ok(definitions)
    }

    /// For after a failure. Asks a program for its tools, and stops it if it then answers nothing
    /// at all for `patience`, so that the next call starts another.
    pub fn stop_if_hung(self: &Arc<Self>, patience: Duration) {
        let is_program = matches!(self.transport, Transport::Stdio(_));
        if !is_program || self.is_probed.swap(true, Ordering::Relaxed) {
            return;
        }
        let session = Arc::clone(self);
        tokio::spawn(async move {
            let replies = session.replies.load(Ordering::Relaxed);
            let probe = session.ask(session.era, "tools/list", json!({}));
            drop(timeout(patience.max(LEAST_SILENCE), probe).await);
            if session.replies.load(Ordering::Relaxed) == replies {
                session.close().await;
            }
            session.is_probed.store(false, Ordering::Relaxed);
        });
    }

    pub fn is_alive(&self) -> bool {
        match &self.transport {
            Transport::Stdio(stdio) => stdio.is_alive(),
            Transport::Http(http) => http.is_alive(),
        }
    }

    pub fn last_words(&self) -> String {
        match &self.transport {
            Transport::Stdio(stdio) => stdio.last_words(),
            Transport::Http(_) => String::new(),
        }
    }

    pub async fn close(&self) {
        match &self.transport {
            Transport::Stdio(stdio) => stdio.close().await,
            Transport::Http(http) => http.close().await,
        }
    }

    /// Makes a request of perpro's own, and returns its result.
    async fn ask(
        &self,
        era: Era,
        method: &'static str,
        mut params: Value,
    ) -> Result<String, String> {
        if era == Era::Modern {
            params["_meta"] = metadata(era);
        }
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        match self.send(outgoing(id, method, &params.to_string())).await {
            Ok(Reply::Result(result)) => Ok(result),
            // Its message is left out, since it could repeat a credential.
            Ok(Reply::Error(error)) => {
                Err(format!("it answered {method} with error {}", error.code))
            }
            Err(failure) => Err(failure.into_cause()),
        }
    }

    async fn send(&self, request: Outgoing) -> Result<Reply, Failure> {
        let reply = match &self.transport {
            Transport::Stdio(stdio) => stdio.request(request).await,
            Transport::Http(http) => Box::pin(http.request(request)).await,
        }?;
        self.replies.fetch_add(1, Ordering::Relaxed);
        Ok(reply)
    }
}

/// Reads one tool's definition, within bounds that no real one comes near.
pub fn parse_definition(text: &str) -> Result<Json, String> {
    const MAX_CONTAINERS: usize = 50_000;
    if has_more_containers(text, MAX_CONTAINERS, Json::DEFAULT_DEPTH) {
        return Err(format!("it holds more than {MAX_CONTAINERS} objects and arrays"));
    }
    Json::parse(text, Json::DEFAULT_DEPTH).map_err(|error| error.to_string())
}

fn outgoing(id: u64, method: &'static str, params: &str) -> Outgoing {
    let text = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#);
    Outgoing {
        id,
        text,
        method,
        headers: Vec::new(),
        progress: None,
        is_cancellable: false,
        send_by: None,
    }
}

/// What each request of an era says of its client. Null if nothing.
fn metadata(era: Era) -> Value {
    match era {
        Era::Legacy => Value::Null,
        Era::Modern => json!({
            META_VERSION: MODERN_VERSION,
            META_CAPABILITIES: {},
            "io.modelcontextprotocol/clientInfo": mcp::implementation(),
        }),
    }
}
