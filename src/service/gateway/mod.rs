//! The MCP gateway: it does a backend's duties, and a runtime's, for servers and clients that know
//! nothing of perpro. Every call is decided by the [`Authorizer`].

mod answer;
mod keyless;
mod pins;
mod relay;

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::join_all;
use tokio::sync::{RwLock, mpsc, oneshot};

pub use answer::{Answer, PendingAnswer};
pub use keyless::Delivery;
use keyless::KeylessCalls;
pub use pins::changed_tools;

use super::{
    attempts::Attempts,
    authorize::{Authorized, Authorizer},
    callers::{Caller, McpClient},
    introspection::usable_tools,
    shared::{HeavyWork, Portion, Quota, ReplyBudget, Shared},
    tool_call::{Relayed, ToolCall},
};
use crate::{
    bundle::{ArgumentLimits, Arguments, prefixed_name},
    clock::{Clock, new_id},
    json::Selector,
    mcp::{arguments::with_defaults, results::ToolResult},
    model::{Backend, Problem, ProblemType, Risk, Tool, ToolId, text::quote},
    rules::{
        decision::Decision,
        idempotency::{AttemptKey, Outcome},
    },
    upstream::{Progress, Upstream, Upstreams},
};
use pins::Pins;
use relay::{Relay, Relays};

/// How long a stopping server waits for the calls that upstreams are running.
const DRAIN_TIME: Duration = Duration::from_secs(10);
/// The part of `limits.upstream_calls` that one user can hold.
const USERS_PER_UPSTREAM: usize = 4;
const SPARE_REPLY_BYTES: usize = 256 << 20;

/// A `tools/call`, as a client sends it.
pub struct GatewayCall {
    pub name: String,
    /// As [`Gateway::find`] gives it for the name.
    pub tool: Option<Arc<Tool>>,
    pub arguments_json: String,
    /// Empty if there is none.
    pub idempotency_key: String,
    /// As JSON text. It is only logged, and matched with a cancellation.
    pub request_id: String,
    pub progress: Option<mpsc::Sender<Progress>>,
}

/// Serves the tools of the backends that have an upstream.
pub struct Gateway {
    authorizer: Arc<Authorizer>,
    upstreams: Arc<Upstreams>,
    pub keyless: KeylessCalls,
    pins: Pins,
    relays: Relays,
    clock: Arc<dyn Clock>,
    heavy_work: HeavyWork,
    reply_budget: ReplyBudget,
    /// For results that cannot be had again, while the other is full.
    spare_reply_budget: ReplyBudget,
    limits: ArgumentLimits,
    /// For each upstream apart, so that a slow one takes no other's.
    calls: Arc<Quota>,
    calls_of_users: Arc<Quota>,
    /// Each call holds it for reading, so that a stop can wait for all.
    running: Arc<RwLock<()>>,
}

/// A call on its way, with the tool that it names.
struct Routed<'a> {
    client: &'a Caller<McpClient>,
    backend: Caller<Backend>,
    upstream: &'a Arc<Upstream>,
    /// `None` if the backend has none of that name.
    tool: Option<&'a Arc<Tool>>,
    call: ToolCall,
}

impl Gateway {
    pub(super) fn new(
        shared: &Shared,
        authorizer: Arc<Authorizer>,
        attempts: Arc<Attempts>,
    ) -> Self {
        let limits = &shared.config.limits;
        Self {
            authorizer,
            upstreams: Arc::clone(&shared.upstreams),
            keyless: KeylessCalls::new(shared),
            pins: Pins::new(shared),
            relays: Relays::new(shared, attempts),
            clock: Arc::clone(&shared.clock),
            heavy_work: shared.heavy_work.clone(),
            reply_budget: shared.reply_budget.clone(),
            spare_reply_budget: ReplyBudget::new(SPARE_REPLY_BYTES),
            limits: limits.for_arguments(),
            calls: Quota::new("upstream_calls", limits.upstream_calls),
            calls_of_users: Quota::new(
                "upstream_calls",
                limits.upstream_calls / USERS_PER_UPSTREAM,
            ),
            running: Arc::default(),
        }
    }

    /// The tools to show the model, each with the name to call it by. No upstream is asked.
    pub fn tools(&self, client: &Caller<McpClient>) -> Vec<(String, Arc<Tool>)> {
        let bundle = client.bundle();
        let Some(agent) = bundle.agents.get(client.claims.agent()) else { return Vec::new() };
        let tools = usable_tools(bundle, &client.claims, agent, |it| client.backends.contains(it));
        let name_of =
            |tool: &Tool| if client.has_prefixes { prefixed_name(tool) } else { tool.name.clone() };
        tools.into_iter().map(|tool| (name_of(&tool), tool)).collect()
    }

