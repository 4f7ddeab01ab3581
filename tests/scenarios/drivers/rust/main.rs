//! Plays a backend or a runtime with the Rust client, as the runner says.
//!
//! `tests/scenarios/README.md` describes the messages.

use std::{
    collections::{BTreeMap, HashMap},
    error::Error,
    fs::OpenOptions,
    io::{self, Write},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use perpro::client::{
    Agent, Attempt, Call, Delegation, Guard, Problem, Retry, Server, Step, Terms, TokenSource,
    ToolError,
};
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};
use tokio::sync::oneshot;

type AnyError = Box<dyn Error + Send + Sync>;

/// What the runner's commands have made, by the names that it gave, and the open questions to it.
#[derive(Default)]
struct Driver {
    guards: Mutex<HashMap<String, Guard>>,
    agents: Mutex<HashMap<String, Agent>>,
    delegations: Mutex<HashMap<String, Arc<Delegation>>>,
    questions: Mutex<HashMap<u64, oneshot::Sender<Value>>>,
    next_question: AtomicU64,
}

/// What a scripted tool returns.
#[derive(Serialize)]
#[serde(untagged)]
enum Output {
    Json(Box<RawValue>),
    /// JSON has no such keys.
    Unwritable(BTreeMap<(u8, u8), u8>),
}

fn main() -> Result<(), AnyError> {
    let runtime = tokio::runtime::Runtime::new()?;
    let driver = Arc::new(Driver::default());
    println!("{}", json!({ "ready": true }));
    for line in io::stdin().lines() {
        let message: Value = serde_json::from_str(&line?)?;
        if message["do"].is_string() {
            runtime.spawn(Arc::clone(&driver).obey(message));
        } else {
            driver.take_answer(&message);
        }
    }
    Ok(())
}

impl Driver {
    async fn obey(self: Arc<Self>, command: Value) {
        let reply = match self.carry_out(&command).await {
            Ok(result) => json!({ "result": result }),
            Err(error) => match error.downcast_ref::<Problem>() {
                Some(problem) => json!({ "problem": problem.to_json() }),
                None => json!({ "error": error.to_string() }),
            },
        };
        println!("{}", json!({ "id": command["id"], "reply": reply }));
    }

    async fn carry_out(self: &Arc<Self>, command: &Value) -> Result<Value, AnyError> {
        match text(&command["do"]) {
            "guard" => self.add_guard(command),
            "run" => self.run(command).await,
            "agent" => self.add_agent(command),
            "delegate" => self.delegate(command).await,
            "resume" => {
                let agent = find(&self.agents, &command["agent"])?;
                let delegation = agent.resume(text(&command["refresh_token"])).await?;
                Ok(self.add_delegation(command, delegation))
            }
            "call" => self.call(command).await,
            "wait_for_approval" => {
                let delegation = find(&self.delegations, &command["delegation"])?;
                let approval_id = text(&command["approval_id"]);
                let timeout = seconds(&command["timeout"]);
                let state = delegation.wait_for_approval(approval_id, timeout).await?;
                Ok(json!(state.as_str_name().trim_start_matches("APPROVAL_STATE_").to_lowercase()))
            }
            "tools" => {
                let delegation = find(&self.delegations, &command["delegation"])?;
                let tools = delegation.tools().await?;
                Ok(tools.iter().map(|tool| format!("{}/{}", tool.backend, tool.name)).collect())
            }
            "hand_over" => {
                let delegation = find(&self.delegations, &command["delegation"])?;
                Ok(json!(delegation.hand_over(terms(command)).await?))
            }
            "revoke" => {
                let delegation = find(&self.delegations, &command["delegation"])?;
                delegation.revoke().await?;
                Ok(Value::Null)
            }
            other => Err(format!("this driver has no command {other}").into()),
        }
    }

