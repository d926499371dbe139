//! Reads the API server's audit log.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::control_plane::{CONTROLLER_MANAGER, NODE};

/// Every request but those of the control plane's own parts.
pub(crate) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "None", "users": ["system:apiserver", CONTROLLER_MANAGER, NODE]},
            {"level": "Metadata"},
        ],
    })
}

/// One request. A text that does not apply to it is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AuditEntry {
    /// Such as `get`, `watch` or `patch`. A server-side apply is a `patch`.
    pub verb: String,
    /// Whose credentials were sent.
    pub user: String,
    /// In whose name the request was made, if in another's.
    pub impersonated: Option<String>,
    /// The API group.
    pub group: String,
    /// The plural name of the kind, such as `configmaps`.
    pub resource: String,
    /// Such as `status`.
    pub subresource: String,
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The path and query.
    pub uri: String,
    /// Whether the query asked for a dry run.
    pub dry_run: bool,
    /// The HTTP status of the answer.
    pub code: u16,
}

impl AuditEntry {
    /// Whether this is a write, or the dry run of one.
    pub fn is_write(&self) -> bool {
        matches!(&*self.verb, "create" | "update" | "patch" | "delete" | "deletecollection")
    }
}

/// The audit log from some point on.
#[derive(Clone, Debug)]
pub struct AuditLog {
    path: PathBuf,
    start: u64,
}

impl AuditLog {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, start: 0 }
    }

    /// The part of the log that is still to be written.
    pub fn from_now(&self) -> Result<Self> {
        Ok(Self { path: self.path.clone(), start: self.path.metadata()?.len() })
    }

    /// The requests that were answered so far, in order. A watch counts once, when it starts.
    pub fn entries(&self) -> Result<Vec<AuditEntry>> {
        let mut log = BufReader::new(File::open(&self.path)?);
        if let Some(before) = self.start.checked_sub(1) {
            // The starting point may lie inside a line that was being written.
            log.seek(SeekFrom::Start(before))?;
            log.skip_until(b'\n')?;
        }
        let (mut entries, mut line) = (Vec::new(), Vec::new());
        while log.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            let event: Event = serde_json::from_slice(&line)?;
            if (event.verb == "watch") == (event.stage == "ResponseStarted") {
                entries.push(event.into());
            }
            line.clear();
        }
        Ok(entries)
    }

    /// The entries that carry the credentials of `user`, impersonating or not.
    pub fn by(&self, user: &str) -> Result<Vec<AuditEntry>> {
        Ok(self.entries()?.into_iter().filter(|entry| entry.user == user).collect())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    stage: String,
    verb: String,
    #[serde(rename = "requestURI")]
    uri: String,
    user: User,
    impersonated_user: Option<User>,
    object_ref: Reference,
    response_status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reference {
    api_group: String,
    resource: String,
    subresource: String,
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: u16,
}

impl From<Event> for AuditEntry {
    fn from(event: Event) -> Self {
        Self {
            verb: event.verb,
            user: event.user.username,
            impersonated: event.impersonated_user.map(|user| user.username),
            group: event.object_ref.api_group,
            resource: event.object_ref.resource,
            subresource: event.object_ref.subresource,
            namespace: event.object_ref.namespace,
            name: event.object_ref.name,
            dry_run: event.uri.split(['?', '&']).any(|pair| pair == "dryRun=All"),
            uri: event.uri,
            code: event.response_status.code,
        }
    }
}
