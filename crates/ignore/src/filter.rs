//! The kinds that Bulkhead leaves alone: `resource.exclusions` and `resource.inclusions`.

use std::collections::BTreeMap;

use bulkhead_api::{GroupKind, Settings};
use bulkhead_glob::Glob;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Error;
use crate::global::{read, unknown_field};

/// Decides which kinds are neither watched, applied nor pruned.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceFilter {
    exclusions: Vec<Selector>,
    inclusions: Vec<Selector>,
    is_unreadable: bool,
    problems: Vec<String>,
}

/// An empty list selects everything.
#[derive(Clone, Debug, PartialEq)]
struct Selector {
    groups: Vec<Glob>,
    kinds: Vec<String>,
    clusters: Vec<Glob>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    api_groups: Option<Vec<String>>,
    kinds: Option<Vec<String>>,
    clusters: Option<Vec<String>>,
    #[serde(flatten)]
    unknown: BTreeMap<String, IgnoredAny>,
}

impl ResourceFilter {
    /// Reads both settings.
    pub fn new(settings: &Settings) -> Self {
        let mut filter = Self::default();
        let [exclusions, inclusions] = ["resource.exclusions", "resource.inclusions"].map(|key| {
            selectors(settings, key, &mut filter.problems).unwrap_or_else(|error| {
                filter
                    .problems
                    .push(format!("{error}. Every kind is excluded until this is fixed"));
                filter.is_unreadable = true;
                Vec::new()
            })
        });
        Self { exclusions, inclusions, ..filter }
    }

    /// The settings that could not be read or have no effect, and why.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    /// Whether a setting could not be read. Every kind is then excluded, and a caller must not
    /// take that to mean that an app has no objects.
    pub fn is_unreadable(&self) -> bool {
        self.is_unreadable
    }

    /// Whether `kind` is left alone on the cluster at `cluster_url`.
    pub fn excludes(&self, kind: &GroupKind, cluster_url: &str) -> bool {
        let is_here = |selector: &&Selector| any_matches(&selector.clusters, cluster_url);
        let mut inclusions = self.inclusions.iter().filter(is_here).peekable();
        self.is_unreadable
            || is_always_excluded(kind)
            || self.exclusions.iter().filter(is_here).any(|selector| selector.selects(kind))
            || (inclusions.peek().is_some() && !inclusions.any(|selector| selector.selects(kind)))
    }
}

/// These change all the time, and nobody deploys them.
fn is_always_excluded(kind: &GroupKind) -> bool {
    matches!(
        (kind.group.as_str(), kind.kind.as_str()),
        ("events.k8s.io" | "metrics.k8s.io", _) | ("", "Event") | ("coordination.k8s.io", "Lease")
    )
}

fn selectors(
    settings: &Settings,
    key: &str,
    problems: &mut Vec<String>,
) -> Result<Vec<Selector>, Error> {
    let globs = |patterns: Option<Vec<String>>| {
        let glob = |text: String| Glob::new(&text).map_err(|e| Error::new(key, &text, e.into()));
        patterns.into_iter().flatten().map(glob).collect::<Result<_, _>>()
    };
    let selector = |entry: Entry| {
        problems.extend(entry.unknown.keys().map(|name| unknown_field(key, name)));
        Ok(Selector {
            groups: globs(entry.api_groups)?,
            kinds: entry.kinds.unwrap_or_default(),
            clusters: globs(entry.clusters)?,
        })
    };
    read::<Vec<Entry>>(key, settings.yaml(key))?.into_iter().map(selector).collect()
}

impl Selector {
    fn selects(&self, kind: &GroupKind) -> bool {
        any_matches(&self.groups, &kind.group)
            && (self.kinds.is_empty()
                || self.kinds.iter().any(|own| own == "*" || *own == kind.kind))
    }
}

fn any_matches(patterns: &[Glob], text: &str) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(text))
}
