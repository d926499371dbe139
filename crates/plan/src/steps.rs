//! What a sync does next, given its tasks and what it has recorded.
//!
//! The record is all the state there is, so a sync resumes from its Application's status.

use std::collections::HashMap;

use bulkhead_api::{HealthState, HookType, ObjectKey, Phase, ResourceResult, ResultCode};

use crate::{Action, Live, Task};

/// How many failed objects a message names.
const NAMED_FAILURES: usize = 3;

/// What an attempt did to each object so far.
#[derive(Clone, Debug, Default)]
pub struct Results {
    list: Vec<ResourceResult>,
    /// A hook has a result for each of its phases.
    index: HashMap<(ObjectKey, HookType), usize>,
}

/// What to do next.
#[derive(Debug, PartialEq)]
pub enum Step {
    /// Carry out the tasks at these positions, together.
    Run(Vec<usize>),
    /// Wait for what this describes.
    Wait(String),
    /// All tasks are done.
    Succeed,
    /// The attempt is over, for this reason.
    Fail(String),
}

impl Results {
    /// Resumes from stored results.
    pub fn new(list: Vec<ResourceResult>) -> Self {
        let index = list
            .iter()
            .enumerate()
            .map(|(at, result)| ((result.key(), result.hook_type), at))
            .collect();
        Self { list, index }
    }

    /// The results, in the order that they were first recorded.
    pub fn list(&self) -> &[ResourceResult] {
        &self.list
    }

    /// How far the object `key` is, if it was handled other than as a hook.
    pub fn phase_of(&self, key: &ObjectKey) -> Option<Phase> {
        self.index.get(&(key.clone(), HookType::None)).map(|&at| self.list[at].hook_phase)
    }

    /// How far `task` is. [`Phase::Unknown`] means that it has not begun.
    pub fn phase(&self, task: &Task) -> Phase {
        self.index.get(&slot(task)).map_or(Phase::Unknown, |&at| self.list[at].hook_phase)
    }

    /// Records the outcome of `task`'s write.
    pub fn record(&mut self, task: &Task, status: ResultCode, phase: Phase, message: String) {
        let (key, hook_type) = slot(task);
        let result = ResourceResult {
            group: key.kind.group.clone(),
            version: task.item.version.clone(),
            kind: key.kind.kind.clone(),
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            status,
            message: crate::report::clip(message),
            hook_type,
            hook_phase: phase,
            sync_phase: task.phase,
            images: Vec::new(),
        };
        match self.index.get(&(key.clone(), hook_type)) {
            Some(&at) => self.list[at] = result,
            None => {
                self.index.insert((key, hook_type), self.list.len());
                self.list.push(result);
            }
        }
    }

    /// Ends the results that waited for what the live objects now show.
    pub fn observe<L: AsRef<Live>>(&mut self, live: impl Fn(&ObjectKey) -> Option<L>) {
        for result in self.list.iter_mut().filter(|result| result.hook_phase == Phase::Running) {
            let live = live(&result.key());
            let (phase, message) = progress(result, live.as_ref().map(L::as_ref));
            result.hook_phase = phase;
            if !message.is_empty() && phase.is_finished() {
                result.message = crate::report::clip(message.to_owned());
            }
        }
    }

    /// Ends every result that still waits.
    pub fn abandon(&mut self, why: &str) {
        for result in self.list.iter_mut().filter(|result| result.hook_phase == Phase::Running) {
            if result.hook_type == HookType::None {
                result.hook_phase = Phase::Succeeded;
            } else {
                (result.hook_phase, result.message) = (Phase::Failed, why.to_owned());
            }
        }
    }

    /// The hooks that have begun and not ended.
    pub fn running_hooks(&self) -> impl Iterator<Item = &ResourceResult> {
        self.list.iter().filter(|result| {
            result.hook_type != HookType::None && result.hook_phase == Phase::Running
        })
    }

    /// Names what failed, if anything did.
    pub fn failure(&self) -> Option<String> {
        let failed: Vec<_> =
            self.list.iter().filter(|result| result.hook_phase.is_failure()).collect();
        let named = failed
            .iter()
            .take(NAMED_FAILURES)
            .map(|result| crate::item::about(&result.key(), &result.message));
        let more = (failed.len() > NAMED_FAILURES)
            .then(|| format!("and {} more", failed.len() - NAMED_FAILURES));
        (!failed.is_empty()).then(|| named.chain(more).collect::<Vec<_>>().join("; "))
    }

    /// What to do next.
    pub fn next(&self, tasks: &[Task]) -> Step {
        let failure = self.failure();
        let phases: Vec<Phase> = tasks.iter().map(|task| self.phase(task)).collect();
        let is_open = |at: &usize| match (&failure, tasks[*at].phase == HookType::SyncFail) {
            (None, true) => false,
            (Some(_), false) => tasks[*at].action == Action::Hook && phases[*at] == Phase::Running,
            _ => !phases[*at].is_finished(),
        };
        let open: Vec<usize> = (0..tasks.len()).filter(is_open).collect();
        let Some(&first) = open.first() else { return failure.map_or(Step::Succeed, Step::Fail) };
        let wave = open.iter().copied().filter(|&at| tasks[at].stage() == tasks[first].stage());
        let (running, pending): (Vec<usize>, Vec<usize>) =
            wave.partition(|&at| phases[at] == Phase::Running);
        match pending.first().map(|&at| tasks[at].tier) {
            Some(tier) => {
                Step::Run(pending.into_iter().filter(|&at| tasks[at].tier == tier).collect())
            }
            None => Step::Wait(waiting_for(&tasks[first], running.len() - 1)),
        }
    }
}

