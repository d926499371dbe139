//! Keeps each Application's objects equal to its sources.
//!
//! Each app has a `worker` that sleeps until something concerns it and then makes a `pass`. The
//! decisions are made in `bulkhead_policy` and `bulkhead_plan`; this crate gathers the facts for
//! them and carries them out. Every request about an app's objects goes through `objects`.

mod comparison;
mod deletion;
mod dependencies;
mod directory;
mod events;
mod examine;
mod live;
mod objects;
mod pass;
mod reconcile;
mod record;
mod status;
mod survey;
mod sync;
mod target;
mod worker;
mod world;

use std::sync::Arc;

use bulkhead_api::{AppId, Settings};
use bulkhead_cluster::{Change, Client, Cluster, Followed, Resource, Scope, Watcher};
use bulkhead_fair::Turns;
use bulkhead_source::Sources;
use futures::StreamExt;
use tokio::sync::broadcast::error::RecvError;
use tokio::task::JoinSet;

use crate::directory::Directory;
use crate::events::Events;
use crate::survey::Surveys;
use crate::world::World;

/// How many apps talk to the API server at once, and how many may while some of those are stuck.
const TURNS: (usize, usize) = (8, 64);
/// The same for apps that look at a new commit. One commit can wake thousands.
const HINTS: (usize, usize) = (32, 256);
/// How many requests one app makes at once.
const REQUESTS_PER_APP: usize = 8;

/// What all workers use.
struct Shared {
    /// Acts under the controller's own name, so never on a managed object.
    client: Client,
    world: Followed<World>,
    directory: Arc<Directory>,
    sources: Sources,
    events: Events,
    surveys: Surveys,
    turns: Turns,
    hints: Turns,
}

/// Runs until the future is dropped, which is safe at any moment.
pub async fn run(cluster: Cluster, settings: Followed<Settings>, sources: Sources) {
    let directory = Arc::new(Directory::default());
    let mut changes = sources.changes();
    let turns = Turns::new(TURNS.0, TURNS.1);
    let shared = Arc::new(Shared {
        world: World::follow(&cluster, settings, &directory, &sources).await,
        events: Events::new(cluster.client.clone(), turns.clone()),
        client: cluster.client,
        directory,
        sources,
        surveys: Surveys::default(),
        turns,
        hints: Turns::new(HINTS.0, HINTS.1),
    });
    let follow_sources = async {
        loop {
            match changes.recv().await {
                Ok(repository) => shared.directory.repository_moved(Some(&repository)),
                Err(RecvError::Lagged(_)) => shared.directory.repository_moved(None),
                Err(RecvError::Closed) => return,
            }
        }
    };
    tokio::join!(follow_applications(&shared), follow_sources);
}

async fn follow_applications(shared: &Arc<Shared>) {
    let mut watcher = Watcher::new(&shared.client, Scope::all(Resource::APPLICATIONS));
    let (mut workers, mut new, mut is_listed) = (JoinSet::new(), Vec::new(), false);
    loop {
        match watcher.next().await {
            Change::Applied(object) => new.extend(shared.directory.receive(&object)),
            Change::Deleted(object) => {
                shared
                    .directory
                    .remove(&AppId { namespace: object.id.namespace, name: object.id.name });
            }
            Change::Listed(listing) => {
                shared.directory.keep_only(&listing.present);
                if !std::mem::replace(&mut is_listed, true) {
                    tracing::info!(
                        applications = listing.present.len(),
                        "the controller is running"
                    );
                }
            }
            Change::Failed(error) if error.is_not_found() => {
                tracing::warn!(
                    "the cluster has no Application CRD; apply `bulkhead install render --crds-only`"
                );
            }
            Change::Failed(error) => tracing::warn!(%error, "cannot watch Applications"),
        }
        // Until the list is whole, an object's owner could be taken for gone.
        if is_listed {
            for slot in new.drain(..) {
                workers.spawn(worker::run(shared.clone(), slot));
            }
        }
        while workers.try_join_next().is_some() {}
    }
}

/// Does `work` for each number below `count`, a few at a time. The outputs are in order.
async fn together<F: Future>(count: usize, work: impl Fn(usize) -> F) -> Vec<F::Output> {
    futures::stream::iter(0..count).map(work).buffered(REQUESTS_PER_APP).collect().await
}
