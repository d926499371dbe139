//! The proof that an app passed the gate, and what such an app may go on to do.

use std::sync::Arc;

use bulkhead_api::names::annotation;
use bulkhead_api::{AppId, Application, ApplicationSource, ObjectKey};
use jiff::Timestamp;

use crate::destinations::Reach;
use crate::identity::RESERVED_PREFIX;
use crate::rbac::RBAC_GROUP;
use crate::windows::{self, Target};
use crate::{
    ClusterRef, Identity, Project, Refusal, RepoUrl, SignatureDemand, SyncRequest, Window,
};

const MAX_SOURCES: usize = 100;

/// An app that its project admits. Only [`Tenancy::admit`](crate::Tenancy::admit) makes one.
#[derive(Clone, Debug)]
pub struct Admitted {
    placement: Arc<Placement>,
    sources: Arc<[AdmittedSource]>,
}

#[derive(Debug)]
struct Placement {
    app: AppId,
    project: Arc<Project>,
    cluster: ClusterRef,
    namespace: String,
    reach: Reach,
    identity: Identity,
}

/// A source whose repository the project allows.
#[derive(Clone, Debug, PartialEq)]
pub struct AdmittedSource {
    url: RepoUrl,
    spec: ApplicationSource,
}

impl AdmittedSource {
    fn new(project: &Project, position: usize, spec: &ApplicationSource) -> Result<Self, Refusal> {
        let url =
            RepoUrl::parse(&spec.repo_url).map_err(|error| Refusal::RepoUrl { position, error })?;
        if !project.permits_repo(&url) {
            return Err(Refusal::Repo { project: project.name().into(), url: url.into() });
        }
        Ok(Self { url, spec: spec.clone() })
    }

    /// The repository to fetch. The spec's `repoURL` is only what the tenant typed.
    pub fn url(&self) -> &RepoUrl {
        &self.url
    }

    /// The source as it was written.
    pub fn spec(&self) -> &ApplicationSource {
        &self.spec
    }
}

impl Admitted {
    /// The rest of the gate, once the project and the destination are known to fit.
    pub(crate) fn new(
        app: &Application,
        project: &Arc<Project>,
        cluster: &ClusterRef,
    ) -> Result<Self, Refusal> {
        let namespace = &app.spec.destination.namespace;
        let listed = project.service_account(&cluster.server, namespace, &app.metadata.namespace);
        let listed = listed.map_err(|error| Refusal::InvalidProject {
            project: project.name().into(),
            fault: format!("destinationServiceAccounts: {error}"),
        })?;
        let placement = Placement {
            app: app.id(),
            project: project.clone(),
            cluster: cluster.clone(),
            namespace: namespace.clone(),
            reach: project.destinations.on(cluster),
            identity: listed.unwrap_or_else(|| project.identity()),
        };
        let admitted = Self { placement: Arc::new(placement), sources: Arc::default() };
        admitted.keep_out_of_control_namespace(namespace)?;
        if app.spec.source_hydrator.is_some() {
            return Err(Refusal::Hydrator);
        }
        admitted.with_sources(app.spec.all_sources())
    }

    /// The same app with other sources, such as those of an operation or a history entry.
    pub fn with_sources(&self, sources: &[ApplicationSource]) -> Result<Self, Refusal> {
        match sources.len() {
            0 => return Err(Refusal::NoSource),
            1..=MAX_SOURCES => {}
            _ => return Err(Refusal::TooManySources(MAX_SOURCES)),
        }
        let admit = |(position, spec)| AdmittedSource::new(self.project(), position, spec);
        let sources = (1..).zip(sources).map(admit).collect::<Result<_, _>>()?;
        Ok(Self { placement: self.placement.clone(), sources })
    }

    /// The Application.
    pub fn app(&self) -> &AppId {
        &self.placement.app
    }

    /// Its project.
    pub fn project(&self) -> &Arc<Project> {
        &self.placement.project
    }

    /// The destination cluster.
    pub fn cluster(&self) -> &ClusterRef {
        &self.placement.cluster
    }

    /// The destination namespace, which may be empty.
    pub fn namespace(&self) -> &str {
        &self.placement.namespace
    }