fn slot(task: &Task) -> (ObjectKey, HookType) {
    (task.key.clone(), if task.action == Action::Hook { task.phase } else { HookType::None })
}

fn progress<'a>(result: &ResourceResult, live: Option<&'a Live>) -> (Phase, &'a str) {
    let health = match live {
        Some(_) if result.status == ResultCode::Pruned => return (Phase::Running, ""),
        None if result.status == ResultCode::Pruned => return (Phase::Succeeded, ""),
        None => return (Phase::Failed, "it was deleted while the sync waited for it"),
        Some(live) if live.directives.ignore_health && result.hook_type == HookType::None => None,
        Some(live) => live.health.as_ref(),
    };
    match health.map(|health| (health.status, health.message.as_str())) {
        None => (Phase::Succeeded, ""),
        Some((HealthState::Healthy, message)) => (Phase::Succeeded, message),
        Some((HealthState::Degraded, "")) => (Phase::Failed, "it is Degraded"),
        Some((HealthState::Degraded, message)) => (Phase::Failed, message),
        // Held only by our finalizer, and with its Pods gone, it would never end.
        Some(_) if live.is_some_and(|live| live.terminating && live.is_held) => {
            (Phase::Failed, "it was deleted before it ended")
        }
        Some(_) => (Phase::Running, ""),
    }
}

fn waiting_for(task: &Task, others: usize) -> String {
    let what = match task.action {
        Action::Hook => "completion of hook",
        Action::Prune => "deletion of",
        Action::Apply | Action::Leave => "healthy state of",
    };
    let more = if others > 0 { format!(" and {others} more") } else { String::new() };
    format!("waiting for {what} {}{more}", task.key)
}

/// Whether the sync waits for `task` once it is written: for a hook, or if a later wave follows.
pub fn is_awaited(task: &Task, tasks: &[Task]) -> bool {
    let last = tasks.iter().rfind(|later| later.phase != HookType::SyncFail);
    task.action == Action::Hook || last.is_some_and(|last| last.stage() > task.stage())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use bulkhead_api::Health;
    use proptest::prelude::*;

    use super::*;
    use crate::desired::tests::read;
    use crate::item::tests::{extra, manifest, missing};
    use crate::tasks::tests::all;

    fn live(status: HealthState) -> Arc<Live> {
        let live = extra(manifest("Pod", "any", &[])).live.unwrap();
        Arc::new(Live { health: Some(Health::new(status, "")), ..(*live).clone() })
    }

    /// The hook annotation or none, the wave, and whether the object ends up Degraded.
    fn objects() -> impl Strategy<Value = Vec<(&'static str, i64, bool)>> {
        let hook = prop::sample::select(&["", "", "PreSync", "Sync", "PostSync", "SyncFail"][..]);
        prop::collection::vec((hook, -1..2_i64, prop::bool::weighted(0.1)), 0..10)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_task_runs_once_and_in_order_across_restarts(objects in objects()) {
            let manifests: Vec<_> = objects.iter().enumerate().map(|(name, (hook, wave, _))| {
                let wave = wave.to_string();
                let annotations = [("sync-wave", &*wave), ("hook", *hook)];
                manifest("Pod", &name.to_string(), &annotations[..if hook.is_empty() { 1 } else { 2 }])
            }).collect();
            let desired = read(&manifests).unwrap();
            let items = missing(&desired);
            let tasks = all(&items, &[]);
            let breaks = |key: &ObjectKey| objects[key.name.parse::<usize>().unwrap()].2;
            let (mut stored, mut ran) = (Vec::new(), Vec::<usize>::new());
            let end = loop {
                let mut results = Results::new(stored);
                match results.next(&tasks) {
                    Step::Run(batch) => for at in batch {
                        let task = &tasks[at];
                        prop_assert!(!ran.contains(&at));
                        prop_assert_eq!(task.phase == HookType::SyncFail, results.failure().is_some());
                        let mut earlier = tasks.iter().filter(|other| other.stage() < task.stage());
                        prop_assert!(task.phase == HookType::SyncFail || earlier.all(|other| results.phase(other) == Phase::Succeeded));
                        let phase = if is_awaited(task, &tasks) { Phase::Running } else { Phase::Succeeded };
                        results.record(task, ResultCode::Synced, phase, String::new());
                        ran.push(at);
                    },
                    Step::Wait(_) => results.observe(|key| Some(live(if breaks(key) { HealthState::Degraded } else { HealthState::Healthy }))),
                    end => break end,
                }
                stored = results.list().to_vec();
            };
            let regular = || tasks.iter().filter(|task| task.phase != HookType::SyncFail);
            let must_fail = regular().any(|task| breaks(&task.key) && is_awaited(task, &tasks));
            prop_assert_eq!(end == Step::Succeed, !must_fail);
            prop_assert!(must_fail || ran.len() == regular().count());
        }
    }
}
