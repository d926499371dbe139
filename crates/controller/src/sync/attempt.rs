//! Takes one attempt of a sync as far as it can go without waiting.

use std::sync::Arc;
use std::time::Duration;

use bulkhead_api::{Health, HealthState, HookType, ObjectKey, Phase, ResultCode};
use bulkhead_plan::hook::Run;
use bulkhead_plan::precheck::{Objection, Pending};
use bulkhead_plan::steps::{Results, Step, is_awaited};
use bulkhead_plan::{Action, Desired, Fingerprint, Live, Options, State, Task};

use super::perform::Outcome;
use crate::objects::{Failure, Objects, Presence};
use crate::together;

/// How long a CRD that the sync wrote may take to show in discovery.
const DISCOVERY: Duration = Duration::from_secs(30);

/// How long a wave waits for a new custom resource's controller to say anything about it.
const FIRST_STATUS: Duration = Duration::from_secs(2);

pub(crate) struct Attempt<'a> {
    pub objects: &'a Objects,
    pub desired: &'a Desired,
    pub tasks: &'a [Task<'a>],
    pub terms: &'a Terms,
    pub results: Results,
    /// Nothing was recorded since the results were last stored.
    pub is_stored: bool,
}

/// What the operation asks of the attempt.
pub(crate) struct Terms {
    pub run: Run,
    pub options: Options,
    pub prunes: bool,
    pub is_automatic: bool,
    pub is_dry: bool,
    pub is_approved: bool,
}

pub(crate) enum Progress {
    /// A hook is next. The results must be stored first, so that no hook runs twice.
    Checkpoint,
    /// An object is no longer as it was compared.
    Stale,
    /// It waits for what this describes. If `polls`, no event will announce that.
    Waiting {
        message: String,
        polls: bool,
    },
    Succeeded,
    /// If `is_lasting`, another attempt would end the same way.
    Failed {
        message: String,
        is_lasting: bool,
    },
}

