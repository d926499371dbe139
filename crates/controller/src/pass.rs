//! One pass over one app: the gate, its sources, its operation, the comparison and its status.

use std::sync::Arc;
use std::time::Duration;

use bulkhead_api::names::annotation;
use bulkhead_api::{Application, HealthState, StringMap, SyncState};
use bulkhead_cluster::ApiError;
use bulkhead_fair::Priority;
use bulkhead_plan::report::Problem;
use bulkhead_plan::{Desired, Fingerprint, Options};
use bulkhead_policy::ClusterRef;

use crate::Shared;
use crate::comparison::{cover, forget_others};
use crate::directory::{Inbox, Known, Slot, Standing};
use crate::examine::{self, Occasion};
use crate::objects::Objects;
use crate::record::Draft;
use crate::status::{finish, refuse};
use crate::worker::Memory;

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
            let was_taken = app.status.controller_namespace == world.settings.control_namespace;
            let why = outcome.err().filter(|_| !is_skipped && (is_taken || was_taken));
            return Box::pin(set_aside(shared, slot, &inbox, memory, why)).await;
        }
    };
    let occasion = examine::occasion(&inbox, &admitted, &world, memory);
    let place = match occasion {
        Some(Occasion::Hint) if inbox.source_moved => {
            Some(shared.hints.take(admitted.project().name(), Priority::Normal).await)
        }
        _ => None,
    };
    let standing = Arc::new(
        Box::pin(examine::examine(&shared.sources, &world, &inbox, admitted, occasion, memory))
            .await,
    );
    drop(place);
    let last_epoch =
        memory.standing.replace((standing.clone(), world.epoch)).map(|(_, epoch)| epoch);
    shared.directory.publish(slot, Known::Admitted(standing.clone()));
    // A commit that leaves a settled app alone is no reason to compare it.
    if occasion == Some(Occasion::Hint)
        && standing.is_ready
        && !inbox.is_rung
        && last_epoch == Some(world.epoch)
    {
        return Ok(());
    }
    shared.directory.unfollow_all(&slot.id);
    let objects = Arc::new(Objects::new(shared, world, standing, app, memory));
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
        memory.wake_after(Duration::ZERO);
        return Ok(());
    }
    let pass = Box::new(Pass {
        objects,
        inbox: &inbox,
        app,
        draft: Draft::new(shared, slot, inbox.app.clone()),
        memory,
        problems: Vec::new(),
        is_fresh_start: matches!(occasion, Some(Occasion::Refresh { .. } | Occasion::Poll)),
        has_operated: false,
        is_announced: true,
        circumstances: Fingerprint::default(),
    });
    Box::pin(pass.run(slot, occasion)).await
}

/// Leaves an app alone, and says `why` if it is this installation's to say.
async fn set_aside(
    shared: &Shared,
    slot: &Arc<Slot>,
    inbox: &Inbox,
    memory: &mut Memory,
    why: Option<String>,
) -> Result<(), ApiError> {
    memory.set_aside();
    shared.directory.unfollow_all(&slot.id);
    shared.directory.publish(slot, Known::Outside);
    let Some(why) = why else { return Ok(()) };
    match GRACE
        .checked_sub(inbox.received_at.elapsed())
        .filter(|_| inbox.app.status.conditions.is_empty())
    {
        Some(wait) => memory.wake_after(wait),
        None => refuse(shared, slot, inbox, why).await?,
    }
    Ok(())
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
        let is_synced = status.sync.status == SyncState::Synced;
        if (is_ready, is_synced) != (objects.standing.is_ready, objects.standing.is_synced) {
            let standing =
                Arc::new(Standing { is_ready, is_synced, ..(*objects.standing).clone() });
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
}
