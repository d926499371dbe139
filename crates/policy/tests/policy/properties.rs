//! What holds for any project.

use std::collections::BTreeSet;

use bulkhead_api::{GroupKind, ObjectKey};
use bulkhead_policy::rbac::{self, Compiled, RBAC_GROUP};
use bulkhead_policy::{ClusterRef, RepoUrl, SyncRequest, Window};
use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::fixture::*;

const NAMESPACES: [&str; 4] = ["shop", "shop-qa", "bank", "argocd"];

fn destinations() -> impl Strategy<Value = Vec<Value>> {
    let entry = (
        select(vec![("server", "*"), ("name", "in-*"), ("name", "!prod"), ("server", "!*prod*")]),
        select(vec!["shop", "shop-*", "*", "!bank", "!shop-*", "{bank,argocd}"]),
    );
    let entry =
        entry.prop_map(|((field, cluster), name)| json!({field: cluster, "namespace": name}));
    prop::collection::vec(entry, 0..4)
}

fn kinds(names: &'static [&'static str]) -> impl Strategy<Value = Vec<Value>> {
    let kinds = [("*", "*"), ("", "N*"), ("", "Pod"), (RBAC_GROUP, "*Role"), ("apps", "*")];
    let entry = (select(kinds.to_vec()), select(names));
    let entry =
        entry.prop_map(|((group, kind), name)| json!({"group": group, "kind": kind, "name": name}));
    prop::collection::vec(entry, 0..3)
}

prop_compose! {
    fn specs()(
        mut destinations in destinations(),
        namespaced in (prop::option::of(kinds(&[""])), kinds(&[""])),
        cluster in (kinds(&["", "", "shop", "shop-*"]), kinds(&["", "shop", "*-qa"])),
    ) -> Value {
        destinations.push(local(""));
        json!({
            "sourceRepos": ["*"],
            "destinations": destinations,
            "namespaceResourceWhitelist": namespaced.0,
            "namespaceResourceBlacklist": namespaced.1,
            "clusterResourceWhitelist": cluster.0,
            "clusterResourceBlacklist": cluster.1,
        })
    }
}

