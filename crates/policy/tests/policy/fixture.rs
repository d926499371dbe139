//! Projects, apps and a catalog for the tests.

use std::sync::Arc;

use bulkhead_api::names::LOCAL_SERVER;
use bulkhead_api::{
    AppProject, Application, Catalog, GroupKind, KindInfo, ObjectKey, Settings, StringMap,
};
use bulkhead_policy::rbac::RBAC_GROUP;
use bulkhead_policy::{
    Admitted, ClusterRef, ContentContext, Project, Refusal, RepoUrl, Tenancy, role_rules,
};
use serde_json::{Value, json};

pub const REPO: &str = "https://git.example.com/shop/cart.git";

pub fn written(name: &str, spec: Value) -> AppProject {
    let metadata = json!({"name": name, "namespace": "argocd"});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

/// `application.namespaces` is `*` unless `settings` says otherwise.
pub fn tenancy_with(settings: &[(&str, &str)], projects: &[AppProject]) -> Tenancy {
    let settings = [&[("application.namespaces", "*")], settings].concat();
    let projects: Vec<_> = projects.iter().cloned().map(Arc::new).collect();
    Tenancy::new(&Settings::new("argocd", &settings), &projects, None)
}

/// The project `shop` with exactly this spec.
pub fn project(spec: Value) -> Arc<Project> {
    tenancy_with(&[], &[written("shop", spec)]).project("shop").unwrap().clone()
}

/// The project `shop`, which admits [`app`] unless `changes` replaces the fields that do.
pub fn shop(changes: Value) -> AppProject {
    let mut spec = json!({
        "sourceNamespaces": ["shop-apps"],
        "sourceRepos": ["*"],
        "destinations": [{"server": LOCAL_SERVER, "namespace": "shop*"}],
    });
    spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    written("shop", spec)
}

/// The app `shop-apps/cart`, which deploys to the namespace `shop`.
pub fn app() -> Application {
    serde_json::from_value(json!({
        "metadata": {"namespace": "shop-apps", "name": "cart"},
        "spec": {
            "project": "shop",
            "source": {"repoURL": REPO},
            "destination": {"server": LOCAL_SERVER, "namespace": "shop"},
        },
    }))
    .unwrap()
}

pub fn admit_in(tenancy: &Tenancy, app: &Application) -> Result<Admitted, Refusal> {
    tenancy.admit(app, &StringMap::new(), &[ClusterRef::local()])
}

pub fn admit(changes: Value, app: &Application) -> Result<Admitted, Refusal> {
    admit_in(&tenancy_with(&[], &[shop(changes)]), app)
}

pub fn catalog() -> Catalog {
    let kinds = [
        ("", "ConfigMap", "configmaps", true),
        ("", "Namespace", "namespaces", false),
        ("", "Node", "nodes", false),
        ("", "Pod", "pods", true),
        ("", "ResourceQuota", "resourcequotas", true),
        ("apps", "Deployment", "deployments", true),
        ("networking.k8s.io", "NetworkPolicy", "networkpolicies", true),
        (RBAC_GROUP, "ClusterRole", "clusterroles", false),
        (RBAC_GROUP, "ClusterRoleBinding", "clusterrolebindings", false),
        (RBAC_GROUP, "Role", "roles", true),
        (RBAC_GROUP, "RoleBinding", "rolebindings", true),
    ];
    let kinds = kinds.map(|(group, kind, plural, namespaced)| {
        let verbs = ["get", "list", "watch", "create", "update", "patch", "delete"];
        let info = KindInfo {
            plural: plural.into(),
            namespaced,
            versions: vec!["v1".into()],
            verbs: verbs.map(String::from).into(),
            subresources: (kind == "Deployment").then(|| "scale".into()).into_iter().collect(),
        };
        (GroupKind::new(group, kind), info)
    });
    Catalog { kinds: kinds.into(), ..Catalog::default() }
}

pub fn local(namespace: &str) -> Value {
    json!({"server": LOCAL_SERVER, "namespace": namespace})
}

pub fn remote(name: &str) -> ClusterRef {
    let server = format!("https://{name}.example.com");
    ClusterRef { server, name: name.into(), ..ClusterRef::default() }
}

pub fn permits_repo(patterns: &[&str], url: &str) -> bool {
    let project = project(json!({"sourceRepos": patterns}));
    assert_eq!(project.blocking_fault(), None);
    RepoUrl::parse(url).is_ok_and(|url| project.permits_repo(&url))
}

/// Asks about one manifest of `app`. The only role in the cluster is `cluster-admin`.
pub fn check(
    tenancy: &Tenancy,
    app: &Application,
    key: &ObjectKey,
    manifest: Value,
) -> Result<(), Refusal> {
    let admin = json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]});
    let role = |key: &ObjectKey| role_rules(&admin).filter(|_| key.name == "cluster-admin");
    let context = ContentContext { tenancy, catalog: &catalog(), role: &role };
    admit_in(tenancy, app).unwrap().permits_content(key, &manifest, &context)
}

/// Asks about a Role of [`app`] with one rule.
pub fn check_rule(project: &AppProject, rule: Value) -> Result<(), Refusal> {
    let tenancy = tenancy_with(&[], std::slice::from_ref(project));
    let key = ObjectKey::new(RBAC_GROUP, "Role", "shop", "worker");
    check(&tenancy, &app(), &key, json!({"rules": [rule]}))
}

pub fn rule(group: &str, resource: &str, verb: &str) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "verbs": [verb]})
}
