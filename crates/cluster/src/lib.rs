//! Connections, identities, discovery, watches and writes.
//!
//! This crate speaks the Kubernetes API. It knows nothing of projects, sources or syncs.

mod client;
mod discovery;
mod error;
mod event;
mod mirror;
mod namespace;
mod request;
mod settings;
mod watch;

use std::path::Path;

pub use client::Client;
pub use error::{ApiError, Cause, ConnectError, Refused};
pub use event::{Note, Severity};
pub use mirror::{Followed, Mirror, Named};
pub use namespace::{Namespace, NamespaceMeta};
pub use request::{Request, Resource};
pub use settings::follow_settings;
pub use watch::{Change, Listing, RawObject, Scope, Watcher, is_newer};

use bulkhead_api::Catalog;

/// A connection to one cluster, with its discovery kept current.
#[derive(Clone)]
pub struct Cluster {
    /// Makes requests under the connection's own name.
    pub client: Client,
    /// The kinds that the cluster serves.
    pub catalog: Followed<Catalog>,
}

impl Cluster {
    /// Connects as [`Client::connect`] does and reads discovery.
    pub async fn connect(kubeconfig: Option<&Path>) -> Result<Self, ConnectError> {
        let client = Client::connect(kubeconfig).await?;
        let catalog = discovery::follow(&client).await.map_err(ConnectError::Discover)?;
        Ok(Self { client, catalog })
    }
}
