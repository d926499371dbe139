//! The Application resource and its spec.

use std::fmt;

use crate::shape::shapes;
use crate::{
    ApplicationSource, ApplicationStatus, Meta, NameValue, ObjectKey, Operation, SourceHydrator,
    StringMap,
};

shapes! {
    /// A set of Kubernetes objects that is kept equal to its sources.
    struct Application {
        required {
            /// Standard object metadata.
            metadata: Meta,
            /// What to deploy, where, and under which project.
            spec: ApplicationSpec,
        }
        optional {
            /// A sync that was asked for. The controller removes it when the sync ends.
            operation: Option<Operation>,
            /// What the controller last saw and did.
            status: ApplicationStatus,
        }
    }

    /// What to deploy, where, and under which project.
    struct ApplicationSpec {
        required {
            /// The cluster and the default namespace of the objects.
            destination: Destination,
            /// The AppProject that sets this app's limits. Empty means `default`.
            project: String,
        }
        optional {
            /// Where the manifests come from. Ignored when `sources` is set.
            source: Option<ApplicationSource>,
            /// Several sources, rendered together.
            sources: Vec<ApplicationSource>,
            /// Manifests that a hydrator renders and pushes to a branch.
            source_hydrator: Option<SourceHydrator>,
            /// When and how to sync.
            sync_policy: Option<SyncPolicy>,
            /// Fields that a comparison leaves out.
            ignore_differences: Vec<IgnoreDifferences>,
            /// Notes and links for people.
            info: Vec<NameValue>,
            /// How many entries `status.history` keeps. The default is 10.
            revision_history_limit: Option<i64>,
        }
    }

    /// A cluster, by URL or by name, and a namespace in it.
    struct Destination {
        optional {
            /// The URL of the cluster's API server.
            server: String,
            /// The name under which the cluster is registered.
            name: String,
            /// The namespace.
            namespace: String,
        }
    }

    /// When and how to sync.
    struct SyncPolicy {
        optional {
            /// Sync without being asked.
            automated: Option<Automated>,
            /// Options such as `CreateNamespace=true`.
            sync_options: Vec<String>,
            /// How a failed automatic sync is tried again.
            retry: Option<Retry>,
            /// Metadata for the namespace that `CreateNamespace=true` makes.
            managed_namespace_metadata: Option<NamespaceMetadata>,
        }
    }

    /// The settings of automatic syncs.
    struct Automated {
        optional {
            /// `false` switches automatic syncs off and keeps the other settings.
            enabled: Option<bool>,
            /// Delete objects that the sources no longer declare.
            prune: bool,
            /// Undo changes that were made in the cluster.
            self_heal: bool,
            /// Let a sync prune every object of the app.
            allow_empty: bool,
        }
    }

    /// How a failed sync is tried again.
    struct Retry {
        optional {
            /// The number of further attempts. A negative number means no limit.
            limit: i64,
            /// The wait between attempts.
            backoff: Option<Backoff>,
            /// Use the newest revision for each attempt.
            refresh: bool,
        }
    }

    /// A wait that grows with each attempt.
    struct Backoff {
        optional {
            /// The first wait: seconds, or a duration such as `2m`. The default is 5s.
            duration: String,
            /// What each wait is multiplied by. The default is 2.
            factor: Option<i64>,
            /// The longest wait. The default is 3m.
            max_duration: String,
        }
    }

    /// Labels and annotations for a namespace.
    struct NamespaceMetadata {
        optional {
            /// The labels.
            labels: StringMap,
            /// The annotations.
            annotations: StringMap,
        }
    }

    /// Fields of matching objects that a comparison leaves out.
    struct IgnoreDifferences {
        required {
            /// The objects' kind, or a glob.
            kind: String,
        }
        optional {
            /// The objects' API group, or a glob.
            group: String,
            /// Only the object of this name.
            name: String,
            /// Only objects in this namespace.
            namespace: String,
            /// Fields, as RFC 6901 pointers.
            json_pointers: Vec<String>,
            /// Fields, as jq path expressions.
            jq_path_expressions: Vec<String>,
            /// Every field that one of these managers owns.
            managed_fields_managers: Vec<String>,
        }
    }
}

impl Application {
    /// The app's namespace and name.
    pub fn id(&self) -> AppId {
        AppId { namespace: self.metadata.namespace.clone(), name: self.metadata.name.clone() }
    }
}

impl ApplicationSpec {
    /// The name of the app's project.
    pub fn project_name(&self) -> &str {
        if self.project.is_empty() { crate::names::DEFAULT_PROJECT } else { &self.project }
    }

    /// `sources` if there are any, else `source`.
    pub fn all_sources(&self) -> &[ApplicationSource] {
        if self.sources.is_empty() { self.source.as_slice() } else { &self.sources }
    }

    /// The settings of automatic syncs, if those are switched on.
    pub fn automated(&self) -> Option<&Automated> {
        let automated = self.sync_policy.as_ref()?.automated.as_ref();
        automated.filter(|automated| automated.enabled != Some(false))
    }

    /// `syncPolicy.managedNamespaceMetadata`.
    pub fn namespace_metadata(&self) -> Option<&NamespaceMetadata> {
        self.sync_policy.as_ref()?.managed_namespace_metadata.as_ref()
    }

    /// The entries of `syncPolicy.syncOptions`.
    pub fn sync_options(&self) -> &[String] {
        self.sync_policy.as_ref().map_or(&[], |policy| &policy.sync_options)
    }
}

/// Names one Application. It is shown as `NAMESPACE/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AppId {
    /// The namespace that holds the Application.
    pub namespace: String,
    /// The Application's name.
    pub name: String,
}

impl AppId {
    /// The name in tracking ids: `NAMESPACE_NAME`, or `NAME` in the control namespace.
    pub fn instance_name(&self, control_namespace: &str) -> String {
        if self.namespace == control_namespace {
            self.name.clone()
        } else {
            format!("{}_{}", self.namespace, self.name)
        }
    }

    /// Whether `key` is this Application itself.
    pub fn is(&self, key: &ObjectKey) -> bool {
        key.kind.is_application() && key.namespace == self.namespace && key.name == self.name
    }

    /// The inverse of [`AppId::instance_name`]. Neither part can hold an underscore.
    pub fn from_instance_name(instance: &str, control_namespace: &str) -> Self {
        let (namespace, name) = instance.split_once('_').unwrap_or((control_namespace, instance));
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }
}

impl fmt::Display for AppId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
