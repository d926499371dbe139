//! What an Application's status says.

use std::collections::BTreeSet;

use bulkhead_api::{
    AppId, ApplicationStatus, Condition, Health, HealthState, Phase, ResourceStatus, Summary,
    SyncState, Time,
};

use crate::{Guard, Item, Options, State};

const LONGEST_MESSAGE: usize = 2048;
const CONDITIONS_PER_TYPE: usize = 5;
/// With this many entries in `resources` and as many results, a status still fits into etcd.
const MOST_ENTRIES: usize = 2000;

/// Condition types. The first eight are Argo CD's.
#[expect(missing_docs, reason = "the names say it all")]
pub mod condition {
    pub const INVALID_SPEC: &str = "InvalidSpecError";
    pub const COMPARISON: &str = "ComparisonError";
    pub const SYNC: &str = "SyncError";
    pub const DELETION: &str = "DeletionError";
    pub const SHARED: &str = "SharedResourceWarning";
    pub const REPEATED: &str = "RepeatedResourceWarning";
    pub const EXCLUDED: &str = "ExcludedResourceWarning";
    pub const ORPHANED: &str = "OrphanedResourceWarning";
    pub const MANIFEST: &str = "ManifestWarning";
    pub const UNSUPPORTED: &str = "UnsupportedFeatureWarning";
    pub const PROJECT: &str = "InvalidProjectWarning";
    pub const DEPENDENCY: &str = "DependencyError";
    pub const HELD: &str = "SyncHeldWarning";
    pub const DELETION_HELD: &str = "DeletionHeldWarning";
}

/// A condition's type and message.
pub type Problem = (&'static str, String);

/// Cuts a message that is too long for a status.
pub fn clip(mut message: String) -> String {
    if message.len() > LONGEST_MESSAGE {
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        message.push('…');
    }
    message
}

fn sync_of(item: &Item) -> Option<SyncState> {
    match item.state {
        State::Hook => None,
        State::Unknown(_) => Some(SyncState::Unknown),
        State::Extra => Some(SyncState::OutOfSync),
        _ if item.differs() => Some(SyncState::OutOfSync),
        _ => Some(SyncState::Synced),
    }
}

/// The worst sync state among the objects.
pub fn sync_state(items: &[Item]) -> SyncState {
    let counts =
        |item: &&Item| !(item.state == State::Extra && item.directives().ignore_extraneous);
    items.iter().filter(counts).filter_map(sync_of).max().unwrap_or(SyncState::Synced)
}

/// The worst health among the live objects. An app is Missing only while none of them exists.
pub fn health_state(app: &AppId, items: &[Item]) -> HealthState {
    let counted = || {
        items.iter().filter(|item| !item.directives().is_hook() && !item.directives().ignore_health)
    };
    if counted().next().is_some() && counted().all(|item| item.live.is_none()) {
        let is_unknown = counted().any(|item| matches!(item.state, State::Unknown(_)));
        return if is_unknown { HealthState::Unknown } else { HealthState::Missing };
    }
    let of_item = |item: &Item| {
        let status = item.live.as_ref()?.health.as_ref()?.status;
        // An app that manages itself would never recover from its own bad health.
        let says_nothing =
            app.is(&item.key) || matches!(status, HealthState::Missing | HealthState::Unknown);
        (!(item.key.kind.is_application() && says_nothing)).then_some(status)
    };
    counted().filter_map(of_item).max().unwrap_or(HealthState::Healthy)
}

/// The entries of `status.resources`.
pub fn resources(items: &[Item], options: Options) -> Vec<ResourceStatus> {
    let entry = |item: &Item| {
        let (options, is_extra) = (item.options(options), item.state == State::Extra);
        let health = match &item.live {
            Some(live) => live.health.clone(),
            None => (item.state == State::Missing).then(|| Health::new(HealthState::Missing, "")),
        };
        ResourceStatus {
            group: item.key.kind.group.clone(),
            version: item.version.clone(),
            kind: item.key.kind.kind.clone(),
            namespace: item.key.namespace.clone(),
            name: item.key.name.clone(),
            status: sync_of(item),
            health,
            hook: item.state == State::Hook,
            requires_pruning: is_extra,
            requires_deletion_confirmation: options.delete() == Guard::Confirm
                || options.prune() == Guard::Confirm,
            sync_wave: item.directives().wave,
        }
    };
    items
        .iter()
        .filter(|item| item.state != State::Hook || item.live.is_some())
        .map(entry)
        .collect()
}

/// The images and addresses of the live objects.
pub fn summary(items: &[Item]) -> Summary {
    let live = || {
        items
            .iter()
            .filter(|item| item.state != State::Hook)
            .filter_map(|item| item.live.as_deref())
    };
    let sorted = |texts: BTreeSet<&Box<str>>| {
        texts.into_iter().take(MOST_ENTRIES).map(ToString::to_string).collect()
    };
    Summary {
        images: sorted(live().flat_map(|live| &live.images).collect()),
        external_urls: sorted(live().flat_map(|live| &live.urls).collect()),
        is_app_of_apps: items.iter().any(|item| item.key.kind.is_application()),
    }
}

/// What the comparison found wrong with single objects.
pub fn problems<'a>(items: &'a [Item]) -> impl Iterator<Item = Problem> + 'a {
    items.iter().filter_map(|item| {
        let (kind, why) = match &item.state {
            State::Denied(why) => (condition::INVALID_SPEC, why.as_str()),
            State::Taken(why) => (condition::SHARED, why.as_str()),
            State::Unknown(why) if !why.is_empty() => (condition::COMPARISON, why.as_str()),
            _ if item.directives().is_skipped() => return None,
            _ => (condition::COMPARISON, item.declared?.defect.as_deref()?),
        };
        Some((kind, item.explain(why)))
    })
}

