//! Where tenancy deliberately differs from Argo CD's, a test for each difference.

use bulkhead_api::ObjectKey;
use bulkhead_api::names::{ARGO_GROUP, annotation};
use bulkhead_policy::{ClusterRef, Refusal};
use serde_json::json;

use crate::fixture::*;

#[test]
fn an_app_always_has_an_identity() {
    let identity = admit(json!({}), &app()).unwrap().identity().clone();
    assert_eq!(identity.user(), "system:serviceaccount:argocd:bulkhead-project-shop");
    assert!(identity.is_compiled());

    let entry = json!({"server": "*", "namespace": "shop", "defaultServiceAccount": "deployer"});
    let listed = admit(json!({"destinationServiceAccounts": [entry]}), &app()).unwrap();
    assert_eq!(listed.identity().user(), "system:serviceaccount:shop:deployer");
    assert!(!listed.identity().is_compiled());

    let broken = json!({"server": "*", "namespace": "*", "defaultServiceAccount": "a:b:c"});
    let refusal = admit(json!({"destinationServiceAccounts": [broken]}), &app());
    assert!(matches!(refusal, Err(Refusal::InvalidProject { .. })));
}

#[test]
fn a_denied_repository_only_takes_away() {
    let patterns = ["https://h.io/a/*", "!https://h.io/a/secret"];
    assert!(permits_repo(&patterns, "https://h.io/a/cart"));
    assert!(!permits_repo(&patterns, "https://h.io/a/secret"));
    assert!(!permits_repo(&patterns, "https://h.io/b/cart"));
    assert!(permits_repo(&patterns[1..], "https://h.io/b/cart"));
    assert!(!permits_repo(&["https://h.io/[a", patterns[1]], "https://h.io/b/cart"));
}

#[test]
fn a_denied_namespace_grants_nothing_beside_a_plain_one() {
    let permits = |list, name| {
        project(json!({"destinations": list})).permits_destination(&ClusterRef::local(), name)
    };
    assert!(permits(json!([local("team"), local("!argocd")]), "team"));
    assert!(!permits(json!([local("team"), local("!argocd")]), "bank"));
    assert!(!permits(json!([local("team-["), local("!argocd")]), "bank"));
    assert!(permits(json!([local("!argocd")]), "bank"));
}

#[test]
fn a_denial_always_denies_what_it_names() {
    let sources = project(json!({"sourceNamespaces": ["team-*", "!team-x", "!/-old$/"]}));
    assert_eq!(
        ["team-a", "team-x", "team-old"].map(|it| sources.is_open_to(it)),
        [true, false, false]
    );

    let all = json!({"server": "*", "namespace": "*"});
    let by_name = project(json!({"destinations": [all, {"name": "prod", "namespace": "!vault"}]}));
    assert!(!by_name.permits_destination(&remote("prod"), "vault"));
    assert!(by_name.permits_destination(&remote("qa"), "vault"));

    let beside = json!({"server": "*", "name": "!prod", "namespace": "*"});
    let beside = project(json!({"destinations": [beside]}));
    assert!(!beside.permits_destination(&remote("prod"), "cart"));
    assert!(beside.permits_destination(&remote("qa"), "cart"));
}

#[test]
fn an_unreadable_denial_shuts_the_project() {
    let window =
        json!({"kind": "deny", "schedule": "* * * * *", "duration": "1h", "namespaces": ["["]});
    for (field, value) in [
        ("sourceNamespaces", json!(["shop-apps", "!/(/"])),
        ("sourceRepos", json!(["*", "!https://h.io/[a"])),
        ("sourceRepos", json!(["*", "!https://h.io/a/../b"])),
        ("destinations", json!([local("shop"), local("![")])),
        ("destinations", json!([local("shop"), {"name": "![", "namespace": "*"}])),
        ("namespaceResourceBlacklist", json!([{"group": "", "kind": "Secret["}])),
        ("clusterResourceBlacklist", json!([{"group": "", "kind": "Node", "name": "["}])),
        ("syncWindows", json!([window])),
    ] {
        let refusal = admit(json!({field: value}), &app()).unwrap_err();
        assert!(matches!(refusal, Refusal::InvalidProject { .. }), "{refusal}");
        assert!(refusal.to_string().contains(field), "{refusal}");
    }
}

#[test]
fn no_spelling_of_a_url_slips_past_a_denial() {
    let patterns = ["*", "!https://git.example.com/bank/vault"];
    assert!(permits_repo(&patterns, "https://git.example.com/bank/vaults"));
    for tail in [
        "git.example.com/bank/vault/",
        "git.example.com/bank/vault.git/",
        "git.example.com/bank/vault/.git",
        "git.example.com/bank/vault/.",
        "git.example.com//bank//vault",
        "git.example.com:443/bank/vault",
        "git.example.com:0443/bank/vault",
        "git.example.com./bank/vault",
        "git%2eexample.com/bank/vault",
        "ｇit.example.com/bank/vault",
        "user:secret@git.example.com/bank/vault",
        "git.example.com/bank/%76ault",
        "git.example.com/bank/%2576ault",
        "git.example.com/bank%2Fvault",
        "git.example.com/bank/shop/../vault",
        "git.example.com/bank/shop/%2e%2e/vault",
        "git.example.com/bank/shop%2f..%2fvault",
        "git.example.com/bank/vault#",
        "git.example.com/bank/vault?x=",
        "git.example.com/bank/vault;x",
        "git.example.com/bank/va\tult",
        "git.example.com\\bank\\vault",
    ] {
        assert!(!permits_repo(&patterns, &format!("https://{tail}")), "{tail}");
    }
}

