//! The `default` project, the finalizer and Events.

use anyhow::{Context, Result};
use bulkhead_api::names::LOCAL_SERVER;
use bulkhead_sandbox::{Object, eventually};
use serde_json::json;

use crate::installation::{Installation, destinations, patch};

#[tokio::test]
async fn creates_the_default_project_closed_to_tenants() -> Result<()> {
    let site = Installation::new("fresh").await?;
    let _operator = site.start().await?;
    let project = Object::project(site.name, "default");
    let first = site.admin.get(&project).await?;
    assert!(first["spec"]["sourceNamespaces"].is_null());
    site.admin.get(&site.compiled("ClusterRoleBinding", "", "default:cluster")).await?;

    site.admin.delete(&project).await?;
    site.admin.wait_for(&project, |it| it["metadata"]["uid"] != first["metadata"]["uid"]).await?;
    site.expect("default", true, patch("", "nodes", "", "worker")).await
}

#[tokio::test]
async fn keeps_a_project_until_its_last_app_is_gone() -> Result<()> {
    let site = Installation::new("held").await?;
    site.namespaces(&["held-shop", "held-bank"]).await?;
    let settings = json!({"data": {"application.namespaces": "held-*"}});
    let params = Object::config_map(site.name, "argocd-cmd-params-cm");
    site.admin.apply_object(&params.with(settings)).await?;
    let spec = |namespace| json!({"sourceNamespaces": [namespace], "destinations": destinations(&[namespace])});
    let shop = site.project("shop", spec("held-shop")).await?;
    let bank = site.project("bank", spec("held-bank")).await?;
    let [own, stranger] = ["held-shop", "held-bank"].map(|it| Object::application(it, "cart"));
    for app in [&own, &stranger] {
        let spec = json!({"project": "shop", "destination": {"server": LOCAL_SERVER}});
        site.admin.apply_object(&app.with(json!({"spec": spec}))).await?;
    }
    let _operator = site.start().await?;

    // The unused project goes second, so its end shows that both deletions have been seen.
    site.admin.delete(&shop).await?;
    site.admin.delete(&bank).await?;
    site.admin.wait_until_gone(&site.compiled("ClusterRole", "", "bank:namespaced")).await?;
    site.admin.get(&shop).await?;
    site.expect("shop", true, patch("", "secrets", "held-shop", "key")).await?;

    site.admin.delete(&own).await?;
    site.admin.wait_until_gone(&shop).await?;
    site.admin
        .wait_until_gone(&site.compiled("RoleBinding", "held-shop", "shop:namespaced"))
        .await?;
    site.admin.wait_until_gone(&site.compiled("ClusterRole", "", "shop:namespaced")).await
}

#[tokio::test]
async fn reports_an_invalid_project_in_one_event() -> Result<()> {
    let site = Installation::new("faulty").await?;
    site.project("shop", json!({"sourceRepos": ["!*"], "roles": [{"name": "a:b"}]})).await?;
    let _operator = site.start().await?;
    site.project("later", json!({"sourceNamespaces": ["a", "a"]})).await?;
    let events = eventually("an Event about the second project", || async {
        let events = site.admin.list("v1", "Event", site.name).await?;
        events.iter().find(|it| it["involvedObject"]["name"] == "later").context("none yet")?;
        anyhow::Ok(events)
    })
    .await?;
    let events: Vec<_> =
        events.iter().filter(|it| it["involvedObject"]["name"] == "shop").collect();
    let [event] = events[..] else { panic!("{events:#?}") };
    assert_eq!([&event["type"], &event["reason"]], ["Warning", "InvalidProject"]);
    let message = event["message"].as_str().unwrap();
    assert!(message.starts_with("sourceRepos: \"!*\"") && message.contains("a:b"), "{message}");
    Ok(())
}
