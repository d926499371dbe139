//! The fields of a live object that are ours, and the writes that depend on knowing them.

use bulkhead_api::ObjectKey;
use bulkhead_api::names::{FIELD_MANAGER, annotation};
use bulkhead_fields::{Entry, FieldSet, Node, entries};
use serde_json::{Value, json};

use crate::{normalize, secret};

/// The manager of kubectl's client-side apply.
pub const KUBECTL_MANAGER: &str = "kubectl-client-side-apply";

fn is_applied(entry: &Entry) -> bool {
    entry.manager == FIELD_MANAGER && entry.applied && entry.subresource.is_empty()
}

/// A plain write by us, by Argo CD's client-side apply, or by the manager that we succeed.
fn is_plain(entry: &Entry, predecessor: Option<&str>) -> bool {
    let is_ours = entry.manager == FIELD_MANAGER || Some(entry.manager) == predecessor;
    is_ours && !entry.applied && entry.subresource.is_empty()
}

fn owned(live: &Value, predecessor: Option<&str>) -> FieldSet {
    let mut owned = FieldSet::of(live, is_applied);
    let plain = FieldSet::of(live, |entry| is_plain(entry, predecessor));
    // A plain write also comes to own every default. Only what its manifest had is really ours.
    owned.add(&last_applied(live).map(|manifest| plain.within(&manifest)).unwrap_or(plain));
    owned
}

fn last_applied(live: &Value) -> Option<Value> {
    let text = live["metadata"]["annotations"][annotation::LAST_APPLIED].as_str()?;
    let mut manifest: Value = serde_json::from_str(text).ok()?;
    manifest.get_mut("metadata")?.as_object_mut()?;
    if manifest["kind"] == "Secret" {
        secret::encode(&mut manifest).ok()?;
    }
    // Counted as ours, so that the next write removes it.
    crate::patch::merge(
        &mut manifest,
        &json!({"metadata": {"annotations": {annotation::LAST_APPLIED: ""}}}),
    );
    Some(manifest)
}

/// The live values of the fields that we own, in comparable form. `None` if our ownership is
/// recorded in the shape of another API version.
pub(crate) fn owned_values(live: &Value) -> Option<Value> {
    let mut ours = entries(live).filter(|entry| is_applied(entry) || is_plain(entry, None));
    let same_shape = ours.all(|entry| live["apiVersion"] == entry.api_version);
    same_shape.then(|| normalize::comparable(owned(live, None).project(live)))
}

/// Whether we, or Argo CD under the same name, ever wrote `live`.
pub fn was_written_by_us(live: &Value) -> bool {
    entries(live).any(|entry| entry.manager == FIELD_MANAGER)
}

/// A merge patch that makes fields from plain writes count as applied, if there are any. Without
/// it, server-side apply would not remove them when they leave the manifest.
pub fn migration(live: &Value, predecessor: Option<&str>) -> Option<Value> {
    let plain = entries(live).find(|entry| is_plain(entry, predecessor))?;
    let api_version = entries(live).find(is_applied).unwrap_or(plain).api_version;
    let others = entries(live).filter(|entry| !is_applied(entry) && !is_plain(entry, predecessor));
    let mut managed: Vec<Value> = others.map(|entry| entry.json.clone()).collect();
    managed.push(json!({
        "manager": FIELD_MANAGER,
        "operation": "Apply",
        "apiVersion": api_version,
        "fieldsType": "FieldsV1",
        "fieldsV1": owned(live, predecessor).into_json(),
    }));
    let version = &live["metadata"]["resourceVersion"];
    Some(json!({"metadata": {"managedFields": managed, "resourceVersion": version}}))
}

/// A merge patch that makes `live` as `desired` says and removes what we own and no longer declare.
/// It serves manifests that server-side apply refuses.
pub fn plain_patch(desired: &Value, live: &Value) -> Value {
    fn remove_undeclared(owned: Node, patch: &mut Value) {
        let Some(patch) = patch.as_object_mut() else { return };
        for (name, below) in owned.fields() {
            let is_shared_map = matches!(name, "labels" | "annotations");
            let absent = if is_shared_map { json!({}) } else { Value::Null };
            remove_undeclared(below, patch.entry(name).or_insert(absent));
        }
    }
    let mut patch = desired.clone();
    remove_undeclared(owned(live, None).root(), &mut patch);
    patch
}

/// Lets a pause that someone put on a child Application outlast its parent's syncs.
pub fn keep_pause(key: &ObjectKey, live: &Value, desired: &mut Value, replacing: bool) {
    let is_paused = |app: &Value| app["metadata"]["annotations"][annotation::PAUSED] == "true";
    if !key.kind.is_application() || !is_paused(live) || is_paused(desired) {
        return;
    }
    if is_paused(&FieldSet::of(live, is_applied).project(live)) {
        return;
    }
    if replacing {
        crate::patch::merge(
            desired,
            &json!({"metadata": {"annotations": {annotation::PAUSED: "true"}}}),
        );
    } else {
        normalize::remove_annotation(desired, annotation::PAUSED);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn applied_by_argo() -> Value {
        let manifest = json!({"metadata": {}, "spec": {"replicas": 2, "paused": true}});
        json!({
            "apiVersion": "apps/v1",
            "metadata": {
                "resourceVersion": "5",
                "annotations": {annotation::LAST_APPLIED: manifest.to_string(), "theirs": "x"},
                "managedFields": [
                    {"manager": "other", "operation": "Update", "apiVersion": "apps/v1"},
                    {"manager": FIELD_MANAGER, "operation": "Update", "apiVersion": "apps/v1", "fieldsV1": {
                        "f:metadata": {"f:annotations": {format!("f:{}", annotation::LAST_APPLIED): {}}},
                        "f:spec": {"f:replicas": {}, "f:paused": {}, "f:revisionHistoryLimit": {}},
                    }},
                ],
            },
            "spec": {"replicas": 2, "paused": true, "revisionHistoryLimit": 10},
        })
    }

    #[test]
    fn defaults_from_a_client_side_apply_are_not_ours() {
        let expected = json!({"spec": {"replicas": 2, "paused": true}});
        assert_eq!(owned_values(&applied_by_argo()), Some(expected));
    }

    #[test]
    fn a_migration_keeps_others_entries_and_is_needed_once() {
        let mut live = applied_by_argo();
        let before = owned_values(&live);
        let patch = migration(&live, None).unwrap();
        crate::patch::merge(&mut live, &patch);
        assert_eq!(
            entries(&live).map(|e| (e.manager, e.applied)).collect::<Vec<_>>(),
            [("other", false), (FIELD_MANAGER, true)]
        );
        assert_eq!(owned_values(&live), before);
        assert_eq!(migration(&live, None), None);
    }

    #[test]
    fn a_plain_patch_removes_only_what_was_ours() {
        let mut live = applied_by_argo();
        let patch = plain_patch(&json!({"metadata": {}, "spec": {"replicas": 3}}), &live);
        crate::patch::merge(&mut live, &patch);
        assert_eq!(live["spec"], json!({"replicas": 3, "revisionHistoryLimit": 10}));
        assert_eq!(live["metadata"]["annotations"], json!({"theirs": "x"}));
    }
}
