//! The reply to a `tools/call`: at once if it is quick, or else a stream that always ends with a
//! result.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    body::{Body, Bytes},
    http::header,
    response::{IntoResponse, Response},
};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use crate::{
    api::{Api, error},
    mcp::{
        self, Era,
        results::{ToolResult, response},
    },
    model::Problem,
    service::{Answer, Delivery, PendingAnswer, shared::ReplyRoom},
    upstream::Progress,
};

/// Clients give up on a response whose headers are late.
const TIME_BEFORE_STREAM: Duration = Duration::from_secs(1);
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(10);
const ONE_PIECE_BYTES: usize = 16 << 10;

/// A call that is being made. Dropping it says that its client has left.
pub struct PendingReply {
    pub api: Arc<Api>,
    pub era: Era,
    /// The request's, as JSON text.
    pub id: String,
    /// Whether the client takes server-sent events.
    pub takes_events: bool,
    /// With the client's token for it, as JSON text.
    pub progress: Option<(String, mpsc::Receiver<Progress>)>,
    pub answer: PendingAnswer,
}

/// What there is to write next.
enum Event {
    Silence,
    /// A notification.
    Progress(String),
    Result(Final),
}

/// The response, which counts against the budget for as long as a connection holds it.
struct Final {
    text: String,
    room: Option<ReplyRoom>,
    delivery: Option<Delivery>,
}

impl AsRef<[u8]> for Final {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

impl Final {
    /// A connection asks for the last piece only once it has written most of the rest, and only
    /// while its client is there. That counts as delivery.
    fn into_pieces(mut self) -> BoxStream<'static, Bytes> {
        let delivery = self.delivery.take();
        let mut last = Bytes::from_owner(self);
        let first = (last.len() > ONE_PIECE_BYTES).then(|| last.split_to(last.len() - 1));
        let last = stream::once(async {
            if let Some(delivery) = delivery {
                delivery.confirm();
            }
            last
        });
        stream::iter(first).chain(last).boxed()
    }
}

impl PendingReply {
    pub async fn into_response(mut self) -> Response {
        let json = [(header::CONTENT_TYPE, "application/json")];
        let mut stop_deadline = None;
        let first = match self.next(TIME_BEFORE_STREAM, &mut stop_deadline).await {
            Event::Result(Final { text, room: None, delivery: None }) => {
                return (json, text).into_response();
            }
            Event::Result(last) => {
                let length = [(header::CONTENT_LENGTH, last.text.len())];
                let body = last.into_pieces().map(Ok::<_, Infallible>);
                return (json, length, Body::from_stream(body)).into_response();
            }
            event => event,
        };
        // From here on, a client that does not read would hold the call up.
        self.answer.detach();
        let takes_events = self.takes_events;
        let later = stream::unfold(Some((self, stop_deadline)), async |state| {
            let (mut reply, mut stop_deadline) = state?;
            let event = reply.next(KEEP_ALIVE_INTERVAL, &mut stop_deadline).await;
            let is_last = matches!(event, Event::Result(_));
            Some((event, (!is_last).then_some((reply, stop_deadline))))
        });
        let events = stream::iter([first]).chain(later);
        let pieces = events.flat_map(move |event| written(event, takes_events));
        let body = Body::from_stream(pieces.map(Ok::<_, Infallible>));
        let content_type = if takes_events { "text/event-stream" } else { "application/json" };
        let headers = [
            ("content-type", content_type),
            ("cache-control", "no-cache"),
            ("x-accel-buffering", "no"),
        ];
        (headers, body).into_response()
    }

    /// `stop_deadline` is set once the server is stopping, to a time before it closes connections.
    async fn next(&mut self, timeout: Duration, stop_deadline: &mut Option<Instant>) -> Event {
        let silence_end = Instant::now() + timeout;
        let answer = loop {
            let progress = async {
                let (token, receiver) = self.progress.as_mut()?;
                Some(notification(token, receiver.recv().await?))
            };
            tokio::select! {
                biased;
                Some(notification) = progress => return Event::Progress(notification),
                answer = self.answer.wait() => break Some(answer),
                () = self.api.shutdown.begun(), if stop_deadline.is_none() => {
                    let drain: Duration = self.api.config.request_timeout.into();
                    *stop_deadline = Some(Instant::now() + drain * 3 / 4);
                }
                () = sleep_until(stop_deadline.map_or(silence_end, |it| it.min(silence_end))) => {
                    if stop_deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                        break None;
                    }
                    return Event::Silence;
                }
            }
        };
        let Answer { result, reply_room, delivery } =
            answer.unwrap_or_else(|| Problem::unavailable().into());
        let as_result = |problem| {
            ToolResult::of_text(&error::to_json(problem, &self.api.config).to_string(), true)
        };
        let text = response(self.era, &self.id, &result.unwrap_or_else(as_result).json);
        Event::Result(Final { text, room: reply_room, delivery })
    }
}

fn notification(token: &str, mut progress: Progress) -> String {
    progress.push(("progressToken", token.to_owned()));
    format!(
        r#"{{"jsonrpc":"2.0","method":"notifications/progress","params":{}}}"#,
        mcp::object(&progress)
    )
}

/// A client that takes no events is kept waiting with white space before its JSON.
fn written(event: Event, as_event: bool) -> BoxStream<'static, Bytes> {
    let framed = |message: String| format!("event: message\ndata: {message}\n\n");
    let piece = match (event, as_event) {
        (Event::Result(last), true) => {
            return Final { text: framed(last.text), ..last }.into_pieces();
        }
        (Event::Result(last), false) => return last.into_pieces(),
        (Event::Silence, true) => Bytes::from_static(b": waiting\n\n"),
        (Event::Progress(message), true) => framed(message).into(),
        (_, false) => Bytes::from_static(b" "),
    };
    stream::iter([piece]).boxed()
}