/// `problems` as conditions, errors first. Those that `old` has keep their time.
pub fn conditions(old: &[Condition], mut problems: Vec<Problem>, now: Time) -> Vec<Condition> {
    problems.sort_by_key(|(kind, _)| (!kind.ends_with("Error"), *kind));
    problems.dedup();
    let mut conditions = Vec::new();
    for same_type in problems.chunk_by(|one, other| one.0 == other.0) {
        let more = same_type.len().saturating_sub(CONDITIONS_PER_TYPE);
        let messages =
            same_type.iter().take(CONDITIONS_PER_TYPE).map(|(_, message)| clip(message.clone()));
        for message in
            messages.chain((more > 0).then(|| format!("There are {more} more of this type")))
        {
            let r#type = same_type[0].0.to_owned();
            let known = old.iter().find(|old| old.r#type == r#type && old.message == message);
            let last_transition_time =
                known.and_then(|known| known.last_transition_time).or(Some(now));
            conditions.push(Condition { r#type, message, last_transition_time });
        }
    }
    conditions
}

/// Sets the app's health, and its time if it changed.
pub fn set_health(status: &mut ApplicationStatus, state: HealthState, now: Time) {
    if status.health.status != state || status.health.last_transition_time.is_none() {
        status.health = Health { last_transition_time: Some(now), ..Health::new(state, "") };
    }
}

/// Leaves out the least telling entries of a very large app, so that its status can be stored.
pub fn fit(status: &mut ApplicationStatus) {
    if status.resources.len() > MOST_ENTRIES {
        let is_well = |entry: &ResourceStatus| {
            entry.status == Some(SyncState::Synced)
                && entry.health.as_ref().is_none_or(|health| health.status == HealthState::Healthy)
        };
        status.resources.sort_by_key(is_well);
        status.resources.truncate(MOST_ENTRIES);
    }
    let result = status.operation_state.as_mut().and_then(|state| state.sync_result.as_mut());
    if let Some(results) =
        result.map(|result| &mut result.resources).filter(|results| results.len() > MOST_ENTRIES)
    {
        // An applied object without a result is found in sync again. A hook would run twice.
        results.sort_by_key(|result| {
            (
                result.hook_type == bulkhead_api::HookType::None,
                result.hook_phase == Phase::Succeeded,
            )
        });
        results.truncate(MOST_ENTRIES);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::item::tests::{extra, manifest};

    #[test]
    fn conditions_are_bounded_and_keep_their_time() {
        let problems = || {
            (0..50)
                .map(|n| (condition::SHARED, n.to_string()))
                .chain([(condition::SYNC, "x".repeat(9999))])
                .collect()
        };
        let first = conditions(&[], problems(), Time::default());
        assert_eq!((first.len(), first[0].r#type.as_str()), (7, condition::SYNC));
        assert!(first[0].message.len() < 2100);
        assert_eq!(conditions(&first, problems(), jiff::Timestamp::MAX.into()), first);
    }

    #[test]
    fn an_ignored_extra_object_leaves_the_app_synced() {
        assert_eq!(sync_state(&[extra(manifest("Pod", "a", &[]))]), SyncState::OutOfSync);
        let ignored = extra(manifest("Pod", "a", &[("compare-options", "IgnoreExtraneous")]));
        assert_eq!(sync_state(&[ignored]), SyncState::Synced);
    }
}
