//! Names that are stored in clusters. Changing one breaks what users have.

/// The API group of Application and AppProject.
pub const ARGO_GROUP: &str = "argoproj.io";
/// Their version.
pub const ARGO_VERSION: &str = "v1alpha1";
/// The project of an app that names none.
pub const DEFAULT_PROJECT: &str = "default";
/// The URL that stands for the cluster that Bulkhead runs against.
pub const LOCAL_SERVER: &str = "https://kubernetes.default.svc";
/// The name of that cluster.
pub const LOCAL_NAME: &str = "in-cluster";
/// The field manager of every write to a managed object.
pub const FIELD_MANAGER: &str = "argocd-controller";
/// The ConfigMaps that hold settings.
pub const SETTINGS_CONFIG_MAPS: [&str; 2] = ["argocd-cm", "argocd-cmd-params-cm"];

/// Label keys.
pub mod label {
    /// On managed objects and compiled RBAC: the control namespace of their installation.
    pub const INSTALLATION: &str = "bulkhead.dev/installation";
    /// On managed objects: a fixed hash of the owning app's name, from 0 to 255.
    pub const BUCKET: &str = "bulkhead.dev/bucket";
    /// The default label that names an object's app under label tracking.
    pub const INSTANCE: &str = "app.kubernetes.io/instance";
    /// On Secrets: whether one holds a repository, a credential template or a cluster.
    pub const SECRET_TYPE: &str = "argocd.argoproj.io/secret-type";
}

/// Annotation keys.
pub mod annotation {
    /// On managed objects: the owning app, and the object itself.
    pub const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
    /// On managed objects: the `installationID` setting.
    pub const INSTALLATION_ID: &str = "argocd.argoproj.io/installation-id";
    /// On manifests: sync options for this object.
    pub const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";
    /// On manifests: options of the comparison.
    pub const COMPARE_OPTIONS: &str = "argocd.argoproj.io/compare-options";
    /// On manifests: the wave.
    pub const SYNC_WAVE: &str = "argocd.argoproj.io/sync-wave";
    /// On manifests: when this hook runs.
    pub const HOOK: &str = "argocd.argoproj.io/hook";
    /// On hooks: when the hook's object is deleted.
    pub const HOOK_DELETE_POLICY: &str = "argocd.argoproj.io/hook-delete-policy";
    /// On hooks: the attempt of the sync that created this object.
    pub const HOOK_RUN: &str = "bulkhead.dev/hook-run";
    /// On hook Jobs: their own `ttlSecondsAfterFinished`, until their outcome is recorded.
    pub const HOOK_TTL: &str = "bulkhead.dev/hook-ttl";
    /// On apps: a field manager whose fields a sync takes over.
    pub const MIGRATION_MANAGER: &str = "argocd.argoproj.io/client-side-apply-migration-manager";
    /// On apps: tells one request for a refresh from the next.
    pub const REFRESH_TIMESTAMP: &str = "argocd.argoproj.io/refresh-timestamp";
    /// On managed objects: `true` keeps the object's health out of the app's.
    pub const IGNORE_HEALTH: &str = "argocd.argoproj.io/ignore-healthcheck";
    /// On apps: `normal` or `hard` asks for a fetch and a comparison.
    pub const REFRESH: &str = "argocd.argoproj.io/refresh";
    /// On apps: `true` makes the controller leave the app alone.
    pub const SKIP_RECONCILE: &str = "argocd.argoproj.io/skip-reconcile";
    /// On apps: a time. It approves the deletions that were waiting then.
    pub const DELETION_APPROVED: &str = "argocd.argoproj.io/deletion-approved";
    /// On apps: `true` stops automatic syncs.
    pub const PAUSED: &str = "bulkhead.dev/paused";
    /// On apps: the apps that must be Synced and Healthy before this one syncs.
    pub const DEPENDS_ON: &str = "bulkhead.dev/depends-on";
    /// On projects: globs for the other projects whose apps may depend on this one's.
    pub const ALLOW_DEPENDANTS: &str = "bulkhead.dev/allow-dependants";
    /// On projects: `true` lets apps outside the control namespace sync inline manifests.
    pub const ALLOW_INLINE_MANIFESTS: &str = "bulkhead.dev/allow-inline-manifests";
    /// On projects: `true` lets their apps' Roles grant what the project denies.
    pub const ALLOW_ROLE_ESCALATION: &str = "bulkhead.dev/allow-role-escalation";
    /// What kubectl's client-side apply last sent. It can hold a Secret's values.
    pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
}

/// Finalizers.
pub mod finalizer {
    /// On apps: delete the objects too. On projects: stay until the last app is gone.
    pub const RESOURCES: &str = "resources-finalizer.argocd.argoproj.io";
    /// On apps: PreDelete hooks have yet to run.
    pub const PRE_DELETE: &str = "pre-delete-finalizer.argocd.argoproj.io";
    /// On apps: PostDelete hooks have yet to run.
    pub const POST_DELETE: &str = "post-delete-finalizer.argocd.argoproj.io";
    /// On hooks that Argo CD made: the outcome has yet to be recorded.
    pub const HOOK: &str = "argocd.argoproj.io/hook-finalizer";
}
