//! The `server` component: one port that speaks TLS, and the routes on it.
//!
//! `listener` knows connections and nothing of routes. Each group of routes is a module that gives
//! a `Router`, and bounds the bodies that it reads.

mod config;
mod hints;
mod listener;
mod secrets;
mod tls;
mod webhook;

use axum::Router;
use axum::routing::get;
use bulkhead_api::Settings;
use bulkhead_cluster::{Client, Followed};
use tokio::net::TcpListener;

pub use hints::{Hints, follow_relayed};

use crate::config::Config;

/// The server cannot start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The address is malformed, taken or not this machine's.
    #[error("cannot listen on {0}; give --server-address a free HOST:PORT")]
    Listen(String, #[source] std::io::Error),
    /// There is no certificate to fall back on.
    #[error("cannot make a self-signed certificate")]
    Certificate(#[from] rcgen::Error),
}

/// A server that holds its port and does not answer yet.
pub struct Server {
    socket: TcpListener,
    self_signed: tls::Pair,
}

impl Server {
    /// Takes `address`, which is `HOST:PORT`. Port 0 picks a free one.
    pub async fn bind(address: &str) -> Result<Self, StartError> {
        let socket = TcpListener::bind(address).await;
        let socket = socket.map_err(|error| StartError::Listen(address.to_owned(), error))?;
        Ok(Self { socket, self_signed: tls::Pair::self_signed()? })
    }

    /// Serves for ever. It answers nobody before it has read the Secrets that say whom to trust.
    pub async fn run(self, client: Client, settings: Followed<Settings>, hints: Hints) {
        let config = Config::follow(&client, settings, self.self_signed).await;
        let probes = Router::new().route("/healthz", get("ok\n"));
        let routes = probes.clone().merge(webhook::routes(config.clone(), hints));
        if let Ok(address) = self.socket.local_addr() {
            tracing::info!("the server is listening on {address}");
        }
        listener::serve(self.socket, config, routes, probes).await;
    }
}
