//! The kinds that a cluster serves, as its discovery lists them.

use std::collections::{BTreeMap, BTreeSet};

use crate::GroupKind;

/// The kinds that a cluster serves.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    /// The API server's version, such as `v1.34.3`.
    pub server_version: String,
    /// Each kind that is served.
    pub kinds: BTreeMap<GroupKind, KindInfo>,
    /// Groups whose discovery failed: their kinds may exist though they are not listed.
    pub stale_groups: BTreeSet<String>,
}

/// How a cluster serves one kind.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KindInfo {
    /// The resource's name in URLs and RBAC, such as `deployments`.
    pub plural: String,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// The served versions, the preferred one first.
    pub versions: Vec<String>,
    /// What can be done with it, such as `watch`.
    pub verbs: Vec<String>,
    /// Such as `status` or `scale`.
    pub subresources: Vec<String>,
}

impl KindInfo {
    /// Whether the kind takes this verb.
    pub fn supports(&self, verb: &str) -> bool {
        self.verbs.iter().any(|known| known == verb)
    }

    /// The version that the API server prefers.
    pub fn preferred_version(&self) -> &str {
        self.versions.first().map_or("", String::as_str)
    }
}
