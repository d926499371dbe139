//! Records Events behind the work that changes the cluster.

use std::sync::Arc;

use bulkhead_api::{Application, Meta};
use bulkhead_cluster::{Client, Note};
use bulkhead_fair::{Priority, Turns};
use tokio::sync::Semaphore;

/// Events are a courtesy, so those beyond this many waiting ones are dropped.
const MOST_WAITING: usize = 10_000;

pub(crate) struct Events {
    client: Client,
    turns: Turns,
    room: Arc<Semaphore>,
}

impl Events {
    pub fn new(client: Client, turns: Turns) -> Self {
        Self { client, turns, room: Arc::new(Semaphore::new(MOST_WAITING)) }
    }

    pub fn record(&self, app: &Application, note: Note) {
        let Ok(place) = self.room.clone().try_acquire_owned() else { return };
        let Meta { namespace, name, uid, .. } = app.metadata.clone();
        let (client, turns, project) =
            (self.client.clone(), self.turns.clone(), app.spec.project_name().to_owned());
        tokio::spawn(async move {
            let _turn = (turns.take(&project, Priority::Background).await, place);
            let about = Meta { namespace, name, uid, ..Meta::default() };
            Box::pin(client.record("bulkhead-controller", "Application", &about, &note)).await;
        });
    }
}