    /// Calls one of the runner's callbacks, and waits for its answer.
    async fn ask(&self, callback: &Value, question: Value) -> Value {
        let id = self.next_question.fetch_add(1, Ordering::Relaxed);
        let (sender, answer) = oneshot::channel();
        lock(&self.questions).insert(id, sender);
        println!("{}", json!({ "id": id, "ask": callback, "question": question }));
        answer.await.unwrap_or_default()
    }

    fn take_answer(&self, message: &Value) {
        let id = message["id"].as_u64().unwrap_or_default();
        if let Some(sender) = lock(&self.questions).remove(&id) {
            // Nobody listens if the client has given up on the callback.
            let _ = sender.send(message["reply"].clone());
        }
    }

    fn add_guard(&self, command: &Value) -> Result<Value, AnyError> {
        let guard = Guard::new(&server(command), text(&command["name"]), text(&command["secret"]))?;
        lock(&self.guards).insert(text(&command["guard"]).to_owned(), guard);
        Ok(Value::Null)
    }

    async fn run(self: &Arc<Self>, command: &Value) -> Result<Value, AnyError> {
        let guard = find(&self.guards, &command["guard"])?;
        let name = text(&command["tool"]);
        let call = Call::new(text(&command["token"]), text(&command["arguments"]))
            .with_key(text(&command["key"]));

        let driver = Arc::clone(self);
        let script = command["script"].clone();
        let tool = move |attempt: Attempt, arguments: Box<RawValue>| async move {
            driver.follow(&script, &attempt, arguments.get()).await
        };
        if command["did_it_happen"].is_null() {
            return Ok(json!(guard.run(name, call, tool).await?));
        }

        let driver = Arc::clone(self);
        let script = command["did_it_happen"].clone();
        let did_it_happen = move |attempt: Attempt| async move {
            let found = driver.follow(&script, &attempt, "{}").await?;
            // The tool's result is an `Option` itself, and the outer one says whether it is known.
            Ok::<_, ToolError>(found.map(Some))
        };
        Ok(json!(guard.run_or_settle(name, call, tool, did_it_happen).await?))
    }

    /// Does what the runner's script says, one action at a time, until one of them ends it.
    async fn follow(
        &self,
        script: &Value,
        attempt: &Attempt,
        arguments: &str,
    ) -> Result<Option<Output>, ToolError> {
        loop {
            let state = json!({ "attempt_id": attempt.id(), "lease_held": attempt.holds_lease() });
            let action = self.ask(script, state).await;
            match text(&action["action"]) {
                "continue" => {}
                "effect" => record_effect(text(&action["file"]), attempt, arguments)?,
                "return" => return json_output(text(&action["result"])),
                "echo" => return json_output(arguments),
                "nothing" => return Ok(None),
                "unwritable" => return Ok(Some(Output::Unwritable(BTreeMap::from([((0, 0), 0)])))),
                "fail" => return Err(ToolError::failed(text(&action["detail"]))),
                "decline" => return Err(ToolError::not_executed(text(&action["detail"]))),
                "throw" => return Err(io::Error::other(text(&action["detail"])).into()),
                other => return Err(io::Error::other(format!("no action {other}")).into()),
            }
        }
    }

    fn add_agent(&self, command: &Value) -> Result<Value, AnyError> {
        let settings = &command["retry"];
        let mut retry = Retry::default();
        retry.attempts = serde_json::from_value(settings["attempts"].clone())?;
        retry.timeout = seconds(&settings["timeout"]);
        retry.first_delay = seconds(&settings["first_delay"]);
        retry.max_delay = seconds(&settings["max_delay"]);
        retry.breaker_failures = serde_json::from_value(settings["breaker_failures"].clone())?;
        retry.breaker_pause = seconds(&settings["breaker_pause"]);
        let agent = Agent::new(&server(command), text(&command["name"]), text(&command["secret"]))?;
        lock(&self.agents).insert(text(&command["agent"]).to_owned(), agent.with_retry(retry));
        Ok(Value::Null)
    }

