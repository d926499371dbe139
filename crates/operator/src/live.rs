//! The compiled RBAC that is in the cluster, known from watches and from our own writes.

use std::collections::{BTreeMap, BTreeSet};

use bulkhead_api::ObjectKey;
use bulkhead_api::names::label;
use bulkhead_cluster::{Change, Client, Named, Resource, Scope, Watcher, is_newer};
use bulkhead_policy::rbac::{RBAC_GROUP, name_prefix};
use futures::FutureExt;
use futures::stream::{self, BoxStream, StreamExt};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const KINDS: [&str; 3] = ["ClusterRole", "ClusterRoleBinding", "RoleBinding"];

/// Where objects of a compiled kind are written.
pub(crate) fn resource(kind: &str) -> Resource {
    match kind {
        "ClusterRole" => Resource::CLUSTER_ROLES,
        "ClusterRoleBinding" => Resource::CLUSTER_ROLE_BINDINGS,
        _ => Resource::ROLE_BINDINGS,
    }
}

/// Every field through which a role or binding grants something. Those it lacks are null.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Grant {
    #[serde(skip_serializing_if = "Value::is_null")]
    pub rules: Value,
    #[serde(skip_serializing)]
    pub aggregation_rule: Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub role_ref: Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub subjects: Value,
}

struct Seen {
    version: String,
    grant: Grant,
}

/// One installation's compiled RBAC.
pub(crate) struct LiveRbac {
    pub control_namespace: String,
    objects: BTreeMap<ObjectKey, Seen>,
    changes: BoxStream<'static, (&'static str, Change)>,
}

impl LiveRbac {
    /// Returns once each kind has been listed.
    pub async fn start(client: &Client, control_namespace: &str) -> Self {
        // Roles that apps deploy carry the first label too, but they also have a bucket.
        let selector = format!("{}={control_namespace},!{}", label::INSTALLATION, label::BUCKET);
        let changes = stream::select_all(KINDS.map(|kind| {
            let watcher = Watcher::new(client, Scope::all(resource(kind)).labelled(&selector));
            let next = move |mut watcher: Watcher| async move {
                Some(((kind, watcher.next().await), watcher))
            };
            stream::unfold(watcher, next).boxed()
        }));
        let mut live = Self {
            control_namespace: control_namespace.into(),
            objects: BTreeMap::new(),
            changes: changes.boxed(),
        };
        let mut unlisted = BTreeSet::from(KINDS);
        while !unlisted.is_empty()
            && let Some((kind, change)) = live.changes.next().await
        {
            if matches!(change, Change::Listed(_)) {
                unlisted.remove(kind);
            }
            live.absorb(kind, change);
        }
        live
    }

    /// Waits for a change that is not the echo of our own write. Cancelling it loses none.
    pub async fn changed(&mut self) {
        while let Some((kind, change)) = self.changes.next().await {
            if self.absorb(kind, change) {
                break;
            }
        }
        while let Some((kind, change)) = self.changes.next().now_or_never().flatten() {
            self.absorb(kind, change);
        }
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&Grant> {
        self.objects.get(key).map(|seen| &seen.grant)
    }

    pub fn keys(&self) -> impl Iterator<Item = &ObjectKey> {
        self.objects.keys()
    }

    /// Records what was sent, not what came back, so that an admission webhook which edits it
    /// does not start an endless exchange.
    pub fn written(&mut self, key: ObjectKey, grant: Grant, version: String) {
        self.objects.insert(key, Seen { version, grant });
    }

    pub fn deleted(&mut self, key: &ObjectKey) {
        self.objects.remove(key);
    }

    /// Returns whether it told us something new.
    fn absorb(&mut self, kind: &str, change: Change) -> bool {
        let key_of = |id: &Named| ObjectKey::new(RBAC_GROUP, kind, &id.namespace, &id.name);
        let is_news = |id: &Named, version: &str| {
            id.name.starts_with(&name_prefix(&self.control_namespace))
                && self.objects.get(&key_of(id)).is_none_or(|seen| is_newer(version, &seen.version))
        };
        match change {
            Change::Applied(object) if is_news(&object.id, &object.version) => {
                let (key, grant) = (key_of(&object.id), object.decode().unwrap_or_default());
                let differs = self.get(&key) != Some(&grant);
                self.written(key, grant, object.version);
                differs
            }
            Change::Deleted(object) if is_news(&object.id, &object.version) => {
                self.objects.remove(&key_of(&object.id)).is_some()
            }
            Change::Applied(_) | Change::Deleted(_) => false,
            Change::Listed(listing) => {
                let before = self.objects.len();
                self.objects.retain(|key, seen| {
                    let id = Named { namespace: key.namespace.clone(), name: key.name.clone() };
                    key.kind.kind != kind
                        || listing.present.contains(&id)
                        || is_newer(&seen.version, &listing.version)
                });
                self.objects.len() != before
            }
            Change::Failed(error) => {
                tracing::warn!(kind, %error, "watch failed");
                false
            }
        }
    }
}
