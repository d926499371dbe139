//! What is followed of a Namespace.

use bulkhead_api::{StringMap, Time};
use serde::Deserialize;

/// A Namespace, narrowed so that only a change to these fields wakes its [`Mirror`](crate::Mirror).
#[derive(PartialEq, Deserialize)]
pub struct Namespace {
    /// Its metadata.
    pub metadata: NamespaceMeta,
}

/// The metadata of a [`Namespace`].
#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NamespaceMeta {
    /// Its labels.
    #[serde(default)]
    pub labels: StringMap,
    /// Set while Kubernetes empties it.
    pub deletion_timestamp: Option<Time>,
}
