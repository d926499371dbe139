//! The life of an operation: its start, its attempts and its end.

use std::time::Duration;

use bulkhead_api::names::annotation;
use bulkhead_api::{
    ApplicationSource, ApplicationSpec, HistoryEntry, HookType, Meta, Operation, OperationState,
    Phase, Retry, SyncOperation, SyncResult, Time, parse_seconds_or_duration,
};
use jiff::Timestamp;

use crate::Options;

/// The hooks that a full sync runs.
pub const SYNC_HOOKS: [HookType; 4] =
    [HookType::PreSync, HookType::Sync, HookType::PostSync, HookType::SyncFail];
/// How the message of an operation that someone stopped begins.
pub const TERMINATED: &str = "Operation terminated";
const DEFAULT_HISTORY: usize = 10;
const LONGEST_HISTORY: usize = 100;
/// Bounds the rate of attempts, whatever the backoff says.
const SHORTEST_BACKOFF: Duration = Duration::from_secs(1);

/// Sources and the revision that each resolved to. A status spells one source and several apart.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Versions {
    /// The sources.
    pub sources: Vec<ApplicationSource>,
    /// The revision of each.
    pub revisions: Vec<String>,
    /// Whether they were written as a list.
    pub is_list: bool,
}

impl Versions {
    /// The spec's sources at these revisions.
    pub fn of_spec(spec: &ApplicationSpec, revisions: Vec<String>) -> Self {
        Self { sources: spec.all_sources().to_vec(), revisions, is_list: !spec.sources.is_empty() }
    }

    /// What a sync asks for. An empty revision stands for the source's `targetRevision`.
    pub fn of_request(spec: &ApplicationSpec, sync: &SyncOperation) -> Self {
        let mut versions = Self::of_spec(spec, Vec::new());
        let (own, revisions) = if versions.is_list {
            (&sync.sources[..], &sync.revisions[..])
        } else {
            (sync.source.as_slice(), std::slice::from_ref(&sync.revision))
        };
        if !own.is_empty() {
            versions.sources = own.to_vec();
        }
        versions.revisions = revisions.to_vec();
        versions.revisions.resize(versions.sources.len(), String::new());
        versions
    }

    /// What a sync used.
    pub fn of_result(result: &SyncResult) -> Self {
        Self::of_fields((&result.revision, &result.revisions), (&result.source, &result.sources))
    }

    /// The inverse of [`Self::revision_fields`] and [`Self::source_fields`].
    pub fn of_fields(
        (revision, revisions): (&str, &[String]),
        (source, sources): (&Option<ApplicationSource>, &[ApplicationSource]),
    ) -> Self {
        if sources.is_empty() {
            Self {
                sources: source.iter().cloned().collect(),
                revisions: vec![revision.into()],
                is_list: false,
            }
        } else {
            Self { sources: sources.to_vec(), revisions: revisions.to_vec(), is_list: true }
        }
    }

    /// Whether `other` is what this asks for. An empty revision asks for any.
    pub fn admits(&self, other: &Self) -> bool {
        let mut revisions = self.revisions.iter().zip(&other.revisions);
        self.sources == other.sources
            && revisions.all(|(asked, found)| asked.is_empty() || asked == found)
    }

    /// The values of the fields `revision` and `revisions`.
    pub fn revision_fields(&self) -> (String, Vec<String>) {
        let (one, several) = self.spell(&self.revisions);
        (one.unwrap_or_default(), several)
    }

    /// The values of the fields `source` and `sources`.
    pub fn source_fields(&self) -> (Option<ApplicationSource>, Vec<ApplicationSource>) {
        self.spell(&self.sources)
    }

    /// `values`, one for each source, as a single field or as a list.
    pub fn spell<T: Clone>(&self, values: &[T]) -> (Option<T>, Vec<T>) {
        if self.is_list { (None, values.to_vec()) } else { (values.first().cloned(), Vec::new()) }
    }

    /// The sources, each aimed at its revision.
    pub fn pinned_sources(&self) -> Vec<ApplicationSource> {
        let mut sources = self.sources.clone();
        for (source, revision) in
            sources.iter_mut().zip(&self.revisions).filter(|(_, revision)| !revision.is_empty())
        {
            source.target_revision.clone_from(revision);
        }
        sources
    }

    /// The record of a sync that has done nothing yet.
    pub fn to_result(&self) -> SyncResult {
        let ((revision, revisions), (source, sources)) =
            (self.revision_fields(), self.source_fields());
        SyncResult { revision, revisions, source, sources, ..SyncResult::default() }
    }
}

/// An operation that begins now.
pub fn begin(operation: Operation, now: Timestamp) -> OperationState {
    OperationState {
        operation,
        phase: Phase::Running,
        started_at: now.into(),
        ..OperationState::default()
    }
}

/// Whether more is to be done for it.
pub fn is_running(state: &OperationState) -> bool {
    matches!(state.phase, Phase::Running | Phase::Terminating)
}

/// The app's options, overridden by the operation's.
pub fn options(spec: &ApplicationSpec, sync: &SyncOperation) -> Options {
    let strategies =
        sync.sync_strategy.iter().flat_map(|strategy| strategy.apply.iter().chain(&strategy.hook));
    let force = strategies.filter(|strategy| strategy.force).map(|_| "Force=true");
    Options::parse(
        spec.sync_options().iter().chain(&sync.sync_options).map(String::as_str).chain(force),
    )
}

