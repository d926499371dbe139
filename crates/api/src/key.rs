//! What tells one Kubernetes object from another.

use std::fmt;

use crate::names::ARGO_GROUP;

/// A kind in its API group, whatever the version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupKind {
    /// Empty for the core group.
    pub group: String,
    /// Such as `Deployment`.
    pub kind: String,
}

impl GroupKind {
    /// The kind `kind` in `group`.
    pub fn new(group: &str, kind: &str) -> Self {
        Self { group: group.to_owned(), kind: kind.to_owned() }
    }

    /// Whether this is `kind` in `group`.
    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.kind == kind && self.group == group
    }

    /// Whether this is the core Namespace.
    pub fn is_namespace(&self) -> bool {
        self.is("", "Namespace")
    }

    /// Whether this is the core Secret.
    pub fn is_secret(&self) -> bool {
        self.is("", "Secret")
    }

    /// Whether this is CustomResourceDefinition.
    pub fn is_crd(&self) -> bool {
        self.is("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    /// Whether deleting an object of this kind deletes others: a Namespace or a CRD.
    pub fn is_foundation(&self) -> bool {
        self.is_namespace() || self.is_crd()
    }

    /// Whether this is Application.
    pub fn is_application(&self) -> bool {
        self.is(ARGO_GROUP, "Application")
    }
}

impl fmt::Display for GroupKind {
    /// `apps/Deployment`, or `Service` in the core group.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.group.is_empty() {
            write!(f, "{}/", self.group)?;
        }
        f.write_str(&self.kind)
    }
}

/// One object in a cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    /// Its group and kind.
    pub kind: GroupKind,
    /// Empty if, and only if, the kind is cluster-scoped.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

impl ObjectKey {
    /// The key with these parts.
    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            kind: GroupKind::new(group, kind),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    /// The key of the Namespace called `name`.
    pub fn of_namespace(name: &str) -> Self {
        Self::new("", "Namespace", "", name)
    }
}

impl fmt::Display for ObjectKey {
    /// `apps/Deployment shop/cart`, or `Namespace shop`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.kind)?;
        if !self.namespace.is_empty() {
            write!(f, "{}/", self.namespace)?;
        }
        f.write_str(&self.name)
    }
}

/// Splits an `apiVersion` into its group and version.
pub fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

/// The `apiVersion` of `version` in `group`.
pub fn api_version(group: &str, version: &str) -> String {
    if group.is_empty() { version.to_owned() } else { format!("{group}/{version}") }
}
