//! Project rules, the gate and RBAC compilation.
//!
//! [`Tenancy`] holds an installation's settings and projects. Its [`admit`](Tenancy::admit) is the
//! only maker of an [`Admitted`], which everything that touches an app's objects asks for.
//! This crate does no I/O and reads no clock.

mod admitted;
mod content;
mod cron;
mod destinations;
mod fault;
mod grants;
mod identity;
mod kinds;
mod namespaces;
mod project;
pub mod rbac;
mod refusal;
mod repo_url;
mod repos;
mod selector;
mod signatures;
mod tenancy;
pub mod tokens;
mod validate;
mod windows;

pub use admitted::{Admitted, AdmittedSource};
pub use content::{ContentContext, referenced_role};
pub use cron::{Schedule, ScheduleError};
pub use destinations::ClusterRef;
pub use fault::{Fault, Severity};
pub use grants::{PolicyRule, role_rules};
pub use identity::Identity;
pub use project::Project;
pub use refusal::Refusal;
pub use repo_url::{RepoUrl, RepoUrlError, Scheme};
pub use selector::{LabelSelector, SelectorError};
pub use signatures::SignatureDemand;
pub use tenancy::Tenancy;
pub use windows::{SyncRequest, Window};