    async fn delegate(self: &Arc<Self>, command: &Value) -> Result<Value, AnyError> {
        let agent = find(&self.agents, &command["agent"])?;
        let subject = match command["subject_token"].as_str() {
            Some(token) => TokenSource::from(token),
            None => self.token_source(command["get_subject_token"].clone()),
        };
        let delegation = agent.delegate(subject, terms(command)).await?;
        Ok(self.add_delegation(command, delegation))
    }

    fn token_source(self: &Arc<Self>, callback: Value) -> TokenSource {
        let driver = Arc::clone(self);
        TokenSource::from_fn(move || {
            let driver = Arc::clone(&driver);
            let callback = callback.clone();
            async move {
                let answer = driver.ask(&callback, json!({})).await;
                Ok::<_, String>(text(&answer["token"]).to_owned())
            }
        })
    }

    fn add_delegation(&self, command: &Value, delegation: Delegation) -> Value {
        let stored = json!({ "id": delegation.id(), "refresh_token": delegation.refresh_token() });
        let name = text(&command["delegation"]).to_owned();
        lock(&self.delegations).insert(name, Arc::new(delegation));
        stored
    }

    async fn call(self: &Arc<Self>, command: &Value) -> Result<Value, AnyError> {
        let delegation = find(&self.delegations, &command["delegation"])?;
        let step = match &command["step"] {
            Value::String(name) => name.clone(),
            number => number.to_string(),
        };
        let arguments = text(&command["arguments"]);
        let step = Step::new(text(&command["task"]), step, text(&command["tool"]), arguments)
            .with_approval_timeout(seconds(&command["approval_timeout"]));
        let driver = Arc::clone(self);
        let callback = command["send"].clone();
        let send = move |call: Call| Arc::clone(&driver).send(callback.clone(), call);
        let result: String = delegation.call(&step, send).await?;
        Ok(json!(result))
    }

    /// The runtime's transport. The runner carries the call to the backend, or loses it.
    async fn send(self: Arc<Self>, callback: Value, call: Call) -> Result<String, Problem> {
        let request = json!({
            "token": call.token,
            "backend": call.backend,
            "tool": call.tool,
            "arguments": call.arguments_json,
            "key": call.key,
        });
        let reply = self.ask(&callback, request).await;
        if let Some(result) = reply["result"].as_str() {
            return Ok(result.to_owned());
        }
        match reply["problem"].as_str() {
            Some(problem) => Err(Problem::from_json(problem)),
            None => Err(Problem::lost("no reply came")),
        }
    }
}

fn record_effect(path: &str, attempt: &Attempt, arguments: &str) -> io::Result<()> {
    let effect =
        json!({ "attempt_id": attempt.id(), "key": attempt.key(), "arguments": arguments });
    let mut file = OpenOptions::new().append(true).create(true).open(path)?;
    file.write_all(format!("{effect}\n").as_bytes())
}

fn json_output(json: &str) -> Result<Option<Output>, ToolError> {
    Ok(Some(Output::Json(RawValue::from_string(json.to_owned())?)))
}

fn server(command: &Value) -> Server {
    Server::new(text(&command["url"])).with_timeout(seconds(&command["timeout"]))
}

fn terms(command: &Value) -> Terms {
    let backends = command["backends"].as_array().into_iter().flatten().map(text);
    let mut terms = Terms::new(backends);
    if let Some(scope) = command["scope"].as_str() {
        terms = terms.with_scope(scope);
    }
    if let Some(limits) = command["limits"].as_str() {
        terms = terms.with_limits(limits);
    }
    if let Some(id) = command["delegation_id"].as_str() {
        terms = terms.with_delegation_id(id);
    }
    if command["ttl"].is_number() {
        terms = terms.with_ttl(seconds(&command["ttl"]));
    }
    terms
}

fn find<T: Clone>(made: &Mutex<HashMap<String, T>>, name: &Value) -> Result<T, AnyError> {
    lock(made).get(text(name)).cloned().ok_or_else(|| format!("nothing is named {name}").into())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn seconds(value: &Value) -> Duration {
    Duration::from_secs_f64(value.as_f64().unwrap_or_default())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
