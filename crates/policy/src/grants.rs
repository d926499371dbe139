//! What the rules of a role grant beyond a project.

use std::collections::BTreeSet;

use bulkhead_api::{Catalog, GroupKind, KindInfo, ObjectKey};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::Admitted;
use crate::kinds::Names;
use crate::rbac::RBAC_GROUP;

const WRITES: [&str; 5] = ["create", "update", "patch", "delete", "deletecollection"];
/// What a namespace's own roles can do to it. Creating one is not a request in a namespace.
const NAMESPACE_WRITES: [&str; 3] = ["update", "patch", "delete"];
/// How many pairs of group and resource the write rules of one role may name.
const MAX_PAIRS: usize = 10_000;
const MAX_NAMED_IN_MESSAGE: usize = 12;

/// One rule of a Role or ClusterRole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PolicyRule {
    /// The groups, or `*`.
    #[serde(deserialize_with = "texts")]
    pub api_groups: Vec<String>,
    /// Plurals such as `pods` or `pods/log`, or `*`.
    #[serde(deserialize_with = "texts")]
    pub resources: Vec<String>,
    /// The objects' names. Empty means all.
    #[serde(deserialize_with = "texts", skip_serializing_if = "Vec::is_empty")]
    pub resource_names: Vec<String>,
    /// The verbs, or `*`.
    #[serde(deserialize_with = "texts")]
    pub verbs: Vec<String>,
}

/// Go reads a null list as empty, and a null in a list as `""`, which is the core group.
fn texts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let list = Option::<Vec<Option<String>>>::deserialize(deserializer)?;
    Ok(list.into_iter().flatten().map(Option::unwrap_or_default).collect())
}

/// The rules of a Role or ClusterRole, or `None` if they are malformed.
pub fn role_rules(role: &Value) -> Option<Vec<PolicyRule>> {
    let rules = Option::<Vec<Option<PolicyRule>>>::deserialize(&role["rules"]).ok()?;
    Some(rules.into_iter().flatten().flatten().collect())
}

impl PolicyRule {
    fn has_verb(&self, verbs: &[&str]) -> bool {
        has_any(&self.verbs, verbs)
    }

    /// Whoever may escalate or bind roles can give themselves anything.
    fn lifts_limits(&self) -> bool {
        self.has_verb(&["escalate", "bind"])
            && has_any(&self.api_groups, &[RBAC_GROUP])
            && has_any(&self.resources, &["roles", "clusterroles"])
    }

    fn everything() -> Self {
        let all = || vec!["*".to_owned()];
        Self { api_groups: all(), resources: all(), resource_names: vec![], verbs: all() }
    }
}

fn has_any(list: &[String], wanted: &[&str]) -> bool {
    list.iter().any(|entry| entry == "*" || wanted.contains(&&**entry))
}

/// Describes the writes that `rules` give and the app's project denies, when they are bound in
/// `namespace`, or anywhere if that is empty.
pub(crate) fn excess(
    app: &Admitted,
    namespace: &str,
    rules: &[PolicyRule],
    catalog: &Catalog,
) -> Option<String> {
    let judge = Judge { app, namespace, catalog };
    if rules.iter().any(PolicyRule::lifts_limits) {
        let denied = judge.denied(&[&PolicyRule::everything()]);
        return listing(denied).map(|kinds| format!("escalate or bind, and so writes on {kinds}"));
    }
    let writing: Vec<_> = rules.iter().filter(|rule| rule.has_verb(&WRITES)).collect();
    let pairs = writing.iter().map(|rule| rule.api_groups.len() * rule.resources.len());
    if pairs.sum::<usize>() > MAX_PAIRS {
        return Some(format!("writes on more than {MAX_PAIRS} resources"));
    }
    listing(judge.denied(&writing)).map(|kinds| format!("writes on {kinds}"))
}

fn listing(names: BTreeSet<String>) -> Option<String> {
    let more = names.len().saturating_sub(MAX_NAMED_IN_MESSAGE);
    let list = names.into_iter().take(MAX_NAMED_IN_MESSAGE).collect::<Vec<_>>().join(", ");
    (!list.is_empty()).then(|| if more > 0 { format!("{list} and {more} more") } else { list })
}

struct Judge<'a> {
    app: &'a Admitted,
    namespace: &'a str,
    catalog: &'a Catalog,
}

impl Judge<'_> {
    fn denied(&self, rules: &[&PolicyRule]) -> BTreeSet<String> {
        let mut pairs = BTreeSet::new();
        for rule in rules {
            let reaches_namespace = self.reaches_namespace(rule);
            for group in &rule.api_groups {
                pairs.extend(rule.resources.iter().map(|it| (&**group, &**it, reaches_namespace)));
            }
        }
        let mut denied = BTreeSet::new();
        for (group, resource, reaches_namespace) in pairs {
            let kinds = self.catalog.kinds.iter();
            let mut kinds =
                kinds.filter(|(kind, info)| names(group, resource, kind, info)).peekable();
            // No list of today's kinds says what `*` of `*` will come to cover.
            if kinds.peek().is_none() || (group, resource) == ("*", "*") {
                denied.extend(self.denied_unseen(group, resource));
            }
            let kinds = kinds.filter(|(kind, _)| reaches_namespace || !kind.is_namespace());
            let kinds = kinds.filter(|(kind, info)| self.denies(kind, info));
            denied.extend(kinds.map(|(kind, _)| kind.to_string()));
        }
        denied
    }

    fn reaches_namespace(&self, rule: &PolicyRule) -> bool {
        let names = &rule.resource_names;
        self.namespace.is_empty()
            || (rule.has_verb(&NAMESPACE_WRITES)
                && (names.is_empty() || names.iter().any(|name| name == self.namespace)))
    }

    fn denies(&self, kind: &GroupKind, info: &KindInfo) -> bool {
        let is_bound_here = !self.namespace.is_empty();
        if is_bound_here && kind.is_namespace() {
            return self.app.permits(&ObjectKey::of_namespace(self.namespace)).is_err();
        }
        // Reviews are questions that are asked with `create`; nothing is stored.
        let is_stored = !kind.kind.ends_with("Review") || info.supports("get");
        let is_reached = info.namespaced || !is_bound_here;
        is_stored
            && is_reached
            && self.app.project().kinds(info.namespaced).names(kind) != Names::All
    }

    /// Judges a resource that is not served yet. Only a group with a dot can gain kinds.
    fn denied_unseen(&self, group: &str, resource: &str) -> Option<String> {
        let plural = resource.split('/').next().unwrap_or_default();
        let lists = &self.app.project().namespaced_kinds;
        let is_allowed = match plural {
            _ if group != "*" && !group.contains('.') => true,
            "*" => lists.allows_group(group),
            _ => lists.allows_plural(group, plural),
        };
        (!is_allowed).then(|| format!("{group}/{plural}"))
    }
}

/// Whether a rule's group and resource name a kind or one of its subresources.
fn names(group: &str, resource: &str, kind: &GroupKind, info: &KindInfo) -> bool {
    (group == "*" || group == kind.group)
        && match resource.split_once('/') {
            Some(("*", part)) => info.subresources.iter().any(|known| known == part),
            Some((plural, _)) => plural == info.plural,
            None => resource == "*" || resource == info.plural,
        }
}
