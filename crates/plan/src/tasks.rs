//! What a sync has to do, in order.

use std::collections::{BTreeSet, HashMap};

use bulkhead_api::{GroupKind, HookType, ObjectKey, SelectedResource};

use crate::compare::Finding;
use crate::hook::Run;
use crate::{Item, Options, State};

/// What a task does to its object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Makes it as declared.
    Apply,
    /// Writes nothing. Later waves still wait for the object's health.
    Leave,
    /// Runs it as a hook.
    Hook,
    /// Deletes it.
    Prune,
}

/// One thing to do to one object.
#[derive(Clone, Debug)]
pub struct Task<'a> {
    /// When it runs.
    pub phase: HookType,
    /// Its wave within the phase. A wave begins when the one before it is healthy.
    pub wave: i64,
    /// Its place within the wave. Tasks of one tier run together.
    pub tier: i8,
    /// What it does.
    pub action: Action,
    /// The object. For a hook with `generateName`, it has the name of this run.
    pub key: ObjectKey,
    /// The object as it was compared.
    pub item: &'a Item<'a>,
    /// The object's options, then the operation's.
    pub options: Options,
}

impl Task<'_> {
    /// The phase and the wave.
    pub fn stage(&self) -> (HookType, i64) {
        (self.phase, self.wave)
    }

    /// Whether it sends a manifest.
    pub fn writes(&self) -> bool {
        matches!(self.action, Action::Apply | Action::Hook)
    }
}

/// What one attempt covers.
pub struct Selection<'a> {
    /// Only these objects, unless it is empty.
    pub resources: &'a [SelectedResource],
    /// The hooks that run.
    pub hooks: &'a [HookType],
    /// Names the hooks that have `generateName`.
    pub run: &'a Run,
    /// The options of the app and the operation.
    pub options: Options,
    /// Whether the attempt already handled this object.
    pub has_begun: &'a (dyn Fn(&ObjectKey) -> bool + Sync),
}

