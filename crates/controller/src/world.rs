//! Everything that a pass reads besides its own app, as one snapshot.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bulkhead_api::names::LOCAL_SERVER;
use bulkhead_api::{
    AppProject, Catalog, GroupKind, Settings, StringMap, parse_seconds_or_duration,
};
use bulkhead_cluster::{
    Client, Cluster, Followed, Mirror, Named, Namespace, NamespaceMeta, Resource, Scope,
};
use bulkhead_health::Assessor;
use bulkhead_ignore::{GlobalRules, ResourceFilter};
use bulkhead_plan::{Tracking, support};
use bulkhead_policy::Tenancy;
use bulkhead_source::{ProjectRepositories, Sources};
use tokio::sync::watch;

use crate::directory::Directory;
use crate::live::LiveCache;

/// One consistent view of settings, projects, namespaces and kinds.
#[derive(Clone)]
pub(crate) struct World {
    pub settings: Arc<Settings>,
    pub tenancy: Arc<Tenancy>,
    pub catalog: Arc<Catalog>,
    pub rulebook: Arc<Rulebook>,
    pub live: Arc<LiveCache>,
    pub timing: Timing,
    /// Counts the changes to all of the above.
    pub epoch: u64,
    /// When anything last changed, namespaces included.
    pub changed_at: Instant,
    namespaces: Arc<BTreeMap<Named, Arc<Namespace>>>,
    projects: Arc<BTreeMap<Named, Arc<AppProject>>>,
    repositories: ProjectRepositories,
}

/// The settings that decide how objects are read. What was read under others is thrown away.
#[derive(PartialEq)]
pub(crate) struct Rulebook {
    pub tracking: Tracking,
    pub assessor: Assessor,
    pub filter: ResourceFilter,
    pub ignore: GlobalRules,
}

#[derive(Clone, Copy)]
pub(crate) struct Timing {
    /// Zero switches polling off.
    pub poll: Duration,
    pub jitter: Duration,
    /// Zero means no limit.
    pub sync_timeout: Duration,
}

struct Inputs {
    client: Client,
    settings: Followed<Settings>,
    catalog: Followed<Catalog>,
    projects: Mirror<AppProject>,
    repositories: watch::Receiver<ProjectRepositories>,
    namespaces: Mirror<Namespace>,
    directory: Arc<Directory>,
    sources: Sources,
}

impl World {
    /// Keeps the world current, and wakes the apps that each change concerns.
    pub async fn follow(
        cluster: &Cluster,
        settings: Followed<Settings>,
        directory: &Arc<Directory>,
        sources: &Sources,
    ) -> Followed<Self> {
        let projects =
            Scope::all(Resource::APP_PROJECTS).in_namespace(&settings.current().control_namespace);
        let (projects, namespaces) = tokio::join!(
            Mirror::start(&cluster.client, projects),
            Mirror::start(&cluster.client, Scope::all(Resource::NAMESPACES).metadata_only()),
        );
        let (client, catalog) = (cluster.client.clone(), cluster.catalog.clone());
        let mut inputs = Inputs {
            client,
            settings,
            catalog,
            projects,
            repositories: sources.project_repositories(),
            namespaces,
            directory: directory.clone(),
            sources: sources.clone(),
        };
        Followed::spawn(inputs.read(None).await, |sender| async move {
            loop {
                tokio::select! {
                    () = inputs.settings.changed() => {}
                    () = inputs.catalog.changed() => {}
                    () = inputs.projects.changed() => {}
                    Ok(()) = inputs.repositories.changed() => {}
                    () = inputs.namespaces.changed() => {}
                }
                let old = sender.borrow().clone();
                let new = Arc::new(inputs.read(Some(&old)).await);
                sender.send_replace(new.clone());
                if new.epoch != old.epoch {
                    inputs.directory.wake_all();
                    continue;
                }
                let names = old.namespaces.keys().chain(new.namespaces.keys());
                let changed = names.filter(|id| old.namespaces.get(id) != new.namespaces.get(id));
                inputs.directory.namespaces_changed(&changed.map(|id| id.name.as_str()).collect());
            }
        })
    }