    /// The tool that a client means by `name`.
    pub fn find<'a>(&self, client: &'a Caller<McpClient>, name: &str) -> Option<&'a Arc<Tool>> {
        readings(client, name).find_map(|id| client.bundle().tool(&id.joined()))
    }

    /// Begins the call. One that changes state runs to its end, whatever its client does.
    pub fn call(self: &Arc<Self>, client: Caller<McpClient>, call: GatewayCall) -> PendingAnswer {
        let is_read = call.tool.as_ref().is_some_and(|tool| tool.risk == Risk::Read);
        let (mut sender, receiver) = oneshot::channel();
        let gateway = Arc::clone(self);
        let work = Box::pin(async move {
            let Ok(running) = Arc::clone(&gateway.running).try_read_owned() else {
                return drop(sender.send(Problem::unavailable().into()));
            };
            let mut late = None;
            let answer = gateway.answer(&client, call, &mut sender, &mut late).await;
            let _ = sender.send(answer.unwrap_or_else(Answer::from));
            drop(running);
            if let Some(late) = late {
                late.await;
            }
        });
        let mut answer = PendingAnswer { work: Some(work), receiver };
        if !is_read {
            answer.detach();
        }
        answer
    }

    pub fn stop_idle(&self) {
        self.upstreams.values().for_each(|upstream| upstream.stop_idle());
    }

    /// Lets running calls end and be stored, for a while, and then stops every upstream.
    pub async fn stop(&self) {
        drop(tokio::time::timeout(DRAIN_TIME, self.running.write()).await);
        join_all(self.upstreams.values().map(|upstream| upstream.stop())).await;
        // Those that were cut off now report that they are in doubt.
        drop(tokio::time::timeout(DRAIN_TIME, self.running.write()).await);
    }

    /// `late` is given what is left to do once the client has been answered.
    async fn answer(
        &self,
        client: &Caller<McpClient>,
        call: GatewayCall,
        listener: &mut oneshot::Sender<Answer>,
        late: &mut Option<relay::Aftermath>,
    ) -> Result<Answer, Problem> {
        let progress = call.progress.clone();
        let tool = call.tool.clone();
        let mut routed = self.route(client, tool.as_ref(), call)?;
        let _portions = self.admit(&routed)?;
        let user = &client.claims.user.id;
        let is_keyless = routed.call.idempotency_key.is_empty()
            && routed.tool.is_some_and(|tool| tool.risk != Risk::Read && !tool.repeatable);
        let cancelled =
            is_keyless.then(|| self.keyless.watch(&client.claims, &routed.call.tool_call_id));

        let authorized = self.authorize(&mut routed, is_keyless, listener).await?;
        let Authorized { decision, decision_id, references, .. } = authorized;
        let is_left = cancelled.as_ref().is_some_and(|it| it.load(Relaxed) || listener.is_closed());
        let attempt = references.attempt_id.zip(cancelled);
        let delivery = attempt.map(|(id, cancelled)| {
            let attempt = AttemptKey { backend: routed.backend.name.clone(), id };
            self.keyless.delivery(&client.claims.user.id, attempt, cancelled)
        });
        let has_effect = matches!(decision, Decision::Allow(Some(_)));
        let result = match (decision, routed.tool) {
            // Its retry may have run, and been delivered, while it waited for its decision.
            (Decision::Allow(Some(lease)), _) if is_left => {
                self.relays.give_up(routed.backend, lease.attempt_id, "its client had left");
                Err(Problem::unavailable())
            }
            (Decision::Allow(lease), Some(tool)) => {
                let was_approved = references.approval_id.is_some();
                let written = routed.call.arguments_json;
                let relay = Relay {
                    backend: routed.backend,
                    upstream: Arc::clone(routed.upstream),
                    tool: Arc::clone(tool),
                    claims: Arc::clone(&client.claims),
                    decision_id: decision_id.clone(),
                    arguments_json: self.arguments(client, tool, written, was_approved).await,
                    progress,
                };
                match lease {
                    Some(lease) => Box::pin(self.relays.change(relay, lease, late)).await,
                    None => tokio::select! {
                        result = self.relays.read(relay) => result,
                        () = listener.closed() => Err(Problem::unavailable()),
                    },
                }
            }
            (Decision::Replay { outcome, result: Some(stored), .. }, _) => {
                Ok(ToolResult::of_stored(&stored, outcome != Outcome::Succeeded))
            }
            (decision, _) => Err(decision.problem().unwrap_or_else(Problem::unavailable)),
        };
        let result = result.map_err(|problem| match problem.kind {
            ProblemType::OutcomeUnknown if is_keyless => self.keyless.in_doubt(),
            _ => problem,
        });
        // Any other problem leaves the call as it was, for a retry to find.
        let is_final = result.as_ref().err().is_none_or(|it| it.kind == ProblemType::ResultDropped);
        let bytes = result.as_ref().map_or(0, |result| result.json.len());
        let reply_room = match self.reply_budget.reserve(Some(user), bytes) {
            Err(_) if has_effect => self.spare_reply_budget.reserve(Some(user), bytes)?,
            room => room?,
        };
        Ok(Answer {
            reply_room,
            result: result.map_err(|problem| problem.logged_as(&decision_id)),
            delivery: delivery.filter(|_| is_final),
        })
    }

    fn route<'a>(
        &'a self,
        client: &'a Caller<McpClient>,
        tool: Option<&'a Arc<Tool>>,
        call: GatewayCall,
    ) -> Result<Routed<'a>, Problem> {
        let unknown = || {
            let detail = format!(
                "There is no tool {}. Use one of the tools that you were given.",
                quote(&call.name)
            );
            ProblemType::UnknownTool.because(detail)
        };
        let id = tool
            .map(|tool| ToolId::parse(&tool.id))
            .or_else(|| readings(client, &call.name).next());
        let id = id.ok_or_else(unknown)?;
        Ok(Routed {
            client,
            backend: client.as_backend(id.backend).ok_or_else(unknown)?,
            upstream: self.upstreams.get(id.backend).ok_or_else(unknown)?,
            tool,
            call: ToolCall {
                token: client.token.clone(),
                tool: id.name.to_owned(),
                arguments_json: call.arguments_json,
                idempotency_key: call.idempotency_key,
                tool_call_id: call.request_id,
                ..ToolCall::default()
            },
        })
    }

    fn admit(&self, routed: &Routed<'_>) -> Result<[Portion; 2], Problem> {
        let upstream = &routed.upstream.name;
        let own = self.calls_of_users.take((upstream, &routed.client.claims.user.id), 1)?;
        Ok([own, self.calls.take(upstream, 1)?])
    }

    /// Decides the call. One without a key first waits for an equal one that is running.
    async fn authorize(
        &self,
        routed: &mut Routed<'_>,
        is_keyless: bool,
        listener: &mut oneshot::Sender<Answer>,
    ) -> Result<Authorized, Problem> {
        let client = routed.client;
        let mut relayed = Relayed::default();
        if let Some(tool) = routed.tool {
            // Before anything that waits for the upstream, which the equal call may be keeping
            // busy.
            if is_keyless {
                relayed.awaited_attempt_id = self
                    .keyless
                    .look_back(&client.claims, tool, &routed.call.arguments_json)
                    .await?;
            }
            if relayed.awaited_attempt_id.is_none() {
                relayed.refusal = self.pins.check_early(routed.upstream, client, tool).await;
            }
        }
        loop {
            if let Some(id) = &relayed.awaited_attempt_id {
                tokio::select! {
                    ended = self.keyless.wait_for(&routed.backend.name, id) => ended?,
                    () = listener.closed() => return Err(Problem::unavailable()),
                }
            }
            routed.call.attempt_id = new_id(self.clock.now());
            routed.call.relayed = Some(Box::new(relayed.clone()));
            let authorized = self.authorizer.authorize(&routed.backend, &routed.call).await;
            match authorized {
                Ok(Authorized { decision: Decision::InProgress(_), references, .. })
                    if is_keyless =>
                {
                    relayed.awaited_attempt_id =
                        Some(references.attempt_id.ok_or_else(Problem::unavailable)?);
                }
                // The ledger may yet commit an attempt that nobody will make.
                Err(problem)
                    if problem.kind == ProblemType::Unavailable
                        && routed.tool.is_some_and(|it| it.risk != Risk::Read) =>
                {
                    let (backend, id) = (routed.backend.clone(), routed.call.attempt_id.clone());
                    self.relays.give_up(backend, id, "its decision was lost");
                    return Err(problem);
                }
                authorized => return authorized,
            }
        }
    }

    /// As the client wrote them, with the defaults that the decision relied on. An approver saw
    /// all.
    async fn arguments(
        &self,
        client: &Caller<McpClient>,
        tool: &Tool,
        written: String,
        was_approved: bool,
    ) -> String {
        let bundle = client.bundle();
        let shape = bundle.arguments(&tool.id).filter(|shape| shape.has_defaults());
        let Some(shape) = shape else { return written };
        let complete = || {
            let Arguments::Parsed { json, .. } = Arguments::parse(&written, self.limits) else {
                return None;
            };
            let mut known = HashMap::new();
            let mut is_relied_on = |pointer: &str| {
                let relies =
                    || was_approved || bundle.relies_on(tool, &Selector::parse(pointer, false));
                *known.entry(pointer.to_owned()).or_insert_with(relies)
            };
            Some(with_defaults(&written, &shape.with_defaults(json), &mut is_relied_on))
        };
        let completed = self.heavy_work.run(&client.claims.user.id, written.len(), complete).await;
        completed.unwrap_or(written)
    }
}

/// The ids that `name` could stand for. A bundle in which two of them are tools does not load.
fn readings<'a>(client: &'a Caller<McpClient>, name: &'a str) -> impl Iterator<Item = ToolId<'a>> {
    client.backends.iter().filter_map(move |backend| {
        let name = if client.has_prefixes {
            name.strip_prefix(backend.as_str())?.strip_prefix("__")?
        } else {
            name
        };
        Some(ToolId { backend, name })
    })
}
