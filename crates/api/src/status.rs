//! What the controller reports about an Application.

use crate::shape::{shapes, words};
use crate::{
    ApplicationSource, Destination, FreeForm, IgnoreDifferences, Initiator, ObjectKey,
    OperationState, Time,
};

shapes! {
    /// What the controller last saw and did.
    struct ApplicationStatus {
        optional {
            /// Whether the cluster equals the sources.
            sync: SyncStatus,
            /// The worst health among the objects.
            health: Health,
            /// What is wrong, and what to change.
            conditions: Vec<Condition>,
            /// Each object that the app declares or still owns.
            resources: Vec<ResourceStatus>,
            /// The running or the last sync.
            operation_state: Option<OperationState>,
            /// The last full syncs, oldest first.
            history: Vec<HistoryEntry>,
            /// When the comparison last changed, or was last asked for.
            reconciled_at: Option<Time>,
            /// Not written.
            observed_at: Option<Time>,
            /// The tool that renders the single source.
            source_type: String,
            /// The tool that renders each of several sources.
            source_types: Vec<String>,
            /// Images and addresses of the objects.
            summary: Summary,
            /// The control namespace of the installation that took the app.
            controller_namespace: String,
            /// Empty: each object's health stands in `resources`.
            resource_health_source: String,
            /// Written by a hydrator.
            source_hydrator: Option<FreeForm>,
        }
    }

    /// Whether the cluster equals the sources.
    struct SyncStatus {
        required {
            /// `Synced`, `OutOfSync` or `Unknown`.
            status: SyncState,
        }
        optional {
            /// The revision of the single source that was compared.
            revision: String,
            /// The revision of each of several sources.
            revisions: Vec<String>,
            /// The spec that was compared.
            compared_to: Option<ComparedTo>,
        }
    }

    /// The parts of the spec that a comparison used.
    struct ComparedTo {
        required {
            /// The destination.
            destination: Destination,
        }
        optional {
            /// The single source.
            source: Option<ApplicationSource>,
            /// The sources, if there are several.
            sources: Vec<ApplicationSource>,
            /// The fields that were left out.
            ignore_differences: Vec<IgnoreDifferences>,
        }
    }

    /// Whether an object or an app works.
    struct Health {
        required {
            /// `Healthy`, `Suspended`, `Progressing`, `Missing`, `Degraded` or `Unknown`.
            status: HealthState,
        }
        optional {
            /// Why.
            message: String,
            /// When an app's status last changed.
            last_transition_time: Option<Time>,
        }
    }

    /// Something that is wrong with an app.
    struct Condition {
        required {
            /// The kind of problem. It ends in `Error` or `Warning`.
            r#type: String,
            /// The cause and the remedy.
            message: String,
        }
        optional {
            /// When it appeared.
            last_transition_time: Option<Time>,
        }
    }

    /// One object that the app declares or still owns.
    struct ResourceStatus {
        optional {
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
            /// Whether it is as declared. Hooks have none.
            status: Option<SyncState>,
            /// Its health, if its kind has one.
            health: Option<Health>,
            /// It is a hook.
            hook: bool,
            /// It is no longer declared.
            requires_pruning: bool,
            /// Deleting it waits for approval.
            requires_deletion_confirmation: bool,
            /// Its wave.
            sync_wave: i64,
        }
    }

    /// One full sync.
    struct HistoryEntry {
        required {
            /// Counts up from 0.
            id: i64,
            /// When it ended.
            deployed_at: Time,
        }
        optional {
            /// When it began.
            deploy_started_at: Option<Time>,
            /// The revision of the single source.
            revision: String,
            /// The revision of each of several sources.
            revisions: Vec<String>,
            /// The single source.
            source: Option<ApplicationSource>,
            /// The sources, if there are several.
            sources: Vec<ApplicationSource>,
            /// Who asked.
            initiated_by: Initiator,
        }
    }

    /// Images and addresses of an app's objects.
    struct Summary {
        optional {
            /// The container images.
            images: Vec<String>,
            /// The addresses at which the app is served.
            #[serde(rename = "externalURLs")]
            external_urls: Vec<String>,
            /// The app declares other Applications.
            is_app_of_apps: bool,
        }
    }
}

words! {
    /// Whether the cluster equals the sources.
    enum SyncState {
        /// It does.
        Synced,
        /// It does not.
        OutOfSync,
    } else { /** The comparison failed. */ Unknown }

    /// Whether something works. The order runs from best to worst.
    enum HealthState {
        /// It works.
        Healthy,
        /// It is paused on purpose.
        Suspended,
        /// It may come to work.
        Progressing,
        /// It does not exist.
        Missing,
        /// It failed.
        Degraded,
    } else { /** The check failed. */ Unknown }
}

impl Health {
    /// A health with its reason.
    pub fn new(status: HealthState, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), last_transition_time: None }
    }
}

impl ResourceStatus {
    /// The object that this entry is about.
    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.group, &self.kind, &self.namespace, &self.name)
    }
}
