//! When a task's dry run means something, given what the same sync has yet to write.

use std::collections::{HashMap, HashSet};

use bulkhead_api::{GroupKind, HookType, ObjectKey};

use crate::{Action, Task};

/// How a dry run was refused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Objection {
    /// The manifest is at fault, or clashes with another object.
    Invalid,
    /// The manifest would do for a new object, but the live one cannot be changed into it.
    Unchangeable,
    /// An admission webhook or policy said no.
    Denied,
    /// RBAC, a quota or a built-in admission plugin said no.
    Forbidden,
    /// The API server or a webhook failed.
    Unavailable,
    /// The cluster has no such namespace.
    NoNamespace,
    /// The cluster does not serve the kind in this version.
    NoKind,
}

/// The writes that a sync has yet to make.
pub struct Pending<'a> {
    /// The place of each, in the order of the sync.
    places: HashMap<&'a ObjectKey, Place>,
    defined: HashSet<&'a GroupKind>,
    pruned: HashSet<&'a GroupKind>,
    first: Option<Place>,
    first_policy: Option<Place>,
    first_hook: Option<Place>,
}

type Place = ((HookType, i64), i8);

fn place(task: &Task) -> Place {
    (task.stage(), task.tier)
}

impl<'a> Pending<'a> {
    /// `tasks` are those that have not begun.
    pub fn new(tasks: impl Iterator<Item = &'a Task<'a>> + Clone) -> Self {
        let writes = tasks.clone().filter(|task| task.writes() && task.phase != HookType::SyncFail);
        let is_policy = |task: &&Task| {
            let kind = &task.key.kind;
            kind.group.starts_with("admissionregistration.")
                || matches!(
                    &*kind.kind,
                    "Namespace" | "ResourceQuota" | "LimitRange" | "PriorityClass" | "RuntimeClass"
                )
        };
        Self {
            places: writes.clone().map(|task| (&task.key, place(task))).collect(),
            defined: writes
                .clone()
                .filter_map(|task| task.item.declared?.defines.as_deref())
                .collect(),
            pruned: tasks
                .filter(|task| task.action == Action::Prune)
                .map(|task| &task.key.kind)
                .collect(),
            first: writes.clone().map(place).min(),
            first_hook: writes.clone().filter(|task| task.action == Action::Hook).map(place).min(),
            first_policy: writes.filter(is_policy).map(place).min(),
        }
    }

    /// Whether `task` refers to an object that the sync writes first.
    pub fn precedes(&self, task: &Task) -> bool {
        let needs = task.item.declared.and_then(|object| object.needs.as_deref());
        let is_earlier = |key| self.places.get(key).is_some_and(|other| *other < place(task));
        self.defined.contains(&task.key.kind) || needs.is_some_and(is_earlier)
    }

    /// Whether what the sync does before `task` may lift the objection.
    pub fn may_lift(&self, task: &Task, objection: Objection) -> bool {
        let is_earlier = |first: Option<Place>| first.is_some_and(|first| first < place(task));
        let follows_a_wave = self.first.is_some_and(|(stage, _)| stage < task.stage());
        // A renamed Service or Ingress clashes with its old self until that is pruned.
        let replaces_another = self.pruned.contains(&task.key.kind) && !task.options.prune_last();
        match objection {
            Objection::Invalid => {
                replaces_another && matches!(&*task.key.kind.kind, "Service" | "Ingress")
            }
            Objection::Unchangeable => {
                self.first_hook.is_some_and(|(stage, _)| stage < task.stage())
            }
            Objection::Denied => follows_a_wave || self.may_lift(task, Objection::Forbidden),
            Objection::Forbidden => replaces_another || is_earlier(self.first_policy),
            Objection::Unavailable => is_earlier(self.first),
            Objection::NoNamespace => {
                follows_a_wave
                    || self.places.contains_key(&ObjectKey::of_namespace(&task.key.namespace))
            }
            Objection::NoKind => {
                task.options.skip_dry_run_on_missing_kind() && is_earlier(self.first)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::desired::tests::read;
    use crate::item::tests::{extra, manifest, missing};
    use crate::tasks::tests::all;

    #[test]
    fn an_objection_stands_unless_an_earlier_task_bears_on_it() {
        let desired =
            read(&[manifest("Secret", "key", &[]), manifest("Service", "web", &[])]).unwrap();
        let mut items = missing(&desired);
        let lifted = |items: &[crate::Item]| {
            let tasks = all(items, &[]);
            let (pending, service) = (Pending::new(tasks.iter()), tasks.last().unwrap());
            [Objection::Invalid, Objection::Unavailable, Objection::NoNamespace, Objection::NoKind]
                .map(|objection| pending.may_lift(service, objection))
        };
        assert_eq!(lifted(&items), [false, true, false, false]);
        items.push(extra(manifest("Service", "old", &[])));
        assert_eq!(lifted(&items), [true, true, false, false]);
    }
}
