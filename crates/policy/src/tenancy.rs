//! An installation's settings and projects, and the gate.

use std::collections::BTreeMap;
use std::sync::Arc;

use bulkhead_api::{AppProject, Application, Destination, Settings, StringMap};
use serde::Deserialize;

use crate::fault::Faults;
use crate::namespaces::{NamespaceList, is_namespace_name, split_list};
use crate::project::Inputs;
use crate::{Admitted, ClusterRef, LabelSelector, Project, Refusal, RepoUrl, Severity};

const NAMESPACES: &str = "application.namespaces";
const NAMESPACE_SELECTOR: &str = "bulkhead.namespaceSelector";
const GLOBAL_PROJECTS: &str = "globalProjects";
const LOCAL_CLUSTER_ENABLED: &str = "cluster.inClusterEnabled";

/// Who may do what in one installation, at one moment.
#[derive(Debug)]
pub struct Tenancy {
    control_namespace: String,
    /// `None` if a setting that narrows them cannot be read.
    enabled_namespaces: Option<(NamespaceList, LabelSelector)>,
    is_local_cluster_enabled: bool,
    projects: BTreeMap<String, Arc<Project>>,
    problems: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct GlobalProject {
    project_name: String,
    #[serde(default)]
    label_selector: LabelSelector,
}

impl Tenancy {
    /// Reads the settings and the projects of the control namespace. A project whose rules are the
    /// same as in `previous` keeps its [`Arc`].
    pub fn new(settings: &Settings, projects: &[Arc<AppProject>], previous: Option<&Self>) -> Self {
        Self::with_repositories(settings, projects, &[], previous)
    }

    /// As [`Self::new`], where each of `repositories` is registered for the project that it names.
    /// They widen `sourceRepos`, so only an administrator may be their author.
    pub fn with_repositories(
        settings: &Settings,
        projects: &[Arc<AppProject>],
        repositories: &[(String, RepoUrl)],
        previous: Option<&Self>,
    ) -> Self {
        let control_namespace = &settings.control_namespace;
        let mut problems = Vec::new();
        let enabled_namespaces = enabled_namespaces(settings, &mut problems);
        let globals = settings.get(GLOBAL_PROJECTS).map_or(Ok(vec![]), bulkhead_yaml::from_str);
        let globals: Result<Vec<GlobalProject>, _> = globals
            .map_err(|error| format!("the setting {GLOBAL_PROJECTS} cannot be read: {error}"));
        problems.extend(globals.as_ref().err().cloned());

        let own = projects.iter().filter(|it| it.metadata.namespace == *control_namespace);
        let written: BTreeMap<_, _> = own.map(|it| (&*it.metadata.name, &**it)).collect();
        let compile = |(&name, project): (&&str, &&AppProject)| {
            let mut inputs = Inputs::new(control_namespace, project);
            let scoped = repositories.iter().filter(|(owner, _)| owner == name);
            inputs.scoped_repos.extend(scoped.map(|(_, url)| url.canonical().to_owned()));
            match &globals {
                Ok(globals) => inherit(&mut inputs, project, globals, &written),
                Err(problem) => inputs.cannot_inherit(problem.clone()),
            }
            let known = previous.and_then(|it| it.project(name)).filter(|it| it.inputs == inputs);
            (name.to_owned(), known.cloned().unwrap_or_else(|| Arc::new(Project::new(inputs))))
        };
        Self {
            control_namespace: control_namespace.clone(),
            enabled_namespaces,
            is_local_cluster_enabled: settings.get(LOCAL_CLUSTER_ENABLED) != Some("false"),
            projects: written.iter().map(compile).collect(),
            problems,
        }
    }

    /// The namespace that holds the settings and the projects.
    pub fn control_namespace(&self) -> &str {
        &self.control_namespace
    }

    /// What is wrong with the settings.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    /// The project of this name.
    pub fn project(&self, name: &str) -> Option<&Arc<Project>> {
        self.projects.get(name)
    }

    /// Every project, by name.
    pub fn projects(&self) -> impl Iterator<Item = &Arc<Project>> {
        self.projects.values()
    }

