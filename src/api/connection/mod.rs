//! Serving one connection, in HTTP/1 or HTTP/2, until it ends, falls idle or the server stops.

use std::{
    convert::Infallible,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use axum::{
    body::Body,
    http::{Request, Version},
};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::{sleep, timeout},
};

use super::{
    admission::StreamQuota, coalesce_writes::coalesce_writes, frame::Frame,
    poll_in_place::poll_in_place,
};

/// For TLS, for a request's headers, and for a new connection to make its first request.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// How long an idle connection has to close by itself.
const IDLE_DRAIN: Duration = Duration::from_secs(1);
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// For all the headers but the token.
const HEADER_BYTES: usize = 16 << 10;

/// What one connection's requests share.
struct Connection {
    frame: Arc<Frame>,
    quota: StreamQuota,
    open_requests: AtomicUsize,
    /// Whether a request has ended since this was last cleared.
    was_used: AtomicBool,
    /// Set by its first request in HTTP/2.
    is_multiplexed: AtomicBool,
}

/// Counts as one of a connection's open requests until it is dropped.
struct OpenRequest(Arc<Connection>);

impl OpenRequest {
    fn on(connection: &Arc<Connection>) -> Self {
        connection.open_requests.fetch_add(1, Ordering::SeqCst);
        Self(Arc::clone(connection))
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.0.was_used.store(true, Ordering::SeqCst);
        self.0.open_requests.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Connection {
    /// Resolves once no request has been open for a whole timeout.
    async fn idle(&self) {
        sleep(HANDSHAKE_TIMEOUT).await;
        while self.open_requests.load(Ordering::SeqCst) > 0
            || self.was_used.swap(false, Ordering::SeqCst)
        {
            sleep(IDLE_TIMEOUT).await;
        }
    }
}

pub async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    frame: Arc<Frame>,
) {
    let builder = builder(HEADER_BYTES + frame.config.limits.token_bytes);
    let shutdown_drain = frame.config.request_timeout.into();
    let connection = Arc::new(Connection {
        frame,
        quota: StreamQuota::default(),
        open_requests: 0.into(),
        was_used: false.into(),
        is_multiplexed: false.into(),
    });
    let service = service_fn(|request: Request<Incoming>| {
        let open = OpenRequest::on(&connection);
        connection.is_multiplexed.store(request.version() == Version::HTTP_2, Ordering::Relaxed);
        let connection = Arc::clone(&connection);
        // The future is large. Its place is made first, so that it is never copied.
        Box::into_pin(Box::write(Box::new_uninit(), async move {
            let Connection { frame, quota, .. } = &*connection;
            Ok::<_, Infallible>(frame.answer(request.map(Body::new), quota, open).await)
        }))
    });

    let mut serving = pin!(builder.serve_connection(TokioIo::new(stream), service));
    let running = async {
        let in_place = pin!(poll_in_place(serving.as_mut()));
        coalesce_writes(in_place, &connection.is_multiplexed).await
    };
    let drain = tokio::select! {
        ended = running => {
            if let Err(error) = ended {
                tracing::debug!(cause = %error, "a connection ended badly");
            }
            return;
        }
        () = connection.frame.shutdown.begun() => shutdown_drain,
        () = connection.idle() => IDLE_DRAIN,
    };
    serving.as_mut().graceful_shutdown();
    let _ = timeout(drain, serving).await;
}

fn builder(header_bytes: usize) -> auto::Builder<TokioExecutor> {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HANDSHAKE_TIMEOUT)
        .max_buf_size(header_bytes);
    builder
        .http2()
        .timer(TokioTimer::new())
        .max_header_list_size(header_bytes as u32)
        .keep_alive_interval(PING_INTERVAL);
    builder
}

#[cfg(test)]
mod tests;
