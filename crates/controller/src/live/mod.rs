//! A record of each object that carries this installation's label, kept current by watches.

mod store;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bulkhead_api::{AppId, Catalog, GroupKind, KindInfo, ObjectKey, api_version};
use bulkhead_cluster::{ApiError, Change, Client, Resource, Scope, Watcher};
use bulkhead_plan::Live;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::store::Record;
use self::store::Store;
use crate::directory::Directory;
use crate::world::Rulebook;

/// How long apps wait for a kind's first list before they report it.
const PATIENCE: Duration = Duration::from_secs(10);
/// A watch that worked is reported only after this many refusals in a row.
const TOLERATED_REFUSALS: u32 = 3;

/// Why the objects of a kind are not known.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum WatchError {
    #[error("its kind cannot be watched: {0}")]
    Refused(ApiError),
    #[error(
        "the API server has not listed its kind within {PATIENCE:?}; a conversion webhook or an aggregated API may be down"
    )]
    Slow,
}

pub(crate) struct LiveCache {
    client: Client,
    reducer: Arc<Reducer>,
    /// By kind, then by namespace. The empty namespace stands for all.
    watches: Mutex<HashMap<GroupKind, HashMap<String, Watch>>>,
}

struct Watch {
    resource: Resource,
    /// `None` until the first list ends.
    outcome: watch::Receiver<Option<Result<(), ApiError>>>,
    deadline: Instant,
    _task: AbortOnDropHandle<()>,
}

/// The part of the cache that the watch tasks hold.
struct Reducer {
    rulebook: Arc<Rulebook>,
    store: Store,
    directory: Arc<Directory>,
}

impl LiveCache {
    /// Watches each kind that has labelled objects, so that those which no app declares or lists
    /// any more are still found.
    pub async fn start(
        client: &Client,
        rulebook: Arc<Rulebook>,
        directory: &Arc<Directory>,
        catalog: &Catalog,
    ) -> Arc<Self> {
        let reducer = Reducer {
            rulebook,
            store: Store::new(directory.clone()),
            directory: directory.clone(),
        };
        let cache = Arc::new(Self {
            client: client.clone(),
            reducer: Arc::new(reducer),
            watches: Mutex::default(),
        });
        // These two inherit a Service's labels, and change all the time.
        let is_copy = |kind: &GroupKind| {
            kind.is("", "Endpoints") || kind.is("discovery.k8s.io", "EndpointSlice")
        };
        let kinds = catalog.kinds.iter().filter(|(kind, info)| {
            info.supports("watch") && !is_copy(kind) && !cache.reducer.rulebook.excludes(kind)
        });
        let probes: Vec<_> = kinds
            .map(|(kind, info)| tokio::spawn(cache.clone().probe(kind.clone(), info.clone())))
            .collect();
        // A kind that is slow to answer joins later.
        let _ = tokio::time::timeout(PATIENCE / 5, futures::future::join_all(probes)).await;
        cache
    }

    async fn probe(self: Arc<Self>, kind: GroupKind, info: KindInfo) {
        if self.scope(&kind, &info).metadata_only().any(&self.client).await.unwrap_or(false) {
            let _ = self.watch(&kind, &info, "").await;
        }
    }

    fn scope(&self, kind: &GroupKind, info: &KindInfo) -> Scope {
        Scope::all(preferred(kind, info)).labelled(&self.reducer.rulebook.tracking.selector())
    }

    /// Returns once the cache covers `kind` in `namespace`.
    pub async fn cover(
        &self,
        kind: &GroupKind,
        info: &KindInfo,
        namespace: &str,
    ) -> Result<(), WatchError> {
        match self.watch(kind, info, "").await {
            Err(WatchError::Refused(error)) if error.is_forbidden() && !namespace.is_empty() => {
                self.watch(kind, info, namespace).await
            }
            outcome => outcome,
        }
    }

    async fn watch(
        &self,
        kind: &GroupKind,
        info: &KindInfo,
        namespace: &str,
    ) -> Result<(), WatchError> {
        let (mut outcome, deadline) = {
            let mut watches = self.watches.lock();
            let watch = watches
                .entry(kind.clone())
                .or_default()
                .entry(namespace.to_owned())
                .or_insert_with(|| {
                    let (sender, outcome) = watch::channel(None);
                    let watcher =
                        Watcher::new(&self.client, self.scope(kind, info).in_namespace(namespace));
                    let subject = Subject {
                        kind: kind.clone(),
                        version: info.preferred_version().into(),
                        namespace: namespace.into(),
                    };
                    let deadline = Instant::now() + PATIENCE;
                    let task = tokio::spawn(
                        self.reducer.clone().follow(subject, watcher, sender, deadline),
                    );
                    Watch {
                        resource: preferred(kind, info),
                        outcome,
                        deadline,
                        _task: AbortOnDropHandle::new(task),
                    }
                });
            (watch.outcome.clone(), watch.deadline)
        };
        let outcome = timeout_at(deadline, outcome.wait_for(Option::is_some)).await;
        let outcome = outcome.ok().and_then(|outcome| outcome.ok()?.clone());
        outcome.ok_or(WatchError::Slow)?.map_err(WatchError::Refused)
    }

