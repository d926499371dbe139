//! Drives an app's operation from its start to its end.

mod attempt;
mod automatic;
mod execution;
mod hooks;
mod namespace;
mod perform;

use std::time::Duration;

use bulkhead_api::{HookType, Operation, OperationState, Phase, SyncOperation, SyncResult};
use bulkhead_cluster::{ApiError, Note, Severity};
use bulkhead_plan::auto::{self, Attempt as LastAttempt};
use bulkhead_plan::operation::{self, TERMINATED, Versions};
use bulkhead_plan::steps::Results;
use bulkhead_policy::{SyncRequest, Window};
use bulkhead_source::Freshness;
use jiff::Timestamp;

pub(crate) use self::attempt::{Attempt, Progress, Terms};
pub(crate) use self::hooks::{delete_hooks, release_hook, spent_hooks};
use crate::pass::Pass;
use crate::target::{Target, TargetError};

/// How soon a pass looks again for what no event announces.
pub(crate) const POLL: Duration = Duration::from_millis(250);

impl Pass<'_> {
    /// The operation that is under way.
    pub fn running(&self) -> Option<&OperationState> {
        self.draft.app.status.operation_state.as_ref().filter(|state| operation::is_running(state))
    }

    /// Goes on with the running operation, then with one that was asked for.
    pub async fn operate(&mut self) -> Result<(), ApiError> {
        self.drive().await?;
        if let Some(request) = self.draft.app.operation.clone().filter(|_| self.running().is_none())
        {
            self.begin(request).await;
            self.drive().await?;
        }
        Ok(())
    }

    async fn begin(&mut self, request: Operation) {
        // Hooks tell one operation from the next by the second in which it began.
        let last = self
            .draft
            .app
            .status
            .operation_state
            .as_ref()
            .filter(|last| last.started_at == Timestamp::now().into());
        if last.and_then(|last| last.sync_result.as_ref()).is_some_and(|last| {
            last.resources.iter().any(|result| result.hook_type != HookType::None)
        }) {
            tokio::time::sleep(Duration::from_millis(
                1001 - Timestamp::now().subsec_millisecond().unsigned_abs() as u64,
            ))
            .await;
        }
        self.objects.learned.lock().checked.clear();
        (self.memory.pinned, self.memory.begun) = (None, None);
        if let Some(last) = self
            .draft
            .app
            .status
            .operation_state
            .as_ref()
            .and_then(|last| last.sync_result.as_ref())
        {
            self.memory.namespace_metadata.clone_from(&last.managed_namespace_metadata);
        }
        self.is_announced = false;
        self.draft.app.operation = Some(request.clone());
        self.draft.app.status.operation_state = Some(operation::begin(request, Timestamp::now()));
    }

    async fn drive(&mut self) -> Result<(), ApiError> {
        let Some(mut state) = self.running().cloned() else { return Ok(()) };
        self.has_operated = true;
        self.advance(&mut state).await?;
        self.store(state);
        Ok(())
    }

    /// Puts `state` into the draft, with all that its end entails.
    pub fn store(&mut self, state: OperationState) {
        if operation::is_running(&state) {
            if !std::mem::replace(&mut self.is_announced, true) {
                self.draft.notes.push(Note {
                    severity: Severity::Normal,
                    reason: "OperationStarted",
                    message: describe(&state, "started"),
                });
            }
            self.draft.app.status.operation_state = Some(state);
            return;
        }
        let is_whole = state.operation.sync.as_ref().is_some_and(|sync| {
            !sync.dry_run && (sync.resources.is_empty() || state.operation.initiated_by.automated)
        });
        if let Some(target) = self.memory.pinned.take().filter(|_| is_whole) {
            let goal = auto::goal(self.app, &target.desired);
            self.memory.attempt = LastAttempt::of(&state, goal, self.circumstances);
        }
        self.objects.learned.lock().checked = Default::default();
        self.memory.begun = None;
        end(&mut self.draft, state);
    }

    async fn advance(&mut self, state: &mut OperationState) -> Result<(), ApiError> {
        let now = Timestamp::now();
        let Some(sync) = state.operation.sync.clone() else {
            operation::finish(state, Phase::Error, "the operation has no `sync` field".into(), now);
            return Ok(());
        };
        if let Some(why) = self.interruption(state, now) {
            self.stop(state, why).await;
            return Ok(());
        }
        if !self.may_go_on(state, &sync, now) {
            return Ok(());
        }
        let target = match self.pin(state, &sync).await {
            Ok(target) => target,
            Err(error) => {
                self.fail(state, Phase::Error, &error.to_string(), !error.is_transient());
                return Ok(());
            }
        };
        let is_outdated = self.is_outdated(state, &sync, &target);
        if let Some(why) = is_outdated.filter(|_| !self.awaits_valid_hook(state, &target)) {
            self.stop(state, why.into()).await;
            (self.memory.pinned, self.memory.attempt) = (None, LastAttempt::unfinished());
            return Ok(());
        }
        if is_outdated.is_some() {
            let message = "Newer manifests wait for a running hook that they leave unchanged. Terminate the sync to cut it short";
            self.problems.push((bulkhead_plan::report::condition::HELD, message.into()));
            return Ok(());
        }
        match operation::next_attempt(state) {
            Some(at) if at > now => self.memory.wake_at(at),
            Some(_) => {
                state.finished_at = None;
                let last = state.sync_result.take().unwrap_or_default();
                state.sync_result = Some(SyncResult {
                    managed_namespace_metadata: last.managed_namespace_metadata,
                    ..target.versions.to_result()
                });
                self.objects.learned.lock().checked.clear();
                return self.attempt(state, &sync, &target).await;
            }
            None => return self.attempt(state, &sync, &target).await,
        }
        Ok(())
    }

    /// Why the operation must end now.
    fn interruption(&mut self, state: &OperationState, now: Timestamp) -> Option<String> {
        let limit = self.objects.world.timing.sync_timeout;
        let deadline = state.started_at.0.checked_add(limit).ok().filter(|_| !limit.is_zero());
        deadline.inspect(|deadline| self.memory.wake_at(*deadline));
        match &self.draft.app.operation {
            _ if state.phase == Phase::Terminating => Some(TERMINATED.into()),
            None => Some(format!("{TERMINATED}: its `operation` field was removed")),
            Some(request) if *request != state.operation => {
                Some(format!("{TERMINATED}: another one was asked for"))
            }
            _ if deadline.is_some_and(|deadline| now > deadline) => {
                Some(format!("{TERMINATED}: it took longer than controller.sync.timeout.seconds"))
            }
            _ => None,
        }
    }

    /// Whether the project's sync windows let the operation write.
    fn may_go_on(
        &mut self,
        state: &mut OperationState,
        sync: &SyncOperation,
        now: Timestamp,
    ) -> bool {
        let has_begun = state.sync_result.is_some();
        // The tenant can write the status, so an overrun counts only from a start that was seen here.
        let pinned = self.memory.pinned.as_ref().map(|target| &target.versions);
        let is_same = pinned.is_some()
            && state.sync_result.as_ref().map(Versions::of_result).as_ref() == pinned;
        let begun =
            self.memory.begun.as_ref().filter(|begun| is_same && begun.1 == state.operation);
        let started_at = begun.map(|begun| begun.0);
        let request = SyncRequest { manual: !state.operation.initiated_by.automated, started_at };
        match self.objects.admitted().window(now, request) {
            Window::Closed { message, recheck_at } if !sync.dry_run => {
                state.message = message;
                recheck_at.inspect(|at| self.memory.wake_at(*at));
                false
            }
            _ => {
                if started_at.is_none() {
                    self.memory.begun =
                        (!sync.dry_run).then(|| Box::new((now, state.operation.clone())));
                }
                // It waited for the window, and its time limit counts from now.
                if !has_begun && state.retry_count == 0 && !state.message.is_empty() {
                    state.started_at = now.into();
                }
                true
            }
        }
    }

    /// What the operation syncs to. Its sources pass the gate like the spec's.
    async fn pin(
        &mut self,
        state: &mut OperationState,
        sync: &SyncOperation,
    ) -> Result<Target, TargetError> {
        let objects = &self.objects;
        let loader = objects.loader();
        let current = self.memory.current.as_ref().filter(|_| self.memory.error.is_none());
        let refreshes = state.operation.retry.refresh
            && operation::next_attempt(state).is_some_and(|at| at <= Timestamp::now());
        let wanted = match &state.sync_result {
            _ if refreshes => Versions::of_spec(
                &self.app.spec,
                vec![String::new(); self.app.spec.all_sources().len()],
            ),
            Some(result) => Versions::of_result(result),
            None => Versions::of_request(&self.app.spec, sync),
        };
        objects.admitted().with_sources(&wanted.sources)?;
        let pinned = self.memory.pinned.as_ref().filter(|_| !refreshes);
        let known = pinned
            .into_iter()
            .chain(current)
            .find(|known| wanted.admits(&known.versions) && loader.fits(known));
        let target = match known {
            _ if !sync.manifests.is_empty() => loader.inline(wanted, &sync.manifests)?,
            Some(known) => known.clone(),
            None => {
                Box::pin(loader.load(
                    wanted,
                    Freshness::After(self.inbox.received_at),
                    pinned.or(current),
                    false,
                ))
                .await?
            }
        };
        // Until a sync succeeds, the namespace has the metadata of the last one.
        let managed_namespace_metadata = self.memory.namespace_metadata.clone();
        state.sync_result.get_or_insert_with(|| SyncResult {
            managed_namespace_metadata,
            ..target.versions.to_result()
        });
        self.memory.pinned = Some(target.clone());
        Ok(target)
    }

    /// Ends the operation, and the hooks that it still runs.
    pub async fn stop(&mut self, state: &mut OperationState, why: String) {
        if let Some(result) = &mut state.sync_result {
            let mut results = Results::new(std::mem::take(&mut result.resources));
            results.observe(|key| self.objects.live(key));
            let running =
                spent_hooks(&self.objects, results.running_hooks().map(|hook| hook.key()), |_| {
                    true
                });
            delete_hooks(&self.objects, &running).await;
            results.abandon("Terminated");
            result.resources = results.list().to_vec();
        }
        operation::finish(state, Phase::Failed, why, Timestamp::now());
    }

    fn fail(&mut self, state: &mut OperationState, phase: Phase, message: &str, is_lasting: bool) {
        let has_own_retry =
            self.app.spec.sync_policy.as_ref().is_some_and(|policy| policy.retry.is_some());
        let may_retry = !is_lasting || has_own_retry || !state.operation.initiated_by.automated;
        self.memory.failure_may_pass = !is_lasting;
        operation::fail_attempt(state, phase, message, may_retry, Timestamp::now());
        operation::next_attempt(state)
            .filter(|_| operation::is_running(state))
            .inspect(|at| self.memory.wake_at(*at));
    }
}

/// Puts a finished operation into the draft.
pub(crate) fn end(draft: &mut crate::record::Draft, state: OperationState) {
    let app = &mut draft.app;
    app.operation.take_if(|request| *request == state.operation);
    operation::remember(&mut app.status.history, &state, &app.spec);
    let (severity, outcome) = match state.phase {
        Phase::Succeeded => (Severity::Normal, "succeeded".to_owned()),
        _ => (Severity::Warning, format!("failed: {}", state.message)),
    };
    draft.notes.push(Note {
        severity,
        reason: "OperationCompleted",
        message: describe(&state, &outcome),
    });
    app.status.operation_state = Some(state);
}

fn describe(state: &OperationState, outcome: &str) -> String {
    let is_partial = state.operation.sync.as_ref().is_some_and(|sync| !sync.resources.is_empty());
    let revisions = state
        .sync_result
        .as_ref()
        .map(|result| format!(" to {}", Versions::of_result(result).revisions.join(", ")));
    format!(
        "{} operation{} {outcome}",
        if is_partial { "Partial sync" } else { "Sync" },
        revisions.unwrap_or_default()
    )
}
