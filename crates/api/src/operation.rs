//! A sync that was asked for, and how it went.

use crate::shape::{shapes, words};
use crate::{ApplicationSource, NameValue, NamespaceMetadata, ObjectKey, Retry, Time};

shapes! {
    /// A sync that was asked for.
    struct Operation {
        optional {
            /// What to sync.
            sync: Option<SyncOperation>,
            /// Who asked.
            initiated_by: Initiator,
            /// How a failed attempt is tried again.
            retry: Retry,
            /// Notes for people.
            info: Vec<NameValue>,
        }
    }

    /// Who asked for a sync.
    struct Initiator {
        optional {
            /// The name that the caller gave.
            username: String,
            /// The controller started it.
            automated: bool,
        }
    }

    /// What to sync.
    struct SyncOperation {
        optional {
            /// The revision. The default is the source's `targetRevision`.
            revision: String,
            /// The revision of each of several sources.
            revisions: Vec<String>,
            /// Replaces the spec's source, as a rollback does.
            source: Option<ApplicationSource>,
            /// Replaces the spec's sources, as a rollback does.
            sources: Vec<ApplicationSource>,
            /// Manifests to use in place of the sources'.
            manifests: Vec<String>,
            /// Only these objects.
            resources: Vec<SelectedResource>,
            /// Delete objects that are no longer declared.
            prune: bool,
            /// Check everything and change nothing.
            dry_run: bool,
            /// Options such as `CreateNamespace=true`.
            sync_options: Vec<String>,
            /// Whether hooks run.
            sync_strategy: Option<SyncStrategy>,
            /// How often in a row self-healing synced this revision.
            auto_heal_attempts_count: i64,
        }
    }

    /// One object of a selective sync.
    struct SelectedResource {
        required {
            /// Its kind.
            kind: String,
            /// Its name.
            name: String,
        }
        optional {
            /// Its API group.
            group: String,
            /// Its namespace. Empty matches any.
            namespace: String,
        }
    }

    /// Whether hooks run.
    struct SyncStrategy {
        optional {
            /// Sync without hooks.
            apply: Option<StrategyOptions>,
            /// Sync with hooks, which is the default.
            hook: Option<StrategyOptions>,
        }
    }

    /// The options of a sync strategy.
    struct StrategyOptions {
        optional {
            /// Delete and create an object that cannot be changed in place.
            force: bool,
        }
    }

    /// The running or the last sync.
    struct OperationState {
        required {
            /// What was asked for.
            operation: Operation,
            /// How far it is.
            phase: Phase,
            /// When it began.
            started_at: Time,
        }
        optional {
            /// When it ended or, while it waits to be tried again, when the last attempt did.
            finished_at: Option<Time>,
            /// What it waits for, or how it ended.
            message: String,
            /// How many attempts came after the first.
            retry_count: i64,
            /// What it did so far.
            sync_result: Option<SyncResult>,
        }
    }

    /// What a sync did.
    struct SyncResult {
        required {
            /// The resolved revision of the single source.
            revision: String,
        }
        optional {
            /// The resolved revision of each of several sources.
            revisions: Vec<String>,
            /// The single source.
            source: Option<ApplicationSource>,
            /// The sources, if there are several.
            sources: Vec<ApplicationSource>,
            /// What happened to each object.
            resources: Vec<ResourceResult>,
            /// The metadata that the destination namespace was given.
            managed_namespace_metadata: Option<NamespaceMetadata>,
        }
    }

    /// What a sync did to one object.
    struct ResourceResult {
        required {
            /// Its API group.
            group: String,
            /// Its API version.
            version: String,
            /// Its kind.
            kind: String,
            /// Its namespace.
            namespace: String,
            /// Its name.
            name: String,
        }
        optional {
            /// The outcome of the write.
            status: ResultCode,
            /// Details of the outcome.
            message: String,
            /// For a hook, its type.
            hook_type: HookType,
            /// Whether the sync still waits for the object.
            hook_phase: Phase,
            /// The phase of the sync that handled it.
            sync_phase: HookType,
            /// Its container images.
            images: Vec<String>,
        }
    }
}

words! {
    /// How far a sync or one of its steps is.
    enum Phase {
        /// Under way.
        Running,
        /// Asked to stop.
        Terminating,
        /// Ended because a step failed.
        Failed,
        /// Ended because it could not be carried out.
        Error,
        /// Ended well.
        Succeeded,
    } else { /** Not begun. */ Unknown }

    /// The outcome of one write.
    enum ResultCode {
        /// Applied, or already as declared.
        Synced,
        /// Refused.
        SyncFailed,
        /// Deleted.
        Pruned,
        /// No longer declared, and left in place.
        PruneSkipped,
    } else { /** Not written. */ Unknown }

    /// When a hook runs. The first four are also the phases of a sync, in order.
    enum HookType {
        /// Before the objects are applied.
        PreSync,
        /// With the objects.
        Sync,
        /// Once the objects are healthy.
        PostSync,
        /// When the sync fails.
        SyncFail,
        /// Never: the manifest is left out.
        Skip,
        /// Before a deleted app's objects go.
        PreDelete,
        /// After a deleted app's objects are gone.
        PostDelete,
    } else { /** Not a hook. */ None }
}

impl Phase {
    /// Whether nothing more will happen.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Failed | Self::Error | Self::Succeeded)
    }

    /// Whether it ended badly.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Error)
    }
}

impl ResourceResult {
    /// The object that this result is about.
    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.group, &self.kind, &self.namespace, &self.name)
    }
}
