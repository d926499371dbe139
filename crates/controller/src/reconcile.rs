//! The second half of a pass, for an app that is not being deleted.

use bulkhead_cluster::ApiError;
use bulkhead_plan::report::condition;
use bulkhead_plan::{Desired, Item, State, auto, support};

use crate::comparison::compare;
use crate::examine::Occasion;
use crate::target::Target;
use crate::{deletion, dependencies, survey};

use crate::pass::Pass;

impl Pass<'_> {
    pub async fn reconcile(&mut self, occasion: Option<Occasion>) -> Result<(), ApiError> {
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
        let heals = auto::is_on(self.app)
            && self.app.spec.automated().is_some_and(|automated| automated.self_heal);
        objects.learned.lock().keeps_drift =
            !heals && self.memory.attempt == auto::Attempt::Reached(auto::goal(self.app, desired));
        let mut items = compare(&objects, self.app, desired, options).await;
        objects.learned.lock().keeps_drift = false;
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
            let refusal = unfit.get(&item.key)?;
            Some(item.explain(&format!(
                "written without server-side apply, which refuses it: {refusal}"
            )))
        };
        self.problems
            .extend(items.iter().filter_map(warn).map(|message| (condition::MANIFEST, message)));
        self.report(&items, Some(target));
        Ok(())
    }
}
