//! Whether to sync without being asked.

use std::time::Duration;

use bulkhead_api::names::annotation;
use bulkhead_api::{
    Application, HookType, Initiator, Operation, OperationState, Phase, Retry, SelectedResource,
    SyncOperation, SyncState,
};
use jiff::Timestamp;

use crate::operation::{TERMINATED, Versions};
use crate::{Desired, Fingerprint, Guard, Item, Options, State};

/// Further attempts of an automatic sync whose app sets no `retry`.
const DEFAULT_RETRIES: i64 = 5;
/// An app heals at once this many times in a row, then once in each [`HEAL_INTERVAL`].
const HEAL_BURST: u32 = 20;
const HEAL_INTERVAL: Duration = Duration::from_secs(30);

/// What became of the last goal, as far as this process saw.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Attempt {
    /// Nothing; see [`last_known`].
    #[default]
    Unknown,
    /// The cluster was brought to this goal, or found there. What differs since is drift.
    Reached(Fingerprint),
    /// A sync towards `goal` failed.
    Failed {
        /// What it aimed at.
        goal: Fingerprint,
        /// What else bore on the outcome. `None` if it is not to be repeated, whatever changes.
        circumstances: Option<Fingerprint>,
    },
}

/// What the decision rests on.
pub struct Situation<'a> {
    /// The app.
    pub app: &'a Application,
    /// What was compared.
    pub versions: &'a Versions,
    /// How each object stands.
    pub items: &'a [Item<'a>],
    /// See [`goal`].
    pub goal: Fingerprint,
    /// See [`Attempt::Failed`].
    pub circumstances: Fingerprint,
    /// What became of the last goal.
    pub attempt: Attempt,
}

/// What to do about an app.
#[derive(Debug, PartialEq)]
pub enum Decision {
    /// Nothing.
    Rest,
    /// Nothing, though it differs. The text says why.
    Refuse(String),
    /// Bring the cluster to a new goal.
    Sync,
    /// Undo drift.
    Heal,
}

/// Stands for everything that a sync aims at. A commit that changes none of it starts none.
pub fn goal(app: &Application, desired: &Desired) -> Fingerprint {
    let prunes = app.spec.automated().is_some_and(|automated| automated.prune);
    let namespace = app.spec.namespace_metadata();
    let namespace = namespace.map(|metadata| (&metadata.labels, &metadata.annotations));
    Fingerprint::of(&(desired.fingerprint, prunes, app.spec.sync_options(), namespace))
}

/// Whether the app syncs by itself.
pub fn is_on(app: &Application) -> bool {
    app.spec.automated().is_some() && app.metadata.annotation(annotation::PAUSED) != Some("true")
}

/// Whether `managedNamespaceMetadata` is otherwise than at the last sync.
pub fn namespace_differs(app: &Application) -> bool {
    let Some(wanted) = app.spec.namespace_metadata() else {
        return false;
    };
    let result = app.status.operation_state.as_ref().and_then(|state| state.sync_result.as_ref());
    Options::parse(app.spec.sync_options()).create_namespace()
        && result.and_then(|result| result.managed_namespace_metadata.as_ref()) != Some(wanted)
}

fn needs_work<'a>(app: &Application, items: &'a [Item<'a>]) -> impl Iterator<Item = &'a Item<'a>> {
    let prunes = app.spec.automated().is_some_and(|automated| automated.prune);
    let options = Options::parse(app.spec.sync_options());
    items.iter().filter(move |item| match item.state {
        State::Extra => {
            prunes
                && item.options(options).prune() != Guard::Forbid
                && !item.is_terminating()
                && !item.directives().ignore_extraneous
        }
        _ => item.differs(),
    })
}

