//! Takes word of a push to the controller, in this process or another.
//!
//! Between processes it goes through one ConfigMap. Each write replaces the last, and a watch
//! delivers every one of them, so any number of servers can write with no read and no conflict.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bulkhead_cluster::{Change, Client, Request, Resource, Scope, Watcher};
use bulkhead_policy::RepoUrl;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

const CONFIG_MAP: &str = "bulkhead-push-notices";
const MANAGER: &str = "bulkhead-server";
/// With the size of a batch, it bounds what strangers can make a server write.
const PAUSE: Duration = Duration::from_secs(1);
const MAX_BATCH_BYTES: usize = 32 << 10;

/// Where the server sends the repositories that it hears were pushed to.
pub struct Hints(Route);

enum Route {
    Direct(Box<dyn Fn(&RepoUrl) + Send + Sync>),
    Relayed { batch: Arc<Batch>, _writer: AbortOnDropHandle<()> },
}

impl Hints {
    /// To a controller in this process.
    pub fn direct(hint: impl Fn(&RepoUrl) + Send + Sync + 'static) -> Self {
        Self(Route::Direct(Box::new(hint)))
    }

    /// To the process that runs [`follow_relayed`].
    pub fn relayed(client: Client, control_namespace: String) -> Self {
        let batch = Arc::new(Batch::default());
        let writer = tokio::spawn(write(client, control_namespace, batch.clone()));
        Self(Route::Relayed { batch, _writer: AbortOnDropHandle::new(writer) })
    }

    /// Returns whether there was room for them.
    pub(crate) fn send(&self, urls: &BTreeSet<RepoUrl>) -> bool {
        match &self.0 {
            Route::Direct(hint) => urls.iter().for_each(hint),
            Route::Relayed { batch, .. } => return batch.add(urls),
        }
        true
    }
}

/// The URLs that wait for the next write.
#[derive(Default)]
struct Batch {
    urls: Mutex<BTreeSet<String>>,
    grown: Notify,
}

impl Batch {
    fn add(&self, urls: &BTreeSet<RepoUrl>) -> bool {
        let mut waiting = self.urls.lock();
        let has_room = waiting.iter().map(String::len).sum::<usize>() < MAX_BATCH_BYTES;
        if has_room {
            waiting.extend(urls.iter().map(|url| url.canonical().to_owned()));
            self.grown.notify_one();
        }
        has_room
    }

    async fn take(&self) -> Vec<String> {
        while self.urls.lock().is_empty() {
            self.grown.notified().await;
        }
        std::mem::take(&mut *self.urls.lock()).into_iter().collect()
    }
}

async fn write(client: Client, namespace: String, batch: Arc<Batch>) {
    loop {
        let repositories = batch.take().await.join("\n");
        let object = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": CONFIG_MAP},
            // A write that changes nothing would reach no watch.
            "data": {"repositories": repositories, "time": jiff::Timestamp::now()},
        });
        let request = Request::apply(&Resource::CONFIG_MAPS, &namespace, CONFIG_MAP, &object);
        let request = request.manager(MANAGER).metadata_only();
        while let Err(error) = client.send::<IgnoredAny>(&request).await {
            tracing::warn!(%error, "cannot pass a push on to the controller");
            if !error.is_transient() {
                break;
            }
            tokio::time::sleep(PAUSE).await;
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// Calls `hint` for each repository that a server in another process relays. It never ends.
pub async fn follow_relayed(client: Client, control_namespace: String, hint: impl Fn(&RepoUrl)) {
    let scope = Scope::all(Resource::CONFIG_MAPS).in_namespace(&control_namespace);
    let mut watcher = Watcher::new(&client, scope.named(CONFIG_MAP));
    loop {
        match watcher.next().await {
            Change::Applied(object) => {
                let object: Value = object.decode().unwrap_or_default();
                let lines = object["data"]["repositories"].as_str().unwrap_or_default().lines();
                lines.flat_map(RepoUrl::parse).for_each(|url| hint(&url));
            }
            Change::Failed(error) => tracing::warn!(%error, "cannot watch for relayed pushes"),
            Change::Deleted(_) | Change::Listed(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_batch_holds_each_repository_once_and_is_bounded() {
        let batch = Batch::default();
        let add = |url: &str| batch.add(&[RepoUrl::parse(url).unwrap()].into());
        assert!((0..5000).all(|_| add("https://me:password@example.com/Shop.git")));
        assert_eq!(batch.take().await, ["https://example.com/shop"]);

        assert!(!(0..5000).all(|index| add(&format!("https://example.com/{index}"))));
        assert!(batch.take().await.concat().len() < MAX_BATCH_BYTES + 100);
        assert!(add("https://example.com/next"));
    }
}
