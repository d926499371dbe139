//! The records of live objects, by key and by owner. Each change wakes the apps that it concerns.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use bulkhead_api::{AppId, GroupKind, ObjectKey};
use bulkhead_cluster::{Listing, Named, is_newer};
use bulkhead_plan::{Live, Owner};
use parking_lot::Mutex;

use crate::directory::Directory;

/// One live object at one `resourceVersion`.
#[derive(Clone)]
pub(crate) struct Record {
    pub version: Box<str>,
    pub live: Arc<Live>,
}

pub(super) struct Store {
    state: Mutex<State>,
    directory: Arc<Directory>,
}

#[derive(Default)]
struct State {
    records: HashMap<Arc<ObjectKey>, Record>,
    owned: HashMap<AppId, BTreeSet<Arc<ObjectKey>>>,
    /// For each watch, the latest version at which it learned that objects are gone.
    swept: HashMap<(GroupKind, String), String>,
}

impl Store {
    pub fn new(directory: Arc<Directory>) -> Self {
        Self { state: Mutex::default(), directory }
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Record> {
        self.state.lock().records.get(key).cloned()
    }

    pub fn owned_by(&self, app: &AppId) -> Vec<(ObjectKey, Record)> {
        let state = self.state.lock();
        let keys = state.owned.get(app).into_iter().flatten();
        keys.filter_map(|key| Some(((**key).clone(), state.records.get(key)?.clone()))).collect()
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<Live>> {
        let state = self.state.lock();
        state
            .records
            .iter()
            .filter(|(key, _)| key.namespace == namespace)
            .map(|(_, record)| record.live.clone())
            .collect()
    }

    /// Whether the object at `version` would be news.
    pub fn is_behind(&self, key: &ObjectKey, version: &str) -> bool {
        self.state.lock().records.get(key).is_none_or(|record| is_newer(version, &record.version))
    }

    /// Takes in what a watch saw.
    pub fn put(&self, key: &ObjectKey, record: Record) {
        self.change(key, |_, old| {
            old.is_none_or(|old| is_newer(&record.version, &old.version)).then_some(Some(record))
        });
    }

    /// Takes in an answer, unless a watch may have seen the object go since.
    pub fn offer(&self, key: &ObjectKey, record: Record) {
        self.change(key, |state, old| {
            let swept = ["", &key.namespace]
                .into_iter()
                .filter_map(|namespace| state.swept.get(&(key.kind.clone(), namespace.to_owned())));
            let is_news = match old {
                Some(old) => is_newer(&record.version, &old.version),
                None => swept
                    .max_by_key(|version| (version.len(), *version))
                    .is_some_and(|swept| is_newer(&record.version, swept)),
            };
            is_news.then_some(Some(record))
        });
    }

    pub fn mark_terminating(&self, key: &ObjectKey, uid: &str) {
        self.change(key, |_, old| {
            let old = old.filter(|old| &*old.live.uid == uid)?;
            Some(Some(Record {
                version: old.version.clone(),
                live: Arc::new(Live { terminating: true, ..(*old.live).clone() }),
            }))
        });
    }

    /// The watch on `namespace` saw that the object was gone at `version`.
    pub fn delete(&self, key: &ObjectKey, namespace: &str, version: &str) {
        self.state
            .lock()
            .swept
            .insert((key.kind.clone(), namespace.to_owned()), version.to_owned());
        self.withdraw(key, version);
    }

    /// Drops the record, unless it is later than `version`.
    pub fn withdraw(&self, key: &ObjectKey, version: &str) {
        self.change(key, |_, old| (!is_newer(&old?.version, version)).then_some(None));
    }

    /// Drops what a complete list of `kind` in `namespace` lacks.
    pub fn complete(&self, kind: &GroupKind, namespace: &str, listing: &Listing) {
        self.state
            .lock()
            .swept
            .insert((kind.clone(), namespace.to_owned()), listing.version.clone());
        for key in self
            .keys_of(kind)
            .iter()
            .filter(|key| namespace.is_empty() || key.namespace == namespace)
        {
            if !listing
                .present
                .contains(&Named { namespace: key.namespace.clone(), name: key.name.clone() })
            {
                self.delete(key, namespace, &listing.version);
            }
        }
    }

    pub fn forget(&self, kind: &GroupKind) {
        self.state.lock().swept.retain(|(swept, _), _| swept != kind);
        self.keys_of(kind).iter().for_each(|key| self.change(key, |_, _| Some(None)));
    }

    fn keys_of(&self, kind: &GroupKind) -> Vec<Arc<ObjectKey>> {
        self.state.lock().records.keys().filter(|key| key.kind == *kind).cloned().collect()
    }

    /// `decide` gives the new record or its absence, or `None` to change nothing.
    fn change(
        &self,
        key: &ObjectKey,
        decide: impl FnOnce(&State, Option<&Record>) -> Option<Option<Record>>,
    ) {
        let mut state = self.state.lock();
        let Some(new) = decide(&state, state.records.get(key)) else { return };
        let (key, old) = match state.records.remove_entry(key) {
            Some((key, old)) => (key, Some(old.live)),
            None => (Arc::new(key.clone()), None),
        };
        let live = new.as_ref().map(|record| record.live.clone());
        state.records.extend(new.map(|record| (key.clone(), record)));
        if old == live {
            return;
        }
        let [was, is] = [&old, &live].map(|live| match live.as_ref().map(|live| &live.owner) {
            Some(Owner::App(app)) => Some(app),
            _ => None,
        });
        if was != is {
            if let Some(app) = was
                && state.owned.get_mut(app).is_some_and(|keys| keys.remove(&key) && keys.is_empty())
            {
                state.owned.remove(app);
            }
            if let Some(app) = is {
                state.owned.entry(app.clone()).or_default().insert(key.clone());
            }
        }
        drop(state);
        self.directory.object_changed(&key, was.into_iter().chain(is));
    }
}
