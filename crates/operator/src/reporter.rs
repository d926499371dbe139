//! Events on projects, each sent once for as long as it stays true.

use std::collections::HashSet;
use std::sync::Arc;

use bulkhead_api::AppProject;
use bulkhead_cluster::{Client, Note, Severity};
use bulkhead_policy::Tenancy;
use bulkhead_policy::rbac::name_prefix;
use futures::{StreamExt, stream};

use crate::roles::Failures;
use crate::{COMPONENT, CONCURRENT_WRITES};

const MAX_MESSAGE_BYTES: usize = 1024;

pub(crate) struct Reporter {
    client: Client,
    /// The project's UID and the message of each Event that still holds.
    sent: HashSet<(String, String)>,
}

impl Reporter {
    pub fn new(client: Client) -> Self {
        Self { client, sent: HashSet::new() }
    }

    pub async fn report(
        &mut self,
        tenancy: &Tenancy,
        projects: &[Arc<AppProject>],
        failures: &Failures,
    ) {
        let earlier = std::mem::take(&mut self.sent);
        let client = &self.client;
        let mut events = Vec::new();
        for project in projects.iter().map(|project| &project.metadata) {
            for note in notes(tenancy, &project.name, failures) {
                let id = (project.uid.clone(), note.message.clone());
                if !earlier.contains(&id) {
                    tracing::warn!(project = project.name, "{}", note.message);
                    events.push(async move {
                        client.record(COMPONENT, "AppProject", project, &note).await;
                    });
                }
                self.sent.insert(id);
            }
        }
        stream::iter(events).buffer_unordered(CONCURRENT_WRITES).count().await;
    }
}

fn notes(tenancy: &Tenancy, project: &str, failures: &Failures) -> Vec<Note> {
    let mut faults = tenancy.project(project).map(|it| it.faults().to_vec()).unwrap_or_default();
    faults.sort_by_key(|fault| std::cmp::Reverse(fault.severity));
    let faults = faults.iter().map(ToString::to_string).collect::<Vec<_>>().join(". ");
    let prefix = format!("{}{project}:", name_prefix(tenancy.control_namespace()));
    let failure = failures.iter().find(|(key, _)| key.name.starts_with(&prefix));
    let failure = failure.map(|(key, error)| format!("cannot write {key}: {error}"));
    let messages = [("InvalidProject", faults), ("RBACNotWritten", failure.unwrap_or_default())];
    let note = |(reason, mut message): (_, String)| {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        (!message.is_empty()).then_some(Note { severity: Severity::Warning, reason, message })
    };
    messages.into_iter().filter_map(note).collect()
}
