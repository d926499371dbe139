//! Compiles a project into the RBAC of its identity.
//!
//! RBAC has neither denials nor globs, so kinds and namespaces are listed one by one, and the
//! result must be compiled again when either changes.

use std::collections::{BTreeMap, BTreeSet};

use bulkhead_api::{Catalog, GroupKind, KindInfo, ObjectKey};

use crate::destinations::Reach;
use crate::identity::{RESERVED_PREFIX, account_name};
use crate::kinds::Names;
use crate::{ClusterRef, PolicyRule, Project};

/// The API group of roles and bindings.
pub const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

const VERBS: [&str; 7] = ["get", "list", "watch", "create", "update", "patch", "delete"];
/// The verbs whose requests always carry the object's name.
const NAMED_VERBS: [&str; 4] = ["get", "update", "patch", "delete"];

/// One object of a project's RBAC, without its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Compiled {
    /// A ClusterRole with these rules.
    Role(Vec<PolicyRule>),
    /// A RoleBinding or ClusterRoleBinding.
    Binding {
        /// The name of the ClusterRole.
        role: String,
        /// The name of the ServiceAccount in the control namespace.
        account: String,
    },
}

/// Starts the name of every RBAC object that an installation compiles.
pub fn name_prefix(control_namespace: &str) -> String {
    format!("{RESERVED_PREFIX}:{control_namespace}:")
}

/// The RBAC of a project's identity on a cluster that serves `catalog` and has `namespaces`.
///
/// It is at most two ClusterRoles: one that is bound across the cluster, and one that is bound in
/// each destination namespace.
pub fn compile(
    project: &Project,
    cluster: &ClusterRef,
    catalog: &Catalog,
    namespaces: &BTreeSet<String>,
) -> BTreeMap<ObjectKey, Compiled> {
    let reach = project.destinations.on(cluster);
    let mut objects = BTreeMap::new();
    if project.blocking_fault().is_some() || reach.is_nothing() {
        return objects;
    }
    let reached: Vec<_> = namespaces.iter().filter(|name| reach.contains(name)).collect();
    let (mut everywhere, mut inside) = (Rules::default(), Rules::default());
    // Bound in a namespace, a wildcard still reaches that Namespace, which is cluster-scoped.
    let allows_all =
        project.namespaced_kinds.is_everything() && project.cluster_kinds.is_everything();
    let local = if reach.is_everything() { &mut everywhere } else { &mut inside };
    if allows_all {
        local.add("*", "*", VERBS.into_iter().chain(["escalate", "bind"]), &[]);
    } else {
        for (kind, info) in stored(catalog, true) {
            local.add_kind(kind, info, &project.namespaced_kinds.names(kind));
        }
    }
    if !(allows_all && reach.is_everything()) {
        for (kind, info) in stored(catalog, false) {
            let names = project.cluster_kinds.names(kind);
            if kind.is_namespace() && names != Names::None {
                everywhere.add_namespaces(info, namespace_names(project, &reach, &reached));
            } else {
                everywhere.add_kind(kind, info, &names);
            }
        }
    }

    let mut add = |suffix: &str, rules: Rules, binding: &str, places: &[&String]| {
        if rules.0.is_empty() {
            return;
        }
        let role =
            format!("{}{}:{suffix}", name_prefix(project.control_namespace()), project.name());
        let key = |kind, namespace: &str| ObjectKey::new(RBAC_GROUP, kind, namespace, &role);
        let bound = Compiled::Binding { role: role.clone(), account: account_name(project.name()) };
        objects.insert(key("ClusterRole", ""), Compiled::Role(rules.finish()));
        objects.extend(places.iter().map(|namespace| (key(binding, namespace), bound.clone())));
    };
    add("cluster", everywhere, "ClusterRoleBinding", &[&String::new()]);
    add("namespaced", inside, "RoleBinding", &reached);
    objects
}

