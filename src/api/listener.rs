//! Accepts connections for both protocols, with or without TLS. tonic's own TLS would offer only
//! HTTP/2.

use std::{io, net::SocketAddr, path::Path, sync::Arc, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::aws_lc_rs},
};

use super::{
    connection::{HANDSHAKE_TIMEOUT, serve_connection},
    frame::Frame,
};
use crate::tls::{read_certificates, read_key};

/// After a failure to accept, most likely for want of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The server's socket.
pub struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    pub async fn bind(address: SocketAddr, tls: Option<TlsAcceptor>) -> io::Result<Self> {
        Ok(Self { socket: TcpListener::bind(address).await?, tls })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Returns once the server is stopping and the requests under way have been answered.
    pub async fn serve(self, frame: Frame) {
        let frame = Arc::new(frame);
        let limit = frame.config.limits.connections;
        let permits = Arc::new(Semaphore::new(limit));
        loop {
            let accepted = tokio::select! {
                accepted = self.socket.accept() => accepted,
                () = frame.shutdown.begun() => break,
            };
            let stream = match accepted {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::warn!(cause = %error, "a connection could not be accepted");
                    sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            let Ok(permit) = Arc::clone(&permits).try_acquire_owned() else {
                frame.metrics.turned_away("too-many-connections");
                continue;
            };
            // Boxed, or else each poll of the task would make room on the stack for copies of it.
            let serving = Box::pin(handshake(stream, self.tls.clone(), Arc::clone(&frame)));
            tokio::spawn(async move {
                serving.await;
                drop(permit);
            });
        }
        drop(self.socket);
        let _ = permits.acquire_many(limit as u32).await;
    }
}

/// Sets up TLS if there is any, and then serves the connection.
async fn handshake(stream: TcpStream, tls: Option<TlsAcceptor>, frame: Arc<Frame>) {
    let _ = stream.set_nodelay(true);
    let Some(tls) = tls else {
        return serve_connection(stream, frame).await;
    };
    match timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await {
        Ok(Ok(stream)) => serve_connection(stream, frame).await,
        Ok(Err(error)) => tracing::debug!(cause = %error, "a TLS handshake failed"),
        Err(_) => tracing::debug!("a TLS handshake took too long"),
    }
}

pub fn tls_acceptor(certificate_file: &Path, key_file: &Path) -> Result<TlsAcceptor, String> {
    let chain =
        read_certificates(certificate_file).map_err(|why| format!("tls_certificate_file {why}"))?;
    let key = read_key(key_file).map_err(|why| format!("tls_key_file {why}"))?;
    let mut config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| format!("the TLS certificate and key cannot be used together: {error}"))?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}
