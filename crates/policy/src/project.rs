//! An AppProject, read once and ready to answer.

use std::collections::BTreeSet;

use bulkhead_api::names::annotation;
use bulkhead_api::{AppProject, GroupKind, ObjectKey, OrphanPattern, ProjectSpec, StringMap};
use bulkhead_glob::Glob;

use crate::destinations::Destinations;
use crate::fault::Faults;
use crate::kinds::KindLists;
use crate::namespaces::{NamespaceList, split_list};
use crate::repos::RepoList;
use crate::signatures::Signatures;
use crate::{
    ClusterRef, Fault, Identity, RepoUrl, RepoUrlError, Scheme, Severity, identity, validate,
    windows,
};

/// Everything that a [`Project`] is made from. Equal inputs give equal answers.
#[derive(Debug, PartialEq)]
pub(crate) struct Inputs {
    name: String,
    control_namespace: String,
    /// With what global projects add.
    spec: ProjectSpec,
    /// The annotations under `bulkhead.dev/`.
    extensions: StringMap,
    /// The canonical URLs of the repositories that are registered for the project.
    pub scoped_repos: BTreeSet<String>,
    /// Found before the patterns are read.
    faults: Vec<Fault>,
}

impl Inputs {
    pub fn new(control_namespace: &str, project: &AppProject) -> Self {
        let mut faults = Faults::default();
        validate::validate(&project.metadata.name, &project.spec, &mut faults);
        let mut extensions = project.metadata.annotations.clone();
        extensions.retain(|key, _| key.starts_with("bulkhead.dev/"));
        Self {
            name: project.metadata.name.clone(),
            control_namespace: control_namespace.into(),
            spec: project.spec.clone(),
            extensions,
            scoped_repos: BTreeSet::new(),
            faults: faults.0,
        }
    }

    /// Adds a global project's lists behind the project's own.
    pub fn inherit(&mut self, global: &ProjectSpec) {
        let (spec, global) = (&mut self.spec, global.clone());
        spec.source_repos.extend(global.source_repos);
        spec.destinations.extend(global.destinations);
        spec.destination_service_accounts.extend(global.destination_service_accounts);
        spec.sync_windows.extend(global.sync_windows);
        spec.cluster_resource_whitelist.extend(global.cluster_resource_whitelist);
        spec.cluster_resource_blacklist.extend(global.cluster_resource_blacklist);
        spec.namespace_resource_blacklist.extend(global.namespace_resource_blacklist);
        for entry in global.namespace_resource_whitelist.into_iter().flatten() {
            spec.namespace_resource_whitelist.get_or_insert_default().push(entry);
        }
    }

    /// Records that a global project's denials cannot be known.
    pub fn cannot_inherit(&mut self, message: String) {
        self.faults.push(Fault { severity: Severity::Blocking, code: "global-project", message });
    }
}

/// A project's rules, with those of its global projects.
#[derive(Debug)]
pub struct Project {
    pub(crate) inputs: Inputs,
    faults: Vec<Fault>,
    pub(crate) source_namespaces: NamespaceList,
    repos: RepoList,
    pub(crate) signatures: Signatures,
    pub(crate) destinations: Destinations,
    pub(crate) namespaced_kinds: KindLists,
    pub(crate) cluster_kinds: KindLists,
    pub(crate) windows: Vec<windows::Rule>,
    dependants: NamespaceList,
    ignored_orphans: Vec<[Glob; 3]>,
}

impl Project {
    pub(crate) fn new(inputs: Inputs) -> Self {
        let Inputs { name, spec, extensions, .. } = &inputs;
        let mut found = Faults(inputs.faults.clone());
        let faults = &mut found;
        let dependants = extensions.get(annotation::ALLOW_DEPENDANTS);
        let dependants = split_list(dependants.map_or("", String::as_str));
        let only_scoped = spec.permit_only_project_scoped_clusters;
        let orphans = spec.orphaned_resources.iter().flat_map(|settings| &settings.ignore);
        Self {
            source_namespaces: NamespaceList::new(
                "sourceNamespaces",
                &spec.source_namespaces,
                faults,
            ),
            repos: RepoList::new("sourceRepos", &spec.source_repos, faults),
            signatures: Signatures::new(spec, faults),
            destinations: Destinations::new(name, &spec.destinations, only_scoped, faults),
            namespaced_kinds: KindLists::namespaced(spec, faults),
            cluster_kinds: KindLists::cluster_scoped(spec, faults),
            windows: spec.sync_windows.iter().map(|it| windows::Rule::new(it, faults)).collect(),
            dependants: NamespaceList::new(annotation::ALLOW_DEPENDANTS, &dependants, faults),
            ignored_orphans: orphans.filter_map(|it| orphan_globs(it, faults)).collect(),
            faults: found.0,
            inputs,
        }
    }