/// The kinds of one scope that an app could manage.
fn stored(catalog: &Catalog, namespaced: bool) -> impl Iterator<Item = (&GroupKind, &KindInfo)> {
    let kinds = catalog.kinds.iter();
    kinds.filter(move |(_, info)| info.namespaced == namespaced && info.supports("get"))
}

/// The Namespaces that a project may change, or `None` if that is all there could be.
fn namespace_names(project: &Project, reach: &Reach, reached: &[&String]) -> Option<Vec<String>> {
    let kind = GroupKind::new("", "Namespace");
    let listed = match project.cluster_kinds.names(&kind) {
        Names::All if reach.is_everything() => return None,
        Names::These(names) => names,
        _ => BTreeSet::new(),
    };
    let known = reached.iter().copied().chain(&listed).map(String::as_str).chain(reach.literals());
    let allowed = known.filter(|it| reach.contains(it) && project.permits_kind(&kind, it, false));
    Some(allowed.map(str::to_owned).collect::<BTreeSet<_>>().into_iter().collect())
}

/// The group, verbs and object names that resources must have in common to share a rule.
type Shared = (String, Vec<&'static str>, Vec<String>);

/// Resources, gathered so that a group usually takes one rule.
#[derive(Default)]
struct Rules(BTreeMap<Shared, BTreeSet<String>>);

impl Rules {
    fn add(
        &mut self,
        group: &str,
        resource: &str,
        verbs: impl IntoIterator<Item = &'static str>,
        names: &[String],
    ) {
        let verbs: Vec<_> = verbs.into_iter().collect();
        if !verbs.is_empty() {
            self.0.entry((group.into(), verbs, names.into())).or_default().insert(resource.into());
        }
    }

    fn add_kind(&mut self, kind: &GroupKind, info: &KindInfo, names: &Names) {
        let names: Vec<_> = match names {
            Names::None => return,
            Names::These(names) => names.iter().cloned().collect(),
            // An apply that creates is a `patch` of a name that nobody could have listed.
            Names::All | Names::Some => vec![],
        };
        if names.is_empty() {
            self.add(&kind.group, &info.plural, served(info, &VERBS), &[]);
        } else {
            self.add(&kind.group, &info.plural, served(info, &["create"]), &[]);
            self.add(&kind.group, &info.plural, served(info, &NAMED_VERBS), &names);
        }
        match (&*kind.group, &*kind.kind) {
            (RBAC_GROUP, "Role" | "ClusterRole") => {
                self.add(RBAC_GROUP, &info.plural, ["escalate"], &names);
            }
            (RBAC_GROUP, "RoleBinding") => {
                self.add(RBAC_GROUP, "roles", ["bind"], &[]);
                self.add(RBAC_GROUP, "clusterroles", ["bind"], &[]);
            }
            (RBAC_GROUP, "ClusterRoleBinding") => {
                self.add(RBAC_GROUP, "clusterroles", ["bind"], &[])
            }
            _ => {}
        }
    }

    fn add_namespaces(&mut self, info: &KindInfo, names: Option<Vec<String>>) {
        let Some(names) = names else { return self.add("", &info.plural, VERBS, &[]) };
        self.add("", &info.plural, ["create"], &[]);
        // A rule with no names would mean all of them.
        if !names.is_empty() {
            self.add("", &info.plural, NAMED_VERBS, &names);
        }
    }

    fn finish(self) -> Vec<PolicyRule> {
        let rule =
            |((group, verbs, resource_names), resources): (Shared, BTreeSet<_>)| PolicyRule {
                api_groups: vec![group],
                resources: resources.into_iter().collect(),
                resource_names,
                verbs: verbs.into_iter().map(str::to_owned).collect(),
            };
        self.0.into_iter().map(rule).collect()
    }
}

fn served(info: &KindInfo, verbs: &[&'static str]) -> Vec<&'static str> {
    verbs.iter().copied().filter(|verb| info.supports(verb)).collect()
}
