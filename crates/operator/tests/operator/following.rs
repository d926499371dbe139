//! Compiled RBAC follows namespaces, kinds and edits, and otherwise costs nothing.

use anyhow::{Result, ensure};
use bulkhead_sandbox::{ControlPlane, Object, eventually};
use serde_json::{Value, json};

use crate::installation::{Installation, RBAC, destinations, patch};

fn config_map(namespace: &str) -> Value {
    patch("", "configmaps", namespace, "settings")
}

#[tokio::test]
async fn follows_namespaces_kinds_and_edits() -> Result<()> {
    let site = Installation::new("follow").await?;
    site.namespaces(&["follow-a"]).await?;
    let mut spec = json!({
        "destinations": destinations(&["follow-*"]),
        "clusterResourceWhitelist": [{"group": "", "kind": "Namespace"}],
    });
    site.project("shop", spec.clone()).await?;
    let _operator = site.start().await?;
    site.expect("shop", true, config_map("follow-a")).await?;

    let identity = site.admin.impersonating(&site.identity("shop"));
    identity.create(&Object::namespace("follow-b").with(json!({}))).await?;
    site.expect("shop", true, config_map("follow-b")).await?;
    site.expect("shop", true, patch("", "namespaces", "follow-b", "follow-b")).await?;
    site.expect("shop", false, patch("", "namespaces", "default", "default")).await?;

    site.admin.apply(WIDGETS).await?;
    site.expect("shop", true, patch("follow.example.com", "widgets", "follow-a", "w")).await?;

    spec["destinations"] = destinations(&["follow-*", "!follow-a"]);
    spec["namespaceResourceBlacklist"] = json!([{"group": "*", "kind": "Widget"}]);
    spec["clusterResourceWhitelist"] = json!([]);
    site.project("shop", spec.clone()).await?;
    site.expect("shop", false, config_map("follow-a")).await?;
    site.expect("shop", false, patch("follow.example.com", "widgets", "follow-b", "w")).await?;
    site.expect("shop", false, patch("", "namespaces", "follow-b", "follow-b")).await?;
    site.expect("shop", true, config_map("follow-b")).await?;
    site.admin.wait_until_gone(&site.compiled("ClusterRole", "", "shop:cluster")).await?;

    spec["namespaceResourceBlacklist"] = json!([{"group": "", "kind": "Secret["}]);
    site.project("shop", spec).await?;
    site.expect("shop", false, config_map("follow-b")).await
}

const WIDGETS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.follow.example.com}
spec:
  group: follow.example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
";

#[tokio::test]
async fn follows_global_projects() -> Result<()> {
    let site = Installation::new("global").await?;
    site.namespaces(&["global-a"]).await?;
    site.project("shop", json!({"destinations": destinations(&["global-a"])})).await?;
    let denial = json!([{"group": "", "kind": "ConfigMap"}]);
    site.project("base", json!({"namespaceResourceBlacklist": denial})).await?;
    let _operator = site.start().await?;
    site.expect("shop", true, config_map("global-a")).await?;

    let data = json!({"data": {"globalProjects": "- projectName: base"}});
    site.admin.apply_object(&Object::config_map(site.name, "argocd-cm").with(data)).await?;
    site.expect("shop", false, config_map("global-a")).await?;
    site.expect("shop", true, patch("", "secrets", "global-a", "key")).await
}

#[tokio::test]
async fn undoes_tampering_and_what_changed_while_it_was_down() -> Result<()> {
    let site = Installation::new("tamper").await?;
    site.namespaces(&["tamper-a", "tamper-b"]).await?;
    let kinds = json!([{"group": "", "kind": "ConfigMap"}]);
    let spec = |list| json!({"destinations": list, "namespaceResourceWhitelist": kinds});
    site.project("shop", spec(destinations(&["tamper-*"]))).await?;
    let operator = site.start().await?;
    let role = site.compiled("ClusterRole", "", "shop:namespaced");
    let binding = site.compiled("RoleBinding", "tamper-a", "shop:namespaced");

    let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    site.admin.patch(&role, &json!({"rules": everything})).await?;
    site.admin.wait_for(&role, |it| it["rules"][0]["resources"] == json!(["configmaps"])).await?;
    site.admin.patch(&binding, &json!({"subjects": [{"kind": "User", "name": "eve"}]})).await?;
    site.admin
        .wait_for(&binding, |it| it["subjects"][0]["name"] == "bulkhead-project-shop")
        .await?;
    site.admin.delete(&binding).await?;
    site.admin.wait_for(&binding, |_| true).await?;

    drop(operator);
    site.project("shop", spec(destinations(&["tamper-a"]))).await?;
    site.admin.delete(&binding).await?;
    let role_ref = json!({"apiGroup": RBAC, "kind": "ClusterRole", "name": "view"});
    site.admin.apply_object(&binding.with(json!({"roleRef": role_ref}))).await?;
    let _operator = site.start().await?;
    assert_eq!(site.admin.get(&binding).await?["roleRef"]["name"], json!(role.name));
    let dropped = site.compiled("RoleBinding", "tamper-b", "shop:namespaced");
    assert_eq!(site.admin.find(&dropped).await?, None);
    Ok(())
}

#[tokio::test]
async fn writes_each_object_once_and_nothing_after_a_restart() -> Result<()> {
    let site = Installation::new("quiet").await?;
    site.namespaces(&["quiet-a"]).await?;
    let kinds = json!([{"group": "", "kind": "ConfigMap"}]);
    let spec =
        json!({"destinations": destinations(&["quiet-a"]), "namespaceResourceWhitelist": kinds});
    site.project("default", json!({})).await?;
    let audit = ControlPlane::shared().audit().from_now()?;

    // Each new project marks a point by which anything spurious would have been written.
    let mut expected = vec!["appprojects default".to_owned()];
    for round in [["one", "two"], ["three", "four"]] {
        let _operator = site.start().await?;
        for name in round {
            let project = site.project(name, spec.clone()).await?;
            site.admin.wait_for(&project, |it| it["metadata"]["finalizers"].is_array()).await?;
            site.expect(name, true, config_map("quiet-a")).await?;
            let role = format!("bulkhead-project:quiet:{name}:namespaced");
            expected.extend(["clusterroles", "rolebindings"].map(|kind| format!("{kind} {role}")));
            expected.push(format!("appprojects {name}"));
        }
    }
    expected.sort();
    let mut writes = eventually("the audit log", || async {
        let entries = audit.by(site.name)?.into_iter().filter(|entry| entry.is_write());
        let writes: Vec<_> = entries.map(|it| format!("{} {}", it.resource, it.name)).collect();
        ensure!(writes.len() >= expected.len(), "{writes:?}");
        Ok(writes)
    })
    .await?;
    writes.sort();
    assert_eq!(writes, expected);
    let mut entries = audit.by(site.name)?.into_iter();
    assert_eq!(entries.find(|entry| entry.verb == "get" && !entry.resource.is_empty()), None);
    Ok(())
}
