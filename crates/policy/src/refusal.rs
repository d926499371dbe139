//! Why the gate said no.

use bulkhead_api::ObjectKey;
use bulkhead_api::names::annotation::ALLOW_ROLE_ESCALATION;

use crate::{RepoUrl, RepoUrlError};

/// A refusal, worded for the tenant: it names the rule and what to change, and never tells a
/// project or cluster that is missing from one that is forbidden.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum Refusal {
    #[error(
        "namespace {namespace:?} is not enabled for Applications: it must match \
         application.namespaces and bulkhead.namespaceSelector"
    )]
    NamespaceNotEnabled { namespace: String },
    #[error(
        "project {project:?} does not exist or is not permitted for Applications in namespace \
         {namespace:?}: change spec.project, or have the namespace added to the project's \
         sourceNamespaces"
    )]
    Project { project: String, namespace: String },
    #[error("project {project:?} is invalid and admits no app until this is fixed: {fault}")]
    InvalidProject { project: String, fault: String },
    #[error("spec.destination must have either server or name, and not both")]
    DestinationForm,
    #[error("spec.destination.namespace {0:?} is not a valid name for a namespace")]
    NamespaceName(String),
    #[error("several clusters are named {0:?}: set spec.destination.server instead")]
    AmbiguousCluster(String),
    #[error(
        "destination namespace {namespace:?} on cluster {cluster:?} is not permitted in project \
         {project:?}, or that cluster is not registered: change spec.destination, or have it \
         added to the project's destinations"
    )]
    Destination { project: String, cluster: String, namespace: String },
    #[error(
        "writing to the control namespace {0:?} is not permitted for an Application outside it: \
         choose another namespace"
    )]
    ControlNamespace(String),
    #[error("the app has no source: set spec.source or spec.sources")]
    NoSource,
    #[error("spec.sourceHydrator is not supported: point spec.source at the hydrated branch")]
    Hydrator,
    #[error("the app has more than {0} sources: split it")]
    TooManySources(usize),
    #[error("the repoURL of source {position} cannot be used: {error}")]
    RepoUrl { position: usize, error: RepoUrlError },
    #[error(
        "repository {url} is not permitted in project {project:?}: change repoURL, or have it \
         added to the project's sourceRepos"
    )]
    Repo { project: String, url: Box<RepoUrl> },
    #[error(
        "{key} is not permitted in project {project:?}: remove it, or have it {} the project's \
         {field}", if *.is_denied { "taken off" } else { "added to" }
    )]
    Kind { project: String, key: Box<ObjectKey>, field: &'static str, is_denied: bool },
    #[error(
        "{key} is not permitted in project {project:?}: move it, or have namespace {namespace:?} \
         added to the project's destinations"
    )]
    ObjectNamespace { project: String, key: Box<ObjectKey>, namespace: String },
    #[error("{0} is not permitted: its name is reserved for project identities; rename it")]
    ReservedName(Box<ObjectKey>),
    #[error(
        "{key} is not permitted: it would grant {grant}, which project {project:?} does not \
         allow; narrow the role, have the project allow that, or have the project annotated \
         {ALLOW_ROLE_ESCALATION}=true"
    )]
    Grant { project: String, key: Box<ObjectKey>, grant: String },
    #[error(
        "{key} is not permitted: its roleRef names {role}, which cannot be read, so what it \
         grants is unknown; create the role first, or add it to this app"
    )]
    UnknownRole { key: Box<ObjectKey>, role: Box<ObjectKey> },
    #[error("{key} is not permitted: its {field} cannot be read; correct the manifest")]
    Unreadable { key: Box<ObjectKey>, field: &'static str },
    #[error(
        "{key} is not permitted: its project {project:?} does not exist or is not open to this \
         app's namespace {namespace:?}; name a project that this app could use itself"
    )]
    ChildProject { key: Box<ObjectKey>, project: String, namespace: String },
}
