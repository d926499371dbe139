//! Argo CD's features, and what Bulkhead does with each.
//!
//! The table drives the conditions about unsupported features, and `docs/compatibility.md`.

use bulkhead_api::{Application, Settings};

use self::Place::{AppAnnotation, Field, ManifestAnnotation, Option as SyncOption, Setting};
use self::Support::{Honoured, Needless, Reported};
use crate::Options;
use crate::report::{Problem, condition};

/// Where a feature is written.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Field,
    Option,
    AppAnnotation,
    ManifestAnnotation,
    Setting,
}

/// What Bulkhead does with a feature.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Support {
    Honoured,
    /// It is not read, and nothing is lost by that.
    Needless,
    /// It is not honoured, and whoever uses it is told.
    Reported,
}

/// The place, the names, the support and a remark. A name that ends in `*` is a prefix.
type Feature = (Place, &'static [&'static str], Support, &'static str);

#[rustfmt::skip]
const FEATURES: &[Feature] = &[
    (Field, &["spec.project", "spec.source", "spec.sources", "spec.ignoreDifferences", "spec.revisionHistoryLimit", "spec.info"], Honoured, ""),
    (Field, &["spec.destination"], Honoured, "The local cluster. Any other gives an `InvalidSpecError`"),
    (Field, &["spec.syncPolicy.automated", "spec.syncPolicy.retry", "spec.syncPolicy.managedNamespaceMetadata"], Honoured, ""),
    (Field, &["spec.sourceHydrator"], Reported, "The app is refused with an `InvalidSpecError`"),
    (Field, &["operation.sync", "operation.retry"], Honoured, "`manifests` only in the control namespace, unless the project opts in"),
    (Field, &["metadata.finalizers"], Honoured, "`resources-finalizer`, `pre-delete-finalizer` and `post-delete-finalizer`"),
    (SyncOption, &["Prune", "Delete", "PruneLast", "PrunePropagationPolicy", "Validate", "SkipDryRunOnMissingResource"], Honoured, ""),
    (SyncOption, &["Replace", "Force"], Honoured, "A Namespace or CRD is never deleted to be made again"),
    (SyncOption, &["CreateNamespace", "RespectIgnoreDifferences", "ClientSideApplyMigration"], Honoured, ""),
    (SyncOption, &["ApplyOutOfSyncOnly"], Honoured, "Objects that are in sync are never written. With the option, waves do not wait for them either"),
    (SyncOption, &["ServerSideApply=true", "FailOnSharedResource=true"], Needless, "Always so"),
    (SyncOption, &["ServerSideApply=false"], Reported, "Bulkhead applies on the server, and writes plainly what the server cannot apply"),
    (SyncOption, &["FailOnSharedResource=false"], Reported, "The first owner always keeps an object"),
    (AppAnnotation, &["argocd.argoproj.io/refresh", "argocd.argoproj.io/skip-reconcile", "argocd.argoproj.io/deletion-approved"], Honoured, ""),
    (AppAnnotation, &["argocd.argoproj.io/client-side-apply-migration-manager"], Honoured, ""),
    (AppAnnotation, &["argocd.argoproj.io/manifest-generate-paths"], Needless, "Bulkhead knows which files each render read"),
    (AppAnnotation, &["argocd.argoproj.io/compare-options"], Needless, "The API server's dry run decides what differs, with mutating webhooks"),
    (AppAnnotation, &["argocd.argoproj.io/hydrate"], Reported, "Bulkhead has no hydrator"),
    (AppAnnotation, &["notifications.argoproj.io/subscri*"], Reported, "Bulkhead sends no notifications"),
    (ManifestAnnotation, &["argocd.argoproj.io/sync-wave", "argocd.argoproj.io/hook", "argocd.argoproj.io/hook-delete-policy"], Honoured, ""),
    (ManifestAnnotation, &["argocd.argoproj.io/sync-options", "argocd.argoproj.io/compare-options"], Honoured, ""),
    (ManifestAnnotation, &["argocd.argoproj.io/ignore-healthcheck", "argocd.argoproj.io/ignore-restart-policy"], Honoured, ""),
    (ManifestAnnotation, &["link.argocd.argoproj.io/*", "argocd.argoproj.io/ignore-default-links"], Honoured, "In `status.summary.externalURLs`"),
    (ManifestAnnotation, &["helm.sh/hook", "helm.sh/hook-weight", "helm.sh/hook-delete-policy", "helm.sh/resource-policy"], Honoured, "Test and rollback hooks never run, as in Argo CD"),
    (ManifestAnnotation, &["argocd.argoproj.io/ignore-resource-updates"], Needless, "An update costs nothing unless it changes health or a declared field"),
    (Setting, &["application.namespaces", "cluster.inClusterEnabled", "globalProjects"], Honoured, ""),
    (Setting, &["application.resourceTrackingMethod", "application.instanceLabelKey", "installationID"], Honoured, ""),
    (Setting, &["timeout.reconciliation", "timeout.reconciliation.jitter", "controller.sync.timeout.seconds"], Honoured, ""),
    (Setting, &["resource.exclusions", "resource.inclusions", "resource.customizations", "resource.customizations.health.*", "resource.customizations.ignoreDifferences.*"], Honoured, ""),
    (Setting, &["application.sync.impersonation.*", "controller.diff.server.side", "controller.resource.health.persist", "resource.respectRBAC"], Needless, "Always on"),
    (Setting, &["resource.compareoptions", "resource.customizations.knownTypeFields.*"], Needless, "Status and aggregated rules are never compared, and the API server knows each field's type"),
    (Setting, &["resource.ignoreResourceUpdatesEnabled", "resource.customizations.ignoreResourceUpdates.*"], Needless, "As for the annotation"),
    (Setting, &["resource.customizations.useOpenLibs.*"], Needless, "Scripts always have `string`, `table` and `math`"),
    (Setting, &["controller.status.processors", "controller.operation.processors", "controller.k8s.*", "controller.repo.server.*"], Needless, "There is one process, which bounds its own concurrency"),
    (Setting, &["server.webhook.*", "webhook.refresh.jitter*"], Needless, "A push starts one fetch, and only the apps that it changes do any work"),
    (Setting, &["server.tls.maxversion", "server.tls.ciphers"], Reported, "The server offers TLS 1.2 and 1.3 with a fixed set of strong ciphers"),
    (Setting, &["controller.self.heal.*"], Reported, "An app heals at once 20 times in a row, then twice a minute"),
    (Setting, &["controller.sync.wave.delay.seconds"], Reported, "Waves wait on health, not on a timer"),
    (Setting, &["controller.repo.error.grace.period.seconds"], Reported, "A repository's error shows at once"),
    (Setting, &["ignore.normalizer.jq.timeout"], Reported, "A jq path is bounded by its number of steps"),
    (Setting, &["resource.includeEventLabelKeys", "resource.excludeEventLabelKeys"], Reported, "Events carry no labels"),
];

