//! Puts what a pass found into the Application's status.

use bulkhead_api::names::annotation;
use bulkhead_api::{ComparedTo, HealthState, Phase, SyncState, SyncStatus};
use bulkhead_cluster::{ApiError, Note, Severity};
use bulkhead_fair::Priority;
use bulkhead_plan::operation::{self, Versions};
use bulkhead_plan::report::{self, Problem, condition};
use bulkhead_plan::{Item, State, auto};
use jiff::Timestamp;

use crate::directory::{Inbox, Slot};
use crate::record::Draft;
use crate::target::Target;
use crate::{Shared, deletion, sync};

use crate::pass::Pass;

/// Reports why an app is not admitted. Its objects are left as they are, even when it is deleted.
pub(crate) async fn refuse(
    shared: &Shared,
    slot: &Slot,
    inbox: &Inbox,
    why: String,
) -> Result<(), ApiError> {
    let (mut draft, now) = (Draft::new(shared, slot, inbox.app.clone()), Timestamp::now());
    let running = draft.app.status.operation_state.clone().filter(operation::is_running);
    for mut state in running
        .into_iter()
        .chain(draft.app.operation.clone().map(|request| operation::begin(request, now)))
        .take(1)
    {
        operation::finish(&mut state, Phase::Error, why.clone(), now);
        sync::end(&mut draft, state);
    }
    let app = &mut draft.app;
    if app.metadata.deletion_timestamp.is_some() {
        app.metadata.finalizers.retain(|name| !deletion::is_ours(name));
    }
    let compared_to =
        ComparedTo { destination: app.spec.destination.clone(), ..ComparedTo::default() };
    app.status.sync = SyncStatus { compared_to: Some(compared_to), ..SyncStatus::default() };
    report::set_health(&mut app.status, HealthState::Unknown, now.into());
    finish(
        &mut draft,
        vec![(condition::INVALID_SPEC, why)],
        &shared.world.current().settings.control_namespace,
    );
    let _turn = shared.turns.take(&slot.id.namespace, Priority::Normal).await;
    draft.save().await
}

/// The last changes to every draft.
pub(crate) fn finish(draft: &mut Draft, problems: Vec<Problem>, control_namespace: &str) {
    let now = Timestamp::now().into();
    let was_asked = [annotation::REFRESH, annotation::REFRESH_TIMESTAMP]
        .map(|key| draft.take_request(key))
        .contains(&true);
    let status = &mut draft.app.status;
    status.conditions = report::conditions(&status.conditions, problems, now);
    control_namespace.clone_into(&mut status.controller_namespace);
    report::fit(status);
    if was_asked || draft.app.status != draft.stored().status {
        draft.app.status.reconciled_at = Some(now);
    }
}

impl Pass<'_> {
    pub fn report(&mut self, items: &[Item], target: Option<&Target>) {
        let (spec, options) = (&self.app.spec, self.options());
        self.problems.extend(report::problems(items));
        if items.iter().any(|item| matches!(&item.state, State::Unknown(why) if !why.is_empty())) {
            self.memory.back_off();
        }
        let state = match report::sync_state(items) {
            _ if target.is_none() => SyncState::Unknown,
            SyncState::Synced if auto::namespace_differs(&self.draft.app) => SyncState::OutOfSync,
            state => state,
        };
        let unresolved = || {
            Versions::of_spec(
                spec,
                spec.all_sources().iter().map(|source| source.target_revision.clone()).collect(),
            )
        };
        let versions = target.map_or_else(unresolved, |target| target.versions.clone());
        let ((revision, revisions), (source, sources)) =
            (versions.revision_fields(), versions.source_fields());
        let compared_to = ComparedTo {
            destination: spec.destination.clone(),
            source,
            sources,
            ignore_differences: spec.ignore_differences.clone(),
        };
        let status = &mut self.draft.app.status;
        let before = (status.sync.status, status.health.status);
        status.sync =
            SyncStatus { status: state, revision, revisions, compared_to: Some(compared_to) };
        status.resources = report::resources(items, options);
        status.summary = report::summary(items);
        if let Some(target) = target {
            let (source_type, source_types) = versions.spell(&target.source_types);
            (status.source_type, status.source_types) =
                (source_type.unwrap_or_default(), source_types);
        }
        let health = if target.is_none() && items.is_empty() {
            HealthState::Unknown
        } else {
            report::health_state(self.objects.app(), items)
        };
        report::set_health(status, health, Timestamp::now().into());
        // The Events of an operation tell its part, and a rollout's steps are not worth a write each.
        let mut note =
            |what: &str, from: &dyn std::fmt::Display, to: &dyn std::fmt::Display, is_bad: bool| {
                let severity = if is_bad { Severity::Warning } else { Severity::Normal };
                self.draft.notes.push(Note {
                    severity,
                    reason: "ResourceUpdated",
                    message: format!("Updated {what} status: {from} -> {to}"),
                });
            };
        if before.0 != state && !self.has_operated && self.app.status.reconciled_at.is_some() {
            note("sync", &before.0, &state, state == SyncState::Unknown);
        }
        if before.1 != health && [before.1, health].contains(&HealthState::Degraded) {
            note("health", &before.1, &health, health == HealthState::Degraded);
        }
    }
}
