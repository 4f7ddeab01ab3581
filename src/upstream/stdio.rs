//! The stdio transport: one JSON-RPC message to a line.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStderr, ChildStdin, ChildStdout},
    sync::{Notify, mpsc, oneshot},
    task::{JoinHandle, JoinSet},
    time::timeout_at,
};

use super::{
    lock,
    message::{Failure, Incoming, Outgoing, Progress, Reply, Throttle, cancellation},
    process::{Process, Program},
    reading::{ReadBudget, SHORT_MESSAGE_BYTES},
};

const QUEUED_LINES: usize = 64;
/// For a program that has exited, whose last lines may still be in the pipe.
const LAST_WORDS_TIME: Duration = Duration::from_millis(200);
const STDERR_BYTES_KEPT: usize = 2000;

/// A running program that speaks MCP. Dropping it ends the program.
pub struct Stdio {
    lines: mpsc::Sender<Line>,
    state: Arc<State>,
    task: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Default)]
struct State {
    requests: Mutex<Requests>,
    tools_changed: AtomicBool,
    stderr: Mutex<Vec<u8>>,
    stop: Notify,
    budget: ReadBudget,
}

#[derive(Default)]
struct Requests {
    waiting: HashMap<u64, Waiter>,
    /// Why the program is gone, once it is.
    end: Option<String>,
}

struct Waiter {
    reply: oneshot::Sender<Result<Reply, Failure>>,
    progress: Option<mpsc::Sender<Progress>>,
    /// Whether its last byte may have reached the program.
    is_sent: bool,
}

struct Line {
    text: String,
    /// `None` unless it is a request.
    id: Option<u64>,
}

impl Stdio {
    pub fn start(program: &Program) -> Result<Self, String> {
        let mut process = program.start()?;
        let child = &mut process.child;
        let (Some(input), Some(output), Some(errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err("its pipes could not be opened".into());
        };
        let (lines, queue) = mpsc::channel(QUEUED_LINES);
        let state = Arc::new(State { budget: program.budget.clone(), ..State::default() });
        let pipes = Pipes { input, output, errors, queue, responses: lines.clone() };
        let task = tokio::spawn(serve(process, pipes, Arc::clone(&state)));
        Ok(Self { lines, state, task: Mutex::new(Some(task)) })
    }

    pub async fn request(&self, request: Outgoing) -> Result<Reply, Failure> {
        let Outgoing { id, text, progress, is_cancellable, send_by, .. } = request;
        let (reply, replied) = oneshot::channel();
        {
            let mut requests = self.state.requests();
            if let Some(end) = &requests.end {
                return Err(Failure::NotSent(end.clone()));
            }
            requests.waiting.insert(id, Waiter { reply, progress, is_sent: false });
        }
        let _open = OpenRequest { stdio: self, id, is_cancellable };
        let mut exchange = pin!(async {
            // If the queue has closed, the waiter is told why.
            let _ = self.lines.send(Line { text, id: Some(id) }).await;
            replied.await.unwrap_or_else(|_| Err(Failure::Lost("the server is stopping".into())))
        });
        if let Some(deadline) = send_by {
            match timeout_at(deadline, &mut exchange).await {
                Ok(reply) => return reply,
                Err(_) if self.withdraw(id) => {
                    return Err(Failure::NotSent("it did not read the call in time".into()));
                }
                Err(_) => {}
            }
        }
        exchange.await
    }

    /// Takes a request back, and returns true, unless it has begun to be written.
    fn withdraw(&self, id: u64) -> bool {
        let waiting = &mut self.state.requests().waiting;
        waiting.get(&id).is_some_and(|waiter| !waiter.is_sent) && waiting.remove(&id).is_some()
    }

    pub async fn notify(&self, text: String) {
        let _ = self.lines.send(Line { text, id: None }).await;
    }

    pub fn is_alive(&self) -> bool {
        self.state.requests().end.is_none()
    }

    pub fn take_tools_changed(&self) -> bool {
        self.state.tools_changed.swap(false, Ordering::Relaxed)
    }

    /// The end of its standard error, which may hold a secret, and so is never logged.
    pub fn last_words(&self) -> String {
        String::from_utf8_lossy(&lock(&self.state.stderr)).into_owned()
    }

    /// Returns once all of the program has ended.
    pub async fn close(&self) {
        self.state.stop.notify_one();
        let task = lock(&self.task).take();
        if let Some(task) = task {
            let _ = task.await;
        }
    }
}

impl Drop for Stdio {
    fn drop(&mut self) {
        self.state.stop.notify_one();
    }
}

/// Forgets a request once nobody waits for it. One that is still queued is then never sent.
struct OpenRequest<'a> {
    stdio: &'a Stdio,
    id: u64,
    is_cancellable: bool,
}

impl Drop for OpenRequest<'_> {
    fn drop(&mut self) {
        let unanswered = self.stdio.state.requests().waiting.remove(&self.id);
        if self.is_cancellable && unanswered.is_some_and(|waiter| waiter.is_sent) {
            let _ = self.stdio.lines.try_send(Line { text: cancellation(self.id), id: None });
        }
    }
}

