//! What a tenant cannot do, and under whose name it is done.

use anyhow::Result;
use bulkhead_sandbox::{Fault, GitServer, Object};
use serde_json::{Value, json};

use crate::harness::{Site, audit, manual};
use crate::manifests::*;

#[tokio::test]
async fn no_managed_object_is_touched_under_the_controllers_name() -> Result<()> {
    let (site, log) = (Site::start("audited").await?, audit()?);
    let app = site
        .deploy(
            "shop",
            &[
                deployment("web", "succeed"),
                config_map("old", "1"),
                hook("check", "PreSync", "succeed"),
            ],
            json!({}),
        )
        .await?;
    site.roll_out(&app, &[deployment("web", "hold")]).await?;
    app.delete().await?;
    let requests = log.by(&site.control)?;
    let about_managed = requests
        .iter()
        .filter(|entry| ["deployments", "configmaps", "jobs"].contains(&&*entry.resource));
    let direct: Vec<_> =
        about_managed.filter(|entry| entry.is_write() || entry.verb == "get").collect();
    assert!(
        ["patch", "delete", "get"]
            .iter()
            .all(|verb| direct.iter().any(|entry| entry.verb == *verb))
    );
    for entry in direct {
        assert!(
            entry
                .impersonated
                .as_ref()
                .is_some_and(|user| user.starts_with("system:serviceaccount:cd-audited:")),
            "{entry:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_denied_object_stops_the_whole_sync_until_the_project_allows_it() -> Result<()> {
    let mut site = Site::prepare("denied").await?;
    site.project(
        "denied",
        json!({"spec": {"namespaceResourceBlacklist": [{"group": "", "kind": "Secret"}]}}),
    )
    .await?;
    site.launch().await?;
    let (first, old) = (config_map("first", "1"), config_map("old", "1"));
    let app = site.deploy("shop", std::slice::from_ref(&old), json!({})).await?;
    let revision = site.commit("shop", &[first.clone(), in_wave(secret("key", json!({})), 5)])?;
    app.refresh().await?;
    let message = app.condition("InvalidSpecError", "namespaceResourceBlacklist").await?;
    assert!(message.contains("shop/all.yaml:4"), "{message}");
    assert_eq!(app.finished().await?["phase"], "Failed");
    assert!(!site.has(&first).await? && site.has(&old).await?);
    site.project("denied", json!({})).await?;
    app.synced_at(&revision).await.map(drop)
}

#[tokio::test]
async fn an_operation_is_no_way_around_the_project() -> Result<()> {
    let site = Site::start("forged").await?;
    let foreign = GitServer::shared().repo("forged-foreign")?;
    let smuggled = config_map("smuggled", "1");
    foreign.write("shop/all.yaml", smuggled.to_string())?.commit("first")?;
    site.commit("shop", &[config_map("own", "1")])?;
    let app = site.app("shop", manual()).await?;
    for (sync, rule) in [
        (json!({"source": {"repoURL": foreign.url(), "path": "shop"}}), "sourceRepos"),
        (json!({"manifests": [smuggled.to_string()]}), "operation.sync.manifests is refused"),
    ] {
        let state = app.sync(sync).await?;
        assert_eq!(state["phase"], "Error");
        assert!(state["message"].as_str().unwrap().contains(rule), "{state}");
    }
    assert!(!site.has(&smuggled).await?);
    assert_eq!(foreign.requests(), 0);
    Ok(())
}

#[tokio::test]
async fn a_forged_status_or_tracking_id_deletes_nothing() -> Result<()> {
    let site = Site::start("claims").await?;
    let app = site.deploy("shop", &[config_map("own", "1")], json!({})).await?;
    let outside = in_namespace(config_map("outside", "1"), &site.control);
    let labels = json!({"metadata": {"labels": {"bulkhead.dev/installation": site.control}}});
    let outside = annotated(
        crate::harness::merged(outside, &labels),
        "tracking-id",
        "claims_shop:/ConfigMap:cd-claims/outside",
    );
    let copy = annotated(
        in_namespace(config_map("copy", "1"), "claims"),
        "tracking-id",
        "claims_shop:/ConfigMap:claims/own",
    );
    let mut entries = Vec::new();
    for victim in [&outside, &copy] {
        let Object { namespace, name, .. } = Object::of(&site.admin.apply_object(victim).await?);
        entries.push(
            json!({"version": "v1", "kind": "ConfigMap", "namespace": namespace, "name": name}),
        );
    }
    app.patch(json!({"status": {"resources": entries}})).await?;
    assert_eq!(app.refresh().await?["resources"].as_array().unwrap().len(), 1);
    app.delete().await?;
    assert!(site.has(&outside).await? && site.has(&copy).await?);
    Ok(())
}

#[tokio::test]
async fn a_role_cannot_grant_what_the_project_denies() -> Result<()> {
    let mut site = Site::prepare("grants").await?;
    site.project(
        "grants",
        json!({"spec": {"namespaceResourceBlacklist": [{"group": "", "kind": "ResourceQuota"}]}}),
    )
    .await?;
    site.launch().await?;
    let rbac = |kind, fields| {
        Object::new("rbac.authorization.k8s.io/v1", kind, "grants", "wide").with(fields)
    };
    let role = |resource| {
        rbac(
            "Role",
            json!({"rules": [{"apiGroups": [""], "resources": [resource], "verbs": ["*"]}]}),
        )
    };
    let binding = rbac(
        "RoleBinding",
        json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "wide"},
            "subjects": [{"kind": "ServiceAccount", "name": "default"}],
        }),
    );
    site.commit("shop", &[role("resourcequotas")])?;
    let app = site.app("shop", json!({})).await?;
    app.condition("SyncError", "ResourceQuota").await?;
    // A harmless manifest must not vouch for a live Role that is wider.
    site.admin.apply_object(&role("resourcequotas")).await?;
    site.commit("shop", &[binding.clone(), in_wave(role("configmaps"), 1)])?;
    app.refresh().await?;
    app.condition("SyncError", "RoleBinding").await?;
    assert!(!site.has(&binding).await?);
    site.admin.delete(&site.object(&role("configmaps"))).await?;
    site.roll_out(&app, &[binding, role("configmaps")]).await.map(drop)
}

