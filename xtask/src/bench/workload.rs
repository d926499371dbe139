//! What is deployed: a folder for each app in one repository, spread over the tenants.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use bulkhead_sandbox::{Client, Object, Repo};
use serde_json::{Value, json};

use crate::tenant;

const TENANTS: usize = 20;
/// The release that every app starts with.
pub const FIRST_RELEASE: &str = "first";

pub struct Workload {
    pub repo: Repo,
    pub size: usize,
}

impl Workload {
    pub fn commit(repo: Repo, size: usize) -> Result<Self> {
        let workload = Self { repo, size };
        for app in workload.apps() {
            workload.write(&app, FIRST_RELEASE)?;
        }
        workload.repo.commit("Add the apps")?;
        // As on a real host, so that a clone does not pay for compressing every file.
        workload.repo.git(&["repack", "-a", "-d"])?;
        Ok(workload)
    }

    pub fn tenants(&self) -> impl Iterator<Item = String> {
        self.apps().take(TENANTS).map(|app| app.namespace)
    }

    pub fn apps(&self) -> impl Iterator<Item = Object> + Clone + use<> {
        (0..self.size).map(|index| {
            let tenant = format!("tenant-{:02}", index % TENANTS);
            Object::application(&tenant, &format!("app-{index:05}"))
        })
    }

    /// Writes an app's folder, with `release` in its ConfigMap. Returns the path of the one file
    /// that differs between releases. A Helm or Kustomize workload needs only another layout here.
    pub fn write(&self, app: &Object, release: &str) -> Result<String> {
        for (file, text) in manifests(&app.name, release) {
            self.repo.write(&format!("{}/{file}", app.name), text)?;
        }
        Ok(format!("{}/{SETTINGS_FILE}", app.name))
    }

    /// What the folders render to.
    pub fn objects(&self) -> Result<Vec<Value>> {
        let mut objects = Vec::new();
        for app in self.apps() {
            for (_, text) in manifests(&app.name, FIRST_RELEASE) {
                let mut object: Value = serde_saphyr::from_str(&text)?;
                object["metadata"]["namespace"] = json!(app.namespace);
                objects.push(object);
            }
        }
        Ok(objects)
    }

    /// Fails unless every object exists: a controller is not taken at its word.
    pub async fn verify(&self, admin: &Client) -> Result<()> {
        let mut missing: HashSet<_> = self.objects()?.iter().map(Object::of).collect();
        let kinds: HashSet<_> = missing
            .iter()
            .map(|object| (object.api_version.clone(), object.kind.clone()))
            .collect();
        for (api_version, kind) in kinds {
            for live in admin.list(&api_version, &kind, "").await? {
                missing.remove(&Object::of(&live));
            }
        }
        ensure!(missing.is_empty(), "all are Synced, but {} objects are missing", missing.len());
        Ok(())
    }
}

const SETTINGS_FILE: &str = "config-map.yaml";

fn manifests(name: &str, release: &str) -> [(&'static str, String); 4] {
    let head = |kind| format!("apiVersion: v1\nkind: {kind}\nmetadata:\n  name: {name}\n");
    let ports = "  ports:\n    - port: 80\n      targetPort: 8080\n";
    [
        ("service-account.yaml", head("ServiceAccount")),
        (SETTINGS_FILE, format!("{}data:\n  release: {release}\n", head("ConfigMap"))),
        (
            "service.yaml",
            format!("{}spec:\n  selector:\n    app: {name}\n{ports}", head("Service")),
        ),
        ("deployment.yaml", tenant::deployment(name, 0, "example.com/app:1.0")),
    ]
}
