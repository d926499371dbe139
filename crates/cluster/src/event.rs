//! Kubernetes Events about Applications and AppProjects.

use bulkhead_api::names::{ARGO_GROUP, ARGO_VERSION};
use bulkhead_api::{Meta, Time, api_version};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::{Client, Request, Resource};

/// Leaves room for the suffix within the 253 characters of a name.
const LONGEST_NAME_PREFIX: usize = 230;

/// An Event's type.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub enum Severity {
    /// Things go as they should.
    Normal,
    /// Someone should look.
    Warning,
}

/// Something that happened to an object.
#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    /// Whether someone should look.
    pub severity: Severity,
    /// A fixed word for programs, such as `OperationCompleted`.
    pub reason: &'static str,
    /// A sentence for people.
    pub message: String,
}

impl Client {
    /// Records `note` on the Application or AppProject `about`. Events are a courtesy, so a
    /// failure is only logged.
    pub async fn record(&self, component: &str, kind: &str, about: &Meta, note: &Note) {
        let now = jiff::Timestamp::now();
        let prefix = &about.name[..about.name.floor_char_boundary(LONGEST_NAME_PREFIX)];
        let name = format!("{}.{:x}", prefix.trim_end_matches(['.', '-']), now.as_nanosecond());
        let event = json!({
            "metadata": {"name": name},
            "involvedObject": {
                "apiVersion": api_version(ARGO_GROUP, ARGO_VERSION),
                "kind": kind,
                "namespace": about.namespace,
                "name": about.name,
                "uid": about.uid,
            },
            "source": {"component": component},
            "type": note.severity,
            "reason": note.reason,
            "message": note.message,
            "count": 1,
            "firstTimestamp": Time::from(now),
            "lastTimestamp": Time::from(now),
        });
        let request = Request::create(&Resource::EVENTS, &about.namespace, &event);
        if let Err(error) = self.send::<IgnoredAny>(&request).await {
            tracing::debug!(about.namespace, about.name, %error, "cannot record an Event");
        }
    }
}