/// Decides.
pub fn decide(situation: &Situation) -> Decision {
    let Situation { app, items, goal, .. } = *situation;
    let Some(automated) = app.spec.automated().filter(|_| is_on(app)) else {
        return Decision::Rest;
    };
    // A sync that gave way to a newer goal may have left hooks unrun.
    let is_owed = matches!(situation.attempt, Attempt::Failed { goal: tried, .. } if tried != goal);
    if needs_work(app, items).next().is_none() && !namespace_differs(app) && !is_owed {
        return Decision::Rest;
    }
    let declares_nothing =
        items.iter().all(|item| matches!(item.state, State::Extra | State::Hook));
    if declares_nothing && !automated.allow_empty && needs_work(app, items).next().is_some() {
        return Decision::Refuse(
            "The sources declare no object, so a sync would delete them all. Set syncPolicy.automated.allowEmpty if that is meant".into(),
        );
    }
    let on_drift = if automated.self_heal { Decision::Heal } else { Decision::Rest };
    match situation.attempt {
        Attempt::Reached(reached) if reached == goal && !namespace_differs(app) => on_drift,
        Attempt::Failed { goal: tried, circumstances }
            if tried == goal
                && circumstances.is_none_or(|then| then == situation.circumstances) =>
        {
            let failed =
                app.status.operation_state.as_ref().filter(|state| state.phase.is_failure());
            let cause = failed.map(|failed| format!(": {}", failed.message)).unwrap_or_default();
            Decision::Refuse(format!(
                "The last sync failed, and waits for a change or a manual sync{cause}"
            ))
        }
        _ => Decision::Sync,
    }
}

impl Attempt {
    /// A sync gave way before it reached or missed a goal, so whichever is current is still owed.
    pub fn unfinished() -> Self {
        Self::Failed { goal: Fingerprint::default(), circumstances: None }
    }

    /// What became of `goal` in the finished operation `state`.
    pub fn of(state: &OperationState, goal: Fingerprint, circumstances: Fingerprint) -> Self {
        match state.phase {
            Phase::Succeeded => Self::Reached(goal),
            _ => {
                Self::Failed { goal, circumstances: is_repeatable(state).then_some(circumstances) }
            }
        }
    }
}

/// What the status says the cluster was last brought to or found at, and the operation if that is
/// what says so. Rendering those versions again gives a new process its [`Attempt`].
pub fn last_known(app: &Application) -> Option<(Versions, Option<&OperationState>)> {
    let status = &app.status;
    let compared = status.sync.compared_to.as_ref();
    if compared.is_some_and(|compared| compared.destination != app.spec.destination) {
        return None;
    }
    if let Some(compared) = compared.filter(|_| status.sync.status == SyncState::Synced) {
        return Some((
            Versions::of_fields(
                (&status.sync.revision, &status.sync.revisions),
                (&compared.source, &compared.sources),
            ),
            None,
        ));
    }
    let last = status
        .operation_state
        .as_ref()
        .filter(|state| state.operation.sync.as_ref().is_some_and(|sync| !sync.dry_run));
    let of_last =
        last.and_then(|state| Some((Versions::of_result(state.sync_result.as_ref()?), last)));
    of_last.or_else(|| {
        status.history.last().map(|last| {
            (
                Versions::of_fields(
                    (&last.revision, &last.revisions),
                    (&last.source, &last.sources),
                ),
                None,
            )
        })
    })
}

/// Whether trying again is harmless: no hook ran, and nobody stopped it.
fn is_repeatable(failed: &OperationState) -> bool {
    let mut results = failed.sync_result.iter().flat_map(|result| &result.resources);
    !failed.message.starts_with(TERMINATED)
        && results.all(|result| {
            result.hook_type == HookType::None
                || result.status == bulkhead_api::ResultCode::SyncFailed
        })
}

/// The operation for a [`Decision::Sync`], or for a [`Decision::Heal`] of just what drifted.
pub fn operation(situation: &Situation, heals: bool) -> Operation {
    let app = situation.app;
    let (revision, revisions) = situation.versions.revision_fields();
    let mut sync = SyncOperation {
        revision,
        revisions,
        prune: app.spec.automated().is_some_and(|automated| automated.prune),
        sync_options: app.spec.sync_options().to_vec(),
        ..SyncOperation::default()
    };
    if heals {
        let select = |Item { key, .. }: &Item| SelectedResource {
            group: key.kind.group.clone(),
            kind: key.kind.kind.clone(),
            namespace: key.namespace.clone(),
            name: key.name.clone(),
        };
        sync.resources = needs_work(app, situation.items).map(select).collect();
        let last =
            app.status.operation_state.as_ref().and_then(|state| state.operation.sync.as_ref());
        sync.auto_heal_attempts_count =
            last.map_or(0, |last| last.auto_heal_attempts_count).saturating_add(1);
    }
    let retry = app.spec.sync_policy.as_ref().and_then(|policy| policy.retry.clone());
    Operation {
        sync: Some(sync),
        initiated_by: Initiator { automated: true, ..Initiator::default() },
        retry: retry.unwrap_or(Retry { limit: DEFAULT_RETRIES, ..Retry::default() }),
        info: Vec::new(),
    }
}

