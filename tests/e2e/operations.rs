//! Syncs that someone asks for, and what stops or repeats a sync.

use anyhow::Result;
use bulkhead_sandbox::Object;
use serde_json::{Value, json};

use crate::harness::{App, Site, audit, manual, options};
use crate::manifests::*;

#[tokio::test]
async fn a_dry_run_writes_nothing_and_a_selective_sync_only_its_objects() -> Result<()> {
    let (site, log) = (Site::start("partial").await?, audit()?);
    site.commit(
        "shop",
        &[config_map("a", "1"), config_map("b", "1"), hook("check", "PreSync", "succeed")],
    )?;
    let app = site.app("shop", manual()).await?;
    let state = app.sync(json!({"dryRun": true})).await?;
    assert_eq!(
        (&state["phase"], state["syncResult"]["resources"].as_array().unwrap().len()),
        (&json!("Succeeded"), 3)
    );
    assert_eq!(site.writes(&log)?, []);
    app.sync(json!({"resources": [{"kind": "ConfigMap", "name": "b"}]})).await?;
    app.sync(json!({"syncStrategy": {"apply": {}}, "syncOptions": ["ApplyOutOfSyncOnly=true"]}))
        .await?;
    assert_eq!(site.writes(&log)?.iter().map(|write| &*write.name).collect::<Vec<_>>(), ["b", "a"]);
    let status = app.refresh().await?;
    assert_eq!(status["history"].as_array().unwrap().len(), 1);
    assert_eq!(status["operationState"]["syncResult"]["resources"].as_array().unwrap().len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_rollback_holds_while_paused_even_under_a_parent() -> Result<()> {
    let site = Site::start("rollback").await?;
    let settings = config_map("settings", "1");
    let first = site.commit("child", std::slice::from_ref(&settings))?;
    let declared =
        |note| site.app_manifest("child", json!({"metadata": {"annotations": {"note": note}}}));
    let parent = site.deploy("parent", &[declared("1")], json!({})).await?;
    let child = App { admin: site.admin, object: Object::application("rollback", "child") };
    child.healthy().await?;
    let history = site.roll_out(&child, &[config_map("settings", "2")]).await?["history"].take();

    child.annotate("bulkhead.dev/paused", "true").await?;
    let state = child.sync(json!({"revision": first, "source": history[0]["source"]})).await?;
    assert_eq!(state["syncResult"]["revision"], first);
    site.roll_out(&parent, &[declared("2")]).await?;
    assert_eq!(child.refresh().await?["sync"]["status"], "OutOfSync");
    assert_eq!(site.live(&settings).await?["data"]["key"], "1");

    child.annotate("bulkhead.dev/paused", Value::Null).await?;
    site.admin.wait_for(&site.object(&settings), |live| live["data"]["key"] == "2").await.map(drop)
}

#[tokio::test]
async fn a_failed_sync_is_retried_up_to_its_limit() -> Result<()> {
    let (site, log) = (Site::start("retries").await?, audit()?);
    site.commit("shop", &[hook("check", "PreSync", "fail"), config_map("settings", "1")])?;
    let app = site
        .app(
            "shop",
            json!({"spec": {"syncPolicy": {"retry": {"limit": 1, "backoff": {"duration": "1s"}}}}}),
        )
        .await?;
    app.condition("SyncError", "retried 1 times").await?;
    app.refresh().await?;
    assert_eq!(site.writes(&log)?.iter().filter(|write| write.verb == "patch").count(), 2);
    Ok(())
}

#[tokio::test]
async fn a_sync_ends_when_terminated_or_out_of_time() -> Result<()> {
    let site = Site::start("stopped").await?;
    let slow = hook("slow", "PreSync", "hold");
    site.commit("shop", &[slow.clone(), config_map("settings", "1")])?;
    let app = site.app("shop", json!({})).await?;
    app.says("completion of hook").await?;
    app.patch(json!({"status": {"operationState": {"phase": "Terminating"}}})).await?;
    assert_eq!(app.finished().await?["message"], "Operation terminated");
    site.admin.wait_until_gone(&site.object(&slow)).await?;
    assert_eq!(app.refresh().await?["operationState"]["phase"], "Failed");

    site.configure(json!({"controller.sync.timeout.seconds": "2"})).await?;
    let state = app.sync(json!({})).await?;
    assert!(
        state["message"].as_str().unwrap().contains("controller.sync.timeout.seconds"),
        "{state}"
    );
    Ok(())
}

#[tokio::test]
async fn prune_options_keep_an_object_or_ask_first() -> Result<()> {
    let site = Site::start("guards").await?;
    let guarded = |name, option| annotated(config_map(name, "1"), "sync-options", option);
    let kept = annotated(guarded("kept", "Prune=false"), "compare-options", "IgnoreExtraneous");
    let (asked, base) = (guarded("asked", "Prune=confirm"), config_map("base", "1"));
    let web =
        annotated(deployment("web", "succeed"), "sync-options", "PrunePropagationPolicy=orphan");
    let app =
        site.deploy("shop", &[kept.clone(), asked.clone(), web, base.clone()], json!({})).await?;
    app.healthy().await?;
    let revision = site.commit("shop", &[base])?;
    app.refresh().await?;
    app.says("confirmation of ConfigMap guards/asked").await?;
    assert!(site.has(&asked).await?);
    app.annotate("argocd.argoproj.io/deletion-approved", jiff::Timestamp::now().to_string())
        .await?;
    app.synced_at(&revision).await?;
    assert!(site.has(&kept).await? && !site.has(&asked).await?);
    assert_eq!(site.admin.list("apps/v1", "ReplicaSet", &site.name).await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_kind_that_arrives_during_the_sync_needs_skip_dry_run() -> Result<()> {
    let site = Site::start("arrives").await?;
    let revision = site.commit(
        "shop",
        &[deployment("operator", "never-ready"), in_wave(widget("arrives", "one"), 1)],
    )?;
    let app = site.app("shop", json!({})).await?;
    app.condition("SyncError", "does not serve").await?;
    app.patch(options(&["SkipDryRunOnMissingResource=true"])).await?;
    app.says("healthy state of").await?;
    site.admin.apply_object(&widget_crd("arrives")).await?;
    crate::ordering::release(&site, "operator").await?;
    app.synced_at(&revision).await.map(drop)
}

#[tokio::test]
async fn a_blocked_sync_starts_when_its_window_opens() -> Result<()> {
    let mut site = Site::prepare("windows").await?;
    // The window began within the last minute, and ends a few seconds from now.
    let now = jiff::Timestamp::now().in_tz("UTC")?;
    let closed = |seconds: i32| {
        let window = json!({"kind": "deny", "schedule": format!("{} {} * * *", now.minute(), now.hour()), "duration": format!("{seconds}s"), "applications": ["*"]});
        json!({"spec": {"syncWindows": [window]}})
    };
    site.project("windows", closed(3600)).await?;
    site.launch().await?;
    site.commit("asked", &[config_map("asked", "1")])?;
    site.commit("auto", &[config_map("auto", "1")])?;
    let (auto, asked) = (site.app("auto", json!({})).await?, site.app("asked", manual()).await?);
    asked.patch(json!({"operation": {"sync": {}}})).await?;
    auto.condition("SyncHeldWarning", "window").await?;
    assert_eq!(asked.says("window").await?["phase"], "Running");
    assert!(
        !site.has(&config_map("auto", "1")).await? && !site.has(&config_map("asked", "1")).await?
    );

    let passed =
        jiff::Timestamp::now().as_second() - now.timestamp().as_second() + i64::from(now.second());
    site.project("windows", closed(i32::try_from(passed)? + 3)).await?;
    auto.healthy().await?;
    assert_eq!(asked.finished().await?["phase"], "Succeeded");
    Ok(())
}

#[tokio::test]
async fn a_forged_start_does_not_overrun_a_window() -> Result<()> {
    let mut site = Site::prepare("overrun").await?;
    let now = jiff::Timestamp::now().in_tz("UTC")?;
    let schedule = format!("{} {} * * *", now.minute(), now.hour());
    let window = json!({"kind": "deny", "schedule": schedule, "duration": "1h", "applications": ["*"], "syncOverrun": true});
    site.project("overrun", json!({"spec": {"syncWindows": [window]}})).await?;
    site.launch().await?;
    let settings = config_map("settings", "1");
    let revision = site.commit("shop", std::slice::from_ref(&settings))?;
    let app = site.app("shop", manual()).await?;
    app.patch(json!({"operation": {"sync": {}}})).await?;
    app.says("window").await?;
    let result = json!({"revision": revision, "source": app.get().await?["spec"]["source"]});
    let earlier = now.timestamp() - jiff::SignedDuration::from_hours(2);
    app.patch(json!({"status": {"operationState": {"startedAt": earlier, "syncResult": result}}}))
        .await?;
    app.refresh().await?;
    assert!(!site.has(&settings).await?);
    Ok(())
}

#[tokio::test]
async fn neither_a_dry_run_nor_an_unrelated_commit_runs_a_hook_again() -> Result<()> {
    let mut site = Site::start("once").await?;
    let policy = json!({"syncOptions": ["CreateNamespace=true"], "managedNamespaceMetadata": {"labels": {"a": "1"}}, "retry": {"limit": 0}});
    site.allow_foundations().await?;
    let manifests =
        |outcome, value| [hook("migrate", "PreSync", outcome), config_map("settings", value)];
    let app = site
        .deploy("shop", &manifests("succeed", "1"), json!({"spec": {"syncPolicy": policy}}))
        .await?;
    let log = audit()?;
    app.sync(json!({"dryRun": true})).await?;
    app.refresh().await?;
    assert_eq!(site.writes(&log)?, []);

    site.commit("shop", &manifests("fail", "2"))?;
    app.refresh().await?;
    app.condition("SyncError", "migrate").await?;
    let log = audit()?;
    site.commit("elsewhere", &[])?;
    app.refresh().await?;
    site.launch().await?;
    app.refresh().await?;
    assert_eq!(site.writes(&log)?, []);
    Ok(())
}
