//! Automatic and manual syncs, status and Events.

use anyhow::Result;
use bulkhead_sandbox::{Object, eventually};
use serde_json::{Value, json};

use crate::harness::{Site, audit, manual, merged, options};
use crate::manifests::*;

#[tokio::test]
async fn deploys_updates_heals_and_prunes() -> Result<()> {
    let site = Site::start("cycle").await?;
    let (web, old) = (deployment("web", "succeed"), config_map("old", "1"));
    let app = site.deploy("shop", &[web.clone(), old.clone()], json!({})).await?;
    let status = app.healthy().await?;
    assert_eq!(status["summary"]["images"], json!(["example.com/main:1"]));
    assert_eq!(
        (&status["sourceType"], &status["history"][0]["id"]),
        (&json!("Directory"), &json!(0))
    );
    let id = &site.live(&web).await?["metadata"]["annotations"]["argocd.argoproj.io/tracking-id"];
    assert_eq!(id, "cycle_shop:apps/Deployment:cycle/web");

    let new = config_map("new", "2");
    let status = site.roll_out(&app, &[web, new.clone()]).await?;
    assert!(!site.has(&old).await?);
    assert_eq!(status["history"].as_array().unwrap().len(), 2);

    let object = site.object(&new);
    let is_healed = |live: &Value| {
        live["data"]["key"] == "2"
            && live["metadata"]["labels"]["bulkhead.dev/installation"].is_string()
    };
    for edit in [
        json!({"data": {"key": "edited"}}),
        json!({"data": null}),
        json!({"metadata": {"labels": null}}),
    ] {
        site.admin.patch(&object, &edit).await?;
        site.admin.wait_for(&object, is_healed).await?;
    }
    site.admin.delete(&object).await?;
    site.admin.wait_for(&object, is_healed).await?;
    eventually("an Event about the sync", || async {
        let events = site.admin.list("v1", "Event", &site.name).await?;
        anyhow::ensure!(events.iter().any(|event| event["reason"] == "OperationCompleted"
            && event["involvedObject"]["name"] == "shop"));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn without_self_heal_and_prune_drift_and_leftovers_stay() -> Result<()> {
    let site = Site::start("gentle").await?;
    let (kept, left) = (config_map("kept", "1"), config_map("left", "1"));
    let policy =
        json!({"spec": {"syncPolicy": {"automated": {"prune": false, "selfHeal": false}}}});
    let app = site.deploy("shop", &[kept.clone(), left.clone()], policy).await?;
    site.admin.patch(&site.object(&kept), &json!({"data": {"key": "edited"}})).await?;
    app.status(|status| status["sync"]["status"] == "OutOfSync").await?;
    site.commit("elsewhere", &[])?;
    app.refresh().await?;
    assert_eq!(site.live(&kept).await?["data"]["key"], "edited");

    site.commit("shop", &[config_map("kept", "2")])?;
    let status = app.refresh().await?;
    assert_eq!(site.live(&kept).await?["data"]["key"], "2");
    assert_eq!(
        (&status["sync"]["status"], &status["resources"][1]["requiresPruning"]),
        (&json!("OutOfSync"), &json!(true))
    );
    assert!(site.has(&left).await?);
    Ok(())
}

#[tokio::test]
async fn an_empty_folder_prunes_only_with_allow_empty() -> Result<()> {
    let site = Site::start("empty").await?;
    let only = config_map("only", "1");
    let app = site.deploy("shop", std::slice::from_ref(&only), json!({})).await?;
    site.commit("shop", &[])?;
    app.refresh().await?;
    app.condition("SyncError", "allowEmpty").await?;
    assert!(site.has(&only).await?);
    app.patch(json!({"spec": {"syncPolicy": {"automated": {"allowEmpty": true}}}})).await?;
    site.admin.wait_until_gone(&site.object(&only)).await
}

#[tokio::test]
async fn a_manual_app_waits_to_be_asked() -> Result<()> {
    let site = Site::start("manual").await?;
    let settings = config_map("settings", "1");
    let revision = site.commit("shop", std::slice::from_ref(&settings))?;
    let app = site.app("shop", manual()).await?;
    let status = app.refresh().await?;
    assert_eq!(
        (&status["sync"]["status"], &status["health"]["status"]),
        (&json!("OutOfSync"), &json!("Missing"))
    );
    assert!(!site.has(&settings).await?);
    let state = app.sync(json!({})).await?;
    assert_eq!(
        (&state["phase"], &state["syncResult"]["revision"]),
        (&json!("Succeeded"), &json!(revision))
    );
    app.synced_at(&revision).await.map(drop)
}

#[tokio::test]
async fn polling_finds_a_commit() -> Result<()> {
    let site = Site::start("polling").await?;
    let app = site.deploy("shop", &[config_map("settings", "1")], json!({})).await?;
    site.configure(json!({"timeout.reconciliation": "1s", "timeout.reconciliation.jitter": "0"}))
        .await?;
    app.synced_at(&site.commit("shop", &[config_map("settings", "2")])?).await.map(drop)
}

#[tokio::test]
async fn a_commit_costs_other_apps_no_write_and_a_restart_costs_none() -> Result<()> {
    let mut site = Site::start("frugal").await?;
    let bystander = site.deploy("other", &[config_map("other", "1")], json!({})).await?;
    let app = site.deploy("shop", &[config_map("a", "1"), config_map("b", "1")], json!({})).await?;
    let before = bystander.get().await?;
    let log = audit()?;
    site.roll_out(&app, &[config_map("a", "2"), config_map("b", "1")]).await?;
    assert_eq!(bystander.get().await?, before);
    site.launch().await?;
    assert_eq!(app.refresh().await?["sync"]["status"], "Synced");
    assert_eq!(site.writes(&log)?.iter().map(|write| &*write.name).collect::<Vec<_>>(), ["a"]);
    Ok(())
}

#[tokio::test]
async fn creates_the_namespace_and_keeps_its_metadata_current() -> Result<()> {
    let site = Site::start("founder").await?;
    site.allow_foundations().await?;
    let labels = |labels: Value| json!({"spec": {"syncPolicy": {"managedNamespaceMetadata": {"labels": labels}}}});
    let changes = merged(
        options(&["CreateNamespace=true"]),
        &json!({"spec": {"destination": {"namespace": "founder-new"}}}),
    );
    let app = site
        .deploy("shop", &[config_map("settings", "1")], merged(changes, &labels(json!({"a": "1"}))))
        .await?;
    let namespace = Object::namespace("founder-new");
    assert_eq!(site.admin.get(&namespace).await?["metadata"]["labels"]["a"], "1");
    app.patch(labels(json!({"a": null, "b": "2"}))).await?;
    let updated =
        site.admin.wait_for(&namespace, |live| live["metadata"]["labels"]["b"] == "2").await?;
    assert!(updated["metadata"]["labels"]["a"].is_null());
    app.delete().await?;
    assert!(site.admin.get(&namespace).await?["metadata"]["deletionTimestamp"].is_null());
    Ok(())
}

#[tokio::test]
async fn a_namespace_a_large_crd_and_its_object_go_in_one_sync() -> Result<()> {
    let site = Site::start("together").await?;
    site.allow_foundations().await?;
    let mut crd = widget_crd("together");
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] =
        "x".repeat(300 * 1024).into();
    let object = in_namespace(widget("together", "one"), "together-new");
    let app =
        site.deploy("shop", &[object.clone(), crd, namespace("together-new")], json!({})).await?;
    assert_eq!(site.live(&object).await?["spec"]["size"], 1);
    let status = app.healthy().await?;
    assert!(status["operationState"]["retryCount"].is_null(), "{status}");
    assert_eq!(status["history"].as_array().unwrap().len(), 1);
    Ok(())
}

#[tokio::test]
async fn skip_reconcile_leaves_the_app_alone() -> Result<()> {
    let site = Site::start("skipped").await?;
    site.commit("shop", &[config_map("settings", "1")])?;
    let skipped = site
        .app(
            "shop",
            json!({"metadata": {"annotations": {"argocd.argoproj.io/skip-reconcile": "true"}}}),
        )
        .await?;
    site.deploy("later", &[config_map("later", "1")], json!({})).await?;
    assert!(skipped.get().await?["status"].is_null());
    skipped.annotate("argocd.argoproj.io/skip-reconcile", Value::Null).await?;
    skipped.healthy().await.map(drop)
}

#[tokio::test]
async fn warns_of_orphans_and_leaves_out_excluded_kinds() -> Result<()> {
    let mut site = Site::prepare("orphans").await?;
    site.configure(json!({"resource.exclusions": "- apiGroups: ['']\n  kinds: [Secret]\n"}))
        .await?;
    let orphans = json!({"warn": true, "ignore": [{"kind": "ConfigMap", "name": "known-*"}]});
    site.project("orphans", json!({"spec": {"orphanedResources": orphans}})).await?;
    site.launch().await?;
    for name in ["stray", "known-one"] {
        site.admin.apply_object(&in_namespace(config_map(name, "1"), "orphans")).await?;
    }
    let key = secret("key", json!({"a": "b"}));
    let app = site.deploy("shop", &[config_map("own", "1"), key.clone()], json!({})).await?;
    app.condition(
        "OrphanedResourceWarning",
        "has 1 orphaned resources, such as ConfigMap orphans/stray",
    )
    .await?;
    app.condition("ExcludedResourceWarning", "Secret").await?;
    assert!(!site.has(&key).await?);
    Ok(())
}

#[tokio::test]
async fn a_restart_after_an_unrelated_commit_does_not_undo_drift() -> Result<()> {
    let mut site = Site::start("calm").await?;
    let settings = config_map("settings", "1");
    let policy = json!({"spec": {"syncPolicy": {"automated": {"selfHeal": false}}}});
    let app = site.deploy("shop", std::slice::from_ref(&settings), policy).await?;
    site.admin.patch(&site.object(&settings), &json!({"data": {"key": "edited"}})).await?;
    app.status(|status| status["sync"]["status"] == "OutOfSync").await?;
    site.commit("elsewhere", &[])?;
    site.launch().await?;
    app.refresh().await?;
    assert_eq!(site.live(&settings).await?["data"]["key"], "edited");
    // The edit took the key from Bulkhead, and a commit still removes it.
    site.roll_out(&app, &[merged(settings.clone(), &json!({"data": {"key": null, "new": "1"}}))])
        .await?;
    assert_eq!(site.live(&settings).await?["data"], json!({"new": "1"}));
    Ok(())
}

#[tokio::test]
async fn a_skipped_manifest_keeps_its_object() -> Result<()> {
    let site = Site::start("parked").await?;
    let (parked, base) = (config_map("parked", "1"), config_map("base", "1"));
    let app = site.deploy("shop", &[parked.clone(), base.clone()], json!({})).await?;
    site.roll_out(&app, &[annotated(config_map("parked", "2"), "hook", "Skip"), base]).await?;
    assert_eq!(site.live(&parked).await?["data"]["key"], "1");
    Ok(())
}