/// Keeps a fight with another writer from flooding the API server.
#[derive(Clone, Copy, Debug, Default)]
pub struct HealBudget {
    /// When all heals so far will be paid for.
    paid_at: Timestamp,
}

impl HealBudget {
    /// Spends one heal, or says when there will be one.
    pub fn spend(&mut self, now: Timestamp) -> Result<(), Timestamp> {
        let paid_at = self.paid_at.max(now) + HEAL_INTERVAL;
        let allowed_at = paid_at - HEAL_INTERVAL * HEAL_BURST;
        if allowed_at > now {
            return Err(allowed_at);
        }
        self.paid_at = paid_at;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::desired::tests::read;
    use crate::item::tests::{extra, manifest, missing};

    const GOAL: u8 = 1;

    fn decision(
        automated: serde_json::Value,
        last: Option<(Phase, &str)>,
        attempt: Attempt,
        items: &[Item],
    ) -> Decision {
        let source = json!({"repoURL": "https://example.com/a"});
        let state = last.map(|(phase, revision)| {
            json!({"phase": phase, "operation": {"sync": {}}, "syncResult": {"revision": revision, "source": source}})
        });
        let app = json!({"spec": {"source": source, "syncPolicy": {"automated": automated}}, "status": {"operationState": state}});
        let app: Application = serde_json::from_value(app).unwrap();
        let versions = Versions::of_spec(&app.spec, vec!["new".into()]);
        let (goal, circumstances) = (Fingerprint::of(&GOAL), Fingerprint::default());
        decide(&Situation { app: &app, versions: &versions, items, goal, circumstances, attempt })
    }

    #[test]
    fn drift_is_undone_only_with_self_heal_whatever_the_revision() {
        let desired = read(&[manifest("Pod", "web", &[])]).unwrap();
        let (items, reached) = (missing(&desired), Attempt::Reached(Fingerprint::of(&GOAL)));
        let old = Some((Phase::Succeeded, "old"));
        assert_eq!(decision(json!({}), old, reached, &items), Decision::Rest);
        assert_eq!(decision(json!({"selfHeal": true}), old, reached, &items), Decision::Heal);
        assert_eq!(
            decision(json!({}), old, Attempt::Reached(Fingerprint::default()), &items),
            Decision::Sync
        );

        assert_eq!(
            decision(json!({"enabled": false}), None, Attempt::Unknown, &items),
            Decision::Rest
        );
    }

    #[test]
    fn a_failed_sync_waits_for_a_change() {
        let desired = read(&[manifest("Pod", "web", &[])]).unwrap();
        let failed = |circumstances| Attempt::Failed {
            goal: Fingerprint::of(&GOAL),
            circumstances: Some(circumstances),
        };
        let after = |revision, attempt| {
            decision(json!({}), Some((Phase::Failed, revision)), attempt, &missing(&desired))
        };
        assert!(matches!(after("new", failed(Fingerprint::default())), Decision::Refuse(_)));
        assert_eq!(after("new", failed(Fingerprint::of(&"other"))), Decision::Sync);
        assert!(matches!(after("old", failed(Fingerprint::default())), Decision::Refuse(_)));
        assert_eq!(after("new", Attempt::unfinished()), Decision::Sync);
    }

    #[test]
    fn an_app_is_emptied_only_if_it_allows_that() {
        let items = [extra(manifest("Pod", "web", &[]))];
        let with = |automated| decision(automated, None, Attempt::Unknown, &items);
        assert_eq!(with(json!({})), Decision::Rest);
        assert!(matches!(with(json!({"prune": true})), Decision::Refuse(_)));
        assert_eq!(with(json!({"prune": true, "allowEmpty": true})), Decision::Sync);
    }

    #[test]
    fn healing_slows_down_in_a_fight() {
        let (mut budget, now) = (HealBudget::default(), Timestamp::from_second(1_000_000).unwrap());
        assert_eq!((0..100).filter(|_| budget.spend(now).is_ok()).count(), HEAL_BURST as usize);
        assert_eq!(budget.spend(now), Err(now + HEAL_INTERVAL));
        assert_eq!(budget.spend(now + HEAL_INTERVAL), Ok(()));
    }
}
