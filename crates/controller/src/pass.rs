//! One pass over one app: the gate, its sources, its operation, the comparison and its status.

use std::sync::Arc;
use std::time::Duration;

use bulkhead_api::names::annotation;
use bulkhead_api::{Application, ComparedTo, HealthState, Phase, StringMap, SyncState, SyncStatus};
use bulkhead_cluster::{ApiError, Note, Severity};
use bulkhead_fair::Priority;
use bulkhead_plan::operation::{self, Versions};
use bulkhead_plan::report::{self, Problem, condition};
use bulkhead_plan::{Desired, Fingerprint, Item, Options, State, auto, support};
use bulkhead_policy::ClusterRef;
use jiff::Timestamp;

use crate::comparison::{compare, cover, forget_others};
use crate::directory::{Inbox, Known, Slot, Standing};
use crate::examine::{self, Occasion};
use crate::objects::Objects;
use crate::record::Draft;
use crate::target::Target;
use crate::worker::Memory;
use crate::{Shared, deletion, dependencies, survey, sync};

/// A project or namespace that was made just before its app may reach us just after it.
const GRACE: Duration = Duration::from_millis(300);

pub(crate) struct Pass<'a> {
    pub objects: Arc<Objects>,
    pub inbox: &'a Inbox,
    /// The app as the gate admitted it.
    pub app: &'a Application,
    pub draft: Draft<'a>,
    pub memory: &'a mut Memory,
    pub problems: Vec<Problem>,
    /// This pass is for a poll or a refresh.
    pub is_fresh_start: bool,
    /// This pass worked on an operation.
    pub has_operated: bool,
    /// The operation's start has its Event.
    pub is_announced: bool,
    /// Those of the operation's last step.
    pub circumstances: Fingerprint,
}

pub(crate) async fn run(
    shared: &Arc<Shared>,
    slot: &Arc<Slot>,
    inbox: Inbox,
    memory: &mut Memory,
) -> Result<(), ApiError> {
    let (world, app) = (shared.world.current(), &*inbox.app);
    let no_labels = StringMap::new();
    let labels = world.labels(&app.metadata.namespace).unwrap_or(&no_labels);
    let is_taken = world.tenancy.takes(&app.metadata.namespace, labels);
    let is_skipped = app
        .metadata
        .annotation(annotation::SKIP_RECONCILE)
        .is_some_and(|value| matches!(value, "1" | "t" | "T" | "true" | "True" | "TRUE"));
    let admitted = match &inbox.defect {
        Some(defect) => Err(format!("The Application cannot be read: {defect}")),
        None => world
            .tenancy
            .admit(app, labels, &[ClusterRef::local()])
            .map_err(|refusal| refusal.to_string()),
    };
    let admitted = match admitted {
        Ok(admitted) if !is_skipped => admitted,
        outcome => {
            memory.set_aside();
            shared.directory.publish(slot, Known::Outside);
            let was_taken = app.status.controller_namespace == world.settings.control_namespace;
            return match (
                outcome.err().filter(|_| !is_skipped && (is_taken || was_taken)),
                GRACE.checked_sub(inbox.received_at.elapsed()),
            ) {
                (Some(_), Some(wait)) if app.status.conditions.is_empty() => {
                    Ok(memory.wake_after(wait))
                }
                (Some(why), _) => Box::pin(refuse(shared, slot, &inbox, why)).await,
                (None, _) => Ok(()),
            };
        }
    };
    let occasion = examine::occasion(&inbox, &admitted, &world, memory);
    let standing = Arc::new(
        Box::pin(examine::examine(&shared.sources, &world, &inbox, admitted, occasion, memory))
            .await,
    );
    memory.standing = Some((standing.clone(), world.epoch));
    shared.directory.publish(slot, Known::Admitted(standing.clone()));
    let rules =
        memory.rules.as_ref().and_then(|known| known.rules.clone().ok()).unwrap_or_default();
    let objects =
        Arc::new(Objects::new(shared.clone(), world, standing, rules, memory.learned.clone()));
    if let Some(target) = memory.current.as_ref().filter(|_| occasion.is_some()) {
        cover(&objects, app, &target.desired).await;
    }
    let priority = match occasion {
        _ if app.operation.is_some() || objects.standing.is_leaving => Priority::Urgent,
        Some(Occasion::Refresh { .. }) => Priority::Urgent,
        Some(Occasion::Poll | Occasion::Hint) if objects.standing.is_ready => Priority::Background,
        _ => Priority::Normal,
    };
    let _turn = shared.turns.take(objects.standing.project(), priority).await;
    // What waited for its turn acts on the newest limits, and on no app that is gone.
    if slot.is_outdated(&inbox) || shared.world.current().epoch != objects.world.epoch {
        return Ok(memory.wake_after(Duration::ZERO));
    }
    let pass = Box::new(Pass {
        objects,
        inbox: &inbox,
        app,
        draft: Draft::new(&shared.client, slot, inbox.app.clone()),
        memory,
        problems: Vec::new(),
        is_fresh_start: matches!(occasion, Some(Occasion::Refresh { .. } | Occasion::Poll)),
        has_operated: false,
        is_announced: true,
        circumstances: Fingerprint::default(),
    });
    Box::pin(pass.run(slot, occasion)).await
}

