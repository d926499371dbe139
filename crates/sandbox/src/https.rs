//! Serves a router over TLS, under an authority of its own.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::body::{Body, Bytes};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::request::Parts;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::pki::Authority;
use crate::runtime::{self, Task};

/// An HTTPS server on a loopback port. It runs until it is dropped.
pub struct HttpsServer {
    address: SocketAddr,
    authority: Authority,
    _running: Task<std::io::Result<()>>,
}

impl HttpsServer {
    /// Serves `router` to anyone.
    pub fn start(router: Router) -> Result<Self> {
        Self::launch(router, false)
    }

    /// Serves `router` only to those who present a [`Self::client_certificate`].
    pub fn start_mutual(router: Router) -> Result<Self> {
        Self::launch(router, true)
    }

    #[expect(deprecated, reason = "ring is the workspace's one TLS provider")]
    fn launch(router: Router, is_mutual: bool) -> Result<Self> {
        let (authority, provider) =
            (Authority::new()?, Arc::new(rustls::crypto::ring::default_provider()));
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority.certificate().as_bytes())?)?;
        let clients = match is_mutual {
            true => WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .build()?,
            false => WebPkiClientVerifier::no_client_auth(),
        };
        let own = authority.loopback_server()?;
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients)
            .with_single_cert(
                vec![CertificateDer::from_pem_slice(own.certificate.as_bytes())?],
                PrivateKeyDer::from_pem_slice(own.key.as_bytes())?,
            )?;
        let tcp = runtime::block_on(TcpListener::bind("127.0.0.1:0"))?;
        let address = tcp.local_addr()?;
        let listener = TlsListener { tcp, tls: Arc::new(config).into() };
        let task = runtime::spawn(axum::serve(listener, router).into_future());
        Ok(Self { address, authority, _running: task })
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The certificate of its authority, as PEM.
    pub fn authority(&self) -> String {
        self.authority.certificate()
    }

    /// A new certificate for a client, and its key, as PEM.
    pub fn client_certificate(&self) -> Result<(String, String)> {
        self.authority.client("client").map(|it| (it.certificate, it.key))
    }

    /// A router that hands each request on to the HTTP server at `upstream`.
    pub fn forward_to(upstream: &str) -> Router {
        let upstream = upstream.to_owned();
        Router::new().fallback(async move |request: Parts, body: Bytes| {
            let reply = tokio::task::spawn_blocking(move || forward(&upstream, request, &body));
            let reply = reply.await.ok().and_then(Result::ok);
            reply.unwrap_or_else(|| StatusCode::BAD_GATEWAY.into_response())
        })
    }
}

fn forward(upstream: &str, mut request: Parts, body: &[u8]) -> Result<Response> {
    request.uri = format!("{upstream}{}", request.uri).parse()?;
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    let agent = config.allow_non_standard_methods(true).build().new_agent();
    let (mut reply, mut body) = agent.run(http::Request::from_parts(request, body))?.into_parts();
    reply.headers.remove(http::header::TRANSFER_ENCODING);
    Ok(Response::from_parts(reply, Body::from(body.read_to_vec()?)))
}

struct TlsListener {
    tcp: TcpListener,
    tls: TlsAcceptor,
}

impl axum::serve::Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, peer) = axum::serve::Listener::accept(&mut self.tcp).await;
            if let Ok(stream) = self.tls.accept(stream).await {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
