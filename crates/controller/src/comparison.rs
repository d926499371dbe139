//! Finds out how each of an app's objects stands, asking the API server only when in doubt.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bulkhead_api::{Application, GroupKind, ObjectKey};
use bulkhead_plan::compare::{self, Finding, Verdict};
use bulkhead_plan::{Desired, DesiredObject, Item, Live, Options, Owner, State, ownership};
use serde_json::Value;

use crate::objects::{Claim, Failure, Fetched, Mode, Objects, Presence, Write};
use crate::together;

/// How often an object that changes while it is compared is read again.
const REREADS: usize = 3;

/// One comparison of an app with the cluster.
pub(crate) struct Comparison<'a> {
    objects: &'a Objects,
    desired: &'a Desired,
    options: Options,
    /// Why the cache does not cover a kind in a namespace.
    blind: BTreeMap<(GroupKind, String), String>,
}

/// Starts the watches that the app needs. Returns those that do not work.
pub(crate) async fn cover(
    objects: &Objects,
    app: &Application,
    desired: &Desired,
) -> BTreeMap<(GroupKind, String), String> {
    let listed = app.status.resources.iter().map(|entry| entry.key());
    let mut places = BTreeSet::new();
    let written = desired.objects.iter().filter(|object| !object.directives.is_skipped());
    for key in written.map(|object| object.key.clone()).chain(listed) {
        if objects.admit(&key).is_ok() {
            places.insert((key.kind, key.namespace));
        }
    }
    let mut blind = BTreeMap::new();
    for (kind, namespace) in places {
        if let Err(error) =
            objects.world.live.cover(&kind, &objects.world.catalog.kinds[&kind], &namespace).await
        {
            blind.insert((kind, namespace), error.to_string());
        }
    }
    blind
}

/// The objects that `desired` declares, then those that the app owns besides.
pub(crate) async fn compare<'a>(
    objects: &Objects,
    app: &Application,
    desired: &'a Desired,
    options: Options,
) -> Vec<Item<'a>> {
    let comparison =
        Comparison { objects, desired, options, blind: cover(objects, app, desired).await };
    let mut found: Vec<_> =
        desired.objects.iter().map(|object| comparison.recall(object)).collect();
    let doubtful: Vec<usize> = (0..found.len()).filter(|&at| found[at].is_none()).collect();
    let answers =
        together(doubtful.len(), |at| Box::pin(comparison.ask(&desired.objects[doubtful[at]])))
            .await;
    for (&at, answer) in doubtful.iter().zip(answers) {
        found[at] = Some(answer);
    }
    let declared = desired.objects.iter().zip(found.into_iter().flatten());
    let mut items: Vec<Item> =
        declared.map(|(object, (live, state))| Item::declared(object, live, state)).collect();
    items.extend(comparison.undeclared(app).await);
    items
}

type Found = (Option<Arc<Live>>, State);

