//! Small manifests for the tests.

use bulkhead_sandbox::{Object, POD_OUTCOME};
use serde_json::{Value, json};

use crate::harness::merged;

pub fn config_map(name: &str, value: &str) -> Value {
    Object::config_map("", name).with(json!({"data": {"key": value}}))
}

pub fn secret(name: &str, string_data: Value) -> Value {
    Object::new("v1", "Secret", "", name).with(json!({"stringData": string_data}))
}

pub fn namespace(name: &str) -> Value {
    Object::namespace(name).with(json!({}))
}

/// `outcome` steers the stand-in node.
fn pod(name: &str, outcome: &str) -> Value {
    json!({
        "metadata": {"labels": {"app": name}, "annotations": {POD_OUTCOME: outcome}},
        "spec": {"containers": [{"name": "main", "image": "example.com/main:1"}]},
    })
}

pub fn deployment(name: &str, outcome: &str) -> Value {
    let spec = json!({"replicas": 1, "selector": {"matchLabels": {"app": name}}, "template": pod(name, outcome)});
    Object::deployment("", name).with(json!({"spec": spec}))
}

pub fn with_containers(workload: Value, containers: Value) -> Value {
    merged(workload, &json!({"spec": {"template": {"spec": {"containers": containers}}}}))
}

pub fn job(name: &str, outcome: &str) -> Value {
    let template = merged(pod(name, outcome), &json!({"spec": {"restartPolicy": "Never"}}));
    Object::new("batch/v1", "Job", "", name)
        .with(json!({"spec": {"backoffLimit": 0, "template": template}}))
}

/// A Job that runs as a hook of this type.
pub fn hook(name: &str, r#type: &str, outcome: &str) -> Value {
    annotated(job(name, outcome), "hook", r#type)
}

/// The CRD of the kind Widget in the group `GROUP.example.com`.
pub fn widget_crd(group: &str) -> Value {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let name = format!("widgets.{group}.example.com");
    Object::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &name).with(json!({"spec": {
        "group": format!("{group}.example.com"),
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
    }}))
}

pub fn widget(group: &str, name: &str) -> Value {
    Object::new(&format!("{group}.example.com/v1"), "Widget", "", name)
        .with(json!({"spec": {"size": 1}}))
}

/// `manifest` with the annotation `argocd.argoproj.io/KEY`.
pub fn annotated(manifest: Value, key: &str, value: &str) -> Value {
    merged(
        manifest,
        &json!({"metadata": {"annotations": {format!("argocd.argoproj.io/{key}"): value}}}),
    )
}

pub fn in_wave(manifest: Value, wave: i32) -> Value {
    annotated(manifest, "sync-wave", &wave.to_string())
}

pub fn in_namespace(manifest: Value, namespace: &str) -> Value {
    merged(manifest, &json!({"metadata": {"namespace": namespace}}))
}