#[tokio::test]
async fn a_named_service_account_is_the_limit() -> Result<()> {
    let mut site = Site::prepare("account").await?;
    let account = json!({"server": "https://kubernetes.default.svc", "namespace": "account", "defaultServiceAccount": "deployer"});
    site.project("account", json!({"spec": {"destinationServiceAccounts": [account]}})).await?;
    site.launch().await?;
    site.commit("shop", &[config_map("settings", "1")])?;
    let app = site.app("shop", json!({})).await?;
    app.says("system:serviceaccount:account:deployer").await?;
    let binding = Object::new("rbac.authorization.k8s.io/v1", "RoleBinding", "account", "deployer").with(json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": "deployer"}],
    }));
    site.admin.apply_object(&binding).await?;
    app.healthy().await.map(drop)
}

#[tokio::test]
async fn only_apps_of_listed_namespaces_are_taken_and_a_dropped_one_keeps_its_objects() -> Result<()>
{
    let site = Site::start("taken").await?;
    site.admin.apply_object(&namespace("taken-not")).await?;
    let mut stranger = site.app_manifest("shop", json!({}));
    stranger["metadata"]["namespace"] = "taken-not".into();
    let stranger = site.admin.create(&stranger).await?;
    let settings = config_map("settings", "1");
    let app = site.deploy("shop", std::slice::from_ref(&settings), json!({})).await?;
    assert_eq!(site.admin.get(&Object::of(&stranger)).await?, stranger);

    let missing = site
        .app("missing", json!({"spec": {"project": "absent"}}))
        .await?
        .condition("InvalidSpecError", "")
        .await?;
    let closed = site
        .app("closed", json!({"spec": {"project": "default"}}))
        .await?
        .condition("InvalidSpecError", "")
        .await?;
    assert_eq!(missing.replace("absent", "default"), closed);

    site.project("taken", json!({"spec": {"sourceNamespaces": Value::Null}})).await?;
    app.condition("InvalidSpecError", "sourceNamespaces").await?;
    app.delete().await?;
    assert!(site.has(&settings).await?);
    Ok(())
}

#[tokio::test]
async fn stalled_repositories_hold_up_no_other_app() -> Result<()> {
    let mut site = Site::prepare("stalled").await?;
    let slow = GitServer::shared().repo("stalled-slow")?;
    slow.set_fault(Some(Fault::Stall));
    site.project("slow", json!({"spec": {"sourceRepos": [slow.url()]}})).await?;
    site.launch().await?;
    let mut stuck = Vec::new();
    for number in 0..70 {
        stuck.push(
            site.app(
                &format!("slow-{number}"),
                json!({"spec": {"project": "slow", "source": {"repoURL": slow.url()}}}),
            )
            .await?,
        );
    }
    site.deploy("shop", &[config_map("settings", "1")], json!({})).await?;
    assert!(slow.requests() > 0);
    for app in stuck {
        app.patch(json!({"metadata": {"finalizers": null}})).await?;
        app.delete().await?;
    }
    Ok(())
}