/// The tasks for `items`, in order.
pub fn tasks<'a>(items: &'a [Item<'a>], selection: &Selection) -> Vec<Task<'a>> {
    let named: BTreeSet<_> = selection
        .resources
        .iter()
        .map(|r| (&*r.group, &*r.kind, &*r.namespace, &*r.name))
        .collect();
    let is_selected = |ObjectKey { kind, namespace, name }: &ObjectKey| {
        let is_named = |namespace| named.contains(&(&*kind.group, &*kind.kind, namespace, &**name));
        named.is_empty() || is_named(namespace) || is_named("")
    };
    // What a failed comparison hides may be what still needs the extra objects.
    let may_prune = !items.iter().any(|item| matches!(item.state, State::Unknown(_)));
    let mut tasks = Vec::new();
    for item in items.iter().filter(|item| is_selected(&item.key)) {
        let (directives, options) = (item.directives(), item.options(selection.options));
        let (wave, tier) = (directives.wave, tier(&item.key.kind));
        let task = |action| Task {
            phase: HookType::Sync,
            wave,
            tier,
            action,
            key: item.key.clone(),
            item,
            options,
        };
        match item.declared {
            Some(object) if directives.is_hook() => {
                for &phase in selection.hooks.iter().filter(|phase| directives.runs_at(**phase)) {
                    tasks.push(Task {
                        phase,
                        key: selection.run.key(object, phase),
                        ..task(Action::Hook)
                    });
                }
            }
            Some(_) => {
                tasks.extend(action(item, options, (selection.has_begun)(&item.key)).map(task))
            }
            None if item.state == State::Extra && may_prune => {
                tasks.push(Task { tier: -1 - tier, ..task(Action::Prune) })
            }
            None => {}
        }
    }
    place_prunes(&mut tasks);
    hoist_foundations(&mut tasks);
    tasks.sort_by_key(|task| (task.stage(), task.tier));
    tasks
}

fn action(item: &Item, options: Options, has_begun: bool) -> Option<Action> {
    match item.state {
        State::Shared => Some(Action::Leave),
        State::Found(finding) if finding.is_synced() => {
            let resets_ignored =
                finding == Finding::EqualButIgnored && !options.respect_ignore_differences();
            if options.out_of_sync_only() {
                has_begun.then_some(Action::Leave)
            } else if resets_ignored || (options.replace() && options.force()) {
                Some(Action::Apply)
            } else {
                Some(Action::Leave)
            }
        }
        _ => Some(Action::Apply),
    }
}

/// Objects go in the reverse of the order that they came in: the last wave's take the first's place.
fn place_prunes(tasks: &mut [Task]) {
    let is_prune = |task: &Task| task.action == Action::Prune;
    let waves: BTreeSet<i64> =
        tasks.iter().filter(|task| is_prune(task)).map(|task| task.wave).collect();
    let mirror: HashMap<i64, i64> =
        waves.iter().copied().zip(waves.iter().rev().copied()).collect();
    let rank: HashMap<i64, i64> = waves.iter().rev().copied().zip(1..).collect();
    let in_sync_phase = tasks.iter().filter(|task| task.phase == HookType::Sync);
    let last = in_sync_phase.map(|task| task.wave).max().unwrap_or(0);
    for task in tasks.iter_mut().filter(|task| is_prune(task)) {
        task.wave = if task.options.prune_last() {
            last.saturating_add(rank[&task.wave])
        } else {
            mirror[&task.wave]
        };
    }
    // A Namespace or a CRD would take objects with it that wait for their turn or for approval.
    let end = tasks.iter().filter(|task| is_prune(task)).map(|task| task.wave).max();
    for task in tasks.iter_mut().filter(|task| is_prune(task) && task.key.kind.is_foundation()) {
        (task.wave, task.tier) = (end.unwrap_or(task.wave), -1);
    }
}

/// Moves a Namespace or a CRD up to the first task that needs it.
fn hoist_foundations(tasks: &mut [Task]) {
    let mut namespaces: HashMap<String, (HookType, i64)> = HashMap::new();
    let mut kinds: HashMap<GroupKind, (HookType, i64)> = HashMap::new();
    let is_foundation = |task: &Task| {
        task.phase == HookType::Sync
            && task.tier <= 1
            && matches!(task.action, Action::Apply | Action::Leave)
    };
    if !tasks.iter().any(|task| is_foundation(task) && (task.key.kind.is_foundation())) {
        return;
    }
    for task in tasks.iter().filter(|task| task.action != Action::Prune) {
        let earliest = |first: &mut (HookType, i64)| *first = task.stage().min(*first);
        earliest(namespaces.entry(task.key.namespace.clone()).or_insert(task.stage()));
        earliest(kinds.entry(task.key.kind.clone()).or_insert(task.stage()));
    }
    for task in tasks.iter_mut().filter(|task| is_foundation(task)) {
        let first = match task.item.declared.and_then(|object| object.defines.as_deref()) {
            Some(kind) => kinds.get(kind),
            None => namespaces.get(&task.key.name).filter(|_| task.key.kind.is_namespace()),
        };
        (task.phase, task.wave) = first.map_or(task.stage(), |first| task.stage().min(*first));
    }
}

/// Lower tiers hold what objects of higher tiers refer to.
fn tier(kind: &GroupKind) -> i8 {
    if !crate::normalize::is_built_in(kind) {
        return if kind.is_crd() { 1 } else { 5 };
    }
    match kind.kind.as_str() {
        "Namespace" => 0,
        "NetworkPolicy"
        | "ResourceQuota"
        | "LimitRange"
        | "PodDisruptionBudget"
        | "PriorityClass"
        | "RuntimeClass"
        | "ServiceAccount"
        | "Secret"
        | "ConfigMap"
        | "StorageClass"
        | "PersistentVolume"
        | "ClusterRole"
        | "Role"
        | "IngressClass" => 1,
        "ClusterRoleBinding" | "RoleBinding" | "PersistentVolumeClaim" | "Service" => 2,
        "DaemonSet"
        | "Pod"
        | "ReplicationController"
        | "ReplicaSet"
        | "Deployment"
        | "StatefulSet"
        | "Job"
        | "CronJob"
        | "HorizontalPodAutoscaler"
        | "Ingress" => 3,
        // These call the workloads above, and would refuse everything until those run.
        "APIService" | "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => 6,
        _ => 4,
    }
}

/// Sorts by it to delete an app's objects: the last wave first.
pub fn removal_rank(item: &Item) -> std::cmp::Reverse<(bool, i64)> {
    // A Namespace or a CRD takes others with it, so it goes last whatever its wave.
    let is_foundation = item.key.kind.is_foundation();
    std::cmp::Reverse((!is_foundation, item.directives().wave))
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::desired::tests::read;
    use crate::item::tests::{extra, manifest, missing};
    use crate::operation::SYNC_HOOKS;

    pub(crate) fn all<'a>(items: &'a [Item<'a>], options: &[&str]) -> Vec<Task<'a>> {
        let run = Run {
            app: bulkhead_api::AppId::from_instance_name("a", "b"),
            revision: "abc".into(),
            started_at: Default::default(),
            retries: 0,
        };
        let options = Options::parse(options);
        tasks(
            items,
            &Selection {
                resources: &[],
                hooks: &SYNC_HOOKS,
                run: &run,
                options,
                has_begun: &|_| false,
            },
        )
    }

    fn names(tasks: &[Task]) -> Vec<String> {
        tasks.iter().map(|task| task.key.name.clone()).collect()
    }

    #[test]
    fn phases_then_waves_then_kinds() {
        let desired = read(&[
            manifest("Pod", "after", &[("hook", "PostSync"), ("sync-wave", "-9")]),
            manifest("Pod", "web", &[]),
            manifest("Secret", "key", &[]),
            manifest("Pod", "early", &[("sync-wave", "-1")]),
            manifest("Pod", "before", &[("hook", "PreSync"), ("sync-wave", "9")]),
            manifest("Namespace", "shop", &[("sync-wave", "5")]),
            manifest("Pod", "goodbye", &[("hook", "PostDelete")]),
        ])
        .unwrap();
        assert_eq!(
            names(&all(&missing(&desired), &[])),
            ["shop", "before", "early", "key", "web", "after"]
        );
    }

    #[test]
    fn pruning_runs_backwards_and_last_if_asked() {
        let desired = read(&[manifest("Pod", "new", &[])]).unwrap();
        let mut items = missing(&desired);
        items.extend([
            extra(manifest("Secret", "key", &[])),
            extra(manifest("Pod", "web", &[])),
            extra(manifest("Pod", "late", &[("sync-wave", "1")])),
        ]);
        assert_eq!(names(&all(&items, &[])), ["late", "new", "web", "key"]);
        assert_eq!(names(&all(&items, &["PruneLast=true"])), ["new", "late", "web", "key"]);
    }

    #[test]
    fn nothing_is_pruned_beside_a_failed_comparison() {
        let desired = read(&[manifest("Pod", "new", &[])]).unwrap();
        let unknown = Item::declared(&desired.objects[0], None, State::Unknown("down".into()));
        assert_eq!(names(&all(&[unknown, extra(manifest("Pod", "old", &[]))], &[])), ["new"]);
    }
}
