//! Phases, waves, hooks and dependencies.

use anyhow::Result;
use bulkhead_sandbox::{AuditLog, Object, POD_OUTCOME, eventually};
use serde_json::{Value, json};

use crate::harness::{App, Site, audit, manual, merged, options};
use crate::manifests::*;

/// The names in Bulkhead's writes with this verb, in order.
fn written(site: &Site, log: &AuditLog, verb: &str) -> Result<Vec<String>> {
    Ok(site
        .writes(log)?
        .into_iter()
        .filter(|write| write.verb == verb)
        .map(|write| write.name)
        .collect())
}

/// Lets the Pods of a workload succeed.
pub async fn release(site: &Site, name: &str) -> Result<()> {
    eventually("a Pod to release", || async {
        let mut pods = site.admin.list("v1", "Pod", &site.name).await?;
        pods.retain(|pod| {
            pod["metadata"]["labels"]["app"] == name
                && pod["metadata"]["annotations"][POD_OUTCOME] != "succeed"
        });
        let pod = Object::new(
            "v1",
            "Pod",
            &site.name,
            pods.first()
                .and_then(|pod| pod["metadata"]["name"].as_str())
                .ok_or(anyhow::anyhow!("none"))?,
        );
        anyhow::Ok(
            site.admin
                .patch(&pod, &json!({"metadata": {"annotations": {POD_OUTCOME: "succeed"}}}))
                .await?,
        )
    })
    .await
    .map(drop)
}

#[tokio::test]
async fn each_phase_and_wave_waits_for_the_one_before_even_across_restarts() -> Result<()> {
    let (mut site, log) = (Site::start("phases").await?, audit()?);
    let helm = json!({"metadata": {"annotations": {"helm.sh/hook": "pre-install", "helm.sh/hook-weight": "-1"}}});
    let manifests = [
        hook("after", "PostSync", "succeed"),
        in_wave(config_map("late", "1"), 1),
        deployment("web", "never-ready"),
        hook("before", "PreSync", "hold"),
        merged(job("first", "succeed"), &helm),
        hook("rescue", "SyncFail", "succeed"),
        hook("never", "Skip", "succeed"),
    ];
    let revision = site.commit("shop", &manifests)?;
    let app = site.app("shop", json!({})).await?;
    app.says("completion of hook batch/Job phases/before").await?;
    // A finished hook is not run again even when its object is gone.
    site.admin.delete(&site.object(&manifests[4])).await?;
    site.launch().await?;
    app.refresh().await?;
    assert!(!site.has(&manifests[2]).await?);
    release(&site, "before").await?;
    app.says("healthy state of apps/Deployment phases/web").await?;
    site.launch().await?;
    app.refresh().await?;
    assert!(!site.has(&manifests[1]).await?);
    release(&site, "web").await?;
    assert_eq!(app.synced_at(&revision).await?["operationState"]["phase"], "Succeeded");
    assert_eq!(written(&site, &log, "patch")?, ["first", "before", "web", "late", "after"]);
    Ok(())
}

#[tokio::test]
async fn hooks_are_named_and_deleted_as_their_policies_say() -> Result<()> {
    let site = Site::start("policies").await?;
    let policy =
        |name, policy| annotated(hook(name, "PreSync", "succeed"), "hook-delete-policy", policy);
    let generated = merged(
        policy("generated", "HookFailed"),
        &json!({"metadata": {"name": null, "generateName": "generated-"}}),
    );
    let fleeting = merged(
        hook("fleeting", "PostSync", "succeed"),
        &json!({"spec": {"ttlSecondsAfterFinished": 0}}),
    );
    let (again, tidy) = (hook("again", "Sync", "succeed"), policy("tidy", "HookSucceeded"));
    site.commit(
        "shop",
        &[generated, again.clone(), tidy.clone(), fleeting.clone(), config_map("settings", "1")],
    )?;
    let app = site.app("shop", manual()).await?;
    let mut uids = Vec::new();
    for _ in 0..2 {
        assert_eq!(app.sync(json!({})).await?["phase"], "Succeeded");
        uids.push(site.live(&again).await?["metadata"]["uid"].take());
        site.admin.wait_until_gone(&site.object(&tidy)).await?;
        site.admin.wait_until_gone(&site.object(&fleeting)).await?;
    }
    assert_ne!(uids[0], uids[1]);
    let jobs = site.admin.list("batch/v1", "Job", &site.name).await?;
    assert_eq!(
        jobs.iter()
            .filter(|job| job["metadata"]["name"].as_str().unwrap().starts_with("generated-"))
            .count(),
        2
    );
    assert_eq!(app.refresh().await?["sync"]["status"], "Synced");
    Ok(())
}