/// The sentence for `name`, if it is a feature that is reported.
fn complaint(place: Place, name: &str) -> Option<String> {
    let is_it = |known: &&str| {
        known
            .strip_suffix('*')
            .map_or(known.eq_ignore_ascii_case(name), |prefix| name.starts_with(prefix))
    };
    let mut reported =
        FEATURES.iter().filter(|feature| (feature.0, feature.2) == (place, Reported));
    reported
        .find(|feature| feature.1.iter().any(is_it))
        .map(|feature| format!("{name} is not honoured. {}", feature.3))
}

/// Takes a sync option into `options`. Returns what its writer should be told.
pub(crate) fn read_option(options: &mut Options, entry: &str) -> Option<String> {
    if options.set(entry) {
        complaint(SyncOption, entry.trim())
    } else {
        Some(format!("the sync option {entry:?} is unknown"))
    }
}

/// What the app and its last operation ask for and do not get.
pub fn problems(app: &Application) -> Vec<Problem> {
    let asked = app.status.operation_state.iter().filter_map(|state| {
        state.operation.sync.as_ref().filter(|_| !state.operation.initiated_by.automated)
    });
    let entries = app.spec.sync_options().iter().chain(asked.flat_map(|sync| &sync.sync_options));
    let options = entries.filter_map(|entry| read_option(&mut Options::default(), entry));
    let annotations =
        app.metadata.annotations.keys().filter_map(|key| complaint(AppAnnotation, key));
    options.chain(annotations).map(|message| (condition::UNSUPPORTED, message)).collect()
}

/// The settings that are set and not honoured.
pub fn setting_problems(settings: &Settings) -> Vec<String> {
    settings.data.keys().filter_map(|key| complaint(Setting, key)).collect()
}

#[cfg(test)]
mod tests {
    use std::fmt::Write;

    use serde_json::json;

    use super::*;

    const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/compatibility.md");
    const MARKER: &str =
        "<!-- The rest is written by `BULKHEAD_BLESS=1 cargo test -p bulkhead-plan support`. -->\n";

    #[test]
    fn the_docs_page_shows_the_table() {
        let mut tables = String::new();
        for features in FEATURES.chunk_by(|one, other| one.0 == other.0) {
            let title = match features[0].0 {
                Field => "Fields of an Application",
                SyncOption => "Sync options",
                AppAnnotation => "Annotations on an Application",
                ManifestAnnotation => "Annotations in manifests",
                Setting => "Settings",
            };
            write!(tables, "\n### {title}\n\n| Name | Support | Remark |\n|---|---|---|\n")
                .unwrap();
            for (_, names, support, remark) in features {
                writeln!(tables, "| `{}` | {support:?} | {remark} |", names.join("`, `")).unwrap();
            }
        }
        let page = std::fs::read_to_string(PAGE).unwrap();
        let (introduction, shown) = page.split_once(MARKER).unwrap();
        if std::env::var_os("BULKHEAD_BLESS").is_some() {
            return std::fs::write(PAGE, format!("{introduction}{MARKER}{tables}")).unwrap();
        }
        assert_eq!(shown, tables);
    }

    #[test]
    fn only_what_is_not_honoured_is_reported() {
        let annotations = json!({"notifications.argoproj.io/subscribe.on-sync.slack": "a", "argocd.argoproj.io/manifest-generate-paths": "."});
        let options =
            ["ServerSideApply=true", "ServerSideApply=False", "Prune=false", "Purge=true"];
        let app = json!({"metadata": {"annotations": annotations}, "spec": {"syncPolicy": {"syncOptions": options}}});
        let messages: Vec<String> = problems(&serde_json::from_value(app).unwrap())
            .into_iter()
            .map(|(_, message)| message)
            .collect();
        assert_eq!(messages.len(), 3, "{messages:?}");
        for (message, name) in
            messages.iter().zip(["ServerSideApply=False", "Purge", "notifications"])
        {
            assert!(message.contains(name), "{message}");
        }
    }
}
