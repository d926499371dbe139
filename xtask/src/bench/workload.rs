//! What is deployed: a folder for each app in one repository, spread over the tenants.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use bulkhead_sandbox::{Client, Object, Repo};
use serde::Serialize;
use serde_json::{Value, json};

use crate::tenant;

const TENANTS: usize = 20;
/// The release that every app starts with.
pub const FIRST_RELEASE: &str = "first";

/// How an app's folder describes its objects, which are the same in each.
#[derive(Clone, Copy, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    /// A file for each object
    Plain,
    /// A chart for each app
    Helm,
    /// An overlay for each app, over one base
    Kustomize,
}

pub struct Workload {
    pub layout: Layout,
    pub repo: Repo,
    pub size: usize,
}

impl Workload {
    pub fn commit(repo: Repo, size: usize, layout: Layout) -> Result<Self> {
        let workload = Self { layout, repo, size };
        if let Layout::Kustomize = layout {
            let base = manifests(BASE_NAME, "unset");
            let resources: Vec<_> = base.iter().map(|(file, _)| file).collect();
            workload
                .write_files("base", [(KUSTOMIZATION, yaml(json!({"resources": resources}))?)])?;
            workload.write_files("base", base)?;
        }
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
            Object::application(&tenant, &format!("{BASE_NAME}-{index:05}"))
        })
    }

    /// Writes an app's folder, with `release` in its ConfigMap. Returns the path of the one file
    /// that differs between releases.
    pub fn write(&self, app: &Object, release: &str) -> Result<String> {
        let name = &app.name;
        let (file, text) = match self.layout {
            Layout::Plain => {
                self.write_files(name, manifests(name, release))?;
                return Ok(format!("{name}/{SETTINGS_FILE}"));
            }
            Layout::Helm => {
                let chart = yaml(json!({"apiVersion": "v2", "name": name, "version": "1.0.0"}))?;
                let templates = manifests("{{ .Release.Name }}", "{{ .Values.release }}");
                self.write_files(name, [("Chart.yaml", chart)])?;
                self.write_files(&format!("{name}/templates"), templates)?;
                ("values.yaml", yaml(json!({"release": release}))?)
            }
            Layout::Kustomize => (KUSTOMIZATION, yaml(overlay(name, release))?),
        };
        self.write_files(name, [(file, text)])?;
        Ok(format!("{name}/{file}"))
    }

    fn write_files<const N: usize>(&self, folder: &str, files: [(&str, String); N]) -> Result<()> {
        let write = |(file, text)| self.repo.write(&format!("{folder}/{file}"), text).map(drop);
        files.into_iter().try_for_each(write)
    }

    /// What the folders render to.
    pub fn objects(&self) -> Result<Vec<Value>> {
        Ok(self.apps().map(|app| objects_of(&app)).collect::<Result<Vec<_>>>()?.concat())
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
const KUSTOMIZATION: &str = "kustomization.yaml";
/// What the name of every app starts with.
const BASE_NAME: &str = "app";

/// What an app's folder renders to at first.
pub fn objects_of(app: &Object) -> Result<Vec<Value>> {
    objects_in(&manifests(&app.name, FIRST_RELEASE).map(|(_, text)| text).join("---\n"), app)
}

/// The documents of `text`, placed in the app's namespace.
pub fn objects_in(text: &str, app: &Object) -> Result<Vec<Value>> {
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(text)?;
    for object in &mut objects {
        object["metadata"]["namespace"] = json!(app.namespace);
    }
    Ok(objects)
}

fn yaml(value: Value) -> Result<String> {
    Ok(serde_saphyr::to_string(&value)?)
}

fn overlay(name: &str, release: &str) -> Value {
    let patch = |kind: &str, paths: &[&str], value: &str| {
        let steps = paths.iter().map(|path| json!({"op": "replace", "path": path, "value": value}));
        json!({"target": {"kind": kind}, "patch": Value::from_iter(steps).to_string()})
    };
    let pod_labels = ["/spec/selector/matchLabels/app", "/spec/template/metadata/labels/app"];
    json!({
        "resources": ["../base"],
        "nameSuffix": name.strip_prefix(BASE_NAME),
        "patches": [
            patch("ConfigMap", &["/data/release"], release),
            patch("Service", &["/spec/selector/app"], name),
            patch("Deployment", &pod_labels, name),
        ],
    })
}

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
