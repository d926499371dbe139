//! Starts the syncs that nobody asked for, and ends those that are overtaken.

use bulkhead_api::{HookType, OperationState, SyncOperation, SyncState};
use bulkhead_cluster::ApiError;
use bulkhead_plan::auto::{self, Attempt, Decision, Situation};
use bulkhead_plan::report::{self, condition};
use bulkhead_plan::steps::Results;
use bulkhead_plan::{Desired, DesiredObject, Fingerprint, Item, State};
use bulkhead_policy::{SyncRequest, Window};
use bulkhead_source::Freshness;
use jiff::Timestamp;

use crate::dependencies;
use crate::pass::Pass;
use crate::target::Target;

impl Pass<'_> {
    /// Syncs if that is due and `may_start`; else says what holds it back. Returns whether it did.
    pub async fn sync_if_due(
        &mut self,
        target: &Target,
        items: &[Item<'_>],
        may_start: bool,
    ) -> Result<bool, ApiError> {
        if self.running().is_some() || self.draft.app.operation.is_some() {
            return Ok(false);
        }
        let mut situation = Situation {
            app: &self.draft.app,
            versions: &target.versions,
            items,
            goal: auto::goal(self.app, &target.desired),
            circumstances: self.circumstances(items),
            attempt: self.memory.attempt,
        };
        if situation.attempt == Attempt::Unknown && auto::decide(&situation) == Decision::Sync {
            situation.attempt = Box::pin(self.recall_attempt(target)).await;
            self.memory.attempt = situation.attempt;
        }
        let heals = match auto::decide(&situation) {
            Decision::Rest => {
                if report::sync_state(items) == SyncState::Synced
                    && !self.objects.learned.lock().assumes_absence
                {
                    self.memory.attempt = Attempt::Reached(situation.goal);
                }
                return Ok(false);
            }
            Decision::Refuse(why) => {
                self.problems.push((condition::SYNC, why));
                return Ok(false);
            }
            decision => decision == Decision::Heal,
        };
        let operation = auto::operation(&situation, heals);
        if self.is_held(items, heals) {
            return Ok(false);
        }
        if !may_start {
            self.memory.wake_after(std::time::Duration::ZERO);
            return Ok(false);
        }
        if heals && let Err(at) = self.memory.heals.spend(Timestamp::now()) {
            let message = "Something keeps changing the app's objects, so healing is slowed. Stop the other writer, or use ignoreDifferences";
            self.problems.push((condition::HELD, message.into()));
            self.memory.wake_at(at);
            return Ok(false);
        }
        self.begin(operation).await;
        self.drive().await?;
        Ok(true)
    }

    /// Works out from the status what an earlier process knew, so that a restart starts no sync.
    async fn recall_attempt(&self, target: &Target) -> Attempt {
        let another_goal = Attempt::Reached(Fingerprint::default());
        let Some((versions, state)) = auto::last_known(&self.draft.app) else {
            return another_goal;
        };
        let then = match versions == target.versions {
            true => Ok(target.clone()),
            false => {
                self.objects.loader().load(versions, Freshness::Cached, Some(target), false).await
            }
        };
        match then.map(|then| auto::goal(self.app, &then.desired)) {
            Ok(goal) if goal == auto::goal(self.app, &target.desired) => state
                .map_or(Attempt::Reached(goal), |state| {
                    Attempt::of(state, goal, Fingerprint::default())
                }),
            _ => another_goal,
        }
    }

    fn is_held(&mut self, items: &[Item], heals: bool) -> bool {
        let objects = &self.objects;
        if let Window::Closed { message, recheck_at } = objects
            .admitted()
            .window(Timestamp::now(), SyncRequest { manual: false, started_at: None })
        {
            self.problems.push((condition::HELD, message));
            recheck_at.inspect(|at| self.memory.wake_at(*at));
            return true;
        }
        if !heals && self.problems.iter().any(|(kind, _)| *kind == condition::DEPENDENCY) {
            return true;
        }
        if let Some(hold) =
            dependencies::hold(&objects.shared.directory, &objects.standing).filter(|_| !heals)
        {
            self.problems.push(hold);
            return true;
        }
        // The owner may be about to let go, in the same commit.
        let is_early = items.iter().any(|item| matches!(item.state, State::Taken(_)))
            && objects.straggler(false).is_some();
        if is_early {
            self.memory.wake_after(super::POLL);
        }
        is_early
    }

    /// Stands for what, besides the manifests, decides whether a sync can succeed.
    pub(super) fn circumstances(&self, items: &[Item]) -> Fingerprint {
        let world = &self.objects.world;
        let obstacle = |item: &&Item| {
            matches!(item.state, State::Taken(_) | State::Unknown(_))
                || !world.has_namespace(&item.key.namespace)
        };
        let obstacles: Vec<_> = items.iter().filter(obstacle).map(|item| &item.key).collect();
        Fingerprint::of(&(world.epoch, self.memory.fresh_starts, obstacles))
    }

    /// Why an automatic sync to `target` is no longer what the app wants.
    pub(super) fn is_outdated(
        &self,
        state: &OperationState,
        sync: &SyncOperation,
        target: &Target,
    ) -> Option<&'static str> {
        if !state.operation.initiated_by.automated {
            return None;
        }
        let Some(automated) = self.app.spec.automated().filter(|_| auto::is_on(self.app)) else {
            return Some("Stopped, since automatic syncs were switched off");
        };
        let current = self.memory.current.as_ref().filter(|_| self.memory.error.is_none())?;
        let is_same = current.desired.fingerprint == target.desired.fingerprint
            && sync.prune == automated.prune
            && sync.sync_options == self.app.spec.sync_options();
        (!is_same).then_some("Replaced by a sync of newer manifests")
    }

    /// Whether a hook runs that the newer manifests cannot be a fix for. Cutting it short, in the
    /// middle of a migration, could do harm.
    pub(super) fn awaits_valid_hook(&self, state: &OperationState, target: &Target) -> bool {
        let (Some(result), Some(current)) = (&state.sync_result, &self.memory.current) else {
            return false;
        };
        let mut results = Results::new(result.resources.clone());
        results.observe(|key| self.objects.live(key));
        let Some(phase) = results.running_hooks().map(|hook| hook.hook_type).max() else {
            return false;
        };
        // A hook can wait only on what the sync wrote before it.
        let earlier = |desired: &Desired| -> Vec<_> {
            let is_earlier = |object: &&DesiredObject| {
                phase != HookType::PreSync || object.directives.runs_at(phase)
            };
            desired
                .objects
                .iter()
                .filter(is_earlier)
                .map(|object| (object.key.clone(), object.fingerprint))
                .collect()
        };
        earlier(&target.desired) == earlier(&current.desired)
    }
}
