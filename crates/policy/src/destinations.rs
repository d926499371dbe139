//! The clusters and namespaces that a project may write to.

use bulkhead_api::Destination;
use bulkhead_api::names::{LOCAL_NAME, LOCAL_SERVER};
use bulkhead_glob::Glob;

use crate::fault::{Faults, split_denial};

/// A registered cluster, as far as policy cares.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClusterRef {
    /// The URL of its API server.
    pub server: String,
    /// Its name, if it has one.
    pub name: String,
    /// The project that it is registered for, or empty.
    pub project: String,
    /// The namespaces that it is registered for. Empty means all.
    pub namespaces: Vec<String>,
}

impl ClusterRef {
    /// The cluster that Bulkhead runs against.
    pub fn local() -> Self {
        Self { server: LOCAL_SERVER.into(), name: LOCAL_NAME.into(), ..Self::default() }
    }

    /// Whether this is the cluster that Bulkhead runs against.
    pub fn is_local(&self) -> bool {
        self.server == LOCAL_SERVER
    }
}

/// A project's `destinations` and `permitOnlyProjectScopedClusters`.
#[derive(Debug)]
pub(crate) struct Destinations {
    project: String,
    only_scoped_clusters: bool,
    entries: Vec<Entry>,
}

impl Destinations {
    pub fn new(
        project: &str,
        list: &[Destination],
        only_scoped: bool,
        faults: &mut Faults,
    ) -> Self {
        let entry = |destination: &Destination| Entry {
            server: Signed::new(&destination.server, faults),
            name: Signed::new(&destination.name, faults),
            namespace: Signed::new(&destination.namespace, faults),
        };
        let entries = list.iter().map(entry).collect();
        Self { project: project.into(), only_scoped_clusters: only_scoped, entries }
    }

    /// What the list says about the namespaces of one cluster.
    pub fn on(&self, cluster: &ClusterRef) -> Reach {
        let is_scoped = !cluster.project.is_empty() && cluster.project == self.project;
        let is_shut = self.entries.iter().any(|entry| entry.shuts(cluster));
        if is_shut || (self.only_scoped_clusters && !is_scoped) {
            return Reach::default();
        }
        let mut reach = Reach::default();
        let (mut is_listed, mut has_plain) = (false, false);
        for Entry { server, namespace, .. } in &self.entries {
            if server.denies && server.names(&cluster.server) {
                reach.deny.extend(namespace.glob.clone());
            }
        }
        for Entry { namespace, .. } in self.entries.iter().filter(|entry| entry.selects(cluster)) {
            is_listed = true;
            has_plain |= !namespace.denies;
            if namespace.denies { &mut reach.deny } else { &mut reach.allow }
                .extend(namespace.glob.clone());
        }
        if is_listed {
            reach.allows_the_rest = !has_plain;
        } else if is_scoped {
            reach.allows_the_rest = cluster.namespaces.is_empty();
            reach.allow.extend(cluster.namespaces.iter().filter_map(|name| Glob::new(name).ok()));
        }
        reach
    }
}

/// The namespaces of one cluster that a project may write to. The default is none.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reach {
    allow: Vec<Glob>,
    allows_the_rest: bool,
    deny: Vec<Glob>,
}

impl Reach {
    pub fn contains(&self, namespace: &str) -> bool {
        (self.allows_the_rest || self.allow.iter().any(|glob| glob.matches(namespace)))
            && !self.deny.iter().any(|glob| glob.matches(namespace))
    }

    /// Whether it holds every namespace, whatever is created later.
    pub fn is_everything(&self) -> bool {
        let is_star = |glob: &Glob| matches!(glob.as_str(), "*" | "**");
        self.deny.is_empty() && (self.allows_the_rest || self.allow.iter().any(is_star))
    }

    /// Whether no app could be admitted.
    pub fn is_nothing(&self) -> bool {
        let is_star = |glob: &Glob| glob.as_str() == "*";
        let is_void = |glob: &Glob| glob.as_literal().is_some_and(|name| !self.contains(name));
        self.deny.iter().any(is_star) || (!self.allows_the_rest && self.allow.iter().all(is_void))
    }

    /// The namespaces that are allowed by name, whether or not they exist.
    pub fn literals(&self) -> impl Iterator<Item = &str> {
        let names = self.allow.iter().filter_map(Glob::as_literal);
        names.filter(|name| !name.is_empty() && self.contains(name))
    }
}

#[derive(Debug)]
struct Entry {
    server: Signed,
    name: Signed,
    namespace: Signed,
}

impl Entry {
    /// Whether the entry's namespace pattern is about this cluster.
    fn selects(&self, cluster: &ClusterRef) -> bool {
        let is_excluded = self.server.denies && self.server.names(&cluster.server);
        !is_excluded && (self.server.admits(&cluster.server) || self.name.admits(&cluster.name))
    }

    /// Whether the entry denies the whole cluster. A `!` name does so whatever its namespace, as
    /// in Argo CD, and a cluster without a name cannot show that it is not the one meant.
    fn shuts(&self, cluster: &ClusterRef) -> bool {
        let by_name = if cluster.name.is_empty() {
            !self.server.admits(&cluster.server)
        } else {
            self.name.names(&cluster.name)
        };
        (self.name.denies && by_name)
            || (self.server.denies && self.namespace.denies && self.server.names(&cluster.server))
    }
}

/// A glob that may start with `!`.
#[derive(Debug)]
struct Signed {
    denies: bool,
    glob: Option<Glob>,
}

impl Signed {
    fn new(text: &str, faults: &mut Faults) -> Self {
        faults.refuse_deny_all("destinations", "deny-all-destination", text);
        let (denies, pattern) = split_denial(text);
        Self { denies, glob: faults.readable("destinations", text, denies, Glob::new(pattern)) }
    }

    fn names(&self, text: &str) -> bool {
        self.glob.as_ref().is_some_and(|glob| glob.matches(text))
    }

    fn admits(&self, text: &str) -> bool {
        !text.is_empty() && self.names(text) != self.denies
    }
}
