//! What the platform team does once: install the CRDs and settings, and start a controller.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bulkhead_sandbox::{Client, ControlPlane, Object, Process, Scratch, free_port};
use serde_json::json;

/// The control namespace.
pub const NAMESPACE: &str = "argocd";

/// Applies the CRDs in the YAML files of `crds`, or else Bulkhead's, and lets projects take
/// Applications from any namespace.
pub async fn install(admin: &Client, crds: Option<&Path>) -> Result<()> {
    if let Some(folder) = crds {
        apply_folder(admin, folder).await.with_context(|| format!("in {}", folder.display()))?;
    } else {
        for definition in bulkhead_api::crd::all() {
            admin.apply_object(&definition).await?;
        }
    }
    admin.apply_object(&Object::namespace(NAMESPACE).with(json!({}))).await?;
    let parameters = json!({"application.namespaces": "*", "server.insecure": "true"});
    for (name, data) in [("argocd-cm", json!({})), ("argocd-cmd-params-cm", parameters)] {
        let metadata = json!({"labels": {"app.kubernetes.io/part-of": "argocd"}});
        let fields = json!({"metadata": metadata, "data": data});
        admin.apply_object(&Object::config_map(NAMESPACE, name).with(fields)).await?;
    }
    Ok(())
}

async fn apply_folder(admin: &Client, folder: &Path) -> Result<()> {
    let mut applied = 0;
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml") {
            let text = std::fs::read_to_string(&path)?;
            // Such a folder often has a kustomization.yaml too.
            if text.contains("kind: CustomResourceDefinition") {
                applied += admin.apply(&text).await?.len();
            }
        }
    }
    ensure!(applied > 0, "no YAML file holds a CustomResourceDefinition");
    Ok(())
}

/// The command that runs every component of the Bulkhead at `binary`.
pub fn bulkhead(binary: &Path, plane: &ControlPlane) -> Command {
    let mut command = Command::new(binary);
    command.args(["run", "--namespace", NAMESPACE, "--kubeconfig"]);
    command.arg(&plane.controller().kubeconfig);
    command
}

/// A running controller.
pub struct Controller {
    pub process: Process,
    /// Where it was told to serve HTTP.
    pub server_address: String,
    _cache: Scratch,
}

impl Controller {
    /// Starts `command` with the controller's credentials, an empty cache and ports of its own.
    pub fn start(mut command: Command, plane: &ControlPlane) -> Result<Self> {
        let (cache, server_address) = (Scratch::new()?, format!("127.0.0.1:{}", free_port()?));
        command
            .env("KUBECONFIG", &plane.controller().kubeconfig)
            .env("BULKHEAD_CACHE_DIR", cache.path())
            .env("BULKHEAD_SERVER_ADDRESS", &server_address)
            .env("BULKHEAD_METRICS_ADDRESS", "127.0.0.1:0");
        Ok(Self { process: Process::spawn(command)?, server_address, _cache: cache })
    }

    /// Awaits `work`, but fails as soon as the controller ends. A failure shows its last output.
    pub async fn supervise<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        let mut checks = tokio::time::interval(std::time::Duration::from_millis(500));
        loop {
            tokio::select! {
                result = &mut work => {
                    return result.inspect_err(|_| eprintln!("{}", self.process.tail()));
                }
                _ = checks.tick() => self.process.ensure_running().context("the controller stopped")?,
            }
        }
    }
}
