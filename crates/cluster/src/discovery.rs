//! Keeps the catalog of kinds current by watching CRDs and APIServices.

use std::collections::HashSet;
use std::time::Duration;

use bulkhead_api::{Catalog, GroupKind, KindInfo, Meta};
use serde::Deserialize;

use crate::mirror::publish;
use crate::{ApiError, Client, Followed, Mirror, Request, Resource, Scope};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
/// Discovery trails a CRD by a moment, so each change is followed by several reads.
const PAUSES_MS: [u64; 9] = [15, 30, 60, 250, 1000, 2000, 4000, 8000, 16000];
/// The reads beyond this many are made only while discovery still lags.
const ALWAYS_READ: usize = 4;

#[derive(Deserialize)]
struct Groups {
    items: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    metadata: Meta,
    #[serde(default)]
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    version: String,
    freshness: String,
    resources: Vec<Served>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Served {
    resource: String,
    response_kind: Option<ResponseKind>,
    scope: String,
    verbs: Option<Vec<String>>,
    subresources: Vec<Subresource>,
}

#[derive(Deserialize)]
struct ResponseKind {
    kind: String,
}

#[derive(Deserialize)]
struct Subresource {
    subresource: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ServerVersion {
    git_version: String,
}

#[derive(PartialEq, Deserialize)]
struct Versioned {
    metadata: ResourceVersion,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResourceVersion {
    resource_version: String,
}

pub(crate) async fn follow(client: &Client) -> Result<Followed<Catalog>, ApiError> {
    // The one request that fails fast, so that a wrong address or credential is an error.
    let version: ServerVersion = client.send(&Request::document("/version", "*/*")).await?;
    let mirror =
        |resource| Mirror::<Versioned>::start(client, Scope::all(resource).metadata_only());
    let (mut crds, mut services) =
        tokio::join!(mirror(Resource::CRDS), mirror(Resource::API_SERVICES));
    let empty = Catalog { server_version: version.git_version, ..Catalog::default() };
    let first = read(client, &empty).await?;
    let client = client.clone();
    let mut reads = if lags(&first, &crds) { 0 } else { PAUSES_MS.len() };
    Ok(Followed::spawn(first, |sender| async move {
        loop {
            let pause = PAUSES_MS.get(reads).copied();
            if reads == 0 {
                // Not interrupted, so that a stream of changes cannot put off every read.
                tokio::time::sleep(Duration::from_millis(PAUSES_MS[0])).await;
            } else {
                tokio::select! {
                    () = crds.changed() => { reads = 0; continue }
                    () = services.changed() => { reads = 0; continue }
                    () = tokio::time::sleep(Duration::from_millis(pause.unwrap_or(0))), if pause.is_some() => {}
                }
            }
            let previous = sender.borrow().clone();
            match read(&client, &previous).await {
                Ok(catalog) => {
                    let settled = reads + 1 >= ALWAYS_READ && !lags(&catalog, &crds);
                    reads = if settled { PAUSES_MS.len() } else { reads + 1 };
                    publish(&sender, catalog);
                }
                Err(error) => {
                    tracing::warn!(%error, "discovery failed");
                    reads = (reads + 1).min(PAUSES_MS.len() - 1);
                }
            }
        }
    }))
}

/// Whether some CRD, which is named `PLURAL.GROUP`, is not in `catalog` yet.
fn lags(catalog: &Catalog, crds: &Mirror<Versioned>) -> bool {
    let served: HashSet<(&str, &str)> =
        catalog.kinds.iter().map(|(kind, info)| (&*info.plural, &*kind.group)).collect();
    crds.current().keys().filter_map(|id| id.name.split_once('.')).any(|crd| !served.contains(&crd))
}

async fn read(client: &Client, previous: &Catalog) -> Result<Catalog, ApiError> {
    let [core, named] = ["/api", "/apis"].map(|path| Request::document(path, AGGREGATED));
    let (core, named) =
        tokio::try_join!(client.send::<Groups>(&core), client.send::<Groups>(&named))?;
    Ok(to_catalog(core.items.into_iter().chain(named.items), previous))
}

fn to_catalog(groups: impl Iterator<Item = Group>, previous: &Catalog) -> Catalog {
    let mut catalog =
        Catalog { server_version: previous.server_version.clone(), ..Catalog::default() };
    for Group { metadata: Meta { name: group, .. }, versions } in groups {
        for version in versions {
            if version.freshness == "Stale" {
                catalog.stale_groups.insert(group.clone());
            }
            for served in version.resources {
                let Some(response) = served.response_kind else { continue };
                let kind = GroupKind::new(&group, &response.kind);
                let info = catalog.kinds.entry(kind).or_insert_with(|| KindInfo {
                    plural: served.resource,
                    namespaced: served.scope == "Namespaced",
                    verbs: served.verbs.unwrap_or_default(),
                    subresources: served.subresources.into_iter().map(|s| s.subresource).collect(),
                    versions: Vec::new(),
                });
                info.versions.push(version.version.clone());
            }
        }
    }
    // An aggregated API that is down has not lost its kinds.
    for (kind, info) in &previous.kinds {
        if catalog.stale_groups.contains(&kind.group) {
            catalog.kinds.entry(kind.clone()).or_insert_with(|| info.clone());
        }
    }
    catalog
}
