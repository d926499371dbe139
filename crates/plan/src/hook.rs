//! What makes a hook's manifest the object of one run.

use bulkhead_api::names::{annotation, finalizer};
use bulkhead_api::{AppId, GroupKind, HookType, ObjectKey, OperationState, Time};
use serde_json::{Value, json};

use crate::DesiredObject;
use crate::operation::Versions;
use crate::patch::merge;

/// A finished Job stays this long unless its outcome is recorded sooner. A finalizer would do the
/// same, but would block its namespace's deletion once the app's RBAC there is gone.
const HELD_SECONDS: u64 = 86_400;
const TTL: &str = "ttlSecondsAfterFinished";

/// The longest name of a Job, since its Pods carry it in a label.
const LONGEST_HOOK_NAME: usize = 63;

/// One attempt of a sync, or one deletion.
#[derive(Clone, Debug)]
pub struct Run {
    /// The app, whose runs must differ from those of others at the same commit and second.
    pub app: AppId,
    /// The revision of the first source.
    pub revision: String,
    /// When the operation or the deletion began.
    pub started_at: Time,
    /// How many attempts came before this one.
    pub retries: i64,
}

impl Run {
    /// The current attempt of an operation that syncs to `versions`.
    pub fn of(app: &AppId, state: &OperationState, versions: &Versions) -> Self {
        let revision = versions.revisions.first().cloned().unwrap_or_default();
        Self {
            app: app.clone(),
            revision,
            started_at: state.started_at,
            retries: state.retry_count,
        }
    }

    /// The object that `hook` becomes in `phase`.
    pub fn key(&self, hook: &DesiredObject, phase: HookType) -> ObjectKey {
        let name = if hook.generates_name {
            hook_name(&hook.key.name, &self.id(phase))
        } else {
            hook.key.name.clone()
        };
        ObjectKey { name, ..hook.key.clone() }
    }

    /// Ends the generated names of the hooks of `phase`, and marks their objects.
    pub fn id(&self, phase: HookType) -> String {
        let digest = self.revision.rsplit(':').next().unwrap_or_default();
        let short: String = digest.chars().filter(char::is_ascii_alphanumeric).take(7).collect();
        let retry = if self.retries > 0 { format!("-{}", self.retries) } else { String::new() };
        let app = crate::tracking::stable_hash(&self.app.to_string()) >> 12;
        let id = format!("{short}-{phase}-{}{retry}-{app:05x}", self.started_at.0.as_second());
        id.trim_start_matches('-').to_lowercase()
    }
}

fn hook_name(prefix: &str, suffix: &str) -> String {
    let room = LONGEST_HOOK_NAME.saturating_sub(suffix.len());
    if prefix.len() <= room {
        return format!("{prefix}{suffix}");
    }
    // Two long prefixes may differ only in the part that is cut.
    let tag = format!("{:08x}-", crate::tracking::stable_hash(prefix));
    format!(
        "{}{tag}{suffix}",
        &prefix[..prefix.floor_char_boundary(room.saturating_sub(tag.len()))]
    )
}

/// Whether an object of this kind runs once, so that only a new one runs again.
pub fn runs_once(kind: &GroupKind) -> bool {
    kind.is("batch", "Job") || kind.is("", "Pod") || kind.is("argoproj.io", "Workflow")
}

/// Makes `manifest` the object `name` of the run `id`.
pub fn stamp(manifest: &mut Value, name: &str, id: &str) {
    merge(
        manifest,
        &json!({"metadata": {"name": name, "generateName": null, "annotations": {annotation::HOOK_RUN: id}}}),
    );
    let ttl = manifest["spec"][TTL]
        .as_u64()
        .filter(|ttl| *ttl < HELD_SECONDS && manifest["kind"] == "Job");
    if let Some(ttl) = ttl {
        merge(
            manifest,
            &json!({"metadata": {"annotations": {annotation::HOOK_TTL: ttl.to_string()}}, "spec": {TTL: HELD_SECONDS}}),
        );
    }
}

/// The patch that lets a hook's object go, if something holds it.
pub fn release(live: &Value) -> Option<Value> {
    let metadata = &live["metadata"];
    if let Some(ttl) = metadata["annotations"][annotation::HOOK_TTL]
        .as_str()
        .and_then(|ttl| ttl.parse::<u64>().ok())
    {
        return Some(
            json!({"metadata": {"annotations": {annotation::HOOK_TTL: null}}, "spec": {TTL: ttl}}),
        );
    }
    let finalizers = metadata["finalizers"].as_array()?;
    let others: Vec<&Value> = finalizers.iter().filter(|name| *name != finalizer::HOOK).collect();
    (others.len() < finalizers.len()).then(|| json!({"metadata": {"finalizers": others}}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_hook_names_fit_and_stay_apart() {
        let [one, other] = ["a-", "b-"]
            .map(|end| hook_name(&("x".repeat(60) + end), "1234567-presync-1800000000"));
        assert_eq!((one.len(), other.len()), (63, 63));
        assert_ne!(one, other);
    }

    #[test]
    fn a_job_gets_its_own_lifetime_back() {
        let mut job = json!({"kind": "Job", "metadata": {"generateName": "a-"}, "spec": {TTL: 0}});
        stamp(&mut job, "a-1", "1");
        assert_eq!(job["spec"][TTL], HELD_SECONDS);
        let patch = release(&job).unwrap();
        merge(&mut job, &patch);
        assert_eq!((&job["spec"][TTL], release(&job)), (&json!(0), None));
    }

    #[test]
    fn a_run_is_fit_for_a_name_and_differs_between_apps() {
        let id = |name: &str| {
            let app = AppId { namespace: "team".into(), name: name.into() };
            Run { app, revision: "1.2.0+B".into(), started_at: Time::default(), retries: 0 }
                .id(HookType::Sync)
        };
        assert!(id("a").starts_with("120b-sync-0-"), "{}", id("a"));
        assert_ne!(id("a"), id("b"));
    }
}
