//! The `default` project, and the finalizer that keeps a project until its last app is gone.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bulkhead_api::names::{ARGO_GROUP, ARGO_VERSION, DEFAULT_PROJECT, finalizer};
use bulkhead_api::{AppProject, Meta, api_version};
use bulkhead_cluster::{Client, Mirror, Request, Resource, Scope};
use bulkhead_policy::Tenancy;
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::{COMPONENT, CONCURRENT_WRITES, Namespaces};

/// How long a pass waits for the list of Applications.
const LIST_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(PartialEq, Deserialize)]
struct App {
    #[serde(default)]
    spec: AppSpec,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct AppSpec {
    project: String,
}

pub(crate) struct Lifecycle {
    client: Client,
    /// Watched only while a project waits to be deleted.
    apps: Option<Mirror<App>>,
    /// The `resourceVersion`s of projects that are known to have a successor.
    outdated: HashSet<String>,
    has_created_default: bool,
}

impl Lifecycle {
    pub fn new(client: Client) -> Self {
        Self { client, apps: None, outdated: HashSet::new(), has_created_default: false }
    }

    /// Whether `default` was created and has not come through the watch yet.
    pub fn has_created_default(&self) -> bool {
        self.has_created_default
    }

    /// Waits until an app comes, goes or changes its project, if that matters now.
    pub async fn apps_changed(&mut self) {
        match &mut self.apps {
            Some(apps) => apps.changed().await,
            None => std::future::pending().await,
        }
    }

    /// Returns whether every request went through.
    pub async fn keep(
        &mut self,
        tenancy: &Tenancy,
        projects: &[Arc<AppProject>],
        namespaces: &Namespaces<'_>,
    ) -> bool {
        let has_default = self.ensure_default(tenancy).await;
        let projects: Vec<_> = projects.iter().map(|project| &project.metadata).collect();
        let knows_apps = self.follow_apps(&projects).await;
        let versions: HashSet<_> = projects.iter().map(|it| &it.resource_version).collect();
        self.outdated.retain(|version| versions.contains(version));

        let mut patches = Vec::new();
        for project in projects {
            let should_flip = match project.deletion_timestamp {
                None => !is_held(project),
                Some(_) => is_held(project) && self.is_unused(project, tenancy, namespaces),
            };
            if should_flip && !self.outdated.contains(&project.resource_version) {
                patches.push(flip_finalizer(&self.client, project));
            }
        }
        let results: Vec<_> =
            stream::iter(patches).buffer_unordered(CONCURRENT_WRITES).collect().await;
        let is_patched = results.iter().all(Option::is_some);
        self.outdated.extend(results.into_iter().flatten());
        has_default && knows_apps && is_patched
    }

    async fn ensure_default(&mut self, tenancy: &Tenancy) -> bool {
        if tenancy.project(DEFAULT_PROJECT).is_some() {
            self.has_created_default = false;
            return true;
        }
        let project = json!({
            "apiVersion": api_version(ARGO_GROUP, ARGO_VERSION),
            "kind": "AppProject",
            "metadata": {"name": DEFAULT_PROJECT, "finalizers": [finalizer::RESOURCES]},
            "spec": {
                "sourceRepos": ["*"],
                "destinations": [{"server": "*", "namespace": "*"}],
                "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
            },
        });
        let request =
            Request::create(&Resource::APP_PROJECTS, tenancy.control_namespace(), &project);
        match self.client.send::<IgnoredAny>(&request.manager(COMPONENT)).await {
            Ok(_) => self.has_created_default = true,
            Err(error) if error.is_conflict() => {}
            Err(error) => {
                tracing::warn!(%error, "cannot create the default project");
                return false;
            }
        }
        true
    }

    async fn follow_apps(&mut self, projects: &[&Meta]) -> bool {
        let is_needed = projects.iter().any(|it| it.deletion_timestamp.is_some() && is_held(it));
        if !is_needed {
            self.apps = None;
        } else if self.apps.is_none() {
            let start = Mirror::start(&self.client, Scope::all(Resource::APPLICATIONS));
            self.apps = tokio::time::timeout(LIST_TIMEOUT, start).await.ok();
        }
        self.apps.is_some() == is_needed
    }

    /// Only apps that may use the project count, so that no stranger can hold it.
    fn is_unused(&self, project: &Meta, tenancy: &Tenancy, namespaces: &Namespaces) -> bool {
        let (Some(apps), Some(rules)) = (&self.apps, tenancy.project(&project.name)) else {
            return false;
        };
        !apps.current().iter().any(|(id, app)| {
            let name =
                if app.spec.project.is_empty() { DEFAULT_PROJECT } else { &app.spec.project };
            let namespace = namespaces.get(&*id.namespace);
            name == project.name
                && rules.is_open_to(&id.namespace)
                && namespace.is_none_or(|it| tenancy.takes(&id.namespace, &it.labels))
        })
    }
}

fn is_held(project: &Meta) -> bool {
    project.finalizers.iter().any(|name| name == finalizer::RESOURCES)
}

/// Adds the finalizer or removes it. Returns the version that is now outdated, or `None` on failure.
async fn flip_finalizer(client: &Client, project: &Meta) -> Option<String> {
    let Meta { namespace, name, resource_version: version, .. } = project;
    let others = project.finalizers.iter().map(String::as_str);
    let others = others.filter(|&name| name != finalizer::RESOURCES);
    let all: Vec<_> = others.chain((!is_held(project)).then_some(finalizer::RESOURCES)).collect();
    let patch = json!({"metadata": {"resourceVersion": version, "finalizers": all}});
    let request = Request::merge_patch(&Resource::APP_PROJECTS, namespace, name, &patch);
    match client.find::<IgnoredAny>(&request.manager(COMPONENT).metadata_only()).await {
        Err(error) if !error.is_conflict() => {
            tracing::warn!(project = name, %error, "cannot change the project's finalizer");
            None
        }
        _ => Some(version.clone()),
    }
}
