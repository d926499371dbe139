//! What the administrator says about the tools.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bulkhead_api::Settings;

use super::ToolError;
use super::plugin::Plugins;
use crate::SourceError;
use crate::limits::{parse_size, parse_time, setting};

const PREFIXES: [&str; 4] = ["bulkhead.", "helm.", "kustomize.", "jsonnet."];

pub(crate) struct Config {
    pub(super) settings: Settings,
    pub(super) limits: bulkhead_confine::Limits,
    /// For the outputs that are kept on disk.
    pub(super) cache_bytes: u64,
    pub(super) allows_unconfined: bool,
    pub(super) plugins: Plugins,
}

impl Config {
    pub fn new(settings: &Settings) -> Self {
        let size = |key, default| setting(settings, key, parse_size).unwrap_or(default);
        let time = setting(settings, "bulkhead.render.timeout", parse_time);
        let is_ours = |key: &str| PREFIXES.iter().any(|prefix| key.starts_with(prefix));
        let ours = settings.data.iter().filter(|(key, _)| is_ours(key));
        Self {
            limits: bulkhead_confine::Limits {
                time: time.unwrap_or(Duration::from_secs(90)),
                memory_bytes: size("bulkhead.render.maxMemory", 2 << 30),
                output_bytes: size("bulkhead.render.maxOutput", 40_000_000),
                disk_bytes: size("bulkhead.render.maxDisk", 512 << 20),
            },
            cache_bytes: size("bulkhead.render.maxCacheSize", 1 << 30),
            allows_unconfined: settings.get("bulkhead.render.allowUnconfined") == Some("true"),
            plugins: Plugins::new(settings),
            settings: Settings {
                control_namespace: settings.control_namespace.clone(),
                data: ours.map(|(key, value)| (key.clone(), value.clone())).collect(),
            },
        }
    }

    /// For the JSON of one app's manifests that tools made.
    pub fn output_bytes(&self) -> u64 {
        self.limits.output_bytes
    }

    /// Argo CD reads the folder as plain manifests instead, which would prune all of the app.
    pub(super) fn require_enabled(&self, key: &str) -> Result<(), SourceError> {
        match self.settings.get(key) {
            None | Some("true") => Ok(()),
            Some(_) => Err(ToolError::setting(key, "turns off the tool that this source needs")),
        }
    }

    /// The program that the setting `key` names, or else `default`.
    pub(super) fn program(&self, key: &str, default: &str) -> Result<PathBuf, SourceError> {
        find_program(self.settings.get(key).unwrap_or(default), key)
    }
}

/// The absolute path of `name`, which the setting `key` gave. A bare name is looked up on `PATH`.
pub(super) fn find_program(name: &str, key: &str) -> Result<PathBuf, SourceError> {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let mut places = std::env::split_paths(&folders).map(|folder| folder.join(name));
    let found = if name.contains('/') { Some(name.into()) } else { places.find(|at| at.is_file()) };
    found.and_then(|path| std::path::absolute(path).ok()).filter(|path| path.is_file()).ok_or_else(
        || {
            let name = Path::new(name).file_name().unwrap_or_default().display().to_string();
            ToolError::NoProgram { name, setting: key.to_owned() }.into()
        },
    )
}