#[test]
fn only_the_namespaces_of_the_destinations_may_be_changed() {
    let kinds = json!({"clusterResourceWhitelist": [{"group": "", "kind": "Namespace"}]});
    let admitted = admit(kinds, &app()).unwrap();
    assert_eq!(admitted.permits(&ObjectKey::of_namespace("shop-qa")), Ok(()));
    let refusal = admitted.permits(&ObjectKey::of_namespace("bank"));
    assert!(matches!(refusal, Err(Refusal::ObjectNamespace { .. })));
}

#[test]
fn a_role_cannot_grant_what_the_project_denies() {
    let mut project =
        shop(json!({"namespaceResourceBlacklist": [{"group": "", "kind": "ResourceQuota"}]}));
    let rule = rule("", "resourcequotas", "delete");
    let refusal = check_rule(&project, rule.clone()).unwrap_err();
    assert!(refusal.to_string().contains("writes on ResourceQuota"), "{refusal}");
    project.metadata.annotations.insert(annotation::ALLOW_ROLE_ESCALATION.into(), "true".into());
    assert_eq!(check_rule(&project, rule), Ok(()));
}

#[test]
fn inline_manifests_need_the_control_namespace_or_consent() {
    let mut project = shop(json!({}));
    let permits = |project: &_, namespace: &str| {
        let mut app = app();
        app.metadata.namespace = namespace.into();
        let tenancy = tenancy_with(&[], std::slice::from_ref(project));
        admit_in(&tenancy, &app).unwrap().permits_inline_manifests()
    };
    assert!(!permits(&project, "shop-apps"));
    assert!(permits(&project, "argocd"));
    project.metadata.annotations.insert(annotation::ALLOW_INLINE_MANIFESTS.into(), "true".into());
    assert!(permits(&project, "shop-apps"));
}

#[test]
fn a_child_names_only_a_project_that_its_parent_could() {
    let bank = written("bank", json!({"sourceNamespaces": ["shop"]}));
    let tenancy = tenancy_with(&[], &[shop(json!({})), bank, written("default", json!({}))]);
    let mut parent = app();
    let permits = |parent: &_, kind, spec| {
        let key = ObjectKey::new(ARGO_GROUP, kind, "shop", "child");
        check(&tenancy, parent, &key, json!({"spec": spec})).is_ok()
    };
    let template = |project| json!({"spec": {"project": project}});
    for (project, expected) in [("shop", true), ("bank", false), ("", false), ("{{p}}", false)] {
        assert_eq!(permits(&parent, "Application", json!({"project": project})), expected);
        let set = json!({"template": template(project)});
        assert_eq!(permits(&parent, "ApplicationSet", set), expected);
    }
    let generators = json!([{"list": {"template": template("bank")}}]);
    let set = json!({"template": template("shop"), "generators": generators});
    assert!(!permits(&parent, "ApplicationSet", set));

    parent.metadata.namespace = "argocd".into();
    assert!(permits(&parent, "Application", json!({"project": "bank"})));
}

#[test]
fn a_scoped_cluster_is_open_only_if_no_destination_is_on_it() {
    let mut cluster = ClusterRef { project: "shop".into(), ..remote("prod") };
    let unlisted = project(json!({"destinations": [local("shop")]}));
    let listed = project(json!({"destinations": [{"name": "prod", "namespace": "shop"}]}));
    assert!(unlisted.permits_destination(&cluster, "bank"));
    assert!(!unlisted.permits_destination(&remote("prod"), "bank"));
    assert!(listed.permits_destination(&cluster, "shop"));
    assert!(!listed.permits_destination(&cluster, "bank"));
    cluster.namespaces = vec!["cart".into()];
    assert!(unlisted.permits_destination(&cluster, "cart"));
    assert!(!unlisted.permits_destination(&cluster, "bank"));
}

#[test]
fn a_tenant_never_writes_to_the_control_namespace() {
    let all = json!([{"group": "*", "kind": "*"}]);
    let wide = json!({"destinations": [local("*")], "clusterResourceWhitelist": all});
    let refusal = Err(Refusal::ControlNamespace("argocd".into()));
    let keys = [ObjectKey::new("", "Secret", "argocd", "key"), ObjectKey::of_namespace("argocd")];
    let mut app = app();
    for key in &keys {
        assert_eq!(admit(wide.clone(), &app).unwrap().permits(key), refusal);
    }
    app.spec.destination.namespace = "argocd".into();
    assert_eq!(admit(wide.clone(), &app).map(drop), refusal);
    app.metadata.namespace = "argocd".into();
    assert_eq!(admit(wide, &app).unwrap().permits(&keys[0]), Ok(()));
}
