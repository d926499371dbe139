//! Which script is for which kind.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bulkhead_api::{GroupKind, Settings};
use bulkhead_glob::Glob;
use serde::Deserialize;

use crate::folder::SCRIPT_FILE;
use crate::lua;

const LEGACY: &str = "resource.customizations";

#[derive(Debug, PartialEq)]
pub(crate) struct Script {
    /// The setting or file that holds it.
    pub origin: String,
    pub text: String,
}

/// The scripts from one place, by `GROUP/KIND` or a core `KIND`.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Scripts {
    exact: BTreeMap<String, Script>,
    /// The longest pattern first, as the most specific.
    wildcards: Vec<(Glob, Script)>,
}

#[derive(Deserialize)]
struct Legacy {
    #[serde(rename = "health.lua")]
    script: Option<String>,
}

impl Scripts {
    pub fn in_settings(settings: &Settings, problems: &mut Vec<String>) -> Self {
        let legacy = bulkhead_yaml::from_str(settings.yaml(LEGACY));
        let legacy: BTreeMap<String, Option<Legacy>> =
            legacy.map_err(|error| problems.push(format!("{LEGACY}: {error}"))).unwrap_or_default();
        let legacy = legacy.into_iter().filter_map(|(kinds, entry)| {
            let script = Script { origin: format!("{LEGACY}: {kinds}"), text: entry?.script? };
            Some((kinds, script))
        });
        let own_keys = settings.customizations("health");
        let own_keys = own_keys
            .map(|(key, kinds, text)| (kinds, Script { origin: key.into(), text: text.into() }));
        // A kind's own key replaces its entry in the legacy key.
        Self::new(legacy.chain(own_keys).collect(), problems)
    }

    /// `_` in a path stands for `*`.
    pub fn in_folder(files: &BTreeMap<String, String>, problems: &mut Vec<String>) -> Self {
        let scripts = files.iter().filter_map(|(path, text)| {
            let kinds = path.strip_suffix(SCRIPT_FILE)?.strip_suffix('/')?.replace('_', "*");
            Some((kinds, Script { origin: path.clone(), text: text.clone() }))
        });
        Self::new(scripts.collect(), problems)
    }

    fn new(all: BTreeMap<String, Script>, problems: &mut Vec<String>) -> Self {
        let mut scripts = Self::default();
        for (kinds, script) in all.into_iter().filter(|(_, script)| !script.text.trim().is_empty())
        {
            // It is kept all the same, so that its kind is Unknown instead of having no health.
            if let Err(error) = lua::check(&script.text) {
                problems.push(format!("{}: {error}", script.origin));
            }
            match Glob::new(&kinds) {
                Ok(glob) if glob.as_literal().is_some() => {
                    drop(scripts.exact.insert(kinds, script))
                }
                Ok(glob) => scripts.wildcards.push((glob, script)),
                Err(error) => problems.push(format!("{}: {error}", script.origin)),
            }
        }
        scripts.wildcards.sort_by_key(|(glob, _)| Reverse(glob.as_str().len()));
        scripts
    }

    pub fn find(&self, kind: &GroupKind) -> Option<&Script> {
        if self.exact.is_empty() && self.wildcards.is_empty() {
            return None;
        }
        let name = kind.to_string();
        let wildcard = || self.wildcards.iter().find(|(glob, _)| glob.matches(&name));
        self.exact.get(&name).or_else(|| wildcard().map(|(_, script)| script))
    }
}
