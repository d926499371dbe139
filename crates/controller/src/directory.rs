//! All Applications, what each declares, and the means to wake one.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use bulkhead_api::{AppId, Application, Meta, ObjectKey};
use bulkhead_cluster::{Named, RawObject, is_newer};
use bulkhead_plan::Desired;
use bulkhead_policy::{Admitted, AdmittedSource};
use bulkhead_source::RepoKey;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Where a worker finds its app.
pub(crate) struct Slot {
    pub id: AppId,
    pub bell: Notify,
    inbox: Mutex<Inbox>,
}

#[derive(Clone)]
pub(crate) struct Inbox {
    pub app: Arc<Application>,
    /// Why `app` has only its metadata.
    pub defect: Option<String>,
    /// When the watch delivered `app`.
    pub received_at: Instant,
    /// One of the app's repositories has new commits.
    pub source_moved: bool,
    /// Something else may concern the app.
    pub is_rung: bool,
    pub is_gone: bool,
}

/// What an admitted app's worker tells the others.
#[derive(Clone)]
pub(crate) struct Standing {
    pub admitted: Admitted,
    /// From the last render that worked.
    pub desired: Option<Arc<Desired>>,
    /// The revision of each source. Empty if they could not be resolved.
    pub revisions: Vec<String>,
    /// When those were resolved.
    pub examined_at: Instant,
    /// The revisions at which it last began to declare something else, or ceased to render.
    pub changed_in: Vec<String>,
    pub is_broken: bool,
    /// What it declares is in the cluster.
    pub is_synced: bool,
    /// Synced, Healthy and at rest.
    pub is_ready: bool,
    /// The Application is being deleted.
    pub is_leaving: bool,
    pub depends_on: Vec<AppId>,
}

/// What is known of an app that exists.
#[derive(Clone)]
pub(crate) enum Known {
    /// Its worker has yet to look. This is the project that it names.
    Unexamined(String),
    /// It is another installation's, or the gate refuses it.
    Outside,
    Admitted(Arc<Standing>),
}

#[derive(Default)]
pub(crate) struct Directory(Mutex<State>);

#[derive(Default)]
struct State {
    apps: HashMap<AppId, (Arc<Slot>, Known)>,
    declared: HashMap<ObjectKey, Vec<Arc<Slot>>>,
    /// The apps that an app asked about in its last pass.
    following: HashMap<AppId, HashSet<AppId>>,
}

impl Slot {
    /// The app as it is now. Reading clears the reasons for a pass.
    pub fn read(&self) -> Inbox {
        let mut inbox = self.inbox.lock();
        let copy = inbox.clone();
        (inbox.source_moved, inbox.is_rung) = (false, false);
        copy
    }

    /// Asks the worker for a pass.
    pub fn ring(&self) {
        self.inbox.lock().is_rung = true;
        self.bell.notify_one();
    }

    /// Whether the app has changed or gone since `seen` was read.
    pub fn is_outdated(&self, seen: &Inbox) -> bool {
        let inbox = self.inbox.lock();
        inbox.is_gone || !Arc::ptr_eq(&inbox.app, &seen.app)
    }

    /// Takes in an answer of the API server, unless the watch is ahead of it.
    pub fn offer(&self, app: Arc<Application>) {
        let mut inbox = self.inbox.lock();
        if is_newer(&app.metadata.resource_version, &inbox.app.metadata.resource_version) {
            (inbox.app, inbox.received_at) = (app, Instant::now());
        }
    }
}

impl Standing {
    pub fn project(&self) -> &str {
        self.admitted.project().name()
    }

    /// Whether the app declares `key`, and may.
    pub fn declares(&self, key: &ObjectKey) -> bool {
        self.desired.as_ref().is_some_and(|desired| desired.get(key).is_some())
            && self.admitted.permits(key).is_ok()
    }

    /// Whether the app declares any such object, and may.
    pub fn declares_any(&self, wanted: impl Fn(&ObjectKey) -> bool) -> bool {
        let mut objects = self.desired.iter().flat_map(|desired| &desired.objects);
        objects.any(|object| wanted(&object.key) && self.admitted.permits(&object.key).is_ok())
    }

    /// Whether the app has yet to see a commit that `other` saw on a branch that both follow.
    pub fn trails(&self, other: &Self) -> bool {
        self.examined_at < other.examined_at
            && self.common_branches(other).any(|(own, theirs)| {
                self.revisions
                    .get(own)
                    .zip(other.revisions.get(theirs))
                    .is_some_and(|(a, b)| a != b)
            })
    }