impl Comparison<'_> {
    fn blindness(&self, key: &ObjectKey) -> Option<&String> {
        self.blind
            .iter()
            .find(|((kind, namespace), _)| *kind == key.kind && *namespace == key.namespace)
            .map(|(_, why)| why)
    }

    /// How `object` stands, if that takes no request.
    fn recall(&self, object: &DesiredObject) -> Option<Found> {
        let (objects, key) = (self.objects, &object.key);
        if object.directives.is_hook() {
            return Some((objects.own(key), State::Hook));
        }
        if let Err(refusal) = objects.admitted().permits(key) {
            return Some((None, State::Denied(refusal.to_string())));
        }
        if objects.admit(key).is_err() {
            let is_stale = objects.world.catalog.stale_groups.contains(&key.kind.group);
            return Some((
                None,
                if is_stale {
                    State::Unknown("the API of its group does not answer".into())
                } else {
                    State::Missing
                },
            ));
        }
        if let Some(why) = self.blindness(key) {
            return Some((None, State::Unknown(why.clone())));
        }
        match objects.presence(key) {
            Presence::Absent => Some((None, State::Missing)),
            Presence::Unsure => None,
            Presence::Present(live) => self.judge(object, live, None),
        }
    }

    /// How `object` stands, given what was just found or else what is remembered.
    fn judge(
        &self,
        object: &DesiredObject,
        live: Arc<Live>,
        found: Option<Finding>,
    ) -> Option<Found> {
        let taken = match self.objects.claim(&object.key, &live) {
            Claim::Taken(why) if !object.key.kind.is_foundation() => {
                return Some((None, State::Taken(why)));
            }
            Claim::Taken(why) => Some(why),
            Claim::Open => None,
        };
        let is_unsendable =
            object.defect.is_some() || self.objects.resource(&object.key, &object.version).is_err();
        let finding = found.or_else(|| match () {
            () if is_unsendable => Some(Finding::Refused),
            () if live.owned == object.fingerprint => Some(Finding::Equal),
            () => self
                .objects
                .learned
                .lock()
                .verdicts
                .get(&verdict_key(object, taken.is_some()))?
                .recall(object.fingerprint, &live),
        })?;
        Some(match taken {
            Some(_) if finding.is_synced() => (Some(live), State::Shared),
            Some(why) => (None, State::Taken(format!("{why}, or declare it alike in both"))),
            None => (Some(live), State::Found(finding)),
        })
    }

    async fn ask(&self, object: &DesiredObject) -> Found {
        let mut answer = Err(Failure::Stale);
        for _ in 0..REREADS {
            if matches!(answer, Err(Failure::Stale)) {
                answer = self.ask_once(object).await;
            }
        }
        answer.unwrap_or_else(|failure| {
            (self.objects.own(&object.key), State::Unknown(failure.to_string()))
        })
    }

    async fn ask_once(&self, object: &DesiredObject) -> Result<Found, Failure> {
        let (objects, key) = (self.objects, &object.key);
        let version =
            if objects.resource(key, &object.version).is_ok() { &*object.version } else { "" };
        let Some(fetched) = objects.fetch(key, version).await? else {
            return Ok((None, State::Missing));
        };
        // Argo CD puts no tracking id on a CRD.
        let is_argos_crd = key.kind.is_crd()
            && fetched.live.owner == Owner::Nobody
            && ownership::was_written_by_us(&fetched.object);
        let fetched = if objects.owns(&fetched.live) || is_argos_crd {
            self.watch(key, fetched).await?
        } else {
            fetched
        };
        if let Some(found) = self.judge(object, fetched.live.clone(), None) {
            return Ok(found);
        }
        let mut write = Write::new(object, object.directives.options.or(self.options));
        let is_taken = matches!(objects.claim(key, &fetched.live), Claim::Taken(_));
        if is_taken || is_argos_crd {
            objects.tracking().copy_marks(&fetched.object, &mut write.body);
        }
        let (finding, owns_all, live, is_current) = self.find(&write, fetched).await?;
        if is_current {
            let verdict = Verdict::new(finding, object.fingerprint, &live, owns_all);
            objects.learned.lock().verdicts.insert(verdict_key(object, is_taken), verdict);
        }
        self.judge(object, live, Some(finding)).ok_or(Failure::Stale)
    }

    /// The finding, whether all declared fields are ours, and the record that both rest on.
    async fn find(
        &self,
        write: &Write<'_>,
        fetched: Fetched,
    ) -> Result<(Finding, bool, Arc<Live>, bool), Failure> {
        let (objects, key) = (self.objects, write.key);
        let ignore = |live: &Value, side: &mut Value| {
            objects.rules.strip(key, live, side).map_err(Failure::invalid)
        };
        let evident =
            compare::is_evidently_equal(&key.kind, &write.body, &fetched.object, |side| {
                ignore(&fetched.object, side)
            })?;
        let (live, is_current) = (fetched.live.clone(), fetched.is_current);
        if let Some(finding) = evident {
            return Ok((finding, true, live, is_current));
        }
        let tried = match objects.vet(write, self.desired).await {
            Ok(()) => objects.put(write, Some(fetched), Mode::Compare).await,
            Err(failure) => Err(failure),
        };
        match tried {
            Ok((predicted, Some(fetched))) => {
                let object = &fetched.object;
                let finding =
                    compare::is_unchanged_by(object, &predicted, |side| ignore(object, side))?;
                let owns_all = compare::owns_the_same(object, &predicted);
                // An edit takes its field from us, and a later commit could then not remove it.
                let is_lasting_drift = finding == Finding::Differs
                    && objects.learned.lock().keeps_drift
                    && objects.owns(&fetched.live);
                let claim = is_lasting_drift.then(|| ownership::reclaim(object, &predicted));
                let fetched = match claim.flatten() {
                    Some(patch) => objects.amend(key, &fetched, patch).await?,
                    None => fetched,
                };
                Ok((finding, owns_all, fetched.live, fetched.is_current))
            }
            // A 403 may pass with no change to either side, so it is not remembered.
            Err(failure) if failure.is_lasting() || failure.is_forbidden() => {
                Ok((Finding::Refused, false, live, is_current && failure.is_lasting()))
            }
            Err(failure) => Err(failure),
            Ok((_, None)) => Err(Failure::Stale),
        }
    }

    /// Brings one of the app's objects under the watches.
    async fn watch(&self, key: &ObjectKey, fetched: Fetched) -> Result<Fetched, Failure> {
        // The lack of the label may be the last sign that Argo CD deployed the app.
        if !self.objects.is_labelled(&fetched.object) {
            crate::survey::sweep(self.objects, self.desired).await?;
        }
        self.objects.label(key, fetched).await
    }

    /// The objects that the app owns and does not declare.
    async fn undeclared(&self, app: &Application) -> Vec<Item<'static>> {
        let objects = self.objects;
        let is_candidate =
            |key: &ObjectKey| self.desired.get(key).is_none() && objects.admit(key).is_ok();
        let item = |key: ObjectKey, live, state| {
            let version = objects
                .admit(&key)
                .map(|info| info.preferred_version().to_owned())
                .unwrap_or_default();
            Item { key, version, declared: None, live, state }
        };
        let listed: BTreeSet<ObjectKey> =
            app.status.resources.iter().map(|entry| entry.key()).filter(is_candidate).collect();
        let is_open = |key: &&ObjectKey| match objects.presence(key) {
            Presence::Present(live) => {
                objects.owns(&live) && objects.learned.lock().unwatched.contains_key(key)
            }
            presence => matches!(presence, Presence::Unsure),
        };
        let open: Vec<&ObjectKey> =
            listed.iter().filter(|key| self.blindness(key).is_none()).filter(is_open).collect();
        let outcomes = together(open.len(), |at| Box::pin(self.reclaim(open[at]))).await;
        let failed = open
            .iter()
            .zip(outcomes)
            .filter_map(|(key, outcome)| Some(((*key).clone(), outcome.err()?.to_string())));
        let blind =
            listed.iter().filter_map(|key| Some((key.clone(), self.blindness(key)?.clone())));
        let unknown: BTreeMap<ObjectKey, String> = failed.chain(blind).collect();
        let mut items = Vec::new();
        for (key, record) in objects.world.live.owned_by(objects.app()) {
            if is_candidate(&key) && !record.live.is_dependant && !unknown.contains_key(&key) {
                let state =
                    if record.live.directives.is_hook() { State::Hook } else { State::Extra };
                items.push(item(key, Some(record.live), state));
            }
        }
        items.extend(unknown.into_iter().map(|(key, why)| item(key, None, State::Unknown(why))));
        items
    }

    /// Looks for an object that the status lists and the watches do not see.
    async fn reclaim(&self, key: &ObjectKey) -> Result<(), Failure> {
        match self.objects.fetch(key, "").await? {
            Some(fetched) if self.objects.owns(&fetched.live) => {
                self.watch(key, fetched).await.map(drop)
            }
            _ => Ok(()),
        }
    }
}