    /// The namespace that holds the installation's settings and projects.
    pub fn control_namespace(&self) -> &str {
        self.project().control_namespace()
    }

    /// Whether the Application itself is in the control namespace.
    pub fn in_control_namespace(&self) -> bool {
        self.app().namespace == self.control_namespace()
    }

    /// Who the app reads and writes as.
    pub fn identity(&self) -> &Identity {
        &self.placement.identity
    }

    /// The sources, in order. There is at least one.
    pub fn sources(&self) -> &[AdmittedSource] {
        &self.sources
    }

    /// Whether a render may read a further repository, such as a submodule or a remote base.
    pub fn permits_repo(&self, url: &RepoUrl) -> bool {
        self.project().permits_repo(url)
    }

    /// What a revision of the Git repository at `url` must meet, all of it, before it is rendered.
    pub fn signature_demands(&self, url: &RepoUrl) -> Vec<SignatureDemand> {
        self.project().signatures.on(url)
    }

    /// Whether `operation.sync.manifests` may stand in for the sources.
    pub fn permits_inline_manifests(&self) -> bool {
        let project = self.project();
        let is_unsigned = |source: &AdmittedSource| self.signature_demands(&source.url).is_empty();
        (self.in_control_namespace() || project.opts_into(annotation::ALLOW_INLINE_MANIFESTS))
            && self.sources.iter().all(is_unsigned)
    }

    /// Whether the app may read, write and delete an object. The key's namespace must be empty
    /// exactly if discovery says that the kind is cluster-scoped.
    pub fn permits(&self, key: &ObjectKey) -> Result<(), Refusal> {
        let project = || self.project().name().to_owned();
        let lists = self.project().kinds(!key.namespace.is_empty());
        if let Some((field, is_denied)) = lists.objection(&key.kind, &key.name) {
            let key = Box::new(key.clone());
            return Err(Refusal::Kind { project: project(), key, field, is_denied });
        }
        let is_namespace = key.kind.is_namespace();
        let namespace = if is_namespace { &key.name } else { &key.namespace };
        if is_namespace || !namespace.is_empty() {
            self.keep_out_of_control_namespace(namespace)?;
            if !self.placement.reach.contains(namespace) {
                let (key, namespace) = (Box::new(key.clone()), namespace.clone());
                return Err(Refusal::ObjectNamespace { project: project(), key, namespace });
            }
        }
        if self.is_reserved(key) {
            return Err(Refusal::ReservedName(Box::new(key.clone())));
        }
        Ok(())
    }

    /// What the project's sync windows say at `now`.
    pub fn window(&self, now: Timestamp, request: SyncRequest) -> Window {
        let (app, cluster, namespace) = (&*self.app().name, self.cluster(), self.namespace());
        let target = Target { app, cluster, namespace };
        let rules = self.project().windows.iter().filter(|rule| rule.covers(&target));
        windows::decide(&rules.collect::<Vec<_>>(), now, request)
    }

    /// Whether an object that no app manages goes unreported: Kubernetes made it, the project
    /// ignores it, or the app may not know of it.
    pub fn ignores_orphan(&self, key: &ObjectKey) -> bool {
        let is_built_in = key.kind.group.is_empty()
            && matches!(
                (&*key.kind.kind, &*key.namespace, &*key.name),
                ("ServiceAccount", _, "default")
                    | ("ConfigMap", _, "kube-root-ca.crt")
                    | ("Service", "default", "kubernetes")
            );
        is_built_in || self.project().ignores_orphan(key) || self.permits(key).is_err()
    }

    /// The name is kept on every cluster, since a second URL can lead to the local one.
    fn keep_out_of_control_namespace(&self, namespace: &str) -> Result<(), Refusal> {
        if namespace == self.control_namespace() && !self.in_control_namespace() {
            return Err(Refusal::ControlNamespace(namespace.into()));
        }
        Ok(())
    }

    /// Compiled RBAC, and the accounts whose tokens would carry a project identity.
    fn is_reserved(&self, key: &ObjectKey) -> bool {
        let Some(rest) = key.name.strip_prefix(RESERVED_PREFIX) else { return false };
        (key.kind.group == RBAC_GROUP && rest.starts_with(':'))
            || (key.kind.is("", "ServiceAccount") && key.namespace == self.control_namespace())
    }
}
