//! Brings manifests and live objects into one shape.

use bulkhead_api::names::{annotation, label};
use bulkhead_api::{GroupKind, ObjectKey};
use serde_json::Value;

use crate::secret::{self, SecretError};

/// Metadata that the API server sets. Exported manifests often carry it.
const SERVER_METADATA: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Whether the API server holds this kind in Go structs, which have defaults and no nulls.
pub(crate) fn is_built_in(kind: &GroupKind) -> bool {
    const GROUPS: [&str; 8] = [
        "admissionregistration.k8s.io",
        "apiregistration.k8s.io",
        "flowcontrol.apiserver.k8s.io",
        "networking.k8s.io",
        "node.k8s.io",
        "rbac.authorization.k8s.io",
        "scheduling.k8s.io",
        "storage.k8s.io",
    ];
    // A CRD's group must contain a dot.
    !kind.group.contains('.') || GROUPS.contains(&kind.group.as_str())
}

/// Makes a manifest what is sent for `key`. Its `metadata` must be a map.
pub(crate) fn manifest(object: &mut Value, key: &ObjectKey) -> Result<(), SecretError> {
    remove(object, &["status"]);
    remove(&mut object["metadata"], &SERVER_METADATA);
    remove_annotation(object, annotation::LAST_APPLIED);
    object["metadata"]["namespace"] = (!key.namespace.is_empty()).then_some(&*key.namespace).into();
    if key.kind.is_secret() {
        secret::encode(object)?;
    }
    for field in ["labels", "annotations", "data"] {
        let parent = if field == "data" { &mut *object } else { &mut object["metadata"] };
        let is_text_map = field != "data" || key.kind.is("", "ConfigMap");
        let entries = parent.get_mut(field).and_then(Value::as_object_mut).filter(|_| is_text_map);
        // `key:` with nothing after it is an empty string to kubectl, not an absent key.
        entries
            .into_iter()
            .flatten()
            .filter(|(_, v)| v.is_null())
            .for_each(|(_, v)| *v = "".into());
    }
    drop_nulls(if is_built_in(&key.kind) { &mut *object } else { &mut object["metadata"] });
    // The control plane fills an aggregated role's rules; applying `rules: []` would fight it.
    if key.kind.is("rbac.authorization.k8s.io", "ClusterRole")
        && object["aggregationRule"].is_object()
    {
        remove(object, &["rules"]);
    }
    Ok(())
}

/// Reduces an object to what a comparison looks at.
pub(crate) fn comparable(mut object: Value) -> Value {
    remove(&mut object, &["apiVersion", "kind", "status"]);
    remove_annotation(&mut object, annotation::LAST_APPLIED);
    let Some(metadata) = object.get_mut("metadata") else { return object };
    remove(metadata, &SERVER_METADATA);
    remove(metadata, &["name", "namespace", "generateName"]);
    if let Some(labels) = metadata.get_mut("labels") {
        remove(labels, &[label::INSTALLATION, label::BUCKET, "kubernetes.io/metadata.name"]);
    }
    for map in ["labels", "annotations"] {
        remove_if_empty(metadata, map);
    }
    remove_if_empty(&mut object, "metadata");
    object
}

pub(crate) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|_, value| !value.is_null());
            map.values_mut().for_each(drop_nulls);
        }
        Value::Array(list) => list.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

pub(crate) fn remove_annotation(object: &mut Value, key: &str) {
    if let Some(annotations) = object.get_mut("metadata").and_then(|m| m.get_mut("annotations")) {
        remove(annotations, &[key]);
    }
}

fn remove(map: &mut Value, keys: &[&str]) {
    if let Some(map) = map.as_object_mut() {
        keys.iter().for_each(|key| drop(map.remove(*key)));
    }
}

fn remove_if_empty(map: &mut Value, key: &str) {
    if map[key].as_object().is_none_or(serde_json::Map::is_empty) {
        remove(map, &[key]);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn sent(key: &ObjectKey, mut object: Value) -> Value {
        manifest(&mut object, key).unwrap();
        object
    }

    #[test]
    fn an_exported_object_is_sent_like_a_clean_one() {
        let exported = json!({
            "metadata": {"name": "a", "uid": "1", "resourceVersion": "9", "labels": {"flag": null}},
            "data": {"empty": null},
            "immutable": null,
            "status": {},
        });
        assert_eq!(
            sent(&ObjectKey::new("", "ConfigMap", "shop", "a"), exported),
            json!({"metadata": {"name": "a", "namespace": "shop", "labels": {"flag": ""}}, "data": {"empty": ""}})
        );
    }

    #[test]
    fn a_custom_resource_keeps_its_nulls() {
        let object = json!({"metadata": {"name": "a", "namespace": "x"}, "spec": {"values": null}});
        assert_eq!(
            sent(&ObjectKey::new("example.com", "Release", "", "a"), object),
            json!({"metadata": {"name": "a"}, "spec": {"values": null}})
        );
    }
}
