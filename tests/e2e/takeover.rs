//! Objects that Argo CD deployed. They are made here as it makes them: by kubectl's client-side
//! apply under its field manager, with its tracking id and none of Bulkhead's labels.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use bulkhead_sandbox::{ControlPlane, Object, Program, Scratch};
use serde_json::{Value, json};

use crate::harness::{Site, merged};
use crate::manifests::*;

fn deploy_like_argo(site: &Site, manifests: &[Value]) -> Result<()> {
    let tracked = |manifest: &Value| {
        let Object { api_version, kind, name, .. } = Object::of(manifest);
        let group = api_version.rsplit_once('/').map_or("", |(group, _)| group);
        let id = format!("{0}_shop:{group}/{kind}:{0}/{name}", site.name);
        if kind == "CustomResourceDefinition" {
            manifest.clone()
        } else {
            annotated(manifest.clone(), "tracking-id", &id)
        }
    };
    let list = json!({"apiVersion": "v1", "kind": "List", "items": manifests.iter().map(tracked).collect::<Vec<_>>()});
    let (mut kubectl, cache) = (Command::new(Program::Kubectl.path()?), Scratch::new()?);
    kubectl.args([
        "apply",
        "--field-manager=argocd-controller",
        "--validate=false",
        "-f-",
        "-n",
        &site.name,
    ]);
    kubectl
        .arg("--kubeconfig")
        .arg(&ControlPlane::shared().admin().kubeconfig)
        .arg("--cache-dir")
        .arg(cache.path());
    let mut kubectl = kubectl.stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
    kubectl.stdin.take().unwrap().write_all(list.to_string().as_bytes())?;
    ensure!(kubectl.wait()?.success(), "kubectl failed");
    Ok(())
}

#[tokio::test]
async fn synced_apps_stay_synced_and_later_commits_remove_and_prune() -> Result<()> {
    let mut site = Site::prepare("heir").await?;
    site.allow_foundations().await?;
    let web = |extras: Value| {
        with_containers(
            deployment("web", "succeed"),
            json!([merged(json!({"name": "main", "image": "a"}), &extras)]),
        )
    };
    let extras = json!({"env": [{"name": "OLD", "value": "1"}], "ports": [{"containerPort": 80}], "resources": {"limits": {"cpu": 0.5}}});
    let service =
        Object::new("v1", "Service", "", "web").with(json!({"spec": {"ports": [{"port": 80}]}}));
    let manifests = [
        web(extras),
        secret("key", json!({"a": "1", "b": "2"})),
        service,
        widget_crd("heir"),
        config_map("dropped", "1"),
        hook("check", "PreSync", "succeed"),
    ];
    let objects = &manifests[..5];
    deploy_like_argo(&site, objects)?;
    let revision = site.commit("shop", &manifests)?;
    let identity = async |site: &Site| {
        let mut all = Vec::new();
        for manifest in objects {
            let live = site.live(manifest).await?;
            all.push(json!([
                live["metadata"]["uid"],
                live["metadata"]["generation"],
                live["spec"],
                live["data"]
            ]));
        }
        anyhow::Ok(all)
    };
    let before = identity(&site).await?;
    let app = site.app("shop", json!({})).await?;
    site.launch().await?;
    assert!(app.synced_at(&revision).await?["operationState"].is_null());
    assert_eq!(identity(&site).await?, before);

    site.roll_out(
        &app,
        &[
            web(json!({})),
            secret("key", json!({"a": "1"})),
            manifests[2].clone(),
            manifests[3].clone(),
        ],
    )
    .await?;
    let main = &site.live(&manifests[0]).await?["spec"]["template"]["spec"]["containers"][0];
    assert!(
        main["env"].is_null() && main["ports"].is_null() && main["resources"]["limits"].is_null(),
        "{main}"
    );
    let key = site.live(&manifests[1]).await?;
    assert_eq!(key["data"], json!({"a": "MQ=="}));
    assert!(
        key["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"]
            .is_null()
    );
    assert!(!site.has(&manifests[4]).await?);
    Ok(())
}

#[tokio::test]
async fn what_a_commit_removed_before_the_takeover_is_still_removed() -> Result<()> {
    let mut site = Site::prepare("interim").await?;
    let (settings, gone) = (config_map("settings", "1"), secret("gone", json!({})));
    deploy_like_argo(
        &site,
        &[merged(settings.clone(), &json!({"data": {"old": "1"}})), gone.clone()],
    )?;
    site.admin.patch(&site.object(&settings), &json!({"data": {"theirs": "1"}})).await?;
    site.launch().await?;
    site.deploy("shop", std::slice::from_ref(&settings), json!({})).await?;
    assert_eq!(site.live(&settings).await?["data"], json!({"key": "1", "theirs": "1"}));
    assert!(!site.has(&gone).await?);
    Ok(())
}
