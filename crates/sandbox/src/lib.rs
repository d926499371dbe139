//! A real local control plane for the demo, tests and benchmarks.
//!
//! It shares no code with Bulkhead, so that it is a fair witness. Its servers and clients run on a
//! runtime of their own, so every handle works from any thread and any other runtime.
//!
//! A test takes [`ControlPlane::shared`], works in namespaces of its own through a [`Client`],
//! commits to a [`Repo`], runs Bulkhead as a [`Process`], and waits with [`Client::wait_for`].

mod audit;
mod client;
mod conda;
mod control_plane;
mod git_server;
mod https;
mod node;
mod object;
mod pki;
mod process;
mod program;
mod registry;
mod repo;
mod runtime;
mod scratch;
mod signer;
mod ssh_server;
mod suite;
mod transport;
mod wait;

pub use audit::{AuditEntry, AuditLog};
pub use client::Client;
pub use control_plane::{ADMIN, CONTROLLER, ControlPlane, Persona};
pub use git_server::{Fault, GitServer};
pub use https::HttpsServer;
pub use node::POD_OUTCOME;
pub use object::Object;
pub use process::{Process, free_port, output_of};
pub use program::Program;
pub use registry::Registry;
pub use repo::Repo;
pub use scratch::Scratch;
pub use signer::Signer;
pub use ssh_server::SshServer;
pub use suite::Suite;
pub use transport::ClientError;
pub use wait::{DEADLINE, eventually};