#[tokio::test]
async fn a_failed_hook_stops_the_sync_and_runs_the_sync_fail_hook() -> Result<()> {
    let site = Site::start("failing").await?;
    let check = annotated(hook("check", "PreSync", "fail"), "hook-delete-policy", "HookFailed");
    let (rescue, settings) = (hook("rescue", "SyncFail", "succeed"), config_map("settings", "1"));
    site.commit("shop", &[check.clone(), rescue.clone(), settings.clone()])?;
    let state = site.app("shop", manual()).await?.sync(json!({})).await?;
    assert_eq!(state["phase"], "Failed");
    assert!(state["message"].as_str().unwrap().contains("Job failing/check"), "{state}");
    assert_eq!(site.live(&rescue).await?["status"]["succeeded"], 1);
    assert!(!site.has(&settings).await?);
    site.admin.wait_until_gone(&site.object(&check)).await
}

#[tokio::test]
async fn a_fix_replaces_a_sync_that_waits_on_the_fault() -> Result<()> {
    let site = Site::start("unstuck").await?;
    let late = in_wave(config_map("late", "1"), 1);
    site.commit("shop", &[deployment("web", "never-ready"), late.clone()])?;
    let app = site.app("shop", json!({})).await?;
    app.says("healthy state of").await?;
    site.roll_out(&app, &[deployment("web", "succeed"), late.clone()]).await?;
    assert!(site.has(&late).await?);

    site.commit("shop", &[hook("migrate", "PreSync", "hold"), config_map("late", "2")])?;
    app.refresh().await?;
    app.says("completion of hook").await?;
    site.roll_out(&app, &[hook("migrate", "PreSync", "succeed"), config_map("late", "3")]).await?;
    assert_eq!(site.live(&late).await?["data"]["key"], "3");
    Ok(())
}

#[tokio::test]
async fn a_commit_does_not_cut_short_a_hook_that_it_leaves_alone() -> Result<()> {
    let site = Site::start("patient").await?;
    let migrate = hook("migrate", "PreSync", "hold");
    site.commit("shop", &[migrate.clone(), config_map("settings", "1")])?;
    let app = site.app("shop", json!({})).await?;
    app.says("completion of hook").await?;
    let uid = site.live(&migrate).await?["metadata"]["uid"].take();
    let revision = site.commit("shop", &[migrate.clone(), config_map("settings", "2")])?;
    app.refresh().await?;
    assert!(site.live(&migrate).await?["metadata"]["deletionTimestamp"].is_null());
    release(&site, "migrate").await?;
    site.admin.wait_for(&site.object(&migrate), |live| live["metadata"]["uid"] != uid).await?;
    assert!(!site.has(&config_map("settings", "1")).await?);
    release(&site, "migrate").await?;
    app.synced_at(&revision).await.map(drop)
}

#[tokio::test]
async fn pruning_runs_backwards_and_can_wait_for_the_rest() -> Result<()> {
    let site = Site::start("backwards").await?;
    let old: Vec<Value> =
        (0..3).map(|wave| in_wave(config_map(&format!("wave-{wave}"), "1"), wave)).collect();
    let app = site.deploy("shop", &old, options(&["PruneLast=true"])).await?;
    let (log, revision) = (audit()?, site.commit("shop", &[deployment("web", "never-ready")])?);
    app.refresh().await?;
    app.says("healthy state of").await?;
    assert!(site.has(&old[2]).await?);
    release(&site, "web").await?;
    app.synced_at(&revision).await?;
    assert_eq!(written(&site, &log, "delete")?, ["wave-2", "wave-1", "wave-0"]);
    Ok(())
}

#[tokio::test]
async fn custom_resources_and_child_apps_hold_up_a_wave() -> Result<()> {
    let mut site = Site::prepare("waits").await?;
    let script = "return {status = obj.status and obj.status.done and 'Healthy' or 'Progressing', message = 'scripted'}";
    site.configure(json!({"resource.customizations.health.waits.example.com_Widget": script}))
        .await?;
    site.admin.apply_object(&widget_crd("waits")).await?;
    let with_status = |mut crd: Value| {
        crd["spec"]["versions"][0]["subresources"] = json!({"status": {}});
        crd
    };
    site.admin.apply_object(&with_status(widget_crd("waits-ready"))).await?;
    site.launch().await?;
    site.commit("child", &[deployment("web", "never-ready")])?;
    let (scripted, last) = (widget("waits", "one"), in_wave(config_map("last", "1"), 3));
    let conventional =
        in_wave(merged(widget("waits-ready", "two"), &json!({"spec": {"size": 2}})), -1);
    site.admin.apply_object(&in_namespace(widget("waits-ready", "two"), "waits")).await?;
    let ready = |status| json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
    site.admin.patch_status(&site.object(&conventional), &ready("Unknown")).await?;
    let child = in_wave(site.app_manifest("child", json!({})), 2);
    let revision =
        site.commit("shop", &[conventional.clone(), scripted.clone(), child, last.clone()])?;
    let app = site.app("shop", json!({})).await?;
    app.says("Widget waits/two").await?;
    site.admin.patch_status(&site.object(&conventional), &ready("True")).await?;
    app.says("Widget waits/one").await?;
    site.admin.patch(&site.object(&scripted), &json!({"status": {"done": true}})).await?;
    app.says("Application waits/child").await?;
    App { admin: site.admin, object: Object::application("waits", "child") }
        .status(|status| status["health"]["status"] == "Progressing")
        .await?;
    app.refresh().await?;
    assert!(!site.has(&last).await?);
    release(&site, "web").await?;
    app.synced_at(&revision).await.map(drop)
}