    /// The project's name.
    pub fn name(&self) -> &str {
        &self.inputs.name
    }

    /// The spec, with what global projects add.
    pub fn spec(&self) -> &ProjectSpec {
        &self.inputs.spec
    }

    /// What is wrong with the project. The gate refuses for the blocking ones; the others are
    /// for the caller to report.
    pub fn faults(&self) -> &[Fault] {
        &self.faults
    }

    /// The first fault that keeps the project from admitting apps.
    pub fn blocking_fault(&self) -> Option<&Fault> {
        self.faults.iter().find(|fault| fault.severity == Severity::Blocking)
    }

    /// The identity of the apps that no `destinationServiceAccounts` entry covers.
    pub fn identity(&self) -> Identity {
        Identity::of_project(self.control_namespace(), self.name())
    }

    /// Whether apps of the project `other` may depend on this project's apps.
    pub fn allows_dependants_from(&self, other: &str) -> bool {
        other == self.name() || self.dependants.contains(other)
    }

    /// Whether Applications in `namespace` may name this project.
    pub fn is_open_to(&self, namespace: &str) -> bool {
        namespace.is_empty()
            || namespace == self.control_namespace()
            || self.source_namespaces.contains(namespace)
    }

    /// Whether `sourceRepos` allows a repository, or it is the project's own and not denied.
    pub fn permits_repo(&self, url: &RepoUrl) -> bool {
        let is_given = self.repos.allows(url) || self.inputs.scoped_repos.contains(url.canonical());
        self.blocking_fault().is_none() && is_given && !self.repos.denies(url)
    }

    /// Whether a `!` pattern names a chart in a registry, or a path on the way to it. There, a
    /// chart's name only continues the URL.
    pub fn denies_chart(&self, registry: &RepoUrl, chart: &str) -> bool {
        let ends = chart.match_indices('/').map(|(end, _)| end).chain([chart.len()]);
        let base = registry.canonical();
        let mut urls = ends.map(|end| RepoUrl::parse(&format!("{base}/{}", &chart[..end])));
        registry.scheme() == Scheme::Oci
            && urls.any(|url| match url {
                Ok(url) => self.repos.denies(&url),
                // No registry has a name with the characters that URLs refuse.
                Err(error) => error == RepoUrlError::TooLong,
            })
    }

    /// Whether `destinations` allows a namespace of a cluster.
    pub fn permits_destination(&self, cluster: &ClusterRef, namespace: &str) -> bool {
        self.blocking_fault().is_none() && self.destinations.on(cluster).contains(namespace)
    }

    /// Whether the allow and deny lists let an object through, wherever it goes.
    pub fn permits_kind(&self, kind: &GroupKind, name: &str, namespaced: bool) -> bool {
        self.blocking_fault().is_none() && self.kinds(namespaced).objection(kind, name).is_none()
    }

    /// The first `destinationServiceAccounts` entry that matches, or what is wrong with it.
    pub fn service_account(
        &self,
        server: &str,
        namespace: &str,
        app_namespace: &str,
    ) -> Result<Option<Identity>, String> {
        let entries = &self.spec().destination_service_accounts;
        identity::listed_account(entries, server, namespace, app_namespace)
    }

    pub(crate) fn control_namespace(&self) -> &str {
        &self.inputs.control_namespace
    }

    pub(crate) fn kinds(&self, namespaced: bool) -> &KindLists {
        if namespaced { &self.namespaced_kinds } else { &self.cluster_kinds }
    }

    pub(crate) fn opts_into(&self, annotation: &str) -> bool {
        self.inputs.extensions.get(annotation).is_some_and(|value| value.trim() == "true")
    }

    pub(crate) fn ignores_orphan(&self, key: &ObjectKey) -> bool {
        self.ignored_orphans.iter().any(|[group, kind, name]| {
            group.matches(&key.kind.group)
                && kind.matches(&key.kind.kind)
                && name.matches(&key.name)
        })
    }
}

fn orphan_globs(pattern: &OrphanPattern, faults: &mut Faults) -> Option<[Glob; 3]> {
    let mut read = |text: &str, if_empty| {
        let text = if text.is_empty() { if_empty } else { text };
        faults.readable("orphanedResources.ignore", text, false, Glob::new(text))
    };
    Some([read(&pattern.group, "")?, read(&pattern.kind, "*")?, read(&pattern.name, "*")?])
}
