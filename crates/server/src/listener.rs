//! Accepts connections, and bounds their number and the time for which a client can hold one.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{Request, StatusCode, Uri};
use axum::serve::Listener;
use bulkhead_cluster::Followed;
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::config::Config;

/// Well below the usual limit of 1,024 open files, which a controller in this process shares.
const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// For each of the first byte, the handshake and the head of the request.
const PATIENCE: Duration = Duration::from_secs(5);
/// Closing a socket with unread input resets it, and the client may never see why it was refused.
const LINGER: Duration = Duration::from_secs(2);
/// The first byte of a TLS handshake (RFC 8446, section 5.1).
const HANDSHAKE: u8 = 22;
const USE_TLS: &str = "this port speaks TLS: use https, or set server.insecure to \"true\" in \
                       argocd-cmd-params-cm if a proxy ends TLS\n";

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// While TLS is on, a client without it gets only the `probes`.
pub(crate) async fn serve(
    mut socket: TcpListener,
    config: Followed<Config>,
    routes: Router,
    probes: Router,
) {
    let probes = probes.fallback((StatusCode::BAD_REQUEST, USE_TLS));
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let (mut stream, peer) = Listener::accept(&mut socket).await;
        let (config, routes, probes) = (config.current(), routes.clone(), probes.clone());
        tokio::spawn(async move {
            match converse(&mut stream, &config, routes, probes).await {
                Ok(()) => {
                    let mut nowhere = tokio::io::sink();
                    let _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut nowhere)).await;
                }
                Err(error) => tracing::debug!(%peer, %error, "a connection failed"),
            }
            drop(place);
        });
    }
}

async fn converse(
    stream: &mut TcpStream,
    config: &Config,
    routes: Router,
    probes: Router,
) -> Result<(), Failure> {
    stream.set_nodelay(true)?;
    let Some(tls) = &config.tls else { return answer(stream, config, routes).await };
    let mut first = [0];
    timeout(PATIENCE, stream.peek(&mut first)).await??;
    if first != [HANDSHAKE] {
        return answer(stream, config, probes).await;
    }
    let stream = timeout(PATIENCE, TlsAcceptor::from(tls.clone()).accept(stream)).await??;
    answer(stream, config, routes).await
}

/// Answers one request. A client that could send more could hold its place for ever, by never
/// reading the replies.
async fn answer(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    config: &Config,
    routes: Router,
) -> Result<(), Failure> {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(|mut request: Request<Incoming>| {
        if let Some(uri) = below(&config.root_path, request.uri()) {
            *request.uri_mut() = uri;
        }
        routes.call(request)
    });
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
    http.max_buf_size(MAX_HEAD_BYTES).keep_alive(false);
    Ok(http.serve_connection(TokioIo::new(stream), service).await?)
}

/// What `uri` addresses below `root_path`, if it is there.
fn below(root_path: &str, uri: &Uri) -> Option<Uri> {
    let rest = uri.path_and_query()?.as_str().strip_prefix(root_path)?;
    rest.starts_with('/').then(|| rest.parse().ok())?
}