impl Attempt<'_> {
    pub async fn advance(&mut self) -> Progress {
        if let Some(key) = self.find_awaited().await {
            return Progress::Waiting {
                message: format!("waiting for a watch on {key}"),
                polls: true,
            };
        }
        let mut is_lasting = false;
        loop {
            self.results.observe(|key| awaited(self.objects, key));
            let batch = match self.results.next(self.tasks) {
                Step::Run(batch) => batch,
                Step::Wait(message) => {
                    return Progress::Waiting { message, polls: expects_status(self.objects) };
                }
                Step::Succeed => return Progress::Succeeded,
                Step::Fail(message) => return Progress::Failed { message, is_lasting },
            };
            let has_begun = !self.results.list().is_empty();
            if self.results.failure().is_none() {
                let failures = match self.precheck(&batch).await {
                    Ok(failures) => failures,
                    Err(progress) => return progress,
                };
                is_lasting = failures.iter().any(|(_, failure)| failure.is_lasting());
                failures.iter().for_each(|(at, failure)| self.record_failure(*at, failure));
                match self.results.failure() {
                    // Nothing was touched, so there is nothing for a SyncFail hook to undo.
                    Some(message) if !has_begun => return Progress::Failed { message, is_lasting },
                    Some(_) => continue,
                    None if self.terms.is_dry => return self.rehearse(),
                    None => {}
                }
            }
            if !self.is_stored && batch.iter().any(|&at| self.tasks[at].action == Action::Hook) {
                return Progress::Checkpoint;
            }
            if let Some(progress) = self.run(&batch, &mut is_lasting).await {
                return progress;
            }
        }
    }

    /// Makes sure that an awaited object which the watches do not show is really gone. Returns
    /// one for which that cannot be told.
    async fn find_awaited(&self) -> Option<ObjectKey> {
        let objects = self.objects;
        for result in
            self.results.list().iter().filter(|result| result.hook_phase == Phase::Running)
        {
            let key = result.key();
            if objects.admit(&key).is_err()
                || objects.world.live.get(&key).is_some()
                || matches!(objects.presence(&key), Presence::Absent)
            {
                continue;
            }
            let found = match objects.fetch(&key, "").await {
                Ok(Some(fetched)) if objects.owns(&fetched.live) => {
                    objects.label(&key, fetched).await.is_ok() && objects.live(&key).is_some()
                }
                outcome => outcome.is_ok(),
            };
            if !found {
                return Some(key);
            }
        }
        None
    }

    /// Carries out a batch. Returns why some of it is still to do.
    async fn run(&mut self, batch: &[usize], is_lasting: &mut bool) -> Option<Progress> {
        let prunes = || {
            batch
                .iter()
                .map(|&at| &self.tasks[at])
                .filter(|task| task.action == Action::Prune && self.terms.prunes)
        };
        if prunes().next().is_some() {
            let is_shareable = prunes().any(|task| task.key.kind.is_foundation());
            if self.objects.await_stragglers(is_shareable).await.is_some() {
                return Some(Progress::Waiting {
                    message: "waiting for other applications to see the same commit".into(),
                    polls: true,
                });
            }
        }
        if prunes().next().is_some()
            && self.terms.is_automatic
            && let Some(sibling) = self.objects.broken_sibling()
        {
            let message = format!(
                "waiting to prune until {sibling} renders, since the commit that broke it may move objects there; a manual sync does not wait"
            );
            return Some(Progress::Waiting { message, polls: false });
        }
        let this = &*self;
        let outcomes =
            together(batch.len(), |at| Box::pin(this.perform(&this.tasks[batch[at]]))).await;
        let mut interruption = None;
        for (&at, outcome) in batch.iter().zip(outcomes) {
            let task = &self.tasks[at];
            match outcome {
                Ok(Outcome::Done { status, message, is_final }) => {
                    let phase = if !is_final && is_awaited(task, self.tasks) {
                        Phase::Running
                    } else {
                        Phase::Succeeded
                    };
                    self.results.record(task, status, phase, message);
                    self.is_stored = false;
                }
                Ok(Outcome::Blocked(message)) => {
                    interruption.get_or_insert(Progress::Waiting { message, polls: false });
                }
                Err(Failure::Stale) => interruption = Some(Progress::Stale),
                Err(failure) => {
                    *is_lasting |= failure.is_lasting();
                    self.record_failure(at, &failure);
                }
            }
        }
        // After a failure the rest of the batch is dropped, unless it is the SyncFail hooks.
        interruption.filter(|_| {
            self.results.failure().is_none() || self.tasks[batch[0]].phase == HookType::SyncFail
        })
    }

    fn record_failure(&mut self, at: usize, failure: &Failure) {
        let task = &self.tasks[at];
        let origin =
            task.item.declared.map(|object| format!(" ({})", object.origin)).unwrap_or_default();
        self.results.record(
            task,
            ResultCode::SyncFailed,
            Phase::Failed,
            format!("{failure}{origin}"),
        );
        self.is_stored = false;
    }

    /// Puts each open write through the gate, then through a dry run as soon as that means
    /// something. Returns the refusals that stand.
    async fn precheck(&self, batch: &[usize]) -> Result<Vec<(usize, Failure)>, Progress> {
        // A check holds for one manifest, one state of its object and one set of limits.
        let name = |task: &Task| {
            let manifest = task.item.declared.map(|object| object.fingerprint);
            let state = std::mem::discriminant(&task.item.state);
            Fingerprint::of(&(&task.key, task.phase, manifest, state, self.objects.world.epoch))
        };
        let is_pending = |task: &Task| self.results.phase(task) == Phase::Unknown;
        let is_open = |task: &Task| {
            task.writes()
                && is_pending(task)
                && !self.objects.learned.lock().checked.contains(&name(task))
        };
        let open: Vec<usize> =
            (0..self.tasks.len()).filter(|&at| is_open(&self.tasks[at])).collect();
        if open.is_empty() {
            return Ok(Vec::new());
        }
        let pending: Vec<&Task> = self
            .tasks
            .iter()
            .filter(|task| is_pending(task) && (task.writes() || self.terms.prunes))
            .collect();
        let vetted = together(open.len(), |at| Box::pin(self.vet(&self.tasks[open[at]]))).await;
        let denials: Vec<_> =
            open.iter().zip(vetted).filter_map(|(&at, vetted)| Some((at, vetted.err()?))).collect();
        if !denials.is_empty() {
            return Ok(denials);
        }
        let pending = Pending::new(pending.iter().copied());
        let ripe: Vec<usize> = open
            .into_iter()
            .filter(|&at| batch.binary_search(&at).is_ok() || !pending.precedes(&self.tasks[at]))
            .collect();
        let tried = together(ripe.len(), |at| Box::pin(self.dry_run(&self.tasks[ripe[at]]))).await;
        let mut failures = Vec::new();
        for (&at, outcome) in ripe.iter().zip(tried) {
            let task = &self.tasks[at];
            match outcome {
                Ok(()) => drop(self.objects.learned.lock().checked.insert(name(task))),
                Err(Failure::Stale) => return Err(Progress::Stale),
                Err(Failure::Refused { objection: Objection::NoKind, .. })
                    if self.awaits_discovery(task) =>
                {
                    if batch.binary_search(&at).is_ok() {
                        return Err(Progress::Waiting {
                            message: format!("waiting for the cluster to serve {}", task.key.kind),
                            polls: true,
                        });
                    }
                }
                Err(Failure::Refused { objection, .. })
                    if batch.binary_search(&at).is_err() && pending.may_lift(task, objection) => {}
                Err(failure) => failures.push((at, failure)),
            }
        }
        Ok(failures)
    }

    fn awaits_discovery(&self, task: &Task) -> bool {
        let is_recent =
            self.objects.learned.lock().founded_at.is_some_and(|at| at.elapsed() < DISCOVERY);
        is_recent
            && self
                .desired
                .objects
                .iter()
                .any(|object| object.defines.as_deref() == Some(&task.key.kind))
    }

    async fn vet(&self, task: &Task<'_>) -> Result<(), Failure> {
        match (&task.item.state, self.write(task)) {
            (State::Denied(why) | State::Taken(why), _) => Err(Failure::invalid(why)),
            (_, Some(write)) => self.objects.vet(&write, self.desired).await,
            (_, None) => Ok(()),
        }
    }

    /// Records what a real sync would do.
    fn rehearse(&mut self) -> Progress {
        for task in self.tasks.iter().filter(|task| task.phase != HookType::SyncFail) {
            let (status, what) = match (task.action, self.prune_refusal(task)) {
                (Action::Prune, Some(why)) => (ResultCode::PruneSkipped, why),
                (Action::Prune, None) => (ResultCode::Pruned, "pruned"),
                (Action::Leave, _) => (ResultCode::Synced, "unchanged"),
                (Action::Apply, _) if task.item.live.is_some() => {
                    (ResultCode::Synced, "configured")
                }
                (Action::Apply | Action::Hook, _) => (ResultCode::Synced, "created"),
            };
            self.results.record(task, status, Phase::Succeeded, format!("{what} (dry run)"));
        }
        Progress::Succeeded
    }
}

/// The live object, as a sync that waits for it should see it.
fn awaited(objects: &Objects, key: &ObjectKey) -> Option<Arc<Live>> {
    let live = objects.live(key)?;
    if expects_status(objects) && objects.awaits_status(key, &live) {
        let health = Some(Health::new(HealthState::Progressing, ""));
        return Some(Arc::new(Live { health, ..(*live).clone() }));
    }
    Some(live)
}

fn expects_status(objects: &Objects) -> bool {
    objects.learned.lock().silent_since.is_some_and(|at| at.elapsed() < FIRST_STATUS)
}
