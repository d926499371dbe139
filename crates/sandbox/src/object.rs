//! Names an object of the cluster.

use std::fmt;

use serde_json::{Value, json};

/// Names one object. The namespace of a cluster-scoped one is empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Object {
    /// Such as `v1` or `apps/v1`.
    pub api_version: String,
    /// Such as `Deployment`.
    pub kind: String,
    /// The namespace.
    pub namespace: String,
    /// The name.
    pub name: String,
}

impl Object {
    /// Names an object of any kind.
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    /// Names the object that a manifest describes.
    pub fn of(manifest: &Value) -> Self {
        let text = |pointer| manifest.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let (namespace, name) = (text("/metadata/namespace"), text("/metadata/name"));
        Self::new(text("/apiVersion"), text("/kind"), namespace, name)
    }

    /// Names an Application.
    pub fn application(namespace: &str, name: &str) -> Self {
        Self::new("argoproj.io/v1alpha1", "Application", namespace, name)
    }

    /// Names an AppProject.
    pub fn project(namespace: &str, name: &str) -> Self {
        Self::new("argoproj.io/v1alpha1", "AppProject", namespace, name)
    }

    /// Names a ConfigMap.
    pub fn config_map(namespace: &str, name: &str) -> Self {
        Self::new("v1", "ConfigMap", namespace, name)
    }

    /// Names a Deployment.
    pub fn deployment(namespace: &str, name: &str) -> Self {
        Self::new("apps/v1", "Deployment", namespace, name)
    }

    /// Names a Namespace.
    pub fn namespace(name: &str) -> Self {
        Self::new("v1", "Namespace", "", name)
    }

    /// A manifest of this object with the given fields.
    pub fn with(&self, mut fields: Value) -> Value {
        fields["apiVersion"] = json!(self.api_version);
        fields["kind"] = json!(self.kind);
        fields["metadata"]["name"] = json!(self.name);
        if !self.namespace.is_empty() {
            fields["metadata"]["namespace"] = json!(self.namespace);
        }
        fields
    }
}

impl fmt::Display for Object {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(out, "{} {}{slash}{}", self.kind, self.namespace, self.name)
    }
}
