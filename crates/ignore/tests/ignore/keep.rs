//! `RespectIgnoreDifferences`.

use bulkhead_api::Settings;
use bulkhead_api::names::{annotation, label};
use bulkhead_ignore::{GlobalRules, Rules};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::{jq, kept, pointers, stripped};

/// Syncs the list `desired` over the list `live`.
fn kept_list(rules: &Rules, live: Value, desired: Value) -> Value {
    kept(rules, &json!({"list": live}), &json!({"list": desired}))["list"].take()
}

#[test]
fn a_commit_arrives_and_the_ignored_image_stays() {
    let live =
        json!([{"name": "web", "image": "web:9", "tty": false}, {"name": "log", "image": "log:1"}]);
    let containers = |image| json!([{"name": "log", "image": "log:2"}, {"name": "web", "image": image, "env": [{"name": "A"}]}]);
    let rules = jq(r#".list[] | select(.name == "web") | .image"#);
    assert_eq!(kept_list(&rules, live, containers("web:1")), containers("web:9"));
}

#[test]
fn a_position_never_gives_one_item_the_value_of_another() {
    let live = json!([{"name": "web", "image": "web:9"}]);
    let containers =
        |image| json!([{"name": "new", "image": "new:1"}, {"name": "web", "image": image}]);
    assert_eq!(
        kept_list(&pointers(&["/list/0/image"]), live, containers("web:1")),
        containers("web:9")
    );
}

#[test]
fn merge_keys_come_from_managed_fields() {
    let ports = json!({"f:ports": {"k:{\"port\":53,\"protocol\":\"TCP\"}": {}}});
    let live = json!({"metadata": {"managedFields": [{"fieldsV1": ports}]}, "ports": [
        {"name": "a", "port": 53, "protocol": "TCP", "nodePort": 1},
        {"name": "b", "port": 53, "protocol": "UDP", "nodePort": 2},
    ]});
    let desired =
        json!({"ports": [{"name": "a", "port": 53, "protocol": "UDP"}, {"name": "b", "port": 53}]});
    let ports = &kept(&jq(".ports[].nodePort"), &live, &desired)["ports"];
    assert_eq!([&ports[0]["nodePort"], &ports[1]["nodePort"]], [2, 1]);
}

#[test]
fn items_without_a_key_pair_by_content_and_then_by_order() {
    let routes = |routes: &[(&str, u8)]| {
        routes.iter().map(|(to, weight)| json!({"to": to, "weight": weight})).collect::<Value>()
    };
    let sync = |desired| {
        kept_list(&jq(".list[].weight"), routes(&[("a", 70), ("b", 30)]), routes(desired))
    };
    assert_eq!(sync(&[("c", 0), ("b", 0), ("a", 100)]), routes(&[("c", 0), ("b", 30), ("a", 70)]));
    assert_eq!(sync(&[("a", 100), ("renamed", 0)]), routes(&[("a", 70), ("renamed", 30)]));
}

#[test]
fn an_injected_item_keeps_its_place() {
    let rules = jq(r#".list[] | select(startswith("injected"))"#);
    let live = json!(["injected-1", "a", "injected-2", "b"]);
    assert_eq!(
        kept_list(&rules, live, json!(["a", "c", "d"])),
        json!(["injected-1", "a", "injected-2", "c", "d"])
    );
}

#[test]
fn an_ignored_field_is_present_as_it_is_live() {
    let rules = pointers(&["/spec/added", "/spec/removed", "/deep/er/field", "/neither/side"]);
    let live = json!({"spec": {"removed": 1}, "deep": {"er": {"field": 2, "other": 3}}});
    let expected = json!({"spec": {"removed": 1}, "deep": {"er": {"field": 2}}});
    assert_eq!(kept(&rules, &live, &json!({"spec": {"added": 1}})), expected);
}

#[test]
fn the_widest_rule_changes_neither_identity_nor_owner() {
    let settings = Settings::new(
        "argocd",
        &[
            ("resource.customizations.ignoreDifferences.all", "jqPathExpressions: [.]"),
            ("application.resourceTrackingMethod", "annotation+label"),
        ],
    );
    let rules = Rules::new(&GlobalRules::new(&settings), &[]).unwrap();
    let object = |owner: &str, rest: &str| {
        json!({"apiVersion": owner, "spec": rest, "metadata": {
            "name": "cart",
            "labels": {label::INSTANCE: owner, label::BUCKET: owner, "tier": rest},
            "annotations": {annotation::TRACKING_ID: owner},
        }})
    };
    let mut live = object("theirs", "live");
    live["status"] = json!({"ready": true});
    live["metadata"]["resourceVersion"] = "7".into();
    live["metadata"]["annotations"][annotation::LAST_APPLIED] = "{}".into();
    assert_eq!(kept(&rules, &live, &object("ours", "declared")), object("ours", "live"));
}

fn containers() -> impl Strategy<Value = Value> {
    let all = prop::collection::btree_map("[a-d]", (0..9, 0..9), 1..4);
    let container = |(name, (image, other))| json!({"name": name, "image": image, "other": other});
    let list = all.prop_map(move |all| all.into_iter().map(container).collect::<Vec<_>>());
    list.prop_shuffle().prop_map(|list| json!({"list": list}))
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![Just(Value::Null), (0..3).prop_map(Value::from)];
    leaf.prop_recursive(4, 24, 3, |inner| {
        let map = prop::collection::btree_map("a|b|name|metadata|labels", inner.clone(), 0..3);
        prop_oneof![
            prop::collection::vec(inner, 0..3).prop_map(Value::from),
            map.prop_map(Value::from_iter)
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn only_ignored_fields_change_and_they_become_live(live in containers(), desired in containers()) {
        let rules = jq(".list[].image");
        let result = kept(&rules, &live, &desired);
        prop_assert_eq!(stripped(&rules, &live, &result), stripped(&rules, &live, &desired));
        for (index, item) in result["list"].as_array().unwrap().iter().enumerate() {
            let partner = live["list"].as_array().unwrap().iter().find(|live| live["name"] == item["name"]);
            prop_assert_eq!(&item["image"], &partner.unwrap_or(&desired["list"][index])["image"]);
        }
    }

    #[test]
    fn any_shape_is_safe_and_an_object_kept_over_itself_is_unchanged(
        [a, b, metadata] in [any_json(), any_json(), any_json()],
        path in r"(\.a|\.metadata)(\.a|\.b|\.name|\[\]|\[0\]|\[1:\]){0,3}",
    ) {
        let (rules, live) = (jq(&path), json!({"a": a}));
        prop_assert_eq!(&kept(&rules, &live, &live), &live);
        let odd = json!({"a": b, "metadata": metadata});
        prop_assert!(kept(&rules, &live, &odd).is_object() && kept(&rules, &odd, &live).is_object());
    }
}
