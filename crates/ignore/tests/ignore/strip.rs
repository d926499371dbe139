//! Removing ignored fields before a comparison.

use bulkhead_api::ObjectKey;
use bulkhead_ignore::Cause;
use serde_json::{Value, json};

use crate::{jq, kept, key, pointers, rules, stripped, try_rules};

#[test]
fn a_rule_covers_only_its_objects() {
    for (entry, covers) in [
        (json!({"group": "apps", "kind": "Deploy*", "name": "cart", "namespace": "shop"}), true),
        (json!({"kind": "Deployment"}), false),
        (json!({"group": "apps", "kind": "StatefulSet"}), false),
        (json!({"name": "till"}), false),
        (json!({"namespace": "bank"}), false),
    ] {
        assert_eq!(rules(entry.clone()).applies_to(&key()), covers, "{entry}");
    }
}

#[test]
fn pointers_name_places_in_the_object_as_it_was() {
    let object = json!({"a/b": {"~": 1, "0": 2, "c": 3}, "list": [0, 1, 2, 3]});
    let rules =
        pointers(&["/a~1b/~0", "/a~1b/0", "/list/0", "/list/1", "/list/-1", "/list/x", "/no/such"]);
    assert_eq!(stripped(&rules, &Value::Null, &object), json!({"a/b": {"c": 3}, "list": [2]}));
    assert_eq!(try_rules(json!({"jsonPointers": ["spec"]})).unwrap_err().cause, Cause::NotAPointer);
    assert_eq!(
        try_rules(json!({"jsonPointers": ["/a".repeat(9999)]})).unwrap_err().cause,
        Cause::TooLarge
    );
}

#[test]
fn a_parent_of_only_ignored_fields_is_no_difference() {
    for (rules, filled) in [
        (pointers(&["/a/b/c"]), json!({"c": 1})),
        (jq(".a.b.c"), json!({"c": 1})),
        (jq(".a.b[] | select(. == 1)"), json!([1])),
    ] {
        let emptied = if filled.is_array() { json!([]) } else { json!({}) };
        for a in [json!({"b": filled}), json!({"b": emptied}), json!({})] {
            assert_eq!(
                stripped(&rules, &Value::Null, &json!({"a": a, "emptyDir": {}})),
                json!({"emptyDir": {}})
            );
        }
    }
}

#[test]
fn string_data_stands_for_data() {
    let mut secret = json!({"data": {"a": "MQ==", "b": "Mg=="}});
    let key = ObjectKey::new("", "Secret", "shop", "a");
    for rules in [pointers(&["/stringData/a"]), jq(".stringData.a")] {
        let mut secret = secret.clone();
        rules.strip(&key, &Value::Null, &mut secret).unwrap();
        assert_eq!(secret, json!({"data": {"b": "Mg=="}}));
    }
    pointers(&["/stringData"]).strip(&key, &Value::Null, &mut secret).unwrap();
    assert_eq!(secret, json!({}));
}

#[test]
fn a_trusted_manager_hides_only_what_it_owns() {
    let web = "k:{\"name\":\"web\"}";
    let live = json!({
        "replicas": 5, "resources": {"cpu": 1}, "strategy": {}, "theirs": 1,
        "containers": [{"name": "web", "image": "web:9"}, {"name": "log", "image": "log:1"}],
        "metadata": {"managedFields": [
            {"manager": "scaler", "fieldsV1": {
                "f:replicas": {}, "f:resources": {}, "f:strategy": {}, "f:theirs": {},
                "f:containers": {web: {".": {}, "f:name": {}, "f:image": {}}},
            }},
            {"manager": "other", "fieldsV1": {"f:resources": {"f:cpu": {}}}},
        ]},
    });
    let desired = json!({
        "replicas": 1, "resources": {"cpu": 2}, "strategy": {"type": "Recreate"},
        "containers": [{"name": "log", "image": "log:2"}, {"name": "web", "image": "web:1"}],
    });
    let rules = rules(json!({"managedFieldsManagers": ["scaler"]}));
    let mut expected = desired.clone();
    expected["replicas"] = 5.into();
    expected["containers"][1]["image"] = "web:9".into();
    assert_eq!(kept(&rules, &live, &desired), expected);
    expected.as_object_mut().unwrap().remove("replicas");
    expected["containers"][1] = json!({"name": "web"});
    assert_eq!(stripped(&rules, &live, &desired), expected);
}
