//! Whose app it is, and what the gate answers.

use std::sync::Arc;

use bulkhead_api::names::annotation;
use bulkhead_api::{Application, ApplicationSource, GroupKind, ObjectKey, Settings, StringMap};
use bulkhead_policy::rbac::RBAC_GROUP;
use bulkhead_policy::{ClusterRef, LabelSelector, Refusal, Tenancy};
use serde_json::json;

use crate::fixture::*;

fn labels(pairs: &[(&str, &str)]) -> StringMap {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

#[test]
fn takes_namespaces_that_are_enabled_and_listed() {
    let projects = [shop(json!({"sourceNamespaces": ["shop-*"]}))];
    let takes = |setting, namespace| {
        let tenancy = tenancy_with(&[("application.namespaces", setting)], &projects);
        tenancy.takes(namespace, &StringMap::new())
    };
    assert!(takes("", "argocd") && !takes("", "shop-apps"));
    assert!(takes("*", "shop-apps") && !takes("*", "bank"));
    assert!(takes("bank, /^shop-\\w{2,4}$/\r\n", "shop-apps"));
    assert!(takes("shop-{a,apps}", "shop-apps") && !takes("*,!shop-apps", "shop-apps"));
    assert!(!takes("*,![", "shop-apps") && takes("*,![", "argocd"));
    assert!(takes("/(/,shop-apps", "shop-apps") && !takes("*,/(/,!shop-apps", "shop-apps"));
}

#[test]
fn a_selector_narrows_the_namespaces() {
    let with = |text| tenancy_with(&[("bulkhead.namespaceSelector", text)], &[shop(json!({}))]);
    let gold = labels(&[("tier", "gold")]);
    assert!(with("tier=gold").takes("shop-apps", &gold));
    assert!(!with("tier=gold").takes("shop-apps", &labels(&[])));
    assert!(matches!(admit_in(&with("tier"), &app()), Err(Refusal::NamespaceNotEnabled { .. })));
    let broken = with("tier: gold");
    assert!(!broken.takes("shop-apps", &gold));
    assert!(broken.problems()[0].contains("bulkhead.namespaceSelector"));
}

#[test]
fn selectors_read_as_in_kubectl() {
    let labels = labels(&[("example.com/tier", "gold"), ("team", "shop")]);
    for (text, expected) in [
        ("", true),
        ("example.com/tier == gold, team", true),
        ("team!=shop", false),
        ("absent!=shop", true),
        ("team in (bank, shop),!absent", true),
        ("team notin (bank,shop)", false),
        ("!team", false),
        ("team=", false),
    ] {
        assert_eq!(text.parse::<LabelSelector>().unwrap().matches(&labels), expected, "{text}");
    }
    for text in ["=a", "a in b", "!a=b", "a b", "a in (b"] {
        assert!(text.parse::<LabelSelector>().is_err(), "{text}");
    }
}

#[test]
fn projects_count_only_in_the_control_namespace() {
    let mut project = shop(json!({}));
    project.metadata.namespace = "shop-apps".into();
    assert!(tenancy_with(&[], &[project]).project("shop").is_none());
}

#[test]
fn missing_and_forbidden_look_alike() {
    let closed = admit(json!({"sourceNamespaces": [], "sourceRepos": ["!*"]}), &app());
    assert_eq!(closed.unwrap_err(), admit_in(&tenancy_with(&[], &[]), &app()).unwrap_err());

    let mut app = app();
    app.spec.destination.server.clear();
    app.spec.destination.name = "prod".into();
    let refusal = |destination, clusters: &[ClusterRef]| {
        let tenancy = tenancy_with(&[], &[shop(json!({"destinations": [destination]}))]);
        tenancy.admit(&app, &StringMap::new(), clusters).unwrap_err()
    };
    let missing = refusal(json!({"name": "*", "namespace": "*"}), &[]);
    assert_eq!(missing, refusal(local("shop"), &[remote("prod"), remote("prod")]));
}

#[test]
fn a_refusal_names_what_to_change() {
    type Change = fn(&mut Application);
    let changes: [(Change, &str); 7] = [
        (|app| app.spec.project = "bank".into(), "sourceNamespaces"),
        (|app| app.spec.destination.namespace = "bank".into(), "project's destinations"),
        (|app| app.spec.destination.namespace = "shop:admin".into(), "not a valid name"),
        (|app| app.spec.destination.name = "in-cluster".into(), "not both"),
        (|app| app.spec.source = None, "spec.source"),
        (|app| app.spec.sources = vec![source(REPO), source("/tmp/repo")], "source 2"),
        (|app| app.spec.source = Some(source("https://me:secret@h.io/a")), "sourceRepos"),
    ];
    for (change, expected) in changes {
        let mut app = app();
        change(&mut app);
        let refusal = admit(json!({"sourceRepos": [REPO]}), &app).unwrap_err();
        assert!(refusal.to_string().contains(expected), "{refusal}");
        assert!(!format!("{refusal} {refusal:?}").contains("secret"), "{refusal}");
    }
}

fn source(url: &str) -> ApplicationSource {
    ApplicationSource { repo_url: url.into(), ..ApplicationSource::default() }
}

#[test]
fn the_sources_of_an_operation_pass_the_gate_too() {
    let admitted = admit(json!({"sourceRepos": [REPO, "https://h.io/b"]}), &app()).unwrap();
    let other = admitted.with_sources(&[source("https://h.io/b")]).unwrap();
    assert_eq!(other.sources()[0].url().fetch_url(), "https://h.io/b");
    assert!(matches!(
        admitted.with_sources(&[source("https://h.io/c")]),
        Err(Refusal::Repo { .. })
    ));
}

#[test]
fn a_demand_for_signatures_is_not_ignored() {
    let demands = |spec| {
        let admitted = admit(spec, &app()).unwrap();
        admitted.signature_demands(admitted.sources()[0].url())
    };
    let policy = |mode, url| {
        let policy = json!({"repos": [{"url": url}], "gpg": {"mode": mode, "keys": ["4AEE18F8"]}});
        demands(json!({"sourceIntegrity": {"git": {"policies": [policy]}}}))
    };
    assert!(!policy("head", "*")[0].covers_history && policy("strict", "*")[0].covers_history);
    assert!(policy("none", "*").is_empty() && policy("head", "https://h.io/*").is_empty());
    assert!(!policy("head", "*")[0].lists("000000004AEE18F8"));
    let keys = demands(json!({"signatureKeys": [{"keyID": "4aee18f83afdeb23"}]}));
    assert!(keys[0].lists("5DE3E0509C47EA3CF04A42D34AEE18F83AFDEB23"));
}

#[test]
fn the_local_cluster_can_be_switched_off() {
    let tenancy = tenancy_with(&[("cluster.inClusterEnabled", "false")], &[shop(json!({}))]);
    assert!(matches!(admit_in(&tenancy, &app()), Err(Refusal::Destination { .. })));
}

#[test]
fn a_harmless_fault_is_reported_and_apps_carry_on() {
    let url = "https://me:secret@git.example.com/shop/cart";
    let admitted = admit(json!({"sourceRepos": ["*", url, url]}), &app()).unwrap();
    let [fault] = admitted.project().faults() else { panic!("{:?}", admitted.project().faults()) };
    assert_eq!(fault.code, "duplicate-source");
    assert!(!fault.message.contains("secret"), "{fault}");
}

#[test]
fn compiled_rbac_is_out_of_reach() {
    let admitted = admit(json!({}), &app()).unwrap();
    let binding = |name| admitted.permits(&ObjectKey::new(RBAC_GROUP, "RoleBinding", "shop", name));
    assert!(matches!(
        binding("bulkhead-project:argocd:bank:namespaced"),
        Err(Refusal::ReservedName(_))
    ));
    assert_eq!(binding("bulkhead-projector"), Ok(()));
}

#[test]
fn a_long_project_name_still_gives_a_service_account() {
    let names = ["a", "b"].map(|last| format!("{}{last}", "x".repeat(252)));
    let tenancy = tenancy_with(&[], &names.each_ref().map(|name| written(name, json!({}))));
    let [one, other] = names.map(|name| tenancy.project(&name).unwrap().identity());
    assert_ne!(one, other);
    assert!(one.user().rsplit(':').next().unwrap().len() <= 253);
}

#[test]
fn global_projects_add_their_lists_and_fail_closed() {
    let setting = "- projectName: base\n  labelSelector:\n    matchExpressions:\n    - {key: tier, operator: Exists}";
    let base =
        written("base", json!({"namespaceResourceBlacklist": [{"group": "", "kind": "Secret"}]}));
    let mut member = shop(json!({}));
    member.metadata.labels = labels(&[("tier", "gold")]);
    let projects = [member, written("other", json!({})), base];
    let allows = |setting: &str, projects: &[_]| {
        let tenancy = tenancy_with(&[("globalProjects", setting)], projects);
        [("shop", "Secret"), ("shop", "Pod"), ("other", "Secret")].map(|(project, kind)| {
            tenancy.project(project).unwrap().permits_kind(&GroupKind::new("", kind), "a", true)
        })
    };
    assert_eq!(allows(setting, &projects), [false, true, true]);
    assert_eq!(
        allows(&format!("\u{feff}{}", setting.replace('\n', "\r\n")), &projects),
        [false, true, true]
    );
    assert_eq!(allows(setting, &projects[..2]), [false, false, true]);
    assert_eq!(allows(&setting.replace("Exists", "Exits"), &projects), [false; 3]);
}

#[test]
fn an_unchanged_project_is_reused() {
    let settings = Settings::new("argocd", &[]);
    let mut project = shop(json!({}));
    let first = Tenancy::new(&settings, &[Arc::new(project.clone())], None);
    let is_reused = |project: &bulkhead_api::AppProject| {
        let next = Tenancy::new(&settings, &[Arc::new(project.clone())], Some(&first));
        Arc::ptr_eq(next.project("shop").unwrap(), first.project("shop").unwrap())
    };
    project.metadata.resource_version = "2".into();
    project.metadata.finalizers.push("held".into());
    assert!(is_reused(&project));
    project.metadata.annotations.insert(annotation::ALLOW_DEPENDANTS.into(), "*".into());
    assert!(!is_reused(&project));
}

#[test]
fn dependants_of_other_projects_need_consent() {
    let mut project = shop(json!({}));
    project.metadata.annotations.insert(annotation::ALLOW_DEPENDANTS.into(), "maps, team-*".into());
    let tenancy = tenancy_with(&[], &[project]);
    let allows = |other| tenancy.project("shop").unwrap().allows_dependants_from(other);
    assert_eq!(["shop", "maps", "team-a", "bank"].map(allows), [true, true, true, false]);
}

#[test]
fn orphans_that_do_not_count() {
    let changes = json!({
        "orphanedResources": {"ignore": [{"name": "cache-*"}]},
        "namespaceResourceBlacklist": [{"group": "", "kind": "Secret"}],
    });
    let admitted = admit(changes, &app()).unwrap();
    for (group, kind, name, expected) in [
        ("", "ServiceAccount", "default", true),
        ("", "ConfigMap", "cache-1", true),
        ("", "Secret", "key", true),
        ("", "ConfigMap", "settings", false),
        ("apps", "Deployment", "cache-1", false),
    ] {
        let key = ObjectKey::new(group, kind, "shop", name);
        assert_eq!(admitted.ignores_orphan(&key), expected, "{key}");
    }
}

#[test]
fn a_scoped_repository_opens_its_own_url_to_its_own_project_unless_denied() {
    let url = |path: &str| {
        bulkhead_policy::RepoUrl::parse(&format!("https://git.example.com/{path}")).unwrap()
    };
    let scoped = [("shop", "cart.git"), ("shop", "vault"), ("shop", "all/*"), ("bank", "ledger")];
    let scoped = scoped.map(|(project, path)| (project.to_owned(), url(path)));
    let rules = json!({"sourceRepos": ["https://other.example.com/*", "!git.example.com/vault"]});
    let (settings, projects) = (Settings::new("argocd", &[]), [Arc::new(shop(rules))]);
    let before = Tenancy::new(&settings, &projects, None);
    let after = Tenancy::with_repositories(&settings, &projects, &scoped, Some(&before));
    let permits =
        |tenancy: &Tenancy, path| tenancy.project("shop").unwrap().permits_repo(&url(path));
    assert!(permits(&after, "cart") && !permits(&before, "cart"));
    for path in ["cart/deeper", "vault", "all/a", "ledger"] {
        assert!(!permits(&after, path), "{path}");
    }
}