    /// Forgets the kinds that are no longer served as they were watched.
    pub fn fit(&self, catalog: &Catalog) {
        self.watches.lock().retain(|kind, watches| {
            let served = catalog.kinds.get(kind).map(|info| preferred(kind, info));
            let fits = watches.values().all(|watch| Some(&watch.resource) == served.as_ref());
            if !fits {
                self.reducer.store.forget(kind);
            }
            fits
        });
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Record> {
        self.reducer.store.get(key)
    }

    pub fn owned_by(&self, app: &AppId) -> Vec<(ObjectKey, Record)> {
        self.reducer.store.owned_by(app)
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<Live>> {
        self.reducer.store.in_namespace(namespace)
    }

    /// Reduces an object, which must be in its kind's preferred version.
    pub async fn reduce(&self, key: &ObjectKey, object: Value) -> Record {
        self.reducer.reduce(key, object).await
    }

    /// Takes in an answer of the API server, so that a pass need not wait for the watch.
    pub fn offer(&self, key: &ObjectKey, record: Record) {
        self.reducer.store.offer(key, record);
    }

    /// Takes in that an object had lost its label at `version`.
    pub fn withdraw(&self, key: &ObjectKey, version: &str) {
        self.reducer.store.withdraw(key, version);
    }

    /// Notes that the deletion of an object was accepted.
    pub fn mark_terminating(&self, key: &ObjectKey, uid: &str) {
        self.reducer.store.mark_terminating(key, uid);
    }
}

/// What one watch covers.
struct Subject {
    kind: GroupKind,
    version: String,
    namespace: String,
}

impl Reducer {
    async fn reduce(&self, key: &ObjectKey, object: Value) -> Record {
        let version = object["metadata"]["resourceVersion"].as_str().unwrap_or_default().into();
        let (health, object) = if self.rulebook.assessor.runs_script(&key.kind) {
            let (rulebook, kind) = (self.rulebook.clone(), key.kind.clone());
            let assessed = tokio::task::spawn_blocking(move || {
                (rulebook.assessor.assess(&kind, &object), object)
            });
            assessed.await.expect("a health check does not panic")
        } else {
            (self.rulebook.assessor.assess(&key.kind, &object), object)
        };
        Record { version, live: Arc::new(Live::new(key, object, &self.rulebook.tracking, health)) }
    }

    async fn follow(
        self: Arc<Self>,
        subject: Subject,
        mut watcher: Watcher,
        outcome: watch::Sender<Option<Result<(), ApiError>>>,
        deadline: Instant,
    ) {
        let Subject { kind, version, namespace } = subject;
        let key_of = |id: bulkhead_cluster::Named| ObjectKey {
            kind: kind.clone(),
            namespace: id.namespace,
            name: id.name,
        };
        let mut refusals = 0;
        loop {
            let new = match watcher.next().await {
                Change::Applied(raw) => {
                    let key = key_of(raw.id.clone());
                    if self.store.is_behind(&key, &raw.version)
                        && let Ok(mut object) = raw.decode::<Value>()
                    {
                        object["apiVersion"] = api_version(&kind.group, &version).into();
                        object["kind"] = kind.kind.as_str().into();
                        self.store.put(&key, self.reduce(&key, object).await);
                    }
                    continue;
                }
                Change::Deleted(raw) => {
                    self.store.delete(&key_of(raw.id), &namespace, &raw.version);
                    continue;
                }
                Change::Listed(listing) => {
                    self.store.complete(&kind, &namespace, &listing);
                    refusals = 0;
                    Ok(())
                }
                Change::Failed(error) => {
                    tracing::debug!(%kind, %error, "a watch failed");
                    // When the whole API server is away, no app has anything to report.
                    refusals += u32::from(!matches!(error, ApiError::Unreachable(_)));
                    if matches!(*outcome.borrow(), Some(Ok(()))) && refusals < TOLERATED_REFUSALS {
                        continue;
                    }
                    Err(error)
                }
            };
            let works = new.is_ok();
            let worked = outcome.send_replace(Some(new)).map(|old| old.is_ok());
            if worked.map_or(Instant::now() > deadline, |worked| worked != works) {
                self.directory.wake_all();
            }
        }
    }
}

/// The resource of `kind` in the version that is watched.
pub(crate) fn preferred(kind: &GroupKind, info: &KindInfo) -> Resource {
    Resource::new(&kind.group, info.preferred_version(), &info.plural)
}
