//! A source in, manifests out.
//!
//! [`Sources`] takes an admitted app through three steps, each with a place for more kinds:
//!
//! 1. `fetch` checks the project and says with what access a source's files are fetched. Every
//!    cache of fetched content is keyed by that `remote`.
//! 2. A fetcher (`git`, `web`) resolves a revision and opens its files as a `snapshot`.
//! 3. `tool` chooses a renderer (`directory`, or one of `tools`) and prepares a job, which knows
//!    its [`ContentKey`].
//!
//! This crate never talks to a cluster, and never fetches a URL that has not passed the gate.

mod credentials;
mod directory;
mod error;
mod fetch;
mod flight;
mod git;
mod key;
mod limits;
mod local;
mod manifest;
mod problem;
mod remote;
mod scratch;
mod snapshot;
mod sources;
mod tool;
mod tools;
mod version;
mod web;
mod work;

pub use bulkhead_jsonnet::run_if_child;
pub use credentials::{Credentials, RepoSecret, Trust};
pub use error::{Feature, FetchError, FileProblem, SourceError};
pub use flight::Freshness;
pub use key::ContentKey;
pub use manifest::{Manifest, parse_manifests};
pub use problem::{RepoProblem, SecretFault, SignatureFault};
pub use remote::{RepoKey, Revision};
pub use sources::{ProjectRepositories, RenderRequest, Rendered, Sources};
pub use tool::SourceType;
pub use tools::ToolError;

/// Runs work that reads the disk or takes long, away from the threads that serve the network.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work)).await
}

async fn joined<T>(task: tokio::task::JoinHandle<T>) -> T {
    match task.await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Only a runtime that shuts down cancels these tasks, and it drops the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}
