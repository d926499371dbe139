//! The plugins that the administrator declares in the settings.

use std::path::PathBuf;

use bulkhead_api::{Settings, StringMap};
use bulkhead_glob::Glob;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::SourceError;
use crate::tools::ToolError;

pub(super) const PREFIX: &str = "bulkhead.plugin.";

/// The `spec` of Argo CD's `ConfigManagementPlugin`, and what the plugin is granted.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Declaration {
    pub version: String,
    pub init: Step,
    pub generate: Step,
    pub discover: Discovery,
    pub preserve_file_mode: bool,
    /// Announcements for a user interface.
    parameters: IgnoredAny,
    projects: Vec<String>,
    pub hosts: Vec<String>,
    pub files: Vec<PathBuf>,
    pub env: StringMap,
    pub pass_env: Vec<String>,
    /// The plugin gets the source's folder alone, and is not told the revision.
    pub path_only: bool,
    pub show_errors: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Step {
    pub command: Vec<String>,
    pub args: Vec<String>,
    /// Only for `discover.find`.
    pub glob: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Discovery {
    pub file_name: String,
    pub find: Step,
}

impl Declaration {
    fn parse(text: &str) -> Result<Self, String> {
        let plugin: Self = bulkhead_yaml::from_str(text).map_err(|error| error.to_string())?;
        let has_port =
            |host: &String| host.rsplit_once(':').is_some_and(|it| it.1.parse::<u16>().is_ok());
        let faults = [
            (plugin.generate.command.is_empty(), "`generate.command` is missing"),
            (
                plugin.has_grants() && plugin.projects.is_empty(),
                "a plugin with grants must list its `projects`",
            ),
            (
                plugin.projects.iter().any(|it| Glob::new(it).is_err()),
                "`projects` has a broken pattern",
            ),
            (!plugin.hosts.iter().all(has_port), "each of `hosts` must be `HOST:PORT`"),
            (plugin.files.iter().any(|it| it.is_relative()), "each of `files` must start with `/`"),
        ];
        faults
            .iter()
            .find(|(is_so, _)| *is_so)
            .map_or(Ok(plugin), |(_, fault)| Err((*fault).into()))
    }

    /// Whether it may know what its users do not.
    pub fn has_grants(&self) -> bool {
        !(self.hosts.is_empty() && self.files.is_empty() && self.pass_env.is_empty())
    }

    pub fn serves(&self, project: &str) -> bool {
        let names = |pattern: &String| Glob::new(pattern).is_ok_and(|glob| glob.matches(project));
        self.projects.is_empty() || self.projects.iter().any(names)
    }
}

pub(super) struct Plugin {
    pub name: String,
    /// It may claim a source that does not name it.
    pub discovers: bool,
    pub declaration: Result<Declaration, SourceError>,
}

/// In the order of their names.
pub(crate) struct Plugins(pub(super) Vec<Plugin>);

impl Plugins {
    pub fn new(settings: &Settings) -> Self {
        let plugin = |(name, text): (&str, &str)| {
            let declaration = Declaration::parse(text).map_err(|problem| {
                tracing::warn!(plugin = name, problem, "the plugin's declaration cannot be used");
                ToolError::setting(&format!("{PREFIX}{name}"), format!("is not valid: {problem}"))
            });
            Plugin { name: name.to_owned(), discovers: text.contains("discover"), declaration }
        };
        Self(settings.with_prefix(PREFIX).map(plugin).collect())
    }
}
