//! Helm, Kustomize and plugins, as the real programs.

#![cfg(target_os = "linux")]

mod caching;
mod downloads;
mod helm;
mod kustomize;
mod plugins;

use std::sync::Arc;
use std::time::Instant;

use bulkhead_api::{Catalog, Settings};
use bulkhead_policy::{Admitted, ClusterRef, Tenancy};
use bulkhead_sandbox::Program;
use bulkhead_source::{Freshness, RenderRequest, Rendered, SourceError};
use serde_json::{Value, from_value, json};

use crate::Fixture;

const CHART: &str = "apiVersion: v2\nname: shop\nversion: 1.0.0\n";
/// Shows all the values that a chart got.
const VALUES_TEMPLATE: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}\nvalues: {{ toJson .Values }}\n";

impl Fixture {
    fn with_tools(files: &[(&str, &str)]) -> Self {
        let fixture = Self::new();
        fixture.set_up(&[]);
        fixture.commit(files);
        fixture
    }

    /// Names the pinned programs, and sets `more`.
    fn set_up(&self, more: &[(&str, &str)]) {
        let path = |program: Program| program.path().unwrap().display().to_string();
        let paths = [Program::Helm4, Program::Helm3, Program::Kustomize].map(path);
        let programs = [
            ("bulkhead.helm.path", &*paths[0]),
            ("bulkhead.helm.path.v3", &paths[1]),
            ("bulkhead.kustomize.path", &paths[2]),
        ];
        self.sources.configure(&Settings::new("argocd", &[&programs, more].concat()));
    }

    async fn objects(&self, source: Value) -> Vec<Value> {
        objects(&self.render(&self.app(source)).await.unwrap())
    }

    async fn message(&self, source: Value) -> String {
        let message = self.failure(source).await.to_string();
        let paths = [self.cache.path().to_owned(), Program::Helm4.path().unwrap()];
        assert!(paths.iter().all(|path| !message.contains(path.to_str().unwrap())), "{message}");
        message
    }

    async fn render_for(
        &self,
        admitted: &Admitted,
        catalog: &Catalog,
        hard: bool,
    ) -> Result<Arc<Rendered>, SourceError> {
        let revisions = self.sources.resolve(admitted, Freshness::After(Instant::now())).await?;
        self.sources.render(&RenderRequest { admitted, catalog, hard }, &revisions).await
    }

    /// An app in a project and namespace called `team`, which allows this repository alone.
    fn app_of(&self, team: &str, name: &str, mut source: Value) -> Admitted {
        source["repoURL"] = self.repo.url().into();
        let destination = json!({"name": "in-cluster", "namespace": "shop"});
        let project = json!({
            "metadata": {"namespace": "argocd", "name": team},
            "spec": {
                "sourceNamespaces": [team],
                "sourceRepos": [self.repo.url()],
                "destinations": [destination],
            },
        });
        let app = json!({
            "metadata": {"namespace": team, "name": name},
            "spec": {"project": team, "source": source, "destination": destination},
        });
        let settings = Settings::new("argocd", &[("application.namespaces", "*")]);
        let tenancy = Tenancy::new(&settings, &[from_value(project).unwrap()], None);
        let clusters = [ClusterRef::local()];
        tenancy.admit(&from_value(app).unwrap(), &Default::default(), &clusters).unwrap()
    }
}

fn objects(rendered: &Rendered) -> Vec<Value> {
    let json = rendered.manifests.iter().map(|manifest| manifest.json.as_ref());
    json.map(|json| serde_json::from_slice(json).unwrap()).collect()
}

fn names(objects: &[Value]) -> Vec<&str> {
    objects.iter().map(|object| object["metadata"]["name"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_says(message: &str, expected: &str) {
    assert!(message.contains(expected), "`{expected}` is not in: {message}");
}