/// A shared object is compared without its marks, so that verdict must not serve once it is free.
fn verdict_key(object: &DesiredObject, is_shared: bool) -> bulkhead_plan::Fingerprint {
    let key = Write::verdict_key(object);
    if is_shared { bulkhead_plan::Fingerprint::of(&key) } else { key }
}

/// Drops what was learned about objects and manifests that are no longer of interest.
pub(crate) fn forget_others(objects: &Objects, app: &Application, wanted: &[&Desired]) {
    let declared = || wanted.iter().flat_map(|desired| &desired.objects);
    let mut learned = objects.learned.lock();
    if !learned.verdicts.is_empty() {
        let keys: std::collections::HashSet<_> = declared()
            .flat_map(|object| [false, true].map(|shared| verdict_key(object, shared)))
            .collect();
        learned.verdicts.retain(|key, _| keys.contains(key));
    }
    let is_declared = |key: &ObjectKey| wanted.iter().any(|desired| desired.get(key).is_some());
    learned.unfit.retain(|key, _| is_declared(key));
    if !learned.unwatched.is_empty() {
        let listed: BTreeSet<ObjectKey> =
            app.status.resources.iter().map(|entry| entry.key()).collect();
        learned.unwatched.retain(|key, _| is_declared(key) || listed.contains(key));
    }
    learned.unwatched.shrink_to_fit();
}