    /// Whether one commit made the last change to both apps.
    pub fn changed_with(&self, other: &Self) -> bool {
        self.common_branches(other).any(|(own, theirs)| {
            self.changed_in
                .get(own)
                .is_some_and(|revision| other.changed_in.get(theirs) == Some(revision))
        })
    }

    /// The positions of each two sources that follow the same branch.
    fn common_branches(&self, other: &Self) -> impl Iterator<Item = (usize, usize)> {
        let (own, theirs) = (self.admitted.sources(), other.admitted.sources());
        let pairs =
            (0..own.len()).flat_map(move |one| (0..theirs.len()).map(move |two| (one, two)));
        let branch = |source: &AdmittedSource| {
            let name = &source.spec().target_revision;
            (
                RepoKey::of(source.url()),
                source.spec().chart.clone(),
                if name.is_empty() { "HEAD".into() } else { name.clone() },
            )
        };
        pairs.filter(move |&(one, two)| branch(&own[one]) == branch(&theirs[two]))
    }
}

impl Known {
    pub fn standing(&self) -> Option<&Arc<Standing>> {
        if let Self::Admitted(standing) = self { Some(standing) } else { None }
    }

    fn desired(&self) -> Option<&Arc<Desired>> {
        self.standing()?.desired.as_ref()
    }
}

impl Directory {
    /// Takes in an Application from the watch. Returns its slot if it is new.
    pub fn receive(&self, object: &RawObject) -> Option<Arc<Slot>> {
        let id = AppId { namespace: object.id.namespace.clone(), name: object.id.name.clone() };
        let slot = self.0.lock().apps.get(&id).map(|(slot, _)| slot.clone());
        // Most events are the echo of a worker's own write.
        if slot.as_ref().is_some_and(|slot| {
            !is_newer(&object.version, &slot.inbox.lock().app.metadata.resource_version)
        }) {
            return None;
        }
        let (app, defect) = decode(object);
        if let Some(slot) = slot {
            slot.offer(app);
            slot.inbox.lock().defect = defect;
            slot.ring();
            return None;
        }
        let known = Known::Unexamined(app.spec.project_name().to_owned());
        let inbox = Inbox {
            app,
            defect,
            received_at: Instant::now(),
            source_moved: false,
            is_rung: true,
            is_gone: false,
        };
        let slot = Arc::new(Slot { id: id.clone(), bell: Notify::new(), inbox: Mutex::new(inbox) });
        self.0.lock().apps.insert(id, (slot.clone(), known));
        Some(slot)
    }

    pub fn remove(&self, id: &AppId) {
        let mut state = self.0.lock();
        let Some((slot, known)) = state.apps.remove(id) else { return };
        state.following.remove(id);
        state.index(&slot, known.desired(), None);
        state.wake_followers(id);
        slot.inbox.lock().is_gone = true;
        slot.ring();
    }

    pub fn keep_only(&self, present: &HashSet<Named>) {
        let is_gone = |id: &&AppId| {
            !present.contains(&Named { namespace: id.namespace.clone(), name: id.name.clone() })
        };
        let gone: Vec<AppId> = self.0.lock().apps.keys().filter(is_gone).cloned().collect();
        gone.iter().for_each(|id| self.remove(id));
    }

    /// Replaces what is known of the app in `slot`, and wakes the apps that wait for news of it.
    pub fn publish(&self, slot: &Arc<Slot>, known: Known) {
        let mut state = self.0.lock();
        let Some((_, entry)) =
            state.apps.get_mut(&slot.id).filter(|(current, _)| Arc::ptr_eq(current, slot))
        else {
            return;
        };
        let old = std::mem::replace(entry, known.clone());
        let same_objects = old.desired().map(Arc::as_ptr) == known.desired().map(Arc::as_ptr);
        if !same_objects {
            state.index(slot, old.desired(), known.desired());
        }
        let is_news = match (&old, &known) {
            (Known::Admitted(old), Known::Admitted(new)) => {
                (old.is_ready, old.is_broken, &old.revisions, &old.depends_on, old.project())
                    != (new.is_ready, new.is_broken, &new.revisions, &new.depends_on, new.project())
            }
            (Known::Outside, Known::Outside) => false,
            _ => true,
        };
        if is_news || !same_objects {
            state.wake_followers(&slot.id);
        }
    }

    /// What is known of an app, if it exists.
    pub fn get(&self, id: &AppId) -> Option<Known> {
        self.0.lock().apps.get(id).map(|(_, known)| known.clone())
    }

