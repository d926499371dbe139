//! Deleting an Application.

use anyhow::Result;
use bulkhead_sandbox::Object;
use serde_json::json;

use crate::harness::{Site, audit};
use crate::manifests::*;
use crate::ordering::release;

#[tokio::test]
async fn hooks_run_around_a_cascade_that_goes_backwards() -> Result<()> {
    let mut site = Site::start("farewell").await?;
    let kept = annotated(config_map("kept", "1"), "sync-options", "Delete=false");
    let after =
        annotated(hook("after", "PostDelete", "succeed"), "hook-delete-policy", "HookSucceeded");
    let manifests = [
        config_map("early", "1"),
        in_wave(config_map("late", "1"), 1),
        kept.clone(),
        hook("before", "PreDelete", "hold"),
        after,
    ];
    let app = site.deploy("shop", &manifests, json!({})).await?;
    let log = audit()?;
    site.admin.delete(&app.object).await?;
    site.admin.wait_for(&site.object(&manifests[3]), |_| true).await?;
    site.launch().await?;
    app.condition("DeletionHeldWarning", "farewell/before").await?;
    assert!(site.has(&manifests[1]).await?);
    release(&site, "before").await?;
    site.admin.wait_until_gone(&app.object).await?;
    let mut writes: Vec<String> =
        site.writes(&log)?.iter().map(|write| format!("{} {}", write.verb, write.name)).collect();
    writes.retain(|write| write != "delete before");
    assert_eq!(
        writes,
        ["patch before", "delete late", "delete early", "patch after", "delete after"]
    );
    assert!(site.has(&kept).await?);
    Ok(())
}

#[tokio::test]
async fn a_failed_pre_delete_hook_keeps_the_objects_until_a_commit_fixes_it() -> Result<()> {
    let site = Site::start("lingering").await?;
    let settings = config_map("settings", "1");
    let app = site
        .deploy("shop", &[settings.clone(), hook("before", "PreDelete", "fail")], json!({}))
        .await?;
    site.admin.delete(&app.object).await?;
    app.condition("DeletionError", "lingering/before").await?;
    assert!(site.has(&settings).await?);
    site.commit("shop", &[settings.clone(), hook("before", "PreDelete", "succeed")])?;
    app.annotate("argocd.argoproj.io/refresh", "normal").await?;
    site.admin.wait_until_gone(&app.object).await?;
    assert!(!site.has(&settings).await?);
    Ok(())
}

#[tokio::test]
async fn objects_stay_without_the_finalizer_or_an_approval() -> Result<()> {
    let site = Site::start("staying").await?;
    let loose = config_map("loose", "1");
    site.deploy("loose", std::slice::from_ref(&loose), json!({"metadata": {"finalizers": null}}))
        .await?
        .delete()
        .await?;
    let (asked, beside) = (
        annotated(config_map("asked", "1"), "sync-options", "Delete=confirm"),
        config_map("beside", "1"),
    );
    let app = site.deploy("shop", &[asked.clone(), beside.clone()], json!({})).await?;
    site.admin.delete(&app.object).await?;
    app.condition("DeletionHeldWarning", "deletion-approved").await?;
    assert!(site.has(&beside).await?);
    app.annotate("argocd.argoproj.io/deletion-approved", jiff::Timestamp::now().to_string())
        .await?;
    site.admin.wait_until_gone(&app.object).await?;
    assert!(site.has(&loose).await? && !site.has(&asked).await?);
    Ok(())
}

#[tokio::test]
async fn a_cascade_needs_neither_the_repository_nor_the_status() -> Result<()> {
    let mut site = Site::start("amnesia").await?;
    let settings = config_map("settings", "1");
    let app = site.deploy("shop", std::slice::from_ref(&settings), json!({})).await?;
    site.kill();
    site.repo.set_fault(Some(bulkhead_sandbox::Fault::Stall));
    app.patch(json!({"status": null})).await?;
    site.admin.delete(&app.object).await?;
    site.launch().await?;
    site.admin.wait_until_gone(&app.object).await?;
    assert!(!site.has(&settings).await?);
    Ok(())
}

#[tokio::test]
async fn a_tenants_namespace_can_be_deleted_with_its_apps_in_it() -> Result<()> {
    let site = Site::start("evicted").await?;
    site.deploy(
        "shop",
        &[config_map("settings", "1"), hook("after", "PostDelete", "succeed")],
        json!({}),
    )
    .await?;
    site.admin.delete(&Object::namespace("evicted")).await?;
    site.admin.wait_until_gone(&Object::application("evicted", "shop")).await
}