struct Pipes {
    input: ChildStdin,
    output: ChildStdout,
    errors: ChildStderr,
    queue: mpsc::Receiver<Line>,
    responses: mpsc::Sender<Line>,
}

/// Runs the program's pipes until it ends or is stopped, and then fails the requests that are left.
async fn serve(mut process: Process, pipes: Pipes, state: Arc<State>) {
    let Pipes { input, output, errors, queue, responses } = pipes;
    let exited = async {
        let status = process.child.wait().await;
        tokio::time::sleep(LAST_WORDS_TIME).await;
        status.map_or_else(|error| error.to_string(), |status| format!("it ended with {status}"))
    };
    // In a task each, so that a line in one pipe does not poll the others.
    let mut pipes = JoinSet::new();
    let [reader, writer, drainer] = [(); 3].map(|()| Arc::clone(&state));
    pipes.spawn(async move { reader.closed(reader.read(output, responses).await).await });
    pipes.spawn(async move {
        writer.write(input, queue).await;
        writer.closed("it closed its input").await
    });
    pipes.spawn(async move { drainer.drain(errors).await });
    let end = tokio::select! {
        end = exited => end,
        Some(end) = pipes.join_next() => end.unwrap_or_else(|error| error.to_string()),
        () = state.stop.notified() => "it was stopped".to_owned(),
    };
    pipes.shutdown().await;
    let waiting = {
        let mut requests = state.requests();
        requests.end = Some(end.clone());
        std::mem::take(&mut requests.waiting)
    };
    for Waiter { reply, is_sent, .. } in waiting.into_values() {
        let failure = if is_sent { Failure::Lost } else { Failure::NotSent };
        let _ = reply.send(Err(failure(end.clone())));
    }
    process.stop().await;
}

impl State {
    fn requests(&self) -> MutexGuard<'_, Requests> {
        lock(&self.requests)
    }

    /// Refuses further requests, and gives `end` back later, since an exit status would say more.
    async fn closed(&self, end: &str) -> String {
        self.requests().end = Some(end.to_owned());
        tokio::time::sleep(2 * LAST_WORDS_TIME).await;
        end.to_owned()
    }

    /// Returns once the program takes no more.
    async fn write(&self, mut input: ChildStdin, mut queue: mpsc::Receiver<Line>) {
        let mark = |id: Option<u64>, is_sent| {
            let mut requests = self.requests();
            id.is_none_or(|id| {
                requests.waiting.get_mut(&id).map(|it| it.is_sent = is_sent).is_some()
            })
        };
        while let Some(Line { text, id }) = queue.recv().await {
            if mark(id, true) && input.write_all((text + "\n").as_bytes()).await.is_err() {
                mark(id, false);
                return;
            }
        }
    }

    /// Returns why no more can be read.
    async fn read(&self, output: ChildStdout, responses: mpsc::Sender<Line>) -> &'static str {
        let mut output = BufReader::with_capacity(64 << 10, output);
        let mut throttle = Throttle::default();
        loop {
            let line = match self.read_line(&mut output).await {
                Ok(line) => line,
                Err(end) => return end,
            };
            match Incoming::read(&line) {
                Incoming::Reply { id, reply } => {
                    let waiter = self.requests().waiting.remove(&id);
                    if let Some(waiter) = waiter {
                        let _ = waiter.reply.send(reply);
                        continue;
                    }
                }
                Incoming::Progress { id, progress } => {
                    let requests = self.requests();
                    let listener = requests.waiting.get(&id).and_then(|it| it.progress.as_ref());
                    // A client that reads slowly misses some.
                    let _ = listener.map(|listener| listener.try_send(progress));
                }
                Incoming::ToolsChanged => self.tools_changed.store(true, Ordering::Relaxed),
                Incoming::Request { response } => {
                    let _ = responses.try_send(Line { text: response, id: None });
                }
                Incoming::Other => {}
            }
            throttle.note(line.len()).await;
        }
    }

    /// The last line needs no line end.
    async fn read_line(
        &self,
        output: &mut BufReader<ChildStdout>,
    ) -> Result<Vec<u8>, &'static str> {
        let mut line = Vec::new();
        let mut reading = self.budget.begin();
        while !line.ends_with(b"\n") {
            let mut piece = (&mut *output).take(SHORT_MESSAGE_BYTES as u64);
            match piece.read_until(b'\n', &mut line).await {
                Ok(bytes @ 1..) => reading.add(bytes)?,
                _ if line.is_empty() => return Err("it closed its output"),
                _ => break,
            }
        }
        Ok(line)
    }

    /// Keeps the program from blocking on a full pipe. It never returns.
    async fn drain(&self, mut errors: ChildStderr) -> String {
        let mut throttle = Throttle::default();
        let mut buffer = vec![0; 16 << 10];
        while let Ok(count @ 1..) = errors.read(&mut buffer).await {
            {
                let mut kept = lock(&self.stderr);
                kept.extend(&buffer[..count]);
                let excess = kept.len().saturating_sub(STDERR_BYTES_KEPT);
                kept.drain(..excess);
            }
            throttle.note(count).await;
        }
        std::future::pending().await
    }
}
