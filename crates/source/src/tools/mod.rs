//! The renderers that run as a process of their own.
//!
//! A tool's planner reads the snapshots and writes down an [`Action`]: the command, and every file
//! that the command may read. The process gets those files and no others, so the action is all that
//! its output depends on, and its hash is the render's key. What a planner overlooks makes the
//! render fail; it cannot make it stale.

mod action;
mod config;
mod error;
mod globs;
pub(crate) mod helm;
pub(crate) mod jsonnet;
pub(crate) mod kustomize;
mod layout;
mod needs;
pub(crate) mod overrides;
pub(crate) mod plugin;
mod products;
mod redact;
mod runner;
mod variables;

use std::sync::Arc;

use bulkhead_api::ApplicationSource;
use bulkhead_policy::{Admitted, RepoUrl};
use serde::de::DeserializeOwned;

pub(crate) use action::Action;
pub(crate) use config::Config;
pub use error::ToolError;
pub(crate) use needs::{Answer, FirstSeen, Need, Needs};
pub(crate) use runner::Runner;
pub(crate) use variables::Capabilities;

use self::layout::Entry;
use crate::limits::Deadline;
use crate::snapshot::{Found, Kind, Snapshot, join};
use crate::{Revision, SourceError};

const SCHEMES: &str = "helm.valuesFileSchemes";
/// The largest file that a planner reads itself, such as a kustomization.
const MAX_PLANNED_FILE_BYTES: u64 = 16 << 20;

/// One source of an app, with its files at hand.
pub(crate) struct Input {
    pub revision: Revision,
    pub snapshot: Snapshot,
}

/// What the planners know of an app.
pub(crate) struct Context {
    pub admitted: Admitted,
    /// One for each of its sources.
    pub inputs: Vec<Input>,
    pub capabilities: Capabilities,
    pub config: Arc<Config>,
    pub needs: Needs,
}

/// The source that is being planned.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub context: &'a Context,
    pub index: usize,
    /// With the repository's overrides.
    pub spec: &'a ApplicationSource,
    /// The folder that `path` names.
    pub folder: &'a Found,
    pub deadline: Deadline,
}

impl<'a> Site<'a> {
    pub fn snapshot(&self) -> &'a Snapshot {
        &self.context.inputs[self.index].snapshot
    }

    /// What messages call the source.
    fn subject(&self) -> &'a str {
        if self.spec.chart.is_empty() { &self.spec.path } else { &self.spec.chart }
    }

    /// The file at a URL, and its name for messages. It is empty until it has been fetched.
    fn download(&self, text: &str) -> Result<(String, Entry), SourceError> {
        let (address, query) =
            text.split_once('?').map_or((text, None), |(a, q)| (a, Some(q.into())));
        let url =
            RepoUrl::parse(address).map_err(|error| ToolError::file(self.subject(), error))?;
        // Plain HTTP reaches what trusts Bulkhead's place in the network.
        let schemes = self.context.config.settings.data.get(SCHEMES).map_or("https", |all| all);
        let (name, scheme) = (url.to_string(), url.scheme().name());
        if !is_web_url(text) || !schemes.split(',').any(|allowed| allowed.trim() == scheme) {
            let problem = format!("`{SCHEMES}` does not allow it; put the file in a repository");
            return Err(ToolError::file(&name, problem));
        }
        let bytes = self.context.needs.bytes(Need::File { url, query })?;
        Ok((name, Entry::Made(bytes.unwrap_or_default())))
    }

    /// The path in the repository of one that is relative to `path`, or to the root if it starts
    /// with `/`.
    fn locate(&self, path: &str) -> String {
        match path.strip_prefix('/') {
            Some(path) => tidy(path),
            None => tidy(&join(&self.folder.path, path)),
        }
    }
}

/// Takes `.` and `..` out of a path without following links, as Go programs do. One that leaves
/// the root keeps its `..`, and no snapshot finds it.
fn tidy(path: &str) -> String {
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." if names.last().is_some_and(|last| *last != "..") => drop(names.pop()),
            name => names.push(name),
        }
    }
    names.join("/")
}

/// The way from the folder `from` to `to`, both being tidy paths below one root.
fn relative(from: &str, to: &str) -> String {
    let depth = from.split('/').filter(|name| !name.is_empty()).count();
    format!("{}{to}", "../".repeat(depth))
}

fn find_file(snapshot: &Snapshot, path: &str) -> Result<Option<Found>, SourceError> {
    Ok(snapshot.find(path)?.filter(|found| found.node.kind == Kind::File))
}

fn find_folder(snapshot: &Snapshot, path: &str) -> Result<Option<Found>, SourceError> {
    Ok(snapshot.find(path)?.filter(|found| found.node.kind == Kind::Folder))
}

fn read_text(snapshot: &Snapshot, file: &Found) -> Result<String, SourceError> {
    let bytes = snapshot.objects.bytes(file.node.id, MAX_PLANNED_FILE_BYTES)?;
    let too_large = || ToolError::file(&file.path, "it is larger than 16 MiB; split it");
    Ok(encoding_rs::UTF_8.decode(&bytes.ok_or_else(too_large)?).0.into_owned())
}

/// Reads the YAML document at `path`, if there is such a file.
fn read_yaml<T: DeserializeOwned>(
    snapshot: &Snapshot,
    path: &str,
) -> Result<Option<T>, SourceError> {
    let Some(file) = find_file(snapshot, path)? else { return Ok(None) };
    bulkhead_yaml::from_str(&read_text(snapshot, &file)?).map(Some).map_err(|error| {
        SourceError::Manifest {
            path: file.path,
            line: error.line,
            problem: error.cause.to_string(),
        }
    })
}

fn is_web_url(text: &str) -> bool {
    text.starts_with("https://") || text.starts_with("http://")
}
