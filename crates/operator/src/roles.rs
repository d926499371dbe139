//! Makes the compiled RBAC in the cluster equal to what the projects allow.

use std::collections::BTreeMap;

use bulkhead_api::names::label;
use bulkhead_api::{Catalog, Meta, ObjectKey, api_version};
use bulkhead_cluster::{ApiError, Client, Request};
use bulkhead_policy::rbac::{self, Compiled, RBAC_GROUP};
use bulkhead_policy::{ClusterRef, Tenancy};
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::live::{Grant, LiveRbac, resource};
use crate::{COMPONENT, CONCURRENT_WRITES, Namespaces};

pub(crate) type Wanted = BTreeMap<ObjectKey, Grant>;
pub(crate) type Failures = BTreeMap<ObjectKey, ApiError>;

#[derive(Deserialize)]
struct Stored {
    metadata: Meta,
}

/// The RBAC of every project on the local cluster.
pub(crate) fn wanted(tenancy: &Tenancy, catalog: &Catalog, namespaces: &Namespaces) -> Wanted {
    let cluster = ClusterRef::local();
    let names = namespaces.keys().map(|&name| name.to_owned()).collect();
    let projects = tenancy.projects().filter(|_| tenancy.enables_cluster(&cluster));
    let objects = projects.flat_map(|project| rbac::compile(project, &cluster, catalog, &names));
    objects.map(|(key, compiled)| (key, grant(compiled, tenancy.control_namespace()))).collect()
}

fn grant(compiled: Compiled, control_namespace: &str) -> Grant {
    match compiled {
        Compiled::Role(rules) => Grant { rules: json!(rules), ..Grant::default() },
        Compiled::Binding { role, account } => Grant {
            role_ref: json!({"apiGroup": RBAC_GROUP, "kind": "ClusterRole", "name": role}),
            subjects: json!([
                {"kind": "ServiceAccount", "namespace": control_namespace, "name": account}
            ]),
            ..Grant::default()
        },
    }
}

/// Takes away first, then writes roles, then bindings, so that no moment combines the old kinds
/// with the new namespaces or the reverse.
pub(crate) async fn converge(
    client: &Client,
    live: &mut LiveRbac,
    wanted: &Wanted,
    namespaces: &Namespaces<'_>,
) -> Failures {
    let mut failures = Failures::new();
    let unwanted: Vec<_> = live.keys().filter(|key| !wanted.contains_key(key)).cloned().collect();
    let deletion = |key| async move { (delete(client, &key).await, key) };
    let deletions: Vec<_> = unwanted.into_iter().map(deletion).collect();
    let mut deletions = stream::iter(deletions).buffer_unordered(CONCURRENT_WRITES);
    while let Some((result, key)) = deletions.next().await {
        match result {
            Ok(()) => live.deleted(&key),
            Err(error) => {
                tracing::warn!(%key, %error, "cannot take away RBAC");
                failures.insert(key, error);
            }
        }
    }

    // A namespace that is being deleted takes no new object.
    let is_closed = |key: &ObjectKey| {
        namespaces.get(&*key.namespace).is_some_and(|it| it.deletion_timestamp.is_some())
    };
    let differing = wanted.iter().filter(|&(key, grant)| match live.get(key) {
        Some(known) => known != grant,
        None => !is_closed(key),
    });
    let (roles, bindings): (Vec<_>, Vec<_>) = differing.partition(|it| it.1.role_ref.is_null());
    let installation = &live.control_namespace.clone();
    for batch in [roles, bindings] {
        let mut writes = Vec::new();
        for (key, grant) in batch {
            // A role and its bindings share their name.
            if !failures.contains_key(&ObjectKey::new(RBAC_GROUP, "ClusterRole", "", &key.name)) {
                writes
                    .push(async move { (key, grant, put(client, installation, key, grant).await) });
            }
        }
        let mut writes = stream::iter(writes).buffer_unordered(CONCURRENT_WRITES);
        while let Some((key, grant, result)) = writes.next().await {
            match result {
                Ok(version) => live.written(key.clone(), grant.clone(), version),
                Err(error) => _ = failures.insert(key.clone(), error),
            }
        }
    }
    failures
}

async fn delete(client: &Client, key: &ObjectKey) -> Result<(), ApiError> {
    let request = Request::delete(&resource(&key.kind.kind), &key.namespace, &key.name, &json!({}));
    client.find::<IgnoredAny>(&request).await?;
    tracing::debug!(%key, "deleted");
    Ok(())
}

/// Returns the new `resourceVersion`. RBAC objects can be created by PUT, and unlike an apply a PUT
/// also removes what someone else has added.
async fn put(
    client: &Client,
    installation: &str,
    key: &ObjectKey,
    grant: &Grant,
) -> Result<String, ApiError> {
    let ObjectKey { kind, namespace, name } = key;
    let mut object = json!(grant);
    object["apiVersion"] = json!(api_version(RBAC_GROUP, "v1"));
    object["kind"] = json!(kind.kind);
    object["metadata"] = json!({"name": name, "labels": {label::INSTALLATION: installation}});
    let request = Request::replace(&resource(&kind.kind), namespace, name, &object);
    let request = request.manager(COMPONENT).metadata_only();
    let stored: Stored = match client.send(&request).await {
        // A binding to another role has taken the name, and a `roleRef` cannot change.
        Err(ApiError::Refused(refused))
            if refused.causes().iter().any(|it| it.field == "roleRef") =>
        {
            delete(client, key).await?;
            client.send(&request).await?
        }
        other => other?,
    };
    tracing::debug!(%key, "written");
    Ok(stored.metadata.resource_version)
}