    /// The labels of a namespace, if it exists.
    pub fn labels(&self, namespace: &str) -> Option<&StringMap> {
        self.namespace(namespace).map(|namespace| &namespace.labels)
    }

    /// Whether a namespace exists. The empty one, of cluster-scoped objects, always does.
    pub fn has_namespace(&self, name: &str) -> bool {
        name.is_empty() || self.namespace(name).is_some()
    }

    /// Whether Kubernetes is emptying a namespace, which takes the apps' RBAC in it too.
    pub fn is_closing(&self, name: &str) -> bool {
        self.namespace(name).is_some_and(|namespace| namespace.deletion_timestamp.is_some())
    }

    fn namespace(&self, name: &str) -> Option<&NamespaceMeta> {
        let id = Named { namespace: String::new(), name: name.to_owned() };
        self.namespaces.get(&id).map(|namespace| &namespace.metadata)
    }
}

impl Inputs {
    async fn read(&self, old: Option<&World>) -> World {
        let (settings, catalog, projects) =
            (self.settings.current(), self.catalog.current(), self.projects.current());
        let (namespaces, changed_at) = (self.namespaces.current(), Instant::now());
        let repositories = self.repositories.borrow().clone();
        let same_settings = old.filter(|old| Arc::ptr_eq(&old.settings, &settings));
        if let Some(old) = same_settings.filter(|old| {
            Arc::ptr_eq(&old.catalog, &catalog)
                && Arc::ptr_eq(&old.projects, &projects)
                && Arc::ptr_eq(&old.repositories, &repositories)
        }) {
            return World { namespaces, changed_at, ..old.clone() };
        }
        let listed: Vec<_> = projects.values().cloned().collect();
        let before = old.map(|old| &*old.tenancy);
        let tenancy =
            Arc::new(Tenancy::with_repositories(&settings, &listed, &repositories, before));
        let (rulebook, timing) = match same_settings {
            Some(old) => (old.rulebook.clone(), old.timing),
            None => {
                self.sources.configure(&settings);
                tenancy
                    .problems()
                    .iter()
                    .chain(&support::setting_problems(&settings))
                    .for_each(warn);
                (Arc::new(Rulebook::new(&settings)), Timing::new(&settings))
            }
        };
        let (rulebook, live) = match old.filter(|old| old.rulebook == rulebook) {
            Some(old) => {
                old.live.fit(&catalog);
                (old.rulebook.clone(), old.live.clone())
            }
            None => (
                rulebook.clone(),
                LiveCache::start(&self.client, rulebook, &self.directory, &catalog).await,
            ),
        };
        let epoch = old.map_or(0, |old| old.epoch + 1);
        World {
            settings,
            tenancy,
            catalog,
            rulebook,
            live,
            timing,
            epoch,
            changed_at,
            namespaces,
            projects,
            repositories,
        }
    }
}

impl Rulebook {
    fn new(settings: &Settings) -> Self {
        let scripts = bulkhead_health::read_scripts(settings).inspect_err(warn).unwrap_or_default();
        let rulebook = Self {
            tracking: Tracking::new(settings),
            assessor: Assessor::new(settings, &scripts),
            filter: ResourceFilter::new(settings),
            ignore: GlobalRules::new(settings),
        };
        [rulebook.assessor.problems(), rulebook.filter.problems(), rulebook.ignore.problems()]
            .into_iter()
            .flatten()
            .for_each(warn);
        rulebook
    }

    pub fn excludes(&self, kind: &GroupKind) -> bool {
        self.filter.excludes(kind, LOCAL_SERVER)
    }
}

impl Timing {
    fn new(settings: &Settings) -> Self {
        let read = |key: &str, default| {
            let parse = |text| {
                parse_seconds_or_duration(text)
                    .inspect_err(|error| warn(&format!("{key}: {error}")))
                    .ok()
            };
            settings.get(key).and_then(parse).unwrap_or(Duration::from_secs(default))
        };
        Self {
            poll: read("timeout.reconciliation", 120),
            jitter: read("timeout.reconciliation.jitter", 60),
            sync_timeout: read("controller.sync.timeout.seconds", 0),
        }
    }
}

fn warn(problem: &impl std::fmt::Display) {
    tracing::warn!(%problem, "a setting cannot be used");
}
