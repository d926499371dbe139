//! What an object's annotations ask of a sync.

use bulkhead_api::HookType;
use bulkhead_api::names::annotation;
use serde_json::Value;

use crate::{Options, support};

const HELM_HOOK: &str = "helm.sh/hook";
const HELM_WEIGHT: &str = "helm.sh/hook-weight";
const HELM_DELETE_POLICY: &str = "helm.sh/hook-delete-policy";
const HELM_RESOURCE_POLICY: &str = "helm.sh/resource-policy";

/// What an object's annotations ask of a sync.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Directives {
    /// Lower waves go first.
    pub wave: i64,
    /// For a hook, when it runs. That is never for a skipped one, or a Helm test.
    pub hook: Option<Box<[HookType]>>,
    /// For a hook, when its object is deleted.
    pub delete_policy: DeletePolicy,
    /// The object's own sync options.
    pub options: Options,
    /// The app stays Synced when this object is no longer declared.
    pub ignore_extraneous: bool,
    /// The object's health does not count towards the app's.
    pub ignore_health: bool,
}

/// When a hook's object is deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DeletePolicy {
    /// Before the hook runs again.
    pub before_creation: bool,
    /// When the sync succeeded.
    pub on_success: bool,
    /// When the sync failed.
    pub on_failure: bool,
}

impl Directives {
    /// Reads `object`'s annotations. What cannot be understood is described to `complain`.
    pub fn read(object: &Value, mut complain: impl FnMut(String)) -> Self {
        let annotations = &object["metadata"]["annotations"];
        let text = |key: &str| annotations[key].as_str().map(str::trim);
        let list = |key: &str| {
            text(key)
                .into_iter()
                .flat_map(|all| all.split(','))
                .map(str::trim)
                .filter(|s| !s.is_empty())
        };
        let mut options = Options::default();
        if text(HELM_RESOURCE_POLICY) == Some("keep") {
            options.set("Delete=false");
        }
        let entries = list(annotation::SYNC_OPTIONS);
        entries
            .filter_map(|entry| support::read_option(&mut options, entry))
            .for_each(&mut complain);
        let wave = text(annotation::SYNC_WAVE).and_then(|wave| {
            let complaint =
                |_: &_| complain(format!("the sync wave {wave:?} is not a whole number"));
            wave.parse().inspect_err(complaint).ok()
        });
        let hook = if text(annotation::HOOK).is_some() {
            let known = |name| {
                let hook = argo_hook(name);
                if hook.is_none() {
                    complain(format!("the hook type {name:?} is unknown, so it never runs"));
                }
                hook
            };
            Some(hook_types(list(annotation::HOOK).filter_map(known)))
        } else {
            let is_hook = text(HELM_HOOK).is_some_and(|hook| hook != "crd-install");
            is_hook.then(|| hook_types(list(HELM_HOOK).filter_map(helm_hook)))
        };
        Self {
            wave: wave.or_else(|| text(HELM_WEIGHT)?.parse().ok()).unwrap_or(0),
            hook,
            delete_policy: delete_policy(
                list(annotation::HOOK_DELETE_POLICY).chain(list(HELM_DELETE_POLICY)),
            ),
            options,
            ignore_extraneous: list(annotation::COMPARE_OPTIONS).any(|o| o == "IgnoreExtraneous"),
            ignore_health: text(annotation::IGNORE_HEALTH) == Some("true"),
        }
    }

    /// Whether the object is a hook, even one that never runs.
    pub fn is_hook(&self) -> bool {
        self.hook.is_some()
    }

    /// Whether the object is a hook that never runs.
    pub fn is_skipped(&self) -> bool {
        self.hook.as_ref().is_some_and(|types| types.is_empty())
    }

    /// Whether the object is a hook that runs at `moment`.
    pub fn runs_at(&self, moment: HookType) -> bool {
        self.hook.as_ref().is_some_and(|types| types.contains(&moment))
    }
}

fn hook_types(types: impl Iterator<Item = HookType>) -> Box<[HookType]> {
    let mut types: Vec<HookType> = types.filter(|hook| *hook != HookType::Skip).collect();
    types.sort();
    types.dedup();
    types.into()
}

fn argo_hook(name: &str) -> Option<HookType> {
    serde_json::from_value(name.into()).ok().filter(|hook| *hook != HookType::None)
}

fn helm_hook(name: &str) -> Option<HookType> {
    match name {
        "pre-install" | "pre-upgrade" => Some(HookType::PreSync),
        "post-install" | "post-upgrade" => Some(HookType::PostSync),
        "pre-delete" => Some(HookType::PreDelete),
        "post-delete" => Some(HookType::PostDelete),
        _ => None,
    }
}

fn delete_policy<'a>(names: impl Iterator<Item = &'a str>) -> DeletePolicy {
    let mut policy = DeletePolicy::default();
    for name in names {
        match name {
            "BeforeHookCreation" | "before-hook-creation" => policy.before_creation = true,
            "HookSucceeded" | "hook-succeeded" => policy.on_success = true,
            "HookFailed" | "hook-failed" => policy.on_failure = true,
            _ => {}
        }
    }
    policy.before_creation |= !policy.on_success && !policy.on_failure;
    policy
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Guard;

    fn read(annotations: Value) -> (Directives, Vec<String>) {
        let mut complaints = Vec::new();
        let object = json!({"metadata": {"annotations": annotations}});
        (Directives::read(&object, |complaint| complaints.push(complaint)), complaints)
    }

    #[test]
    fn helm_annotations_count_like_argos() {
        let (directives, complaints) = read(json!({
            HELM_HOOK: "pre-install, pre-upgrade,post-delete",
            HELM_WEIGHT: "-5",
            HELM_DELETE_POLICY: "hook-succeeded",
            HELM_RESOURCE_POLICY: "keep",
        }));
        assert_eq!(
            directives.hook.as_deref(),
            Some(&[HookType::PreSync, HookType::PostDelete][..])
        );
        assert_eq!(directives.wave, -5);
        assert_eq!(
            directives.delete_policy,
            DeletePolicy { on_success: true, ..Default::default() }
        );
        assert_eq!(directives.options.delete(), Guard::Forbid);
        assert!(complaints.is_empty());
    }

    #[test]
    fn skipped_objects_and_helm_tests_never_run() {
        for annotations in [
            json!({annotation::HOOK: "Skip", HELM_HOOK: "pre-install"}),
            json!({HELM_HOOK: "test"}),
        ] {
            assert_eq!(read(annotations).0.hook.as_deref(), Some(&[][..]));
        }
        assert!(!read(json!({HELM_HOOK: "crd-install"})).0.is_hook());
    }

    #[test]
    fn each_typo_is_reported() {
        let (_, complaints) = read(json!({
            annotation::HOOK: "Presync",
            annotation::SYNC_WAVE: "first",
            annotation::SYNC_OPTIONS: "Prune=no",
        }));
        assert_eq!(complaints.len(), 3, "{complaints:?}");
    }
}