    /// Like [`Self::get`], and `asker` is woken when that changes.
    pub fn follow(&self, asker: &AppId, other: &AppId) -> Option<Known> {
        let mut state = self.0.lock();
        state.following.entry(asker.clone()).or_default().insert(other.clone());
        state.apps.get(other).map(|(_, known)| known.clone())
    }

    pub fn unfollow_all(&self, asker: &AppId) {
        self.0.lock().following.remove(asker);
    }

    /// The first app for which `wanted` gives something.
    pub fn find<T>(&self, wanted: impl Fn(&AppId, &Known) -> Option<T>) -> Option<T> {
        self.0.lock().apps.iter().find_map(|(id, (_, known))| wanted(id, known))
    }

    /// The admitted apps that are such.
    pub fn standings(&self, wanted: impl Fn(&Standing) -> bool) -> Vec<Arc<Standing>> {
        let state = self.0.lock();
        state
            .apps
            .values()
            .filter_map(|(_, known)| known.standing())
            .filter(|standing| wanted(standing))
            .cloned()
            .collect()
    }

    /// The apps that declare `key`, and may.
    pub fn declarers(&self, key: &ObjectKey) -> Vec<Arc<Standing>> {
        let state = self.0.lock();
        let standings = state
            .declared
            .get(key)
            .into_iter()
            .flatten()
            .filter_map(|slot| state.apps.get(&slot.id)?.1.standing());
        standings.filter(|standing| standing.declares(key)).cloned().collect()
    }

    /// Wakes these owners of the object `key`, and the apps that declare it.
    pub fn object_changed<'a>(&self, key: &ObjectKey, owners: impl Iterator<Item = &'a AppId>) {
        let state = self.0.lock();
        let owners = owners.filter_map(|id| Some(&state.apps.get(id)?.0));
        owners.chain(state.declared.get(key).into_iter().flatten()).for_each(|slot| slot.ring());
    }

    /// Has the apps of one repository, or of all, resolve their revisions again.
    pub fn repository_moved(&self, repository: Option<&RepoKey>) {
        for (slot, known) in self.0.lock().apps.values() {
            let uses = |standing: &Arc<Standing>, key| {
                standing.admitted.sources().iter().any(|source| RepoKey::of(source.url()) == key)
            };
            if known
                .standing()
                .zip(repository)
                .is_none_or(|(standing, key)| uses(standing, key.clone()))
            {
                slot.inbox.lock().source_moved = true;
                slot.bell.notify_one();
            }
        }
    }

    pub fn namespaces_changed(&self, names: &HashSet<&str>) {
        for (slot, known) in self.0.lock().apps.values() {
            let waits = |standing: &Arc<Standing>| {
                !standing.is_ready && standing.declares_any(|key| names.contains(&*key.namespace))
            };
            if names.contains(&*slot.id.namespace) || known.standing().is_some_and(waits) {
                slot.ring();
            }
        }
    }

    pub fn wake_all(&self) {
        self.0.lock().apps.values().for_each(|(slot, _)| slot.ring());
    }
}

impl State {
    fn index(&mut self, slot: &Arc<Slot>, old: Option<&Arc<Desired>>, new: Option<&Arc<Desired>>) {
        for object in old.iter().flat_map(|desired| &desired.objects) {
            let Some(slots) = self.declared.get_mut(&object.key) else { continue };
            slots.retain(|other| !Arc::ptr_eq(other, slot));
            if slots.is_empty() {
                self.declared.remove(&object.key);
            }
        }
        for object in new.iter().flat_map(|desired| &desired.objects) {
            self.declared
                .entry(object.key.clone())
                .or_insert_with(|| Vec::with_capacity(1))
                .push(slot.clone());
        }
    }

    fn wake_followers(&self, id: &AppId) {
        let followers = self.following.iter().filter(|(_, followed)| followed.contains(id));
        followers
            .filter_map(|(follower, _)| self.apps.get(follower))
            .for_each(|(slot, _)| slot.ring());
    }
}

/// An app that cannot be read still exists, and keeps its objects.
fn decode(object: &RawObject) -> (Arc<Application>, Option<String>) {
    #[derive(Default, serde::Deserialize)]
    struct Envelope {
        metadata: Meta,
    }
    match serde_json::from_str(object.json.get()) {
        Ok(app) => (Arc::new(app), None),
        Err(error) => {
            let Envelope { metadata } = object.decode().unwrap_or_default();
            (Arc::new(Application { metadata, ..Application::default() }), Some(error.to_string()))
        }
    }
}
