//! Charts, overlays and private repositories, from the Secret to the live object.

#![cfg(target_os = "linux")]

use anyhow::Result;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use bulkhead_sandbox::{GitServer, HttpsServer, Object, Program};
use serde_json::{Value, json};

use crate::harness::{App, Site, audit, merged};
use crate::manifests::config_map;

const TEMPLATE: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}\n\
                        data:\n  size: {{ quote .Values.size }}\n  colour: {{ .Values.colour }}\n";

async fn site_with_tools(name: &str) -> Result<Site> {
    let mut site = Site::prepare(name).await?;
    let (helm, kustomize) = (Program::Helm4.path()?, Program::Kustomize.path()?);
    site.configure(json!({"bulkhead.helm.path": helm, "bulkhead.kustomize.path": kustomize}))
        .await?;
    site.launch().await?;
    Ok(site)
}

fn source(source: Value) -> Value {
    json!({"spec": {"source": source}})
}

/// Serves the site's repository to `ci:hunter2` alone, and has Bulkhead trust the server.
async fn private(site: &Site) -> Result<(HttpsServer, String)> {
    let guard = async |request: Request, next: Next| match request.headers().get("authorization") {
        Some(given) if given == "Basic Y2k6aHVudGVyMg==" => next.run(request).await,
        _ => (StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic")]).into_response(),
    };
    let public = GitServer::shared().url();
    let server = HttpsServer::start(HttpsServer::forward_to(public).layer(from_fn(guard)))?;
    let authorities = json!({"data": {"127.0.0.1": server.authority()}});
    let trust = Object::config_map(&site.control, "argocd-tls-certs-cm").with(authorities);
    site.admin.apply_object(&trust).await?;
    let url = site.repo.url().replace(public, &format!("https://{}", server.address()));
    Ok((server, url))
}

/// Makes or replaces the repository Secret `NAMESPACE/git`.
async fn register(site: &Site, namespace: &str, keys: Value) -> Result<Object> {
    let secret = Object::new("v1", "Secret", namespace, "git");
    let labels = json!({"argocd.argoproj.io/secret-type": "repository"});
    let fields = json!({"metadata": {"labels": labels}, "stringData": keys});
    site.admin.apply_object(&secret.with(fields)).await?;
    Ok(secret)
}

#[tokio::test]
async fn a_chart_is_synced_and_its_objects_outlast_a_template_error() -> Result<()> {
    let site = site_with_tools("chart").await?;
    site.repo.write("shop/Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0\n")?;
    site.repo.write("shop/values.yaml", "{size: 1, colour: red}")?;
    let revision = site.repo.write("shop/templates/a.yaml", TEMPLATE)?.commit("add")?;
    let app = site.app("shop", source(json!({"helm": {"valuesObject": {"size": 3}}}))).await?;
    assert_eq!(app.synced_at(&revision).await?["sourceType"], "Helm");
    let live = site.live(&config_map("shop", "")).await?;
    assert_eq!(live["data"], json!({"size": "3", "colour": "red"}));

    let log = audit()?;
    site.repo.write("shop/templates/a.yaml", "\n{{ .Values.a.b }}")?.commit("break")?;
    assert_eq!(app.refresh().await?["sync"]["status"], "Unknown");
    app.condition("ComparisonError", "shop/templates/a.yaml:2").await?;
    let revision = site.repo.write("shop/templates/a.yaml", TEMPLATE)?.commit("mend")?;
    app.refresh().await?;
    app.synced_at(&revision).await?;
    assert_eq!(site.live(&live).await?, live);
    assert!(site.writes(&log)?.is_empty());
    Ok(())
}

#[tokio::test]
async fn an_overlay_is_synced_and_follows_its_base() -> Result<()> {
    let site = site_with_tools("overlay").await?;
    site.repo.write("shop/kustomization.yaml", "resources: [../base]")?;
    site.repo.write("base/kustomization.yaml", "resources: [all.yaml]")?;
    let revision = site.commit("base", &[config_map("a", "1")])?;
    let app = site.app("shop", source(json!({"kustomize": {"namePrefix": "shop-"}}))).await?;
    assert_eq!(app.synced_at(&revision).await?["sourceType"], "Kustomize");

    site.repo.remove("base/all.yaml")?.commit("break")?;
    app.refresh().await?;
    app.condition("ComparisonError", "all.yaml").await?;
    assert!(site.has(&config_map("shop-a", "")).await?);

    let revision = site.commit("base", &[config_map("a", "2")])?;
    app.refresh().await?;
    app.synced_at(&revision).await?;
    let expected = config_map("shop-a", "2");
    assert_eq!(site.live(&expected).await?["data"], expected["data"]);
    Ok(())
}

#[tokio::test]
async fn a_tenants_secret_opens_a_private_repository_to_that_tenant_alone() -> Result<()> {
    let mut site = Site::prepare("private").await?;
    let ((_server, url), rival) = (private(&site).await?, "private-rival");
    site.admin.apply_object(&Object::namespace(rival).with(json!({}))).await?;
    let rules = json!({"sourceRepos": [url], "sourceNamespaces": [site.name, rival]});
    site.project(&site.name, json!({"spec": rules})).await?;
    site.launch().await?;
    let (manifest, changes) = (config_map("a", "1"), source(json!({"repoURL": url})));
    let revision = site.commit("shop", std::slice::from_ref(&manifest))?;
    let app = site.app("shop", changes.clone()).await?;
    let refusal = app.condition("ComparisonError", &url).await?;

    let login = |password| json!({"url": url, "username": "ci", "password": password});
    register(&site, &site.name, login("hunter2")).await?;
    app.synced_at(&revision).await?;

    for target in ["HEAD", &revision] {
        let place = json!({
            "metadata": {"namespace": rival, "name": target.to_lowercase()},
            "spec": {"source": {"path": "shop", "targetRevision": target}, "destination": {"namespace": rival}},
        });
        let copy = merged(site.app_manifest("shop", changes.clone()), &place);
        let copy = App { admin: site.admin, object: Object::of(&site.admin.create(&copy).await?) };
        assert_eq!(copy.condition("ComparisonError", &url).await?, refusal);
        assert!(copy.refresh().await?["resources"].as_array().is_none_or(Vec::is_empty));
    }
    assert!(site.admin.find(&Object::config_map(rival, "a")).await?.is_none());

    register(&site, &site.name, login("hunter3")).await?;
    app.condition("ComparisonError", "private/git").await?;
    assert!(site.has(&manifest).await?);
    let told = format!("{}{}", app.get().await?, site.process().logs());
    assert!(!told.contains("hunter") && !told.contains("Y2k6aHVudGVy"));
    Ok(())
}

#[tokio::test]
async fn only_an_administrators_secret_adds_a_repository_to_a_project() -> Result<()> {
    let mut site = Site::prepare("scoped").await?;
    site.project(&site.name, json!({"spec": {"sourceRepos": []}})).await?;
    let keys = json!({"url": site.repo.url(), "project": site.name});
    register(&site, &site.name, keys.clone()).await?;
    site.launch().await?;
    let revision = site.commit("shop", &[config_map("a", "1")])?;
    let app = site.app("shop", json!({})).await?;
    app.condition("InvalidSpecError", "sourceRepos").await?;

    let secret = register(&site, &site.control, keys).await?;
    app.synced_at(&revision).await?;
    site.admin.delete(&secret).await?;
    app.condition("InvalidSpecError", "sourceRepos").await?;
    assert!(site.has(&config_map("a", "1")).await?);
    Ok(())
}