/// Whether the compiled objects let their identity patch an object, as RBAC would decide.
fn may_patch(spec: &Value, key: &ObjectKey, plural: &str) -> bool {
    let namespaces = NAMESPACES.map(String::from).into();
    let objects =
        rbac::compile(&project(spec.clone()), &ClusterRef::local(), &catalog(), &namespaces);
    let place = if key.kind.is_namespace() { &key.name } else { &key.namespace };
    let has = |list: &[String], text: &str| list.iter().any(|it| it == "*" || it == text);
    objects.iter().any(|(binding, object)| {
        let Compiled::Binding { role, .. } = object else { return false };
        let role = &objects[&ObjectKey::new(RBAC_GROUP, "ClusterRole", "", role)];
        let Compiled::Role(rules) = role else { return false };
        (binding.namespace.is_empty() || binding.namespace == *place)
            && rules.iter().any(|rule| {
                has(&rule.verbs, "patch")
                    && has(&rule.api_groups, &key.kind.group)
                    && has(&rule.resources, plural)
                    && (rule.resource_names.is_empty() || rule.resource_names.contains(&key.name))
            })
    })
}

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn compiled_rbac_agrees_with_the_gate(spec in specs()) {
        let mut app = app();
        app.metadata.namespace = "argocd".into();
        app.spec.destination.namespace.clear();
        let admitted = admit(spec.clone(), &app).unwrap();
        for (kind, info) in catalog().kinds {
            let key = |place: &str| ObjectKey {
                kind: kind.clone(),
                namespace: if info.namespaced { place.into() } else { String::new() },
                name: place.into(),
            };
            let permitted = NAMESPACES.map(|place| admitted.permits(&key(place)).is_ok());
            let held = NAMESPACES.map(|place| may_patch(&spec, &key(place), &info.plural));
            if info.namespaced || kind.is_namespace() {
                prop_assert_eq!(held, permitted, "{}", kind);
            } else {
                // Name patterns are left to the gate, but no kind is held that no name would pass.
                prop_assert!(permitted.iter().zip(held).all(|(&permitted, held)| held || !permitted));
                let any_name = permitted.contains(&true) || admitted.permits(&key("shop-x")).is_ok();
                prop_assert_eq!(held.contains(&true), any_name, "{}", kind);
            }
        }
    }

    #[test]
    fn a_permitted_role_writes_no_denied_kind(
        spec in specs(),
        groups in subsequence(vec!["", "apps", "*"], 1..3),
        resources in subsequence(vec!["pods", "namespaces", "deployments", "*"], 1..3),
    ) {
        let changes = json!({
            "namespaceResourceBlacklist": spec["namespaceResourceBlacklist"],
            "clusterResourceWhitelist": [{"group": "", "kind": "Namespace", "name": groups[0]}],
        });
        let admitted = admit(changes.clone(), &app()).unwrap();
        let has = |list: &[&str], text: &str| list.iter().any(|&it| it == "*" || it == text);
        let reached = catalog().kinds.into_iter().filter(|(kind, info)| {
            has(&groups, &kind.group) && has(&resources, &info.plural)
        });
        let denied: BTreeSet<GroupKind> = reached.filter(|(kind, info)| {
            let place = if info.namespaced { "shop" } else { "" };
            let key = ObjectKey::new(&kind.group, &kind.kind, place, "shop");
            (info.namespaced || kind.is_namespace()) && admitted.permits(&key).is_err()
        }).map(|(kind, _)| kind).collect();
        let rule = json!({"apiGroups": groups, "resources": resources, "verbs": ["patch"]});
        prop_assert!(denied.is_empty() || check_rule(&shop(changes), rule).is_err(), "{:?}", denied);
    }

    #[test]
    fn order_does_not_matter_and_a_denial_holds(mut list in destinations(), name in select(&NAMESPACES[..])) {
        let answers = |list: &[Value]| {
            let project = project(json!({"destinations": list}));
            [ClusterRef::local(), remote("prod")].map(|it| project.permits_destination(&it, name))
        };
        let before = answers(&list);
        list.reverse();
        prop_assert_eq!(answers(&list), before);
        list.push(json!({"name": "*", "namespace": format!("!{name}")}));
        prop_assert_eq!(answers(&list), [false; 2]);
    }

    #[test]
    fn the_url_that_is_fetched_reads_the_same(
        start in select(vec!["https://h.io", "ssh://git@h.io", "git@h.io:", "h.io", "http://"]),
        parts in prop::collection::vec(select(vec!["/", "/", "a", "B", ".git", "..", "%2e", "%2f", "@", ":", " ", "é"]), 0..7),
    ) {
        if let Ok(url) = RepoUrl::parse(&format!("{start}{}", parts.concat())) {
            let again = RepoUrl::parse(url.fetch_url()).unwrap();
            prop_assert_eq!((again.fetch_url(), again.canonical()), (url.fetch_url(), url.canonical()));
        }
    }

    #[test]
    fn a_closed_window_does_not_open_before_its_recheck(
        windows in prop::collection::vec(
            (select(vec!["allow", "deny"]), select(vec!["0 1 * * *", "30 */5 * * *", "0 2 * * SUN"]), 1..300, select(vec!["", "Europe/Oslo"])),
            1..4,
        ),
        minute in 0..2880_i64,
    ) {
        let windows: Vec<_> = windows.into_iter().map(|(kind, schedule, minutes, zone)| json!({
            "kind": kind, "schedule": schedule, "duration": format!("{minutes}m"), "timeZone": zone, "applications": ["*"],
        })).collect();
        let admitted = admit(json!({"syncWindows": windows}), &app()).unwrap();
        // The clocks change within these two days.
        let now = "2027-03-27T00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_mins(minute);
        let ask = |at| admitted.window(at, SyncRequest::default());
        if let Window::Closed { recheck_at, .. } = ask(now) {
            let recheck_at = recheck_at.unwrap();
            prop_assert!(recheck_at > now);
            let times = (0..200).map(|step| now + SignedDuration::from_mins(step * 7));
            let last = recheck_at - SignedDuration::from_secs(1);
            for at in times.filter(|&at| at < recheck_at).chain([last]) {
                prop_assert_ne!(ask(at), Window::Open);
            }
        }
    }
}
