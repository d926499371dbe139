//! Objects that several apps have a claim to.

use anyhow::Result;
use serde_json::{Value, json};

use crate::harness::{Site, manual, merged};
use crate::manifests::*;

fn owner(live: &Value) -> &str {
    live["metadata"]["annotations"]["argocd.argoproj.io/tracking-id"]
        .as_str()
        .unwrap()
        .split(':')
        .next()
        .unwrap()
}

#[tokio::test]
async fn the_first_owner_keeps_an_object() -> Result<()> {
    let site = Site::start("first").await?;
    let contested = config_map("contested", "first");
    let first = site.deploy("one", std::slice::from_ref(&contested), json!({})).await?;
    let before = site.live(&contested).await?;
    site.commit("two", &[config_map("contested", "second"), config_map("beside", "1")])?;
    let second = site.app("two", json!({})).await?;
    second.condition("SharedResourceWarning", "first/one").await?;
    assert_eq!(second.says("first/one").await?["phase"], "Failed");
    assert!(!site.has(&config_map("beside", "1")).await?);
    second.delete().await?;
    assert_eq!(site.live(&contested).await?, before);
    assert_eq!(first.refresh().await?["sync"]["status"], "Synced");
    Ok(())
}

#[tokio::test]
async fn of_apps_that_race_for_an_object_one_wins() -> Result<()> {
    let mut site = Site::prepare("race").await?;
    let mut apps = Vec::new();
    for name in ["a", "b", "c", "d"] {
        site.commit(name, &[config_map("prize", name)])?;
        apps.push(site.app(name, json!({})).await?);
    }
    let log = crate::harness::audit()?;
    site.launch().await?;
    let mut winners = 0;
    for app in &apps {
        winners += usize::from(app.finished().await?["phase"] == "Succeeded");
    }
    let live = site.live(&config_map("prize", "")).await?;
    assert_eq!(owner(&live), format!("race_{}", live["data"]["key"].as_str().unwrap()));
    assert_eq!((winners, site.writes(&log)?.len()), (1, 1));
    Ok(())
}

#[tokio::test]
async fn an_object_moves_between_apps_of_a_project_and_keeps_its_uid() -> Result<()> {
    let site = Site::start("moves").await?;
    let (moved, a, b) = (config_map("moved", "1"), config_map("a", "1"), config_map("b", "1"));
    let one = site.deploy("one", &[a.clone(), moved.clone()], json!({})).await?;
    let two = site.deploy("two", std::slice::from_ref(&b), json!({})).await?;
    let uid = site.live(&moved).await?["metadata"]["uid"].take();
    // Either app may be the first to see the commit.
    for (in_one, in_two, expected) in [
        (vec![a.clone()], vec![b.clone(), moved.clone()], "moves_two"),
        (vec![a, moved.clone()], vec![b], "moves_one"),
    ] {
        site.commit("one", &in_one)?;
        let revision = site.commit("two", &in_two)?;
        one.refresh().await?;
        one.synced_at(&revision).await?;
        two.synced_at(&revision).await?;
        let live = site.live(&moved).await?;
        assert_eq!((owner(&live), &live["metadata"]["uid"]), (expected, &uid));
    }
    Ok(())
}

#[tokio::test]
async fn an_object_does_not_pass_to_another_project_while_its_owner_has_it() -> Result<()> {
    let site = Site::start("foreign").await?;
    site.project("other", json!({})).await?;
    let (left, base) = (config_map("left", "1"), config_map("base", "1"));
    site.commit("one", &[left.clone(), base.clone()])?;
    let one = site.app("one", manual()).await?;
    one.sync(json!({})).await?;
    site.commit("one", &[base])?;
    let revision = site.commit("two", &[config_map("left", "2")])?;
    let two = site.app("two", json!({"spec": {"project": "other"}})).await?;
    two.condition("SharedResourceWarning", "another project").await?;
    assert_eq!(site.live(&left).await?["data"]["key"], "1");
    one.sync(json!({"prune": true})).await?;
    two.synced_at(&revision).await.map(drop)
}

