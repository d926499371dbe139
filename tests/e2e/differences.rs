//! What counts as a difference, and how each is written.

use anyhow::Result;
use bulkhead_sandbox::Object;
use serde_json::{Value, json};

use crate::harness::{Site, audit, merged, options};
use crate::manifests::*;

#[tokio::test]
async fn a_key_that_leaves_string_data_leaves_the_secret() -> Result<()> {
    let site = Site::start("keys").await?;
    let app = site.deploy("shop", &[secret("key", json!({"a": "1", "b": "2"}))], json!({})).await?;
    let fewer = secret("key", json!({"a": "1"}));
    site.roll_out(&app, std::slice::from_ref(&fewer)).await?;
    assert_eq!(site.live(&fewer).await?["data"], json!({"a": "MQ=="}));
    site.admin.patch(&site.object(&fewer), &json!({"data": {"a": "Mg=="}})).await?;
    site.admin.wait_for(&site.object(&fewer), |live| live["data"]["a"] == "MQ==").await.map(drop)
}

#[tokio::test]
async fn what_the_server_rewrites_is_applied_once() -> Result<()> {
    let mut site = Site::prepare("rewritten").await?;
    let roles = json!([{"group": "rbac.authorization.k8s.io", "kind": "*"}]);
    site.project("rewritten", json!({"spec": {"clusterResourceWhitelist": roles}})).await?;
    site.launch().await?;
    let containers = json!([{"name": "main", "image": "a", "resources": {"limits": {"cpu": "1000m", "memory": 1_073_741_824}}, "env": [{"name": "A", "value": ""}]}]);
    let claim = json!({"metadata": {"name": "data", "creationTimestamp": null}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1024Mi"}}}});
    let set =
        json!({"kind": "StatefulSet", "spec": {"replicas": 0, "volumeClaimTemplates": [claim]}});
    let selector = json!({"matchLabels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}});
    let role = json!({"aggregationRule": {"clusterRoleSelectors": [selector]}, "rules": []});
    let manifests = [
        merged(with_containers(deployment("store", "succeed"), containers), &set),
        Object::new("rbac.authorization.k8s.io/v1", "ClusterRole", "", "rewritten").with(role),
        Object::new("v1", "Service", "", "store")
            .with(json!({"spec": {"type": "NodePort", "ports": [{"port": 80}]}})),
    ];
    let log = audit()?;
    let app = site.deploy("shop", &manifests, json!({})).await?;
    site.admin.wait_for(&site.object(&manifests[1]), |live| live["rules"][0].is_object()).await?;
    app.refresh().await?;
    site.launch().await?;
    assert_eq!(app.refresh().await?["sync"]["status"], "Synced");
    assert_eq!(site.writes(&log)?.len(), manifests.len());
    Ok(())
}

#[tokio::test]
async fn an_ignored_image_stays_while_a_new_variable_arrives() -> Result<()> {
    let site = Site::start("respect").await?;
    let web = |env: Value| {
        with_containers(
            deployment("web", "succeed"),
            json!([{"name": "side", "image": "side:1"}, {"name": "main", "image": "main:1", "env": env}]),
        )
    };
    let rule = json!({"group": "apps", "kind": "Deployment", "jqPathExpressions": [".spec.template.spec.containers[] | select(.name == \"main\") | .image"]});
    let changes = merged(
        options(&["RespectIgnoreDifferences=true"]),
        &json!({"spec": {"ignoreDifferences": [rule]}}),
    );
    let app = site.deploy("shop", &[web(json!([]))], changes).await?;
    let mut containers =
        site.live(&web(json!([]))).await?["spec"]["template"]["spec"]["containers"].take();
    containers[1]["image"] = "main:2".into();
    site.admin
        .patch(&site.object(&web(json!([]))), &with_containers(json!({}), containers))
        .await?;
    assert_eq!(app.refresh().await?["sync"]["status"], "Synced");

    let env = json!([{"name": "NEW", "value": "1"}]);
    site.roll_out(&app, &[web(env.clone())]).await?;
    let main = &site.live(&web(json!([]))).await?["spec"]["template"]["spec"]["containers"][1];
    assert_eq!((&main["image"], &main["env"]), (&json!("main:2"), &env));
    Ok(())
}

#[tokio::test]
async fn fields_are_ignored_by_pointer_and_by_manager() -> Result<()> {
    let mut site = Site::prepare("ignored").await?;
    site.configure(json!({"resource.customizations.ignoreDifferences.ConfigMap": "managedFieldsManagers: [sandbox]"})).await?;
    site.launch().await?;
    let (web, settings) = (deployment("web", "succeed"), config_map("settings", "1"));
    let rule = json!({"group": "apps", "kind": "Deployment", "jsonPointers": ["/spec/replicas"]});
    let app = site
        .deploy(
            "shop",
            &[web.clone(), settings.clone()],
            json!({"spec": {"ignoreDifferences": [rule]}}),
        )
        .await?;
    let log = audit()?;
    site.admin.patch(&site.object(&web), &json!({"spec": {"replicas": 2}})).await?;
    site.admin.apply_object(&in_namespace(config_map("settings", "theirs"), "ignored")).await?;
    app.status(|status| status["resources"].is_array()).await?;
    app.refresh().await?;
    assert_eq!(app.refresh().await?["sync"]["status"], "Synced");
    assert_eq!(site.writes(&log)?, []);
    app.patch(json!({"spec": {"ignoreDifferences": null}})).await?;
    site.admin.wait_for(&site.object(&web), |live| live["spec"]["replicas"] == 1).await?;
    assert_eq!(site.live(&settings).await?["data"]["key"], "theirs");
    Ok(())
}

#[tokio::test]
async fn what_server_side_apply_refuses_still_syncs_with_a_warning() -> Result<()> {
    let mut site = Site::start("unfit").await?;
    let web = |values: &[&str]| {
        let env: Vec<Value> =
            values.iter().map(|value| json!({"name": "SAME", "value": value})).collect();
        with_containers(
            deployment("web", "succeed"),
            json!([{"name": "main", "image": "a", "env": env}]),
        )
    };
    let odd = annotated(
        merged(config_map("odd", "1"), &json!({"unknown": 1})),
        "sync-options",
        "Validate=false",
    );
    let app = site.deploy("shop", &[web(&["1", "2"]), odd.clone()], json!({})).await?;
    app.condition("ManifestWarning", "Deployment").await?;
    app.condition("ManifestWarning", "ConfigMap").await?;
    let log = audit()?;
    site.launch().await?;
    assert_eq!(app.refresh().await?["sync"]["status"], "Synced");
    assert_eq!(site.writes(&log)?, []);
    for values in [&["1", "3"][..], &["4"], &["5", "6"]] {
        site.roll_out(&app, &[web(values), odd.clone()]).await?;
        let env = "/spec/template/spec/containers/0/env";
        assert_eq!(site.live(&web(values)).await?.pointer(env), web(values).pointer(env));
    }
    Ok(())
}

#[tokio::test]
async fn replace_drops_others_fields_and_force_makes_a_new_object() -> Result<()> {
    let site = Site::start("forced").await?;
    let replaced = |value| annotated(config_map("replaced", value), "sync-options", "Replace=true");
    let frozen = |value| {
        annotated(
            merged(config_map("frozen", value), &json!({"immutable": true})),
            "sync-options",
            "Force=true",
        )
    };
    let app = site.deploy("shop", &[replaced("1"), frozen("1")], json!({})).await?;
    site.admin.patch(&site.object(&replaced("1")), &json!({"data": {"theirs": "1"}})).await?;
    let uid = site.live(&frozen("1")).await?["metadata"]["uid"].take();
    site.roll_out(&app, &[replaced("2"), frozen("2")]).await?;
    assert_eq!(site.live(&replaced("2")).await?["data"], json!({"key": "2"}));
    let new = site.live(&frozen("2")).await?;
    assert!(new["data"]["key"] == "2" && new["metadata"]["uid"] != uid);

    // An object is not deleted for a manifest that could not take its place.
    site.commit(
        "shop",
        &[replaced("2"), merged(frozen("3"), &json!({"data": {"not a key": "1"}}))],
    )?;
    app.refresh().await?;
    app.condition("SyncError", "not a key").await?;
    assert_eq!(site.live(&frozen("2")).await?, new);
    Ok(())
}

#[tokio::test]
async fn replace_with_force_runs_a_job_again_at_each_sync_and_only_then() -> Result<()> {
    let mut site = Site::start("rerun").await?;
    let task = annotated(job("task", "succeed"), "sync-options", "Replace=true,Force=true");
    let app = site.deploy("shop", std::slice::from_ref(&task), json!({})).await?;
    let first = site.live(&task).await?["metadata"]["uid"].take();
    site.launch().await?;
    app.refresh().await?;
    assert_eq!(site.live(&task).await?["metadata"]["uid"], first);
    assert_eq!(app.sync(json!({})).await?["phase"], "Succeeded");
    assert_ne!(site.live(&task).await?["metadata"]["uid"], first);
    Ok(())
}

#[tokio::test]
async fn a_renamed_service_takes_over_its_node_port() -> Result<()> {
    let site = Site::start("renamed").await?;
    let service = |name| {
        Object::new("v1", "Service", "", name)
            .with(json!({"spec": {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30011}]}}))
    };
    let app = site.deploy("shop", &[service("old")], json!({})).await?;
    site.roll_out(&app, &[service("new")]).await?;
    assert!(!site.has(&service("old")).await?);
    Ok(())
}

#[tokio::test]
async fn each_tracking_method_marks_and_prunes() -> Result<()> {
    let site = Site::start("marks").await?;
    let kept = config_map("kept", "1");
    let app = site.deploy("shop", std::slice::from_ref(&kept), json!({})).await?;
    for (method, has_label, has_annotation) in
        [("annotation+label", true, true), ("label", true, false), ("annotation", false, true)]
    {
        site.configure(
            json!({"application.resourceTrackingMethod": method, "installationID": "east"}),
        )
        .await?;
        let is_marked = |live: &Value| {
            let (labels, annotations) =
                (&live["metadata"]["labels"], &live["metadata"]["annotations"]);
            (labels["app.kubernetes.io/instance"] == "marks_shop") == has_label
                && annotations["argocd.argoproj.io/tracking-id"].is_string() == has_annotation
                && annotations["argocd.argoproj.io/installation-id"] == "east"
        };
        site.admin.wait_for(&site.object(&kept), is_marked).await?;
        let passing = config_map("passing", "1");
        site.roll_out(&app, &[kept.clone(), passing.clone()]).await?;
        site.roll_out(&app, std::slice::from_ref(&kept)).await?;
        assert!(!site.has(&passing).await?);
    }
    Ok(())
}

#[tokio::test]
async fn a_field_that_an_earlier_manager_also_set_leaves_with_its_manifest() -> Result<()> {
    let site = Site::start("adopted").await?;
    let both = merged(config_map("settings", "1"), &json!({"data": {"old": "1"}}));
    site.admin
        .create(&in_namespace(merged(both.clone(), &json!({"data": {"theirs": "1"}})), "adopted"))
        .await?;
    let app = site.deploy("shop", std::slice::from_ref(&both), json!({})).await?;
    site.roll_out(&app, &[config_map("settings", "1")]).await?;
    assert_eq!(site.live(&both).await?["data"], json!({"key": "1", "theirs": "1"}));
    Ok(())
}

#[tokio::test]
async fn a_strategy_can_change_and_a_rollouts_selector_stays() -> Result<()> {
    let site = Site::start("unions").await?;
    let spec = json!({"spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}});
    let (web, service) =
        (deployment("web", "succeed"), Object::new("v1", "Service", "", "web").with(spec));
    let app = site.deploy("shop", &[web.clone(), service.clone()], json!({})).await?;
    let selector = json!({"app": "web", "rollouts-pod-template-hash": "abc"});
    site.admin.patch(&site.object(&service), &json!({"spec": {"selector": selector}})).await?;
    let recreated = merged(web, &json!({"spec": {"strategy": {"type": "Recreate"}}}));
    let moved = merged(service, &json!({"spec": {"ports": [{"port": 81}]}}));
    site.roll_out(&app, &[recreated.clone(), moved.clone()]).await?;
    assert_eq!(site.live(&recreated).await?["spec"]["strategy"], json!({"type": "Recreate"}));
    assert_eq!(site.live(&moved).await?["spec"]["selector"], selector);
    Ok(())
}