    /// Whether the Applications in a namespace are this installation's. It must leave all others
    /// untouched.
    pub fn takes(&self, namespace: &str, labels: &StringMap) -> bool {
        let is_listed = || self.projects().any(|it| it.source_namespaces.contains(namespace));
        namespace == self.control_namespace || (self.enables(namespace, labels) && is_listed())
    }

    /// Whether the settings let apps use a cluster at all.
    pub fn enables_cluster(&self, cluster: &ClusterRef) -> bool {
        self.is_local_cluster_enabled || !cluster.is_local()
    }

    fn enables(&self, namespace: &str, labels: &StringMap) -> bool {
        namespace == self.control_namespace
            || self.enabled_namespaces.as_ref().is_some_and(|(list, selector)| {
                list.contains(namespace) && selector.matches(labels)
            })
    }

    /// The gate. `labels` are those of the namespace that holds the Application.
    pub fn admit(
        &self,
        app: &Application,
        labels: &StringMap,
        clusters: &[ClusterRef],
    ) -> Result<Admitted, Refusal> {
        let namespace = &app.metadata.namespace;
        if !self.enables(namespace, labels) {
            return Err(Refusal::NamespaceNotEnabled { namespace: namespace.clone() });
        }
        let name = app.spec.project_name();
        let Some(project) = self.project(name).filter(|it| it.is_open_to(namespace)) else {
            return Err(Refusal::Project { project: name.into(), namespace: namespace.clone() });
        };
        if let Some(fault) = project.blocking_fault() {
            return Err(Refusal::InvalidProject { project: name.into(), fault: fault.to_string() });
        }
        Admitted::new(app, project, self.resolve(project, &app.spec.destination, clusters)?)
    }

    /// The cluster that a destination names, among those where the project allows it.
    fn resolve<'a>(
        &self,
        project: &Project,
        destination: &Destination,
        clusters: &'a [ClusterRef],
    ) -> Result<&'a ClusterRef, Refusal> {
        let Destination { server, name, namespace } = destination;
        if server.is_empty() == name.is_empty() {
            return Err(Refusal::DestinationForm);
        }
        if !namespace.is_empty() && !is_namespace_name(namespace) {
            return Err(Refusal::NamespaceName(namespace.clone()));
        }
        let is_named = |cluster: &&ClusterRef| match &**name {
            "" => cluster.server.trim_end_matches('/') == server.trim_end_matches('/'),
            name => cluster.name == name,
        };
        let mut found = clusters.iter().filter(is_named).filter(|cluster| {
            self.enables_cluster(cluster) && project.permits_destination(cluster, namespace)
        });
        let cluster = found.next().ok_or_else(|| Refusal::Destination {
            project: project.name().into(),
            cluster: format!("{server}{name}"),
            namespace: namespace.clone(),
        })?;
        if found.any(|other| other.server != cluster.server) {
            return Err(Refusal::AmbiguousCluster(name.clone()));
        }
        Ok(cluster)
    }
}

fn enabled_namespaces(
    settings: &Settings,
    problems: &mut Vec<String>,
) -> Option<(NamespaceList, LabelSelector)> {
    let mut faults = Faults::default();
    let entries = split_list(settings.get(NAMESPACES).unwrap_or_default());
    let list = NamespaceList::new(NAMESPACES, &entries, &mut faults);
    let text = settings.get(NAMESPACE_SELECTOR).unwrap_or_default();
    let selector = faults.readable(NAMESPACE_SELECTOR, text, true, text.parse());
    problems.extend(faults.0.iter().map(ToString::to_string));
    let is_sound = faults.0.iter().all(|fault| fault.severity != Severity::Blocking);
    Some((list, selector?)).filter(|_| is_sound)
}

fn inherit(
    inputs: &mut Inputs,
    project: &AppProject,
    globals: &[GlobalProject],
    written: &BTreeMap<&str, &AppProject>,
) {
    for GlobalProject { project_name: name, label_selector } in globals {
        if *name == project.metadata.name || !label_selector.matches(&project.metadata.labels) {
            continue;
        }
        match written.get(&**name) {
            Some(global) => inputs.inherit(&global.spec),
            None => inputs.cannot_inherit(format!(
                "its global project {name:?} does not exist; create it, or take it out of the \
                 setting {GLOBAL_PROJECTS}"
            )),
        }
    }
}
