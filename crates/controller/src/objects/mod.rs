//! The only way to an app's objects: each request passes the gate and uses the app's identity.

mod failure;
mod removal;
mod sharing;
mod write;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bulkhead_api::names::{annotation, label};
use bulkhead_api::{AppId, Application, KindInfo, ObjectKey, api_version};
use bulkhead_cluster::{ApiError, Client, Request, Resource};
use bulkhead_ignore::Rules;
use bulkhead_plan::compare::Verdict;
use bulkhead_plan::precheck::Objection;
use bulkhead_plan::{Fingerprint, Live, Owner, Propagation, Tracking};
use bulkhead_policy::Admitted;
use parking_lot::Mutex;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

pub(crate) use self::failure::Failure;
pub(crate) use self::removal::Removal;
pub(crate) use self::sharing::Claim;
pub(crate) use self::write::{Mode, Write};
use crate::Shared;
use crate::directory::Standing;
use crate::record::OWN_MANAGER;
use crate::target::Loader;
use crate::worker::Memory;
use crate::world::World;

/// After a project, namespace or CRD changes, compiled RBAC and the API server follow within this.
const SETTLING: Duration = Duration::from_secs(5);
/// The longest that one request waits for them, however often things change.
const LONGEST_SETTLING: Duration = Duration::from_secs(30);

/// What an app has learned about its objects, kept from pass to pass.
#[derive(Default)]
pub(crate) struct Learned {
    /// By the fingerprint of an object's key and manifest.
    pub verdicts: HashMap<Fingerprint, Verdict>,
    /// What a GET found of objects that the watches do not see.
    pub unwatched: HashMap<ObjectKey, Option<Arc<Live>>>,
    /// Why server-side apply refuses an object's manifest.
    pub unfit: HashMap<ObjectKey, String>,
    /// The tasks of the running attempt that have passed their dry run.
    pub checked: HashSet<Fingerprint>,
    /// Takes an unknown object for absent. Its dry run finds out if it is not.
    pub assumes_absence: bool,
    /// Any difference is drift, and the app does not heal it.
    pub keeps_drift: bool,
    /// When the app last wrote a Namespace or a CRD.
    pub founded_at: Option<Instant>,
    /// When the app last wrote an object that awaits its first status.
    pub silent_since: Option<Instant>,
    /// The search for objects that Argo CD deployed has been made.
    pub has_swept: bool,
}

/// One app's access to its objects, for one pass.
pub(crate) struct Objects {
    pub shared: Arc<Shared>,
    pub world: Arc<World>,
    pub standing: Arc<Standing>,
    pub rules: Arc<Rules>,
    pub learned: Arc<Mutex<Learned>>,
    client: Client,
    /// The field manager whose fields the app asks to take over.
    predecessor: Option<String>,
}

/// What is known of an object without asking.
pub(crate) enum Presence {
    Present(Arc<Live>),
    Absent,
    Unsure,
}

/// An object as the API server gave it.
pub(crate) struct Fetched {
    pub object: Value,
    pub live: Arc<Live>,
    /// Whether `live` is of the same `resourceVersion` as `object`.
    pub is_current: bool,
}

impl Objects {
    pub fn new(
        shared: &Arc<Shared>,
        world: Arc<World>,
        standing: Arc<Standing>,
        app: &Application,
        memory: &Memory,
    ) -> Self {
        Self {
            client: shared.client.impersonating(standing.admitted.identity().user()),
            predecessor: app.metadata.annotation(annotation::MIGRATION_MANAGER).map(Into::into),
            rules: memory
                .rules
                .as_ref()
                .and_then(|known| known.rules.clone().ok())
                .unwrap_or_default(),
            learned: memory.learned.clone(),
            shared: shared.clone(),
            world,
            standing,
        }
    }

    pub fn admitted(&self) -> &Admitted {
        &self.standing.admitted
    }

    pub fn app(&self) -> &AppId {
        self.admitted().app()
    }

