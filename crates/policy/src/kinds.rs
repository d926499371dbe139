//! The four lists of kinds that a project allows and denies.

use std::collections::BTreeSet;

use bulkhead_api::{ClusterResourcePattern, GroupKind, KindPattern, ProjectSpec};
use bulkhead_glob::PathPattern;

use crate::fault::Faults;

/// The allow and deny list for one scope.
#[derive(Debug)]
pub(crate) struct KindLists {
    allow: Vec<Entry>,
    deny: Vec<Entry>,
    fields: [&'static str; 2],
}

/// Which objects of a kind the lists allow.
#[derive(Debug, PartialEq)]
pub(crate) enum Names {
    None,
    All,
    These(BTreeSet<String>),
    /// Those that match patterns.
    Some,
}

type Written<'a> = (&'a str, &'a str, &'a str);

impl KindLists {
    pub fn namespaced(spec: &ProjectSpec, faults: &mut Faults) -> Self {
        fn written(list: &[KindPattern]) -> Vec<Written<'_>> {
            list.iter().map(|entry| (&*entry.group, &*entry.kind, "")).collect()
        }
        let allow = spec.namespace_resource_whitelist.as_deref();
        let lists = [
            allow.map_or(vec![("*", "*", "")], written),
            written(&spec.namespace_resource_blacklist),
        ];
        Self::new(["namespaceResourceWhitelist", "namespaceResourceBlacklist"], lists, faults)
    }

    pub fn cluster_scoped(spec: &ProjectSpec, faults: &mut Faults) -> Self {
        fn written(list: &[ClusterResourcePattern]) -> Vec<Written<'_>> {
            list.iter().map(|entry| (&*entry.group, &*entry.kind, &*entry.name)).collect()
        }
        let lists =
            [written(&spec.cluster_resource_whitelist), written(&spec.cluster_resource_blacklist)];
        Self::new(["clusterResourceWhitelist", "clusterResourceBlacklist"], lists, faults)
    }

    fn new(fields: [&'static str; 2], lists: [Vec<Written>; 2], faults: &mut Faults) -> Self {
        let mut read = |index: usize| {
            let entries = lists[index].iter();
            entries.filter_map(|it| Entry::new(it, fields[index], index == 1, faults)).collect()
        };
        Self { allow: read(0), deny: read(1), fields }
    }

    /// The field that keeps an object out, and whether it is the deny list.
    pub fn objection(&self, kind: &GroupKind, name: &str) -> Option<(&'static str, bool)> {
        let covers = |entry: &Entry| entry.has_kind(kind) && entry.name.matches(name);
        if self.deny.iter().any(covers) {
            Some((self.fields[1], true))
        } else {
            (!self.allow.iter().any(covers)).then_some((self.fields[0], false))
        }
    }

    pub fn names(&self, kind: &GroupKind) -> Names {
        let [allow, deny] = [&self.allow, &self.deny].map(|list| {
            let entries = list.iter().filter(|entry| entry.has_kind(kind));
            entries.map(|entry| &entry.name).collect::<Vec<_>>()
        });
        if deny.iter().copied().any(is_star) {
            return Names::None;
        }
        if deny.is_empty() && allow.iter().copied().any(is_star) {
            return Names::All;
        }
        let literals: Option<Vec<_>> = allow.iter().map(|name| name.as_literal()).collect();
        let Some(literals) = literals else { return Names::Some };
        let kept = literals.into_iter().filter(|name| !deny.iter().any(|it| it.matches(name)));
        let kept: BTreeSet<_> = kept.map(str::to_owned).collect();
        if kept.is_empty() { Names::None } else { Names::These(kept) }
    }

    /// Whether every object is allowed, whatever kinds are installed later.
    pub fn is_everything(&self) -> bool {
        self.allows_group("*")
    }

    /// Whether every kind that `group` may come to hold is allowed. `*` stands for all groups.
    pub fn allows_group(&self, group: &str) -> bool {
        self.allows_unseen(group, is_star, |_| true)
    }

    /// Whether the kind that is not installed yet and would be served as `plural` is allowed.
    pub fn allows_plural(&self, group: &str, plural: &str) -> bool {
        let singulars = [("", ""), ("s", ""), ("es", ""), ("ies", "y")]
            .map(|(ending, stem)| Some(format!("{}{stem}", plural.strip_suffix(ending)?)));
        let is_named = |kind: &PathPattern| {
            PathPattern::new(&kind.as_str().to_lowercase())
                .is_ok_and(|kind| singulars.iter().flatten().any(|name| kind.matches(name)))
        };
        self.allows_unseen(group, is_named, is_named)
    }

    fn allows_unseen(
        &self,
        group: &str,
        allows_kind: impl Fn(&PathPattern) -> bool,
        denies_kind: impl Fn(&PathPattern) -> bool,
    ) -> bool {
        let allows = |entry: &Entry| {
            let has_group = is_star(&entry.group) || (group != "*" && entry.group.matches(group));
            has_group && allows_kind(&entry.kind) && is_star(&entry.name)
        };
        let denies = |entry: &Entry| {
            (group == "*" || entry.group.matches(group)) && denies_kind(&entry.kind)
        };
        self.allow.iter().any(allows) && !self.deny.iter().any(denies)
    }
}

fn is_star(pattern: &PathPattern) -> bool {
    pattern.as_str() == "*"
}

#[derive(Debug)]
struct Entry {
    group: PathPattern,
    kind: PathPattern,
    name: PathPattern,
}

impl Entry {
    fn new(written: &Written, field: &str, denies: bool, faults: &mut Faults) -> Option<Self> {
        let &(group, kind, name) = written;
        let name = if name.is_empty() { "*" } else { name };
        let mut read = |text| faults.readable(field, text, denies, PathPattern::new(text));
        Some(Self { group: read(group)?, kind: read(kind)?, name: read(name)? })
    }

    fn has_kind(&self, kind: &GroupKind) -> bool {
        self.kind.matches(&kind.kind) && self.group.matches(&kind.group)
    }
}
