//! Writes an Application's status, operation and finalizers, in as few patches as may be.

use std::sync::Arc;

use bulkhead_api::{Application, Meta, Phase};
use bulkhead_cluster::{ApiError, Note, Request, Resource};
use bulkhead_plan::{patch, report};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Shared;
use crate::directory::Slot;

/// The field manager of every write that is not an apply of a manifest.
pub(crate) const OWN_MANAGER: &str = "bulkhead";
const CONFLICTS: usize = 8;

/// An Application, and the changes to it that a pass has made.
pub(crate) struct Draft<'a> {
    shared: &'a Shared,
    slot: &'a Slot,
    stored: Arc<Application>,
    pub app: Application,
    /// Recorded once the changes are stored.
    pub notes: Vec<Note>,
    /// The app as the pass found it.
    first: Arc<Application>,
}

#[derive(Deserialize)]
struct Answer {
    metadata: Meta,
}

impl<'a> Draft<'a> {
    pub fn new(shared: &'a Shared, slot: &'a Slot, stored: Arc<Application>) -> Self {
        Self {
            shared,
            slot,
            app: (*stored).clone(),
            first: stored.clone(),
            stored,
            notes: Vec::new(),
        }
    }

    /// The app as the API server has it.
    pub fn stored(&self) -> &Application {
        &self.stored
    }

    /// Removes an annotation that asks for something, if the pass saw it when it began.
    pub fn take_request(&mut self, key: &str) -> bool {
        let seen = self.first.metadata.annotation(key);
        let is_served = seen.is_some() && seen == self.app.metadata.annotation(key);
        is_served && self.app.metadata.annotations.remove(key).is_some()
    }

    /// Stores the changes. What others wrote meanwhile is kept, and shows in [`Self::app`].
    pub async fn save(&mut self) -> Result<(), ApiError> {
        report::fit(&mut self.app.status);
        let mut conflicts = 0;
        while let Some(request) = self.request() {
            match self.shared.client.send::<Answer>(&request).await {
                Ok(Answer { metadata }) => {
                    self.app.metadata.resource_version = metadata.resource_version;
                    self.stored = Arc::new(self.app.clone());
                    self.slot.offer(self.stored.clone());
                }
                Err(error) if error.is_conflict() && conflicts < CONFLICTS => {
                    conflicts += 1;
                    let request = Request::get(
                        &Resource::APPLICATIONS,
                        &self.slot.id.namespace,
                        &self.slot.id.name,
                    );
                    let fresh: Arc<Application> = self.shared.client.send(&request).await?;
                    if fresh.metadata.uid != self.stored.metadata.uid {
                        return Err(error);
                    }
                    self.app = rebase(&self.stored, &self.app, &fresh);
                    self.slot.offer(fresh.clone());
                    self.slot.ring();
                    self.stored = fresh;
                }
                Err(error) => return Err(error),
            }
        }
        for note in std::mem::take(&mut self.notes) {
            self.shared.events.record(&self.app, note);
        }
        Ok(())
    }

    fn request(&self) -> Option<Request> {
        if self.app == *self.stored {
            return None;
        }
        // Empty maps are spelled out, or removing the last known key would remove the whole map.
        let spell = |app: &Application| -> Value {
            let metadata = json!({"annotations": app.metadata.annotations, "finalizers": app.metadata.finalizers});
            json!({"metadata": metadata, "operation": app.operation, "status": app.status})
        };
        let mut patch = patch::between(&spell(&self.stored), &spell(&self.app))?;
        patch["metadata"]["resourceVersion"] =
            self.stored.metadata.resource_version.as_str().into();
        let request = Request::merge_patch(
            &Resource::APPLICATIONS,
            &self.slot.id.namespace,
            &self.slot.id.name,
            &patch,
        );
        Some(request.manager(OWN_MANAGER).metadata_only())
    }
}

/// Makes on `theirs` the changes that lead from `base` to `ours`. Where both changed a request to
/// the controller, theirs stands.
fn rebase(base: &Application, ours: &Application, theirs: &Application) -> Application {
    let mut app = Application { status: ours.status.clone(), ..theirs.clone() };
    if theirs.operation == base.operation {
        app.operation.clone_from(&ours.operation);
    }
    if let (Some(state), Some(asked)) =
        (&mut app.status.operation_state, &theirs.status.operation_state)
        && (state.phase, asked.phase, state.started_at)
            == (Phase::Running, Phase::Terminating, asked.started_at)
    {
        state.phase = Phase::Terminating;
    }
    let removed: Vec<_> = base
        .metadata
        .annotations
        .iter()
        .filter(|(key, _)| !ours.metadata.annotations.contains_key(*key))
        .collect();
    if removed.iter().all(|(key, value)| theirs.metadata.annotations.get(*key) == Some(value)) {
        removed.iter().for_each(|(key, _)| drop(app.metadata.annotations.remove(*key)));
    }
    let (had, has) = (&base.metadata.finalizers, &ours.metadata.finalizers);
    app.metadata.finalizers.retain(|name| has.contains(name) || !had.contains(name));
    // The API server refuses a new finalizer on an object that is being deleted.
    let added =
        has.iter().filter(|name| !had.contains(name) && !theirs.metadata.finalizers.contains(name));
    app.metadata
        .finalizers
        .extend(added.filter(|_| theirs.metadata.deletion_timestamp.is_none()).cloned());
    app
}

#[cfg(test)]
mod tests {
    use super::*;

    fn app(
        annotations: Value,
        finalizers: Value,
        revision: Option<&str>,
        phase: &str,
    ) -> Application {
        let operation = revision.map(|revision| json!({"sync": {"revision": revision}}));
        let metadata = json!({"annotations": annotations, "finalizers": finalizers});
        serde_json::from_value(json!({"metadata": metadata, "operation": operation, "status": {"operationState": {"phase": phase}}})).unwrap()
    }

    #[test]
    fn a_request_made_during_a_pass_is_not_lost() {
        let base = app(json!({"refresh": "normal"}), json!(["done"]), Some("a"), "Running");
        let ours = app(json!({}), json!(["new"]), None, "Running");
        let theirs =
            app(json!({"refresh": "hard"}), json!(["done", "theirs"]), Some("b"), "Terminating");
        let expected =
            app(json!({"refresh": "hard"}), json!(["theirs", "new"]), Some("b"), "Terminating");
        assert_eq!(rebase(&base, &ours, &theirs), expected);
        assert_eq!(rebase(&base, &ours, &base), ours);
    }
}