/// The hooks that `sync` runs.
pub fn hooks(sync: &SyncOperation) -> &'static [HookType] {
    let only_applies = sync.sync_strategy.as_ref().is_some_and(|strategy| strategy.apply.is_some());
    if only_applies || !sync.resources.is_empty() { &[] } else { &SYNC_HOOKS }
}

/// Whether someone approved the deletions of something that began at `since`.
pub fn is_approved(app: &Meta, since: Time) -> bool {
    let approved = app
        .annotation(annotation::DELETION_APPROVED)
        .and_then(|time| time.parse::<Timestamp>().ok());
    approved.is_some_and(|approved| approved >= since.0)
}

/// When the next attempt is due, if the operation waits for one.
pub fn next_attempt(state: &OperationState) -> Option<Timestamp> {
    let wait = backoff(&state.operation.retry, state.retry_count);
    Some(state.finished_at?.0.saturating_add(wait).unwrap_or(Timestamp::MAX))
}

fn backoff(retry: &Retry, retries: i64) -> Duration {
    let backoff = retry.backoff.clone().unwrap_or_default();
    let seconds = |text: &str, default: f64| {
        parse_seconds_or_duration(text).map_or(default, |wait| wait.as_secs_f64())
    };
    let growth = (backoff.factor.unwrap_or(2).max(1) as f64)
        .powi(retries.saturating_sub(1).clamp(0, 64) as i32);
    let wait =
        (seconds(&backoff.duration, 5.0) * growth).min(seconds(&backoff.max_duration, 180.0));
    Duration::from_secs_f64(wait).max(SHORTEST_BACKOFF)
}

/// Ends an attempt that failed. The operation stays running if it may try again.
pub fn fail_attempt(
    state: &mut OperationState,
    phase: Phase,
    message: &str,
    may_retry: bool,
    now: Timestamp,
) {
    let limit = state.operation.retry.limit;
    if may_retry && (limit < 0 || state.retry_count < limit) {
        state.retry_count = state.retry_count.saturating_add(1);
        state.finished_at = Some(now.into());
        let at = next_attempt(state).unwrap_or(now);
        state.message = crate::report::clip(format!(
            "Retrying attempt #{} at {at}. {message}",
            state.retry_count
        ));
    } else if state.retry_count > 0 {
        finish(state, phase, format!("{message} (retried {} times)", state.retry_count), now);
    } else {
        finish(state, phase, message.to_owned(), now);
    }
}

/// Ends the operation.
pub fn finish(state: &mut OperationState, phase: Phase, message: String, now: Timestamp) {
    (state.phase, state.message, state.finished_at) =
        (phase, crate::report::clip(message), Some(now.into()));
}

/// Adds the operation to `history` if it was a full sync that succeeded.
pub fn remember(history: &mut Vec<HistoryEntry>, state: &OperationState, spec: &ApplicationSpec) {
    let is_full = state
        .operation
        .sync
        .as_ref()
        .is_some_and(|sync| !sync.dry_run && sync.resources.is_empty());
    let Some(result) =
        state.sync_result.as_ref().filter(|_| is_full && state.phase == Phase::Succeeded)
    else {
        return;
    };
    history.push(HistoryEntry {
        id: history.last().map_or(0, |last| last.id.saturating_add(1)),
        deployed_at: state.finished_at.unwrap_or(state.started_at),
        deploy_started_at: Some(state.started_at),
        revision: result.revision.clone(),
        revisions: result.revisions.clone(),
        source: result.source.clone(),
        sources: result.sources.clone(),
        initiated_by: state.operation.initiated_by.clone(),
    });
    let limit = spec
        .revision_history_limit
        .map_or(DEFAULT_HISTORY, |limit| usize::try_from(limit).unwrap_or(0));
    history.drain(..history.len().saturating_sub(limit.min(LONGEST_HISTORY)));
}

#[cfg(test)]
mod tests {
    use bulkhead_api::Backoff;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn attempts_back_off_until_the_limit() {
        let retry = Retry { limit: 7, ..Retry::default() };
        let mut state = begin(Operation { retry, ..Operation::default() }, Timestamp::UNIX_EPOCH);
        let mut waits = Vec::new();
        loop {
            fail_attempt(&mut state, Phase::Failed, "no", true, Timestamp::UNIX_EPOCH);
            if !is_running(&state) {
                break;
            }
            waits.push(next_attempt(&state).unwrap().as_second());
        }
        assert_eq!(waits, [5, 10, 20, 40, 80, 160, 180]);
        assert_eq!(state.message, "no (retried 7 times)");
    }

    #[test]
    fn history_keeps_the_last_full_syncs() {
        let spec =
            ApplicationSpec { revision_history_limit: Some(2), ..ApplicationSpec::default() };
        let mut history = Vec::new();
        for dry_run in [false, false, true, false] {
            let sync = Some(SyncOperation { dry_run, ..SyncOperation::default() });
            let state = begin(Operation { sync, ..Operation::default() }, Timestamp::UNIX_EPOCH);
            let state = OperationState {
                phase: Phase::Succeeded,
                sync_result: Some(SyncResult::default()),
                ..state
            };
            remember(&mut history, &state, &spec);
        }
        assert_eq!(history.iter().map(|entry| entry.id).collect::<Vec<_>>(), [1, 2]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_backoff_is_bounded(factor: i64, retries: i64, duration in "[0-9]{1,9}[smh]?|x|") {
            let backoff = Some(Backoff { duration, factor: Some(factor), max_duration: String::new() });
            let wait = super::backoff(&Retry { backoff, ..Retry::default() }, retries);
            prop_assert!((1..=180).contains(&wait.as_secs()));
        }
    }
}
