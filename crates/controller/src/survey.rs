//! Lists everything in a namespace, for the two jobs that the filtered watches cannot do: finding
//! what Argo CD deployed, and finding orphans.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bulkhead_api::{GroupKind, KindInfo, ObjectKey};
use bulkhead_cluster::Scope;
use bulkhead_plan::report::{Problem, condition};
use bulkhead_plan::{Desired, Owner};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::directory::Known;
use crate::live::preferred;
use crate::objects::{Failure, Objects};
use crate::together;

/// How long one survey serves the apps that share its identity and namespace.
const SHELF_LIFE: Duration = Duration::from_secs(60);
/// A survey keeps no more objects that lack an owner.
const MOST_UNOWNED: usize = 1000;
const NAMED_ORPHANS: usize = 3;

type Survey = Arc<Vec<(ObjectKey, Owner)>>;
/// When a survey was begun, and its result once there is one.
type Shelved = (Instant, Arc<OnceCell<Survey>>);
/// The project, the identity and the namespace.
type Subject = (String, String, String);

/// The recent surveys.
#[derive(Default)]
pub(crate) struct Surveys(Mutex<HashMap<Subject, Shelved>>);

impl Surveys {
    /// The top-level objects in `namespace`, or of the cluster if it is empty, as of `since` or later.
    async fn of(
        &self,
        objects: &Objects,
        namespace: &str,
        since: Option<Instant>,
    ) -> Result<Survey, Failure> {
        let subject = (
            objects.standing.project().to_owned(),
            objects.admitted().identity().user().to_owned(),
            namespace.to_owned(),
        );
        let cell = {
            let mut surveys = self.0.lock();
            surveys.retain(|key, (at, _)| {
                at.elapsed() < SHELF_LIFE
                    && (*key != subject || since.is_none_or(|since| *at >= since))
            });
            surveys.entry(subject).or_insert_with(|| (Instant::now(), Arc::default())).1.clone()
        };
        cell.get_or_try_init(|| take(objects, namespace)).await.cloned()
    }
}

async fn take(objects: &Objects, namespace: &str) -> Result<Survey, Failure> {
    let is_wanted = |(kind, info): &(&GroupKind, &KindInfo)| {
        let is_ephemeral = matches!(&*kind.kind, "Event" | "Endpoints" | "EndpointSlice");
        info.namespaced != namespace.is_empty()
            && info.supports("watch")
            && !is_ephemeral
            && !objects.world.rulebook.excludes(kind)
    };
    let kinds: Vec<_> = objects.world.catalog.kinds.iter().filter(is_wanted).collect();
    let lists =
        together(kinds.len(), |at| list(objects, kinds[at].0, kinds[at].1, namespace)).await;
    Ok(Arc::new(lists.into_iter().collect::<Result<Vec<_>, _>>()?.concat()))
}

async fn list(
    objects: &Objects,
    kind: &GroupKind,
    info: &KindInfo,
    namespace: &str,
) -> Result<Vec<(ObjectKey, Owner)>, Failure> {
    let (mut found, mut unowned) = (Vec::new(), 0);
    let scope = Scope::all(preferred(kind, info)).in_namespace(namespace).metadata_only();
    let listed = scope.list(objects.client(), |raw| {
        let object: Value = raw.decode().unwrap_or_default();
        let key = ObjectKey { kind: kind.clone(), namespace: raw.id.namespace, name: raw.id.name };
        let owner = objects.tracking().owner(&key, &object);
        let is_top_level = object["metadata"]["ownerReferences"].is_null();
        unowned += usize::from(owner == Owner::Nobody && is_top_level);
        if owner != Owner::Nobody || (is_top_level && unowned <= MOST_UNOWNED) {
            found.push((key, owner));
        }
    });
    match tokio::time::timeout(Duration::from_secs(20), listed).await {
        Ok(Err(error)) if error.code().is_none() => {
            Err(Failure::of(&error, &ObjectKey::new(&kind.group, &kind.kind, "", ""), &[]))
        }
        // A kind that the app may not list, or whose API is down, must not hold up the others.
        _ => Ok(found),
    }
}

/// Labels the objects that carry the app's tracking id and that it does not declare, once.
pub(crate) async fn sweep(objects: &Objects, desired: &Desired) -> Result<(), Failure> {
    if std::mem::replace(&mut objects.learned.lock().has_swept, true) {
        return Ok(());
    }
    let swept = label_undeclared(objects, desired).await;
    objects.learned.lock().has_swept = swept.is_ok();
    swept
}

async fn label_undeclared(objects: &Objects, desired: &Desired) -> Result<(), Failure> {
    let declared = desired
        .objects
        .iter()
        .filter(|object| objects.admit(&object.key).is_ok())
        .map(|object| &*object.key.namespace);
    let namespaces: BTreeSet<&str> = declared.chain(["", objects.admitted().namespace()]).collect();
    for namespace in namespaces {
        for (key, owner) in objects.shared.surveys.of(objects, namespace, None).await?.iter() {
            let is_own = matches!(owner, Owner::App(owner) if owner == objects.app())
                && desired.get(key).is_none();
            let Some(info) =
                objects.admit(key).ok().filter(|_| is_own && objects.world.live.get(key).is_none())
            else {
                continue;
            };
            if objects.world.live.cover(&key.kind, info, &key.namespace).await.is_ok()
                && let Some(fetched) =
                    objects.fetch(key, "").await?.filter(|fetched| objects.owns(&fetched.live))
            {
                objects.label(key, fetched).await?;
            }
        }
    }
    Ok(())
}

/// Whether the app's project wants a warning about orphans.
pub(crate) fn warns_of_orphans(objects: &Objects) -> bool {
    let wanted = objects.admitted().project().spec().orphaned_resources.as_ref();
    wanted.is_some_and(|orphans| orphans.warn == Some(true))
        && !objects.admitted().namespace().is_empty()
}

/// The warning about objects in the destination namespace that no app manages.
pub(crate) async fn orphans(objects: &Objects, since: Option<Instant>) -> Option<Problem> {
    let survey =
        objects.shared.surveys.of(objects, objects.admitted().namespace(), since).await.ok()?;
    let directory = &objects.shared.directory;
    let is_orphan = |(key, owner): &&(ObjectKey, Owner)| {
        let is_managed = match owner {
            Owner::App(owner) => {
                directory.get(owner).is_some_and(|known| !matches!(known, Known::Outside))
            }
            owner => *owner == Owner::Foreign,
        };
        !is_managed
            && !objects.app().is(key)
            && !objects.admitted().ignores_orphan(key)
            && directory.declarers(key).is_empty()
    };
    let orphans: Vec<_> = survey.iter().filter(is_orphan).collect();
    let named: Vec<String> =
        orphans.iter().take(NAMED_ORPHANS).map(|(key, _)| key.to_string()).collect();
    let message = format!(
        "Application has {} orphaned resources, such as {}",
        orphans.len(),
        named.join(", ")
    );
    (!orphans.is_empty()).then_some((condition::ORPHANED, message))
}
