//! What a tenant's roles and bindings may grant.

use bulkhead_api::ObjectKey;
use bulkhead_policy::rbac::RBAC_GROUP;
use bulkhead_policy::{Refusal, referenced_role};
use serde_json::{Value, json};

use crate::fixture::*;

fn kinds(list: &[(&str, &str)]) -> Value {
    list.iter().map(|(group, kind)| json!({"group": group, "kind": kind})).collect()
}

fn expect(changes: Value, rows: &[(&str, &str, &str, bool)]) {
    let project = shop(changes);
    for &(group, resource, verb, expected) in rows {
        let answer = check_rule(&project, rule(group, resource, verb));
        assert_eq!(answer.is_ok(), expected, "{verb} {group}/{resource}: {answer:?}");
    }
}

#[test]
fn under_a_deny_list() {
    let denied = kinds(&[("apps", "Deployment"), ("*", "NetworkPolicy")]);
    expect(
        json!({"namespaceResourceBlacklist": denied}),
        &[
            ("*", "*", "list", true),
            ("", "pods", "*", true),
            ("", "nodes", "delete", true),
            ("extensions", "deployments", "patch", true),
            ("later.io", "widgets", "create", true),
            ("apps", "deployments", "deletecollection", false),
            ("apps", "deployments/scale", "update", false),
            ("apps", "*/scale", "update", false),
            ("apps", "*", "patch", false),
            ("*", "deployments", "*", false),
            ("later.io", "networkpolicies", "create", false),
            ("later.io", "*", "create", false),
            (RBAC_GROUP, "roles", "create", true),
            (RBAC_GROUP, "roles", "*", false),
            (RBAC_GROUP, "clusterroles", "bind", false),
        ],
    );
}

#[test]
fn under_an_allow_list() {
    let allowed = [(RBAC_GROUP, "Role"), ("apps", "Deployment"), ("later.io", "Proxy")];
    expect(
        json!({"namespaceResourceWhitelist": kinds(&allowed)}),
        &[
            ("apps", "deployments", "*", true),
            ("apps", "deployments/finalizers", "update", true),
            ("later.io", "proxies/status", "patch", true),
            ("", "pods", "watch", true),
            ("", "pods", "create", false),
            ("", "pods/exec", "create", false),
            ("later.io", "widgets", "create", false),
        ],
    );
}

#[test]
fn a_wildcard_reaches_the_namespace_itself() {
    let rows = [("", "*", "patch", false), ("*", "*", "*", false), ("", "*", "create", true)];
    expect(json!({}), &rows);
    let own_namespace = json!({"clusterResourceWhitelist": kinds(&[("", "Namespace")])});
    expect(own_namespace, &rows.map(|(group, resource, verb, _)| (group, resource, verb, true)));

    let mut named = rule("", "namespaces", "patch");
    named["resourceNames"] = json!(["bank"]);
    assert_eq!(check_rule(&shop(json!({})), named), Ok(()));
}

#[test]
fn rules_are_read_as_the_api_server_reads_them() {
    let check = |rule| check_rule(&shop(json!({})), rule);
    let null_group = json!({"apiGroups": [null], "resources": ["namespaces"], "verbs": ["patch"]});
    assert!(matches!(check(null_group), Err(Refusal::Grant { .. })));
    assert!(matches!(check(json!({"verbs": "*"})), Err(Refusal::Unreadable { .. })));
    let many: Vec<_> = (0..200).map(|n| format!("n{n}")).collect();
    let huge = check(json!({"apiGroups": many, "resources": many, "verbs": ["create"]}));
    assert!(huge.unwrap_err().to_string().contains("more than 10000"));
}

#[test]
fn a_binding_is_judged_by_its_role() {
    let key = ObjectKey::new(RBAC_GROUP, "RoleBinding", "shop", "worker");
    let binding = |kind, name| json!({"roleRef": {"kind": kind, "name": name}});
    let role = referenced_role(&key, &binding("Role", "a"));
    assert_eq!(role, Some(ObjectKey::new(RBAC_GROUP, "Role", "shop", "a")));

    let check = |cluster_kinds, name| {
        let project = shop(json!({"clusterResourceWhitelist": kinds(cluster_kinds)}));
        check(&tenancy_with(&[], &[project]), &app(), &key, binding("ClusterRole", name))
    };
    assert!(matches!(check(&[], "cluster-admin"), Err(Refusal::Grant { .. })));
    assert!(matches!(check(&[], "not-yet"), Err(Refusal::UnknownRole { .. })));
    assert_eq!(check(&[("", "Namespace")], "cluster-admin"), Ok(()));
    assert_eq!(check(&[(RBAC_GROUP, "ClusterRoleBinding")], "not-yet"), Ok(()));
}

#[test]
fn a_cluster_role_is_judged_as_if_it_were_bound_everywhere() {
    let project = shop(json!({"clusterResourceWhitelist": kinds(&[(RBAC_GROUP, "ClusterRole")])}));
    let tenancy = tenancy_with(&[], &[project]);
    let key = ObjectKey::new(RBAC_GROUP, "ClusterRole", "", "worker");
    let permits = |manifest| check(&tenancy, &app(), &key, manifest).is_ok();
    assert!(permits(json!({"rules": [rule("", "pods", "delete")]})));
    assert!(!permits(json!({"rules": [rule("", "nodes", "delete")]})));
    assert!(!permits(json!({"aggregationRule": {"clusterRoleSelectors": [{}]}})));
}