fn depending_on(apps: &str) -> Value {
    json!({"metadata": {"annotations": {"bulkhead.dev/depends-on": apps}}})
}

#[tokio::test]
async fn an_app_syncs_once_its_dependencies_are_healthy() -> Result<()> {
    let site = Site::start("depends").await?;
    site.project("platform", json!({})).await?;
    let front = config_map("front", "1");
    site.commit("front", std::slice::from_ref(&front))?;
    let app = site.app("front", depending_on("store")).await?;
    let missing = app.condition("SyncHeldWarning", "depends/store").await?;
    site.deploy(
        "store",
        &[deployment("store", "never-ready")],
        json!({"spec": {"project": "platform"}}),
    )
    .await?;
    app.refresh().await?;
    assert_eq!(app.condition("SyncHeldWarning", "").await?, missing);
    site.project(
        "platform",
        json!({"metadata": {"annotations": {"bulkhead.dev/allow-dependants": "depends"}}}),
    )
    .await?;
    app.condition("SyncHeldWarning", "to be Synced and Healthy").await?;
    assert!(!site.has(&front).await?);
    release(&site, "store").await?;
    assert!(app.healthy().await?["conditions"].is_null());
    Ok(())
}

#[tokio::test]
async fn a_cycle_of_dependencies_is_reported() -> Result<()> {
    let site = Site::start("circle").await?;
    let mut apps = Vec::new();
    for (name, next) in [("a", "b"), ("b", "c"), ("c", "circle/a")] {
        site.commit(name, &[config_map(name, "1")])?;
        apps.push(site.app(name, depending_on(next)).await?);
    }
    apps[0].condition("DependencyError", "circle/a → circle/b → circle/c → circle/a").await?;
    apps[2].annotate("bulkhead.dev/depends-on", Value::Null).await?;
    apps[0].healthy().await.map(drop)
}

#[tokio::test]
async fn a_fix_replaces_a_post_sync_hook_that_never_ends() -> Result<()> {
    let site = Site::start("smoke").await?;
    let manifests = |value| [hook("smoke", "PostSync", "hold"), config_map("settings", value)];
    site.commit("shop", &manifests("broken"))?;
    let app = site.app("shop", json!({})).await?;
    app.says("completion of hook").await?;
    site.commit("shop", &manifests("fixed"))?;
    app.refresh().await?;
    site.admin
        .wait_for(&site.object(&manifests("")[1]), |live| live["data"]["key"] == "fixed")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_hook_may_delete_what_cannot_be_changed() -> Result<()> {
    let site = Site::start("clears").await?;
    let frozen = |value| merged(config_map("frozen", value), &json!({"immutable": true}));
    let app = site.deploy("shop", &[frozen("1")], json!({})).await?;
    let revision = site.commit("shop", &[frozen("2"), hook("clear", "PreSync", "hold")])?;
    app.refresh().await?;
    app.says("completion of hook").await?;
    site.admin.delete(&site.object(&frozen("1"))).await?;
    release(&site, "clear").await?;
    app.synced_at(&revision).await.map(drop)
}

#[tokio::test]
async fn a_wave_waits_for_a_child_whose_spec_it_changed() -> Result<()> {
    let site = Site::start("nested").await?;
    site.commit("child", &[config_map("first", "1")])?;
    site.commit("second", &[deployment("web", "never-ready")])?;
    let manifests = |path| {
        [
            site.app_manifest("child", json!({"spec": {"source": {"path": path}}})),
            in_wave(config_map("last", path), 1),
        ]
    };
    let app = site.deploy("shop", &manifests("child"), json!({})).await?;
    let revision = site.commit("shop", &manifests("second"))?;
    app.refresh().await?;
    app.says("Application nested/child").await?;
    release(&site, "web").await?;
    app.synced_at(&revision).await.map(drop)
}
