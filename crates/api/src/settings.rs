//! An installation's settings, as text. Each crate reads the keys that concern it.

use crate::StringMap;

/// The data of `argocd-cm` and `argocd-cmd-params-cm`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// The namespace that holds the settings and the AppProjects.
    pub control_namespace: String,
    /// The keys of both ConfigMaps. Argo CD uses no key in both.
    pub data: StringMap,
}

impl Settings {
    /// Settings with these keys and values.
    pub fn new(control_namespace: &str, entries: &[(&str, &str)]) -> Self {
        let data = entries.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        Self { control_namespace: control_namespace.to_owned(), data }
    }

    /// The value of `key` without surrounding space. A blank value counts as absent.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.data.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// The value of `key` as it was written, since YAML needs its indentation. Empty if absent.
    pub fn yaml(&self, key: &str) -> &str {
        self.data.get(key).map_or("", |value| value)
    }

    /// Each key that starts with `prefix`, without it, and its value.
    pub fn with_prefix<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.data.iter().filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, &**value)))
    }

    /// Each `resource.customizations.ASPECT.GROUP_KIND` key, the kinds that it is for as the
    /// legacy key names them (`GROUP/KIND`, a core `KIND`, or `*/*` for `all`), and its value.
    pub fn customizations(&self, aspect: &str) -> impl Iterator<Item = (&str, String, &str)> {
        let prefix = format!("resource.customizations.{aspect}.");
        self.data.iter().filter_map(move |(key, value)| {
            let kinds = match key.strip_prefix(&prefix)? {
                "all" => "*/*".to_owned(),
                kinds => kinds.trim_start_matches('_').replace('_', "/"),
            };
            Some((&**key, kinds, &**value))
        })
    }
}