/// Reports why an app is not admitted. Its objects are left as they are, even when it is deleted.
async fn refuse(shared: &Shared, slot: &Slot, inbox: &Inbox, why: String) -> Result<(), ApiError> {
    let (mut draft, now) = (Draft::new(&shared.client, slot, inbox.app.clone()), Timestamp::now());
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
    app.status.sync.status = SyncState::Unknown;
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
fn finish(draft: &mut Draft, problems: Vec<Problem>, control_namespace: &str) {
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
    pub fn options(&self) -> Options {
        Options::parse(self.app.spec.sync_options())
    }

    async fn run(
        mut self: Box<Self>,
        slot: &Arc<Slot>,
        occasion: Option<Occasion>,
    ) -> Result<(), ApiError> {
        match self.app.metadata.deletion_timestamp {
            Some(since) => Box::pin(self.delete_app(since)).await?,
            None => self.reconcile(occasion).await?,
        }
        let objects = self.objects.clone();
        finish(
            &mut self.draft,
            std::mem::take(&mut self.problems),
            objects.admitted().control_namespace(),
        );
        self.draft.save().await?;
        if objects.standing.is_leaving {
            return Ok(());
        }
        let status = &self.draft.app.status;
        let is_ready = status.sync.status == SyncState::Synced
            && status.health.status == HealthState::Healthy
            && self.running().is_none();
        if is_ready != objects.standing.is_ready {
            let standing = Arc::new(Standing { is_ready, ..(*objects.standing).clone() });
            self.memory.standing = Some((standing.clone(), objects.world.epoch));
            objects.shared.directory.publish(slot, Known::Admitted(standing));
        }
        self.release_hooks().await;
        let targets: Vec<&Desired> = self
            .memory
            .current
            .iter()
            .chain(&self.memory.pinned)
            .map(|target| &*target.desired)
            .collect();
        forget_others(&objects, &self.draft.app, &targets);
        Ok(())
    }

    async fn reconcile(&mut self, occasion: Option<Occasion>) -> Result<(), ApiError> {
        let objects = self.objects.clone();
        let bad_rules = self.memory.rules.as_ref().and_then(|known| known.rules.clone().err());
        // Without its rules, a sync could overwrite what the app means to leave alone.
        if bad_rules.is_none() {
            Box::pin(self.operate()).await?;
        }
        self.problems.extend(support::problems(self.app));
        let project = objects.admitted().project();
        self.problems.extend(
            project.faults().iter().map(|fault| {
                (condition::PROJECT, format!("AppProject {}: {fault}", project.name()))
            }),
        );
        self.problems.extend(dependencies::fault(&objects.shared.directory, &objects.standing));
        match (bad_rules.or_else(|| self.memory.error.clone()), self.memory.current.clone()) {
            (None, Some(target)) => self.converge(&target).await?,
            (error, _) => {
                self.problems.extend(error.map(|error| (condition::COMPARISON, error)));
                let nothing = Desired::default();
                let mut items = compare(&objects, self.app, &nothing, self.options()).await;
                items
                    .iter_mut()
                    .filter(|item| item.state == State::Extra)
                    .for_each(|item| item.state = State::Unknown(String::new()));
                self.report(&items, None);
            }
        }
        if !survey::warns_of_orphans(&objects) {
            self.memory.orphans = None;
        } else if self.is_fresh_start || occasion == Some(Occasion::Request) {
            let since = matches!(occasion, Some(Occasion::Refresh { .. }))
                .then_some(self.inbox.received_at);
            self.memory.orphans = Box::pin(survey::orphans(&objects, since)).await;
        }
        self.problems.extend(self.memory.orphans.clone());
        Ok(())
    }

    /// Compares, syncs if that is due, and reports.
    async fn converge(&mut self, target: &Target) -> Result<(), ApiError> {
        let (objects, desired, options) = (self.objects.clone(), &*target.desired, self.options());
        deletion::fit_finalizers(&mut self.draft.app, desired);
        // A new app's objects are nearly always absent, and their dry runs will show if they are not.
        let status = &self.draft.app.status;
        let is_new = auto::is_on(self.app)
            && status.operation_state.is_none()
            && status.resources.is_empty();
        let assumes = is_new && !desired.objects.iter().any(|object| object.directives.is_hook());
        objects.learned.lock().assumes_absence = assumes;
        let mut items = compare(&objects, self.app, desired, options).await;
        if items.iter().any(|item| matches!(item.state, State::Taken(_)))
            && objects.straggler(false).is_some()
        {
            objects.await_stragglers(false).await;
            items = compare(&objects, self.app, desired, options).await;
        }
        let known_problems = self.problems.len();
        let has_synced = Box::pin(self.sync_if_due(target, &items, true)).await;
        objects.learned.lock().assumes_absence = false;
        if has_synced? || assumes {
            self.problems.truncate(known_problems);
            items = compare(&objects, self.app, desired, options).await;
            Box::pin(self.sync_if_due(target, &items, false)).await?;
        }
        self.problems.extend(desired.warnings.iter().cloned());
        let unfit = objects.learned.lock().unfit.clone();
        let warn = |item: &Item| {
            Some(format!(
                "{}: written without server-side apply, which refuses it: {}",
                item.describe(),
                unfit.get(&item.key)?
            ))
        };
        self.problems
            .extend(items.iter().filter_map(warn).map(|message| (condition::MANIFEST, message)));
        self.report(&items, Some(target));
        Ok(())
    }

    fn report(&mut self, items: &[Item], target: Option<&Target>) {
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

    /// Lets go of the hooks whose outcome is stored.
    async fn release_hooks(&mut self) {
        let results = self
            .running()
            .and_then(|state| state.sync_result.as_ref())
            .map(|result| &result.resources);
        let is_awaited = |key: &bulkhead_api::ObjectKey| {
            results.is_some_and(|results| {
                !results
                    .iter()
                    .rfind(|result| result.key() == *key)
                    .is_some_and(|result| result.hook_phase.is_finished())
            })
        };
        let mut held = self.objects.world.live.owned_by(self.objects.app());
        held.retain(|(key, record)| {
            record.live.is_held && !is_awaited(key) && self.objects.admit(key).is_ok()
        });
        for (key, record) in held {
            if sync::release_hook(&self.objects, &key, &record.live).await.is_err() {
                self.memory.back_off();
            }
        }
    }
}
