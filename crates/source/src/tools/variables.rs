//! What a source may know of its app and of its destination.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use bulkhead_api::Catalog;
use regex::{Captures, Regex};

use super::Site;
use crate::SourceError;

/// The build environment. A variable gets into a render's key only where it is put to use.
pub(super) struct Variables(pub Vec<(String, String)>);

impl Variables {
    pub fn of(site: &Site) -> Self {
        let admitted = &site.context.admitted;
        let revision = site.context.inputs[site.index].revision.as_str();
        let short = |length| revision.get(..length).unwrap_or(revision);
        let variables = [
            ("NAME", &*admitted.app().instance_name(admitted.control_namespace())),
            ("NAMESPACE", admitted.namespace()),
            ("PROJECT_NAME", admitted.project().name()),
            ("REVISION", revision),
            ("REVISION_SHORT", short(7)),
            ("REVISION_SHORT_8", short(8)),
            ("SOURCE_REPO_URL", &admitted.sources()[site.index].url().to_string()),
            ("SOURCE_PATH", &site.spec.path),
            ("SOURCE_TARGET_REVISION", &site.spec.target_revision),
        ]
        .map(|(name, value)| (format!("ARGOCD_APP_{name}"), value.to_owned()));
        Self(variables.into())
    }

    /// Replaces `$NAME` and `${NAME}` as a shell does. An unknown name gives nothing, `$$` gives `$`.
    pub fn expand(&self, text: &str) -> String {
        static USE: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r"\$(?:\{([^}]*)\}|([*#$@!?0-9{-]|[A-Za-z_][A-Za-z0-9_]*))";
            Regex::new(pattern).expect("a valid pattern")
        });
        let value = |found: &Captures| match found.extract::<1>().1 {
            ["$"] => "$",
            [name] => self.0.iter().find(|(known, _)| known == name).map_or("", |(_, value)| value),
        };
        USE.replace_all(text, value).into_owned()
    }
}

/// What the destination serves.
pub(crate) struct Capabilities {
    version: String,
    apis: Vec<String>,
}

impl Capabilities {
    pub fn of(catalog: &Catalog) -> Self {
        let mut apis = BTreeSet::new();
        for (kind, info) in &catalog.kinds {
            for version in &info.versions {
                let api = crate::snapshot::join(&kind.group, version);
                apis.insert(format!("{api}/{}", kind.kind));
                apis.insert(api);
            }
        }
        Self { version: catalog.server_version.clone(), apis: apis.into_iter().collect() }
    }

    /// The numbers of `chosen`, or else of the destination's version. A vendor's suffix would make
    /// it a pre-release, which the `kubeVersion` of most charts excludes.
    pub(super) fn version<'a>(&'a self, chosen: &'a str) -> Result<&'a str, SourceError> {
        let text = if chosen.is_empty() { &self.version } else { chosen }.trim();
        let numbers = text.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
        let is_version = numbers.split('.').all(|number| number.parse::<u32>().is_ok());
        if is_version || text.is_empty() {
            return Ok(numbers);
        }
        Err(SourceError::invalid("kubeVersion", "write a version such as `1.34.0`"))
    }

    /// `chosen`, or else each `GROUP/VERSION` and `GROUP/VERSION/KIND` of the destination.
    pub(super) fn apis<'a>(&'a self, chosen: &'a [String]) -> &'a [String] {
        if chosen.is_empty() { &self.apis } else { chosen }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_expand_as_in_go() {
        let variables = Variables(vec![("A".into(), "1".into())]);
        for (text, expected) in [
            ("$A-${A}x$Ax", "1-1x"),
            ("$$A $$$A", "$A $1"),
            ("a$ b$", "a$ b$"),
            ("$2a$10$x.y", "a0.y"),
            ("${}a${A", "aA"),
        ] {
            assert_eq!(variables.expand(text), expected, "{text}");
        }
    }
}
