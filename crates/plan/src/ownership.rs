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

/// Whether all that we own, we own by server-side apply.
pub fn is_all_applied(live: &Value) -> bool {
    !entries(live).any(|entry| is_plain(&entry, None))
}

/// A merge patch that makes our fields count as applied by us alone, unless they do. Without it,
/// server-side apply would not remove them when they leave the manifest.
pub fn migration(live: &Value, predecessor: Option<&str>) -> Option<Value> {
    sole_ownership(live, owned(live, predecessor), predecessor)
}

/// A merge patch that takes back the declared fields which someone edited, and leaves their
/// values. `predicted` is the answer to a dry run of the unchanged manifest.
pub fn reclaim(live: &Value, predicted: &Value) -> Option<Value> {
    let mut ours = owned(live, None);
    ours.add(&owned(predicted, None).within(live));
    sole_ownership(live, ours, None)
}

fn sole_ownership(live: &Value, ours: FieldSet, predecessor: Option<&str>) -> Option<Value> {
    let is_ours = |entry: &Entry| is_applied(entry) || is_plain(entry, predecessor);
    let own = entries(live).find(is_applied).or_else(|| entries(live).find(is_ours))?;
    let mut is_needed = entries(live).any(|entry| is_plain(&entry, predecessor));
    let mut managed = Vec::new();
    for entry in entries(live).filter(|entry| !is_ours(entry)) {
        let theirs = FieldSet::of(live, |other| std::ptr::eq(other.json, entry.json));
        // A scaler keeps `replicas`, so that dropping it from the manifest hands it over.
        let is_comparable = entry.subresource.is_empty() && entry.api_version == own.api_version;
        let rest = if is_comparable { theirs.without(&ours) } else { theirs.clone() };
        let mut kept = entry.json.clone();
        if rest != theirs {
            is_needed = true;
            kept["fieldsV1"] = rest.into_json();
        }
        managed.push(kept);
    }
    managed.push(json!({
        "manager": FIELD_MANAGER,
        "operation": "Apply",
        "apiVersion": own.api_version,
        "fieldsType": "FieldsV1",
        "fieldsV1": ours.into_json(),
    }));
    is_needed.then(|| json!({"metadata": {"managedFields": managed}}))
}

/// A merge patch for a change of update strategy. The old strategy's defaults have no owner, so
/// server-side apply would leave them, and the API server refuses them beside the new one.
pub fn strategy_change(key: &ObjectKey, desired: &Value, live: &Value) -> Option<Value> {
    ["strategy", "updateStrategy"].into_iter().filter(|_| key.kind.group == "apps").find_map(
        |field| {
            let (wanted, found) = (&desired["spec"][field], &live["spec"][field]);
            let leaves_rolling = wanted["type"].is_string()
                && wanted["type"] != "RollingUpdate"
                && wanted["type"] != found["type"];
            (leaves_rolling
                && found["rollingUpdate"].is_object()
                && wanted["rollingUpdate"].is_null())
            .then(|| json!({"spec": {field: {"type": wanted["type"], "rollingUpdate": null}}}))
        },
    )
}

/// Keeps the key by which Argo Rollouts aims a Service at one version. A selector is applied as a
/// whole, and without the key it would send traffic to every version.
pub fn keep_rollout_selector(key: &ObjectKey, live: &Value, desired: &mut Value) {
    const HASH: &str = "rollouts-pod-template-hash";
    let selector = desired.pointer_mut("/spec/selector").and_then(Value::as_object_mut);
    if let Some((selector, hash)) =
        selector.zip(live["spec"]["selector"].get(HASH)).filter(|_| key.kind.is("", "Service"))
    {
        selector.entry(HASH).or_insert_with(|| hash.clone());
    }
}

/// A merge patch that makes `live` as `desired` says and removes what we own and no longer declare.
/// It serves manifests that server-side apply refuses.
pub fn plain_patch(key: &ObjectKey, desired: &Value, live: &Value) -> Value {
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
    for field in ["strategy", "updateStrategy"]
        .into_iter()
        .filter(|_| strategy_change(key, desired, live).is_some())
    {
        if let Some(strategy) = patch["spec"].get_mut(field).and_then(Value::as_object_mut) {
            strategy.insert("rollingUpdate".into(), Value::Null);
        }
    }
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
        let patch = plain_patch(
            &ObjectKey::new("apps", "Deployment", "a", "b"),
            &json!({"metadata": {}, "spec": {"replicas": 3}}),
            &live,
        );
        crate::patch::merge(&mut live, &patch);
        assert_eq!(live["spec"], json!({"replicas": 3, "revisionHistoryLimit": 10}));
        assert_eq!(live["metadata"]["annotations"], json!({"theirs": "x"}));
    }
}
