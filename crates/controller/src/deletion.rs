//! Deletes an app: its PreDelete hooks, then its objects, then its PostDelete hooks.

use std::time::Duration;

use bulkhead_api::names::finalizer::{POST_DELETE, PRE_DELETE, RESOURCES};
use bulkhead_api::{AppId, Application, HookType, Time};
use bulkhead_cluster::ApiError;
use bulkhead_plan::hook::Run;
use bulkhead_plan::operation::{TERMINATED, is_approved};
use bulkhead_plan::report::condition;
use bulkhead_plan::steps::Results;
use bulkhead_plan::{Desired, Guard, Item, Options, Propagation, Selection, State, removal_rank};
use jiff::Timestamp;

use crate::comparison::compare;
use crate::objects::{Failure, Removal};
use crate::pass::Pass;
use crate::sync::{Attempt, POLL, Progress, Terms, delete_hooks, release_hook, spent_hooks};
use crate::together;

const STAGES: [(HookType, &str); 2] =
    [(HookType::PreDelete, PRE_DELETE), (HookType::PostDelete, POST_DELETE)];
/// A deletion says what it waits for once it has taken this long.
const QUIET: Duration = Duration::from_secs(5);

/// Why a deletion is not done.
enum Halt {
    Waiting(String),
    /// It waits for a person.
    Asking(String),
    Failed(String),
    Unsaved(ApiError),
}

/// Whether a finalizer is one of ours, with or without a suffix such as `/background`.
pub(crate) fn is_ours(finalizer: &str) -> bool {
    [RESOURCES, PRE_DELETE, POST_DELETE].contains(&family(finalizer))
}

fn family(finalizer: &str) -> &str {
    finalizer.split('/').next().unwrap_or_default()
}

/// Whether the deletion of `app` has hooks to run, and so needs its manifests.
pub(crate) fn has_hooks_to_run(app: &Application) -> bool {
    app.metadata.finalizers.iter().any(|name| name == PRE_DELETE || name == POST_DELETE)
}

/// Gives the app the finalizers that its deletion hooks need, and no others of their kind.
pub(crate) fn fit_finalizers(app: &mut Application, desired: &Desired) {
    for (moment, name) in STAGES {
        let finalizers = &mut app.metadata.finalizers;
        if !desired.has_hook(moment) {
            finalizers.retain(|finalizer| family(finalizer) != name);
            continue;
        }
        for name in [name.to_owned(), format!("{name}/cleanup")] {
            if !finalizers.contains(&name) {
                finalizers.push(name);
            }
        }
    }
}

