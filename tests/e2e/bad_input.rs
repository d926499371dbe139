//! Bad input says what is wrong, and changes nothing.

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bulkhead_sandbox::{Fault, Object, free_port};
use serde_json::{Value, json};

use crate::harness::{Site, audit, merged};
use crate::manifests::*;

#[tokio::test]
async fn a_source_that_cannot_be_read_prunes_nothing() -> Result<()> {
    let site = Site::start("broken").await?;
    let app = site.deploy("shop", &[config_map("a", "1"), config_map("b", "1")], json!({})).await?;
    let log = audit()?;
    let source = |source: Value| json!({"spec": {"source": source}});
    app.patch(source(json!({"path": "nowhere"}))).await?;
    app.condition("ComparisonError", "nowhere").await?;
    app.patch(source(json!({"path": "shop", "targetRevision": "no-such-branch"}))).await?;
    app.condition("ComparisonError", "no-such-branch").await?;
    app.patch(source(json!({"targetRevision": null}))).await?;
    app.healthy().await?;

    site.repo
        .write(
            "shop/all.yaml",
            "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n data: [\n",
        )?
        .commit("break")?;
    let status = app.refresh().await?;
    app.condition("ComparisonError", "shop/all.yaml:5").await?;
    assert_eq!(
        (&status["sync"]["status"], status["resources"].as_array().unwrap().len()),
        (&json!("Unknown"), 2)
    );

    let revision = site.commit("shop", &[config_map("a", "1"), config_map("b", "1")])?;
    site.repo.set_fault(Some(Fault::Status(503)));
    app.refresh().await?;
    app.condition("ComparisonError", "503").await?;
    site.repo.set_fault(None);
    app.synced_at(&revision).await?;
    assert_eq!(site.writes(&log)?, []);
    Ok(())
}

#[tokio::test]
async fn an_object_that_the_server_refuses_stops_the_sync_before_its_first_write() -> Result<()> {
    let site = Site::start("refused").await?;
    let good = config_map("good", "1");
    site.commit("shop", &[])?;
    let app = site.app("shop", json!({})).await?;
    for (bad, cause) in [
        (merged(deployment("web", "succeed"), &json!({"spec": {"replicas": -1}})), "spec.replicas"),
        (merged(deployment("web", "succeed"), &json!({"spec": {"replicaz": 1}})), "replicaz"),
        (widget("refused", "one"), "does not serve the kind"),
        (
            merged(deployment("web", "succeed"), &json!({"apiVersion": "apps/v1beta1"})),
            "change apiVersion",
        ),
        (in_namespace(config_map("far", "1"), "refused-absent"), "CreateNamespace=true"),
    ] {
        site.commit("shop", &[good.clone(), bad])?;
        app.refresh().await?;
        let message = app.condition("SyncError", cause).await?;
        assert!(message.contains("shop/all.yaml:4"), "{message}");
        assert!(!site.has(&good).await?);
    }
    site.admin.apply_object(&namespace("refused-absent")).await?;
    app.healthy().await.map(drop)
}

#[tokio::test]
async fn no_value_of_a_refused_secret_shows_anywhere() -> Result<()> {
    const VALUES: [&str; 3] = ["first-hidden-value", "second-hidden-value", "74619283"];
    let site = Site::start("hidden").await?;
    let good = merged(secret("key", json!({"password": VALUES[0]})), &json!({"immutable": true}));
    let app = site.deploy("shop", std::slice::from_ref(&good), json!({})).await?;
    let changed = merged(good, &json!({"stringData": {"password": VALUES[1]}}));
    let mut shown = String::new();
    for (change, cause) in [
        (json!({"stringData": {"pin": 74_619_283}}), "stringData.pin"),
        (json!({"data": {"pin": 74_619_283}}), "data.pin"),
        (json!({}), "422"),
        (json!({"typo": VALUES[2]}), "Secret hidden/key"),
    ] {
        let revision = site.commit("shop", &[merged(changed.clone(), &change)])?;
        app.refresh().await?;
        app.status(|status| status["operationState"]["syncResult"]["revision"] == revision).await?;
        app.says(cause).await?;
        shown += &app.get().await?.to_string();
    }
    shown += &json!(site.admin.list("v1", "Event", &site.name).await?).to_string();
    shown += &site.process().logs();
    for value in VALUES {
        assert!(
            !shown.contains(value) && !shown.contains(&STANDARD.encode(value)),
            "{value} in {shown}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_conversion_webhook_that_is_down_troubles_only_its_kinds_users() -> Result<()> {
    let mut site = Site::prepare("convert").await?;
    let mut crd = widget_crd("convert");
    site.admin.apply_object(&crd).await?;
    site.launch().await?;
    let user = site.deploy("user", &[widget("convert", "one")], json!({})).await?;
    let other =
        site.deploy("other", &[config_map("a", "1"), config_map("b", "1")], json!({})).await?;

    let second =
        merged(crd["spec"]["versions"][0].clone(), &json!({"name": "v2", "storage": false}));
    crd["spec"]["versions"].as_array_mut().unwrap().push(second);
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": format!("https://127.0.0.1:{}", free_port()?)}});
    site.admin
        .apply_object(&merged(
            crd.clone(),
            &json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}),
        ))
        .await?;
    user.condition("ComparisonError", "Widget").await?;
    site.launch().await?;
    let status = site.roll_out(&other, &[config_map("a", "2")]).await?;
    assert!(status["conditions"].is_null(), "{status}");

    site.admin
        .patch(
            &Object::of(&crd),
            &json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}}),
        )
        .await?;
    user.healthy().await.map(drop)
}
