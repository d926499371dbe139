//! What `argocd-cm` sets for all apps.

use bulkhead_api::{GroupKind, ObjectKey, Settings};
use bulkhead_ignore::{GlobalRules, ResourceFilter, Rules};
use serde_json::{Value, json};

use crate::{key, stripped};

const LEGACY: &str = "resource.customizations";
const DEPLOYMENTS: &str = "resource.customizations.ignoreDifferences.apps_Deployment";

fn global(entries: &[(&str, &str)]) -> (Rules, Vec<String>) {
    let global = GlobalRules::new(&Settings::new("argocd", entries));
    (Rules::new(&global, &[]).expect("no rules of its own"), global.problems().to_vec())
}

fn filter(entries: &[(&str, &str)]) -> ResourceFilter {
    ResourceFilter::new(&Settings::new("argocd", entries))
}

#[test]
fn global_rules_add_up_and_an_own_key_replaces_the_legacy_entry() {
    let legacy = json!({
        "apps/Deployment": {"ignoreDifferences": "jsonPointers: [/replaced]"},
        "apps/*": {"ignoreDifferences": "jsonPointers: [/legacy]", "health.lua": "return"},
        "Service": {"ignoreDifferences": "jsonPointers: [/service]"},
    });
    let (rules, problems) = global(&[
        (LEGACY, &legacy.to_string()),
        (DEPLOYMENTS, "\u{feff}  jsonPointers:\r\n  jqPathExpressions:\r\n  - .own\r\n"),
        ("resource.customizations.ignoreDifferences.all", "jsonPointers: [/all]"),
        ("resource.compareoptions", "ignoreAggregatedRoles: true\nignoreResourceStatusField: all"),
    ]);
    assert_eq!(problems, [""; 0]);
    let object = json!({"replaced": 1, "legacy": 1, "service": 1, "own": 1, "all": 1});
    assert_eq!(stripped(&rules, &Value::Null, &object), json!({"replaced": 1, "service": 1}));
    assert!(!global(&[]).0.applies_to(&key()));
}

#[test]
fn an_unreadable_rule_fails_the_kinds_that_it_may_be_for() {
    let service = ObjectKey::new("", "Service", "shop", "cart");
    for (setting, text, fails_others) in [
        (DEPLOYMENTS, "jsonPointers: /spec", false),
        (DEPLOYMENTS, "jqPathExpressions: ['.a[']", false),
        (LEGACY, "[a", true),
    ] {
        let (rules, problems) = global(&[(setting, text)]);
        let error = rules.keep_live(&key(), &json!({}), &mut json!({})).unwrap_err().to_string();
        assert!(error.starts_with(setting), "{error}");
        assert_eq!(problems, [error]);
        assert_eq!(rules.strip(&service, &Value::Null, &mut json!({})).is_err(), fails_others);
    }
}

#[test]
fn what_has_no_effect_is_reported() {
    for (setting, text) in [
        (DEPLOYMENTS, "jsonPointer: [/a]"),
        ("resource.compareoptions", "ignoreResourceStatusField: off"),
    ] {
        assert!(global(&[(setting, text)]).1[0].contains("no effect"));
    }
    assert!(
        filter(&[("resource.exclusions", "- {kinds: [A], namespaces: [b]}")]).problems()[0]
            .contains("`namespaces`")
    );
}

#[test]
fn exclusions_beat_inclusions_which_bind_only_their_clusters() {
    let filter = filter(&[
        (
            "resource.exclusions",
            "- {apiGroups: ['*.cilium.io'], kinds: ['*']}\n- {kinds: [Secret], clusters: ['*.prod']}",
        ),
        ("resource.inclusions", "- {apiGroups: ['', '*.io'], clusters: ['https://*.prod']}"),
    ]);
    for (group, kind, on_prod, on_test) in [
        ("", "ConfigMap", false, false),
        ("", "Secret", true, false),
        ("apps", "Deployment", true, false),
        ("v2.cilium.io", "Identity", true, true),
        ("", "Event", true, true),
        ("coordination.k8s.io", "Lease", true, true),
        ("metrics.k8s.io", "PodMetrics", true, true),
    ] {
        let excludes = |url| filter.excludes(&GroupKind::new(group, kind), url);
        assert_eq!(
            [excludes("https://eu.prod"), excludes("https://eu.test")],
            [on_prod, on_test],
            "{kind}"
        );
    }
}

#[test]
fn an_unreadable_filter_excludes_everything() {
    let excludes =
        |filter: &ResourceFilter| filter.excludes(&GroupKind::new("", "Service"), "https://a");
    assert!(!excludes(&filter(&[("resource.inclusions", "# none\n")])));
    for setting in ["resource.exclusions", "resource.inclusions"] {
        for text in ["kinds: [A]", "- apiGroups: ['[a']"] {
            let filter = filter(&[(setting, text)]);
            assert!(
                filter.is_unreadable()
                    && excludes(&filter)
                    && filter.problems()[0].starts_with(setting)
            );
        }
    }
}
