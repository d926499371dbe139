//! Looks after AppProjects: compiles each into Kubernetes RBAC, keeps it until its last app is
//! gone, and reports what is wrong with it.
//!
//! What the RBAC is, `bulkhead-policy` decides. This crate watches and writes.

mod lifecycle;
mod live;
mod reporter;
mod roles;

use std::collections::BTreeMap;
use std::time::Duration;

use bulkhead_api::names::DEFAULT_PROJECT;
use bulkhead_api::{AppProject, Settings};
use bulkhead_cluster::{
    Cluster, Followed, Mirror, Namespace, NamespaceMeta, Resource, Scope, follow_settings,
};
use bulkhead_policy::Tenancy;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::lifecycle::Lifecycle;
use crate::live::LiveRbac;
use crate::reporter::Reporter;

/// Names the operator in Events and as a field manager.
const COMPONENT: &str = "bulkhead-operator";
const CONCURRENT_WRITES: usize = 16;
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// Runs the operator until `shutdown`. It sends on `first_pass` once it has been through every
/// project that existed at the start. Failed requests are logged and tried again.
pub async fn run(
    cluster: Cluster,
    control_namespace: String,
    first_pass: oneshot::Sender<()>,
    shutdown: CancellationToken,
) {
    let work = async { Operator::start(cluster, &control_namespace).await.work(first_pass).await };
    shutdown.run_until_cancelled(work).await;
}

type Namespaces<'a> = BTreeMap<&'a str, &'a NamespaceMeta>;

struct Operator {
    cluster: Cluster,
    settings: Followed<Settings>,
    projects: Mirror<AppProject>,
    namespaces: Mirror<Namespace>,
    rbac: LiveRbac,
    lifecycle: Lifecycle,
    reporter: Reporter,
    tenancy: Tenancy,
}

/// How a pass ended.
struct Outcome {
    has_failures: bool,
    /// The `default` project was created, and the next pass will see it.
    awaits_default: bool,
}

impl Operator {
    async fn start(cluster: Cluster, control_namespace: &str) -> Self {
        let client = &cluster.client;
        let (settings, projects, namespaces, rbac) = tokio::join!(
            follow_settings(client, control_namespace),
            Mirror::start(
                client,
                Scope::all(Resource::APP_PROJECTS).in_namespace(control_namespace)
            ),
            Mirror::start(client, Scope::all(Resource::NAMESPACES).metadata_only()),
            LiveRbac::start(client, control_namespace),
        );
        Self {
            lifecycle: Lifecycle::new(client.clone()),
            reporter: Reporter::new(client.clone()),
            tenancy: Tenancy::new(&Settings::new(control_namespace, &[]), &[], None),
            cluster,
            settings,
            projects,
            namespaces,
            rbac,
        }
    }

    async fn work(mut self, first_pass: oneshot::Sender<()>) {
        let mut first_pass = Some(first_pass);
        let mut retry = FIRST_RETRY;
        loop {
            let Outcome { has_failures, awaits_default } = self.pass().await;
            if let Some(sender) = first_pass.take_if(|_| !awaits_default) {
                let _ = sender.send(());
            }
            if !has_failures {
                retry = FIRST_RETRY;
            }
            tokio::select! {
                () = self.settings.changed() => {}
                () = self.projects.changed() => {}
                () = self.namespaces.changed() => {}
                () = self.cluster.catalog.changed() => {}
                () = self.rbac.changed() => {}
                () = self.lifecycle.apps_changed() => {}
                () = tokio::time::sleep(retry), if has_failures => {
                    retry = (retry * 2).min(LONGEST_RETRY);
                }
            }
        }
    }

    /// Writes what differs from the projects as they are now, which is usually nothing.
    async fn pass(&mut self) -> Outcome {
        let projects: Vec<_> = self.projects.current().values().cloned().collect();
        let tenancy = Tenancy::new(&self.settings.current(), &projects, Some(&self.tenancy));
        if tenancy.problems() != self.tenancy.problems() {
            tenancy.problems().iter().for_each(|problem| tracing::error!(problem, "bad setting"));
        }
        self.tenancy = tenancy;
        let tenancy = &self.tenancy;
        let namespaces = self.namespaces.current();
        let namespaces: Namespaces =
            namespaces.iter().map(|(id, namespace)| (&*id.name, &namespace.metadata)).collect();

        let wanted = roles::wanted(tenancy, &self.cluster.catalog.current(), &namespaces);
        let (failures, is_kept) = tokio::join!(
            roles::converge(&self.cluster.client, &mut self.rbac, &wanted, &namespaces),
            self.lifecycle.keep(tenancy, &projects, &namespaces),
        );
        self.reporter.report(tenancy, &projects, &failures).await;
        Outcome {
            has_failures: !failures.is_empty() || !is_kept,
            awaits_default: tenancy.project(DEFAULT_PROJECT).is_none()
                && self.lifecycle.has_created_default(),
        }
    }
}
