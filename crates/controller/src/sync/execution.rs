//! Runs the current attempt of an operation, and records how far it got.

use bulkhead_api::{HookType, OperationState, Phase, SyncOperation};
use bulkhead_cluster::ApiError;
use bulkhead_plan::Selection;
use bulkhead_plan::hook::Run;
use bulkhead_plan::operation::{self};
use bulkhead_plan::steps::Results;
use jiff::Timestamp;

use super::{Attempt, POLL, Progress, Terms, delete_hooks, spent_hooks};
use crate::comparison::compare;
use crate::pass::Pass;
use crate::target::Target;

/// How often one pass compares again because an object changed under it.
const RECOMPARISONS: usize = 5;
/// A sync of more objects shows as running before it writes.
const LARGE_SYNC: usize = 50;

impl Pass<'_> {
    pub(super) async fn attempt(
        &mut self,
        state: &mut OperationState,
        sync: &SyncOperation,
        target: &Target,
    ) -> Result<(), ApiError> {
        let (objects, desired) = (self.objects.clone(), &*target.desired);
        let terms = Terms {
            run: Run::of(objects.app(), state, &target.versions),
            options: operation::options(&self.app.spec, sync),
            prunes: sync.prune,
            is_automatic: state.operation.initiated_by.automated,
            is_dry: sync.dry_run,
            is_approved: operation::is_approved(&self.app.metadata, state.started_at),
        };
        let namespace = self.namespace_to_create(desired, terms.options);
        for _ in 0..RECOMPARISONS {
            let mut items = compare(&objects, self.app, desired, terms.options).await;
            self.circumstances = self.circumstances(&items);
            let results = Results::new(
                state
                    .sync_result
                    .as_ref()
                    .map(|result| result.resources.clone())
                    .unwrap_or_default(),
            );
            if let Some(namespace) =
                namespace.as_ref().filter(|namespace| results.phase_of(&namespace.key).is_none())
            {
                items.extend(self.namespace_item(namespace).await);
            }
            let tasks = bulkhead_plan::tasks(
                &items,
                &Selection {
                    resources: &sync.resources,
                    hooks: operation::hooks(sync),
                    run: &terms.run,
                    options: terms.options,
                    has_begun: &|key| results.phase_of(key).is_some(),
                },
            );
            let mut attempt = Attempt {
                objects: &objects,
                desired,
                tasks: &tasks,
                terms: &terms,
                results,
                is_stored: false,
            };
            let mut progress = if tasks.len() > LARGE_SYNC && !self.is_announced {
                Progress::Checkpoint
            } else {
                attempt.advance().await
            };
            while matches!(progress, Progress::Checkpoint) {
                if !self.checkpoint(state, &attempt.results).await? {
                    return Ok(());
                }
                attempt.is_stored = true;
                progress = attempt.advance().await;
            }
            objects.learned.lock().assumes_absence = false;
            if !matches!(progress, Progress::Stale) {
                return self.conclude(state, &attempt.results, progress).await;
            }
            keep(state, &attempt.results);
        }
        state.message = "waiting for an object that keeps changing".into();
        self.memory.wake_after(POLL);
        Ok(())
    }

    /// Stores the results. Returns whether the operation is still wanted.
    async fn checkpoint(
        &mut self,
        state: &mut OperationState,
        results: &Results,
    ) -> Result<bool, ApiError> {
        keep(state, results);
        self.store(state.clone());
        self.draft.save().await?;
        state.phase = self.running().map_or(state.phase, |stored| stored.phase);
        Ok(state.phase == Phase::Running
            && self.draft.app.operation.as_ref() == Some(&state.operation))
    }

    async fn conclude(
        &mut self,
        state: &mut OperationState,
        results: &Results,
        progress: Progress,
    ) -> Result<(), ApiError> {
        keep(state, results);
        let has_succeeded = matches!(progress, Progress::Succeeded);
        let is_dry = state.operation.sync.as_ref().is_some_and(|sync| sync.dry_run);
        if !is_dry && (has_succeeded || matches!(progress, Progress::Failed { .. })) {
            let hooks = results.list().iter().filter(|result| {
                result.hook_type != HookType::None
                    && result.status == bulkhead_api::ResultCode::Synced
            });
            let applies: fn(bulkhead_plan::DeletePolicy) -> bool =
                if has_succeeded { |policy| policy.on_success } else { |policy| policy.on_failure };
            let spent = spent_hooks(&self.objects, hooks.map(|hook| hook.key()), applies);
            if !spent.is_empty() {
                self.checkpoint(state, results).await?;
                delete_hooks(&self.objects, &spent).await;
            }
        }
        match progress {
            Progress::Succeeded => {
                if let Some(result) = state.sync_result.as_mut().filter(|_| !is_dry) {
                    result.managed_namespace_metadata = self.app.spec.namespace_metadata().cloned();
                }
                operation::finish(
                    state,
                    Phase::Succeeded,
                    "successfully synced (all tasks run)".into(),
                    Timestamp::now(),
                );
            }
            Progress::Failed { message, is_lasting } => {
                self.fail(state, Phase::Failed, &message, is_lasting)
            }
            Progress::Waiting { message, polls } => {
                state.message = message;
                if polls {
                    self.memory.wake_after(POLL);
                }
            }
            Progress::Checkpoint | Progress::Stale => {}
        }
        Ok(())
    }
}

fn keep(state: &mut OperationState, results: &Results) {
    if let Some(result) = &mut state.sync_result {
        result.resources = results.list().to_vec();
    }
}
