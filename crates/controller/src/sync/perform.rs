//! Carries out one task, or tries it dry.

use std::sync::Arc;

use bulkhead_api::{ObjectKey, ResultCode};
use bulkhead_plan::compare::Finding;
use bulkhead_plan::precheck::Objection;
use bulkhead_plan::{Action, Guard, Live, Propagation, State, Task, hook, patch};

use super::attempt::Attempt;
use crate::objects::{Claim, Failure, Fetched, Mode, Presence, Removal, Write};

pub(super) enum Outcome {
    /// `is_final` says that there is nothing to wait for.
    Done { status: ResultCode, message: String, is_final: bool },
    /// It cannot be done before an event that this describes.
    Blocked(String),
}

impl Outcome {
    fn synced(message: &str, is_final: bool) -> Self {
        Self::Done { status: ResultCode::Synced, message: message.into(), is_final }
    }

    fn skipped(message: impl Into<String>) -> Self {
        Self::Done { status: ResultCode::PruneSkipped, message: message.into(), is_final: true }
    }
}

impl Attempt<'_> {
    /// The manifest that `task` sends.
    pub(super) fn write<'t>(&self, task: &'t Task) -> Option<Write<'t>> {
        let mut write = Write { key: &task.key, ..Write::new(task.item.declared?, task.options) };
        if task.action == Action::Hook {
            let (objects, id) = (self.objects, self.terms.run.id(task.phase));
            hook::stamp(&mut write.body, &task.key.name, &id);
            patch::merge(
                &mut write.body,
                &objects.tracking().marks(objects.app(), &task.key, objects.admitted().namespace()),
            );
        }
        Some(write)
    }

    pub(super) async fn dry_run(&self, task: &Task<'_>) -> Result<(), Failure> {
        let Some(write) = self.write(task) else { return Ok(()) };
        let namespace = &task.key.namespace;
        self.objects.resource(&task.key, &write.object.version)?;
        let is_founded = || self.results.phase_of(&ObjectKey::of_namespace(namespace)).is_some();
        if !self.objects.shared.world.current().has_namespace(namespace) && !is_founded() {
            let remedy = "create it, or add CreateNamespace=true to syncOptions";
            return Err(Failure::new(
                Objection::NoNamespace,
                format!("the namespace {namespace} does not exist; {remedy}"),
            ));
        }
        match &task.item.state {
            State::Unknown(why) => Err(Failure::new(Objection::Unavailable, why.clone())),
            // The comparison's dry run was of the same request.
            State::Found(Finding::Differs) if !task.options.replace() => Ok(()),
            _ if task.action == Action::Hook
                || (always_recreates(task) && task.item.live.is_some()) =>
            {
                self.objects.check_creation(&write).await
            }
            _ => match self.objects.put(&write, self.current(task).await?, Mode::Check).await {
                Err(failure) if self.may_recreate(task, &failure) => {
                    self.objects.check_creation(&write).await
                }
                // A hook that comes first may be there to delete the old object.
                Err(Failure::Refused { objection: Objection::Invalid, message })
                    if task.item.live.is_some()
                        && self.tasks.iter().any(|task| task.action == Action::Hook) =>
                {
                    let is_valid = self.objects.check_creation(&write).await.is_ok();
                    Err(Failure::new(
                        if is_valid { Objection::Unchangeable } else { Objection::Invalid },
                        message,
                    ))
                }
                outcome => outcome.map(drop),
            },
        }
    }

    pub(super) async fn perform(&self, task: &Task<'_>) -> Result<Outcome, Failure> {
        match (task.action, self.write_if_needed(task), &task.item.live) {
            (Action::Apply, Some(write), _) => self.apply(task, &write).await,
            (Action::Hook, Some(write), _) => self.run_hook(task, &write).await,
            (Action::Prune, _, Some(live)) => self.prune(task, live).await,
            _ if task.item.state == State::Shared => {
                Ok(Outcome::synced("shared with another application", true))
            }
            _ => Ok(Outcome::synced("unchanged", false)),
        }
    }

    fn write_if_needed<'t>(&self, task: &'t Task) -> Option<Write<'t>> {
        task.writes().then(|| self.write(task))?
    }

    /// The live object, which must be the one that was compared.
    async fn current(&self, task: &Task<'_>) -> Result<Option<Fetched>, Failure> {
        let Some(seen) = &task.item.live else { return Ok(None) };
        self.objects.refetch(&task.key, &task.item.version, seen).await.map(Some)
    }

    async fn apply(&self, task: &Task<'_>, write: &Write<'_>) -> Result<Outcome, Failure> {
        // The namespace of `CreateNamespace=true` has no label, so no event would tell of it.
        let is_final = self.desired.get(&task.key).is_none();
        let Some(live) = &task.item.live else {
            return self
                .objects
                .commit(write, None)
                .await
                .map(|()| Outcome::synced("created", is_final));
        };
        if self.objects.owns(live)
            && (always_recreates(task) || (task.options.force() && live.terminating))
        {
            return self.make_way(task, live).await;
        }
        match self.objects.commit(write, self.current(task).await?).await {
            Err(failure) if self.may_recreate(task, &failure) => {
                self.objects.check_creation(write).await?;
                self.make_way(task, live).await
            }
            outcome => outcome.map(|()| Outcome::synced("configured", is_final)),
        }
    }

    fn may_recreate(&self, task: &Task, failure: &Failure) -> bool {
        let is_own = task.item.live.as_ref().is_some_and(|live| self.objects.owns(live));
        task.options.force()
            && is_own
            && is_disposable(&task.key)
            && matches!(failure, Failure::Refused { objection: Objection::Invalid, .. })
    }

    /// Deletes the live object, so that a later pass creates the new one.
    async fn make_way(&self, task: &Task<'_>, live: &Live) -> Result<Outcome, Failure> {
        super::release_hook(self.objects, &task.key, live).await?;
        if !live.terminating {
            self.objects.delete(&task.key, live, Propagation::Foreground).await?;
        }
        Ok(Outcome::Blocked(format!("waiting for deletion of {}", task.key)))
    }

    async fn run_hook(&self, task: &Task<'_>, write: &Write<'_>) -> Result<Outcome, Failure> {
        let (objects, key) = (self.objects, &task.key);
        // A SyncFail hook may run though the precheck never got to it.
        objects.vet(write, self.desired).await?;
        let covered =
            objects.world.live.cover(&key.kind, objects.admit(key)?, &key.namespace).await;
        covered.map_err(|error| Failure::new(Objection::Unavailable, error.to_string()))?;
        let live: Arc<Live> = match objects.presence(key) {
            Presence::Present(live) => live,
            _ => {
                return objects
                    .commit(write, None)
                    .await
                    .map(|()| Outcome::synced("created", false));
            }
        };
        if let Claim::Taken(why) = objects.claim(key, &live) {
            return Err(Failure::invalid(why));
        }
        let is_own = objects.owns(&live);
        if is_own && live.hook_run.as_deref() == Some(&self.terms.run.id(task.phase)) {
            return Ok(Outcome::synced("created", false));
        }
        let wants_new = task.item.directives().delete_policy.before_creation
            || hook::runs_once(&key.kind)
            || live.terminating;
        if is_own && wants_new && is_disposable(key) {
            let fetched = objects.label(key, objects.refetch(key, "", &live).await?).await?;
            return self.make_way(task, &fetched.live).await;
        }
        if hook::runs_once(&key.kind) {
            return Err(Failure::invalid(
                "an object of this name exists and is not the app's; delete it, or use generateName",
            ));
        }
        let fetched = objects.refetch(key, &task.item.version, &live).await?;
        objects.commit(write, Some(fetched)).await.map(|()| Outcome::synced("configured", false))
    }

    /// Why the task's object is not to be pruned.
    pub(super) fn prune_refusal(&self, task: &Task) -> Option<&'static str> {
        match task.options.prune() {
            _ if !self.terms.prunes => Some("ignored (requires pruning)"),
            Guard::Forbid => Some("ignored (no prune)"),
            Guard::Confirm | Guard::Allow => None,
        }
    }

    async fn prune(&self, task: &Task<'_>, live: &Live) -> Result<Outcome, Failure> {
        if let Some(why) = self.prune_refusal(task) {
            return Ok(Outcome::skipped(why));
        }
        if task.options.prune() == Guard::Confirm && !self.terms.is_approved && !live.terminating {
            return Ok(Outcome::Blocked(format!(
                "Waiting for pruning confirmation of {}",
                task.key
            )));
        }
        let removal = match live.terminating {
            true => Removal::Deleted,
            false => {
                self.objects
                    .remove(&task.key, live, task.options.propagation(), self.terms.options)
                    .await?
            }
        };
        Ok(match removal {
            Removal::Deleted => Outcome::Done {
                status: ResultCode::Pruned,
                message: "pruned".into(),
                is_final: false,
            },
            Removal::Left(why) => Outcome::skipped(why),
            Removal::Waiting(why) => Outcome::Blocked(why),
        })
    }
}

/// A Namespace or a CRD takes other objects with it, so it is never deleted to be made again.
fn is_disposable(key: &ObjectKey) -> bool {
    !key.kind.is_foundation()
}

fn always_recreates(task: &Task) -> bool {
    task.options.replace() && task.options.force() && is_disposable(&task.key)
}