impl Pass<'_> {
    pub async fn delete_app(&mut self, since: Time) -> Result<(), ApiError> {
        if let Some(mut state) = self.running().cloned() {
            self.stop(&mut state, format!("{TERMINATED}: the application is being deleted")).await;
            self.store(state);
        }
        let patience = since.0 + QUIET;
        match self.dismantle(since).await {
            Ok(()) => self.draft.app.metadata.finalizers.retain(|name| !is_ours(name)),
            Err(Halt::Waiting(_)) if Timestamp::now() < patience => self.memory.wake_at(patience),
            Err(Halt::Waiting(why) | Halt::Asking(why)) => {
                self.problems.push((condition::DELETION_HELD, why))
            }
            Err(Halt::Failed(why)) => self.problems.push((condition::DELETION, why)),
            Err(Halt::Unsaved(error)) => return Err(error),
        }
        Ok(())
    }

    async fn dismantle(&mut self, since: Time) -> Result<(), Halt> {
        if self.objects.world.rulebook.filter.is_unreadable() {
            return Err(Halt::Failed(crate::target::TargetError::Filter.to_string()));
        }
        self.run_stage(STAGES[0], since).await?;
        // A Namespace or a CRD stays for the PostDelete hooks, which may need it.
        let has_more_hooks = self.has(POST_DELETE);
        self.cascade(since, has_more_hooks).await?;
        self.run_stage(STAGES[1], since).await?;
        if has_more_hooks { self.cascade(since, false).await } else { Ok(()) }
    }

    fn has(&self, finalizer: &str) -> bool {
        self.draft.app.metadata.finalizers.iter().any(|name| name == finalizer)
    }

    async fn run_stage(
        &mut self,
        (moment, finalizer): (HookType, &str),
        since: Time,
    ) -> Result<(), Halt> {
        if self.has(finalizer) {
            self.run_hooks(moment, since).await?;
            self.draft.app.metadata.finalizers.retain(|name| name != finalizer);
            self.draft.save().await.map_err(Halt::Unsaved)?;
        }
        let cleanup = format!("{finalizer}/cleanup");
        if self.has(&cleanup) {
            let objects = &self.objects;
            let mut hooks = objects.world.live.owned_by(objects.app());
            hooks.retain(|(_, record)| record.live.directives.runs_at(moment));
            for (key, record) in &hooks {
                // One that cannot be released goes by itself a day later.
                let _ = release_hook(objects, key, &record.live).await;
            }
            delete_hooks(
                objects,
                &spent_hooks(objects, hooks.into_iter().map(|(key, _)| key), |policy| {
                    policy.on_success
                }),
            )
            .await;
            self.draft.app.metadata.finalizers.retain(|name| *name != cleanup);
        }
        Ok(())
    }

    /// The hooks' objects are the only record of how far they are.
    async fn run_hooks(&mut self, moment: HookType, since: Time) -> Result<(), Halt> {
        let objects = self.objects.clone();
        let Some(target) = self.memory.current.clone().filter(|_| self.memory.error.is_none())
        else {
            let cause = self.memory.error.clone().unwrap_or_default();
            return Err(Halt::Failed(format!(
                "The {moment} hooks cannot be read; fix that, or remove the app's finalizers: {cause}"
            )));
        };
        let desired = &*target.desired;
        crate::comparison::cover(&objects, self.app, desired).await;
        let hooks = desired.objects.iter().filter(|object| {
            object.directives.runs_at(moment) && !objects.world.is_closing(&object.key.namespace)
        });
        let items: Vec<Item> =
            hooks.map(|object| Item::declared(object, None, State::Hook)).collect();
        let run = Run {
            app: objects.app().clone(),
            revision: String::new(),
            started_at: since,
            retries: 0,
        };
        let terms = Terms {
            run,
            options: self.options(),
            prunes: false,
            is_automatic: false,
            is_dry: false,
            is_approved: false,
        };
        let selection = Selection {
            resources: &[],
            hooks: &[moment],
            run: &terms.run,
            options: terms.options,
            has_begun: &|_| false,
        };
        let tasks = bulkhead_plan::tasks(&items, &selection);
        let mut attempt = Attempt {
            objects: &objects,
            desired,
            tasks: &tasks,
            terms: &terms,
            results: Results::default(),
            is_stored: false,
        };
        loop {
            attempt.is_stored = true;
            match attempt.advance().await {
                Progress::Checkpoint => {}
                Progress::Succeeded => return Ok(()),
                Progress::Stale => return Err(self.look_again("waiting for a hook".into())),
                Progress::Waiting { message, polls: true } => return Err(self.look_again(message)),
                Progress::Waiting { message, .. } => return Err(Halt::Waiting(message)),
                Progress::Failed { message, .. } => {
                    if self.is_fresh_start {
                        let failed = attempt
                            .results
                            .list()
                            .iter()
                            .filter(|result| result.hook_phase.is_failure());
                        delete_hooks(
                            &objects,
                            &spent_hooks(&objects, failed.map(|hook| hook.key()), |_| true),
                        )
                        .await;
                    }
                    return Err(Halt::Failed(format!(
                        "A {moment} hook failed, and runs again at the next poll or refresh: {message}"
                    )));
                }
            }
        }
    }

    fn look_again(&mut self, why: String) -> Halt {
        self.memory.wake_after(POLL);
        Halt::Waiting(why)
    }

    async fn cascade(&mut self, since: Time, keeps_foundations: bool) -> Result<(), Halt> {
        let Some(finalizer) =
            self.draft.app.metadata.finalizers.iter().find(|name| family(name) == RESOURCES)
        else {
            return Ok(());
        };
        let propagation = if finalizer.ends_with("/background") {
            Propagation::Background
        } else {
            Propagation::Foreground
        };
        let (objects, options, nothing) =
            (self.objects.clone(), self.options(), Desired::default());
        let mut items = compare(&objects, self.app, &nothing, options).await;
        if let Some((_, why)) = bulkhead_plan::report::problems(&items).next() {
            self.memory.back_off();
            return Err(Halt::Failed(why));
        }
        let is_foundation = |item: &Item| item.key.kind.is_foundation();
        items.retain(|item| {
            is_deleted_with(objects.app(), item, options)
                && !(keeps_foundations && is_foundation(item))
        });
        if let Some(item) = items
            .iter()
            .find(|item| item.options(options).delete() == Guard::Confirm && !item.is_terminating())
            && !is_approved(&self.app.metadata, since)
        {
            let annotation = bulkhead_api::names::annotation::DELETION_APPROVED;
            return Err(Halt::Asking(format!(
                "{} has Delete=confirm; set the annotation {annotation} to the current time",
                item.key
            )));
        }
        let Some(rank) = items.iter().map(removal_rank).min() else { return Ok(()) };
        items.retain(|item| removal_rank(item) == rank);
        if items.iter().any(|item| !item.is_terminating())
            && objects.await_stragglers(items.iter().any(is_foundation)).await.is_some()
        {
            return Err(self.look_again("waiting for other applications to be examined".into()));
        }
        let remove = async |item: &Item<'_>| {
            let Some(live) = &item.live else { return Ok(Removal::Deleted) };
            release_hook(&objects, &item.key, live).await?;
            if live.terminating {
                Ok(Removal::Deleted)
            } else {
                objects.remove(&item.key, live, propagation, options).await
            }
        };
        let outcomes: Vec<Result<Removal, Failure>> =
            together(items.len(), |at| Box::pin(remove(&items[at]))).await;
        let mut halt = Halt::Waiting(format!("waiting for deletion of {}", items[0].key));
        for (item, outcome) in items.iter().zip(outcomes) {
            match outcome {
                Ok(Removal::Deleted | Removal::Left(_)) => {}
                Ok(Removal::Waiting(why)) => halt = self.look_again(why),
                Err(Failure::Stale) => self.memory.wake_after(POLL),
                Err(failure) => {
                    self.memory.back_off();
                    return Err(Halt::Failed(format!("{}: {failure}", item.key)));
                }
            }
        }
        Err(halt)
    }
}

fn is_deleted_with(app: &AppId, item: &Item, options: Options) -> bool {
    !app.is(&item.key)
        && item.options(options).delete() != Guard::Forbid
        && !item.directives().runs_at(HookType::PostDelete)
}