#[tokio::test]
async fn a_shared_namespace_and_crd_stay_until_the_last_app_lets_go() -> Result<()> {
    let site = Site::start("commons").await?;
    site.allow_foundations().await?;
    let common = [namespace("commons-both"), widget_crd("commons")];
    let one = site.deploy("one", &common, json!({})).await?;
    let two = site.deploy("two", &common, json!({})).await?;
    site.commit(
        "three",
        &[merged(common[0].clone(), &json!({"metadata": {"labels": {"differs": "yes"}}}))],
    )?;
    let three = site.app("three", json!({})).await?;
    three.condition("SharedResourceWarning", "alike").await?;
    three.delete().await?;
    one.delete().await?;
    for manifest in &common {
        let live = site.live(manifest).await?;
        assert!(owner(&live) == "commons_two" && live["metadata"]["deletionTimestamp"].is_null());
    }
    two.healthy().await?;
    two.delete().await?;
    assert!(!site.has(&common[0]).await? && !site.has(&common[1]).await?);
    Ok(())
}

#[tokio::test]
async fn a_namespace_or_crd_that_another_app_uses_is_never_deleted() -> Result<()> {
    let site = Site::start("used").await?;
    site.allow_foundations().await?;
    let foundations =
        |name: &str| [namespace(&format!("used-{name}")), widget_crd(&format!("used-{name}"))];
    let all = [foundations("pruned"), foundations("cascaded")].concat();
    let base = site.deploy("base", &all, json!({})).await?;
    let uses = ["used-pruned", "used-cascaded"].map(|name| in_namespace(widget(name, "one"), name));
    site.deploy("user", &uses, json!({})).await?;
    let status = site.roll_out(&base, &foundations("cascaded")).await?;
    assert!(status["operationState"].to_string().contains("left in place"), "{status}");
    base.delete().await?;
    for manifest in all.iter().chain(&uses) {
        assert!(site.live(manifest).await?["metadata"]["deletionTimestamp"].is_null());
    }
    Ok(())
}

#[tokio::test]
async fn a_move_waits_for_an_app_that_the_commit_breaks_or_has_a_parent_make() -> Result<()> {
    let site = Site::start("splits").await?;
    let (moved, a, b) = (config_map("moved", "1"), config_map("a", "1"), config_map("b", "1"));
    let one = site.deploy("one", &[a.clone(), moved.clone()], json!({})).await?;
    let two = site.deploy("two", std::slice::from_ref(&b), json!({})).await?;
    let parent = site.deploy("parent", &[config_map("parent", "1")], json!({})).await?;
    let uid = site.live(&moved).await?["metadata"]["uid"].take();

    site.repo.write("two/all.yaml", format!("{moved}\n---\nkind: ConfigMap\napiVersion: [\n"))?;
    site.commit("one", &[a])?;
    one.refresh().await?;
    one.says("until splits/two renders").await?;
    site.roll_out(&two, &[b.clone(), moved.clone()]).await?;
    one.healthy().await?;

    site.repo.write("three/all.yaml", moved.to_string())?.write("two/all.yaml", b.to_string())?;
    site.roll_out(&parent, &[site.app_manifest("three", json!({}))]).await?;
    let live =
        site.admin.wait_for(&site.object(&moved), |live| owner(live) == "splits_three").await?;
    assert_eq!(live["metadata"]["uid"], uid);
    Ok(())
}

#[tokio::test]
async fn a_namespace_is_not_pruned_ahead_of_an_approval_inside_it() -> Result<()> {
    let site = Site::start("approval").await?;
    site.allow_foundations().await?;
    let asked = annotated(config_map("asked", "1"), "sync-options", "Prune=confirm,PruneLast=true");
    let (home, base) = (namespace("approval-home"), config_map("base", "1"));
    let app = site
        .deploy(
            "shop",
            &[home.clone(), in_namespace(asked, "approval-home"), base.clone()],
            json!({}),
        )
        .await?;
    site.commit("shop", &[base])?;
    app.refresh().await?;
    app.says("confirmation").await?;
    assert!(site.live(&home).await?["metadata"]["deletionTimestamp"].is_null());
    Ok(())
}