    /// Makes requests as the app.
    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn loader(&self) -> Loader<'_> {
        Loader { sources: &self.shared.sources, world: &self.world, admitted: self.admitted() }
    }

    pub fn tracking(&self) -> &Tracking {
        &self.world.rulebook.tracking
    }

    pub fn owns(&self, live: &Live) -> bool {
        matches!(&live.owner, Owner::App(owner) if owner == self.app())
    }

    /// How the cluster serves `key`'s kind, if the app may touch that object.
    pub fn admit(&self, key: &ObjectKey) -> Result<&KindInfo, Failure> {
        self.admitted().permits(key).map_err(Failure::invalid)?;
        let info = self.world.catalog.kinds.get(&key.kind);
        let info = info.filter(|info| {
            info.namespaced != key.namespace.is_empty() && !self.world.rulebook.excludes(&key.kind)
        });
        info.ok_or_else(|| {
            let remedy = "check apiVersion and kind, or install its CRD";
            Failure::new(
                Objection::NoKind,
                format!("the cluster does not serve the kind {}; {remedy}", key.kind),
            )
        })
    }

    /// `key`'s resource in `version`, or in the watched version if that is empty.
    pub fn resource(&self, key: &ObjectKey, version: &str) -> Result<Resource, Failure> {
        let info = self.admit(key)?;
        let version = if version.is_empty() { info.preferred_version() } else { version };
        if !info.versions.iter().any(|served| served == version) {
            let message = format!(
                "the cluster serves {} as {}, not as {version}; change apiVersion",
                key.kind,
                info.versions.join(" or ")
            );
            return Err(Failure::new(Objection::NoKind, message));
        }
        Ok(Resource::new(&key.kind.group, version, &info.plural))
    }

    /// Whether the object is of a kind that a controller reports on, and none has yet.
    pub fn awaits_status(&self, key: &ObjectKey, live: &Live) -> bool {
        let has_subresource =
            |info: &KindInfo| info.subresources.iter().any(|name| name == "status");
        live.health.is_none() && !live.has_status && self.admit(key).is_ok_and(has_subresource)
    }

    /// What is known of `key`, whose kind the cache must cover.
    pub fn presence(&self, key: &ObjectKey) -> Presence {
        let mut learned = self.learned.lock();
        if let Some(record) = self.world.live.get(key) {
            learned.unwatched.remove(key);
            return Presence::Present(record.live);
        }
        let namespace = if key.kind.is_namespace() { &key.name } else { &key.namespace };
        let cannot_exist =
            !self.world.has_namespace(namespace) || self.world.is_closing(&key.namespace);
        match learned.unwatched.get(key) {
            Some(Some(live)) => Presence::Present(live.clone()),
            None if !cannot_exist && !learned.assumes_absence => Presence::Unsure,
            _ => Presence::Absent,
        }
    }

    /// The object's record, if it is known to exist and the app may see it.
    pub fn live(&self, key: &ObjectKey) -> Option<Arc<Live>> {
        self.admit(key).ok()?;
        if let Presence::Present(live) = self.presence(key) { Some(live) } else { None }
    }

    /// Like [`Self::live`], if the object is the app's.
    pub fn own(&self, key: &ObjectKey) -> Option<Arc<Live>> {
        self.live(key).filter(|live| self.owns(live))
    }

    /// Reads an object in `version`, or in the watched version if that is empty.
    pub async fn fetch(&self, key: &ObjectKey, version: &str) -> Result<Option<Fetched>, Failure> {
        match self.get(key, version).await? {
            Some(object) => self.absorb(key, object).await,
            None => Ok(None),
        }
    }

    async fn get(&self, key: &ObjectKey, version: &str) -> Result<Option<Value>, Failure> {
        let request = Request::get(&self.resource(key, version)?, &key.namespace, &key.name);
        match self.send(&request, ApiError::is_unauthorized).await {
            Err(error) if error.is_not_found() => {
                self.learned.lock().unwatched.insert(key.clone(), None);
                Ok(None)
            }
            answer => answer.map(Some).map_err(|error| Failure::of(&error, key, &[])),
        }
    }

    /// Brings what is known of `key` up to an answer of the API server.
    async fn absorb(&self, key: &ObjectKey, object: Value) -> Result<Option<Fetched>, Failure> {
        let watched = if object["apiVersion"]
            == api_version(&key.kind.group, self.admit(key)?.preferred_version())
        {
            Some(object.clone())
        } else {
            self.get(key, "").await?
        };
        let Some(watched) = watched else { return Ok(None) };
        let is_labelled = self.is_labelled(&watched);
        let record = self.world.live.reduce(key, watched).await;
        let (live, is_current) =
            (record.live.clone(), object["metadata"]["resourceVersion"] == *record.version);
        if is_labelled {
            self.learned.lock().unwatched.remove(key);
            self.world.live.offer(key, record);
        } else {
            self.world.live.withdraw(key, &record.version);
            self.learned.lock().unwatched.insert(key.clone(), Some(live.clone()));
        }
        Ok(Some(Fetched { object, live, is_current }))
    }

    /// Reads an object that was seen as `seen`, and fails if it is another by now or has changed hands.
    pub async fn refetch(
        &self,
        key: &ObjectKey,
        version: &str,
        seen: &Live,
    ) -> Result<Fetched, Failure> {
        let fetched = self.fetch(key, version).await?;
        fetched
            .filter(|now| now.live.uid == seen.uid && now.live.owner == seen.owner)
            .ok_or(Failure::Stale)
    }

    /// Sends a merge patch that holds only while the object is as in `fetched`.
    pub async fn amend(
        &self,
        key: &ObjectKey,
        fetched: &Fetched,
        mut patch: Value,
    ) -> Result<Fetched, Failure> {
        patch["metadata"]["resourceVersion"] =
            fetched.object["metadata"]["resourceVersion"].clone();
        let version = bulkhead_api::split_api_version(
            fetched.object["apiVersion"].as_str().unwrap_or_default(),
        )
        .1;
        let request =
            Request::merge_patch(&self.resource(key, version)?, &key.namespace, &key.name, &patch);
        let answer = self.send(&request.manager(OWN_MANAGER), ApiError::is_unauthorized).await;
        let object = answer.map_err(|error| Failure::of(&error, key, &[&fetched.object]))?;
        self.absorb(key, object).await?.ok_or(Failure::Stale)
    }

    /// Gives one of the app's objects the label by which it is watched, if it lacks that.
    pub async fn label(&self, key: &ObjectKey, fetched: Fetched) -> Result<Fetched, Failure> {
        if self.is_labelled(&fetched.object) {
            return Ok(fetched);
        }
        self.amend(key, &fetched, self.tracking().watch_labels(self.app())).await
    }

    pub fn is_labelled(&self, object: &Value) -> bool {
        object["metadata"]["labels"][label::INSTALLATION] == self.admitted().control_namespace()
    }

    /// Deletes an object if it is still the app's.
    pub async fn delete(
        &self,
        key: &ObjectKey,
        seen: &Live,
        propagation: Propagation,
    ) -> Result<(), Failure> {
        if self.world.is_closing(&key.namespace) {
            return Ok(());
        }
        let Some(fetched) = self.fetch(key, "").await? else { return Ok(()) };
        if fetched.live.uid != seen.uid || !self.owns(&fetched.live) {
            return Err(Failure::Stale);
        }
        let preconditions = json!({"uid": seen.uid, "resourceVersion": fetched.object["metadata"]["resourceVersion"]});
        let options = json!({"preconditions": preconditions, "propagationPolicy": propagation});
        let request =
            Request::delete(&self.resource(key, "")?, &key.namespace, &key.name, &options);
        match self.send::<IgnoredAny>(&request, ApiError::is_unauthorized).await {
            Err(error) if !error.is_not_found() => {
                return Err(Failure::of(&error, key, &[&fetched.object]));
            }
            _ => self.world.live.mark_terminating(key, &seen.uid),
        }
        Ok(())
    }

    /// Sends as the app. While RBAC and discovery may still trail a change, an error that
    /// `may_be_early` picks is waited out.
    async fn send<T: DeserializeOwned>(
        &self,
        request: &Request,
        may_be_early: fn(&ApiError) -> bool,
    ) -> Result<T, ApiError> {
        let (began, mut pause) = (Instant::now(), Duration::from_millis(10));
        loop {
            let answer = self.client.send(request).await;
            let is_settling = || {
                let changed_at = self
                    .learned
                    .lock()
                    .founded_at
                    .into_iter()
                    .chain([self.shared.world.current().changed_at])
                    .max();
                changed_at.is_some_and(|at| at.elapsed() < SETTLING)
                    && began.elapsed() < LONGEST_SETTLING
            };
            let is_lasting = |error: &ApiError| {
                error.is_unauthorized() && !self.admitted().identity().is_compiled()
            };
            if !answer
                .as_ref()
                .is_err_and(|error| may_be_early(error) && !is_lasting(error) && is_settling())
            {
                return answer;
            }
            drop(answer);
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(500));
        }
    }
}
