//! Sources against a real Git server.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail as tests do")]

mod directory;
mod fetching;
mod git;
mod reader;
mod tools;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use bulkhead_api::{Catalog, Settings};
use bulkhead_policy::{Admitted, ClusterRef, Tenancy};
use bulkhead_sandbox::{GitServer, Repo};
use bulkhead_source::{Freshness, RenderRequest, Rendered, SourceError, Sources};
use serde_json::{Value, from_value, json};
use tempfile::TempDir;

/// A repository, and a cache of its own.
struct Fixture {
    repo: Repo,
    sources: Sources,
    cache: TempDir,
}

impl Fixture {
    fn new() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("repo-{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let repo = GitServer::start().unwrap().repo(&name).unwrap();
        let cache = TempDir::new().unwrap();
        Self { repo, sources: Sources::new(cache.path()), cache }
    }

    fn with_manifests(paths: &[&str]) -> Self {
        let (fixture, content) = (Self::new(), config_map("a"));
        fixture.commit(&paths.iter().map(|path| (*path, &*content)).collect::<Vec<_>>());
        fixture
    }

    fn commit(&self, files: &[(&str, &str)]) -> String {
        for (path, content) in files {
            self.repo.write(path, content).unwrap();
        }
        self.repo.commit("Change").unwrap()
    }

    fn configure(&self, key: &str, value: &str) {
        self.sources.configure(&Settings::new("argocd", &[(key, value)]));
    }

    /// An app with this source, by default in this repository.
    fn app(&self, mut source: Value) -> Admitted {
        source.as_object_mut().unwrap().entry("repoURL").or_insert(self.repo.url().into());
        admit(&[source])
    }

    async fn revision(&self, target: &str, freshness: Freshness) -> Result<String, SourceError> {
        let app = self.app(json!({"path": ".", "targetRevision": target}));
        Ok(self.sources.resolve(&app, freshness).await?[0].to_string())
    }

    /// Renders the latest revisions, and checks that the key was known beforehand.
    async fn render(&self, app: &Admitted) -> Result<Arc<Rendered>, SourceError> {
        let revisions = self.sources.resolve(app, Freshness::After(Instant::now())).await?;
        let key = self.sources.content_key(&request(app), &revisions).await;
        let rendered = self.sources.render(&request(app), &revisions).await?;
        assert_eq!(key, Ok(Some(rendered.key)));
        Ok(rendered)
    }

    async fn origins(&self, source: Value) -> Vec<String> {
        let rendered = self.render(&self.app(source)).await.unwrap();
        rendered.manifests.iter().map(|manifest| manifest.origin.clone()).collect()
    }

    async fn failure(&self, source: Value) -> SourceError {
        self.render(&self.app(source)).await.unwrap_err()
    }
}

fn config_map(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n")
}

fn request(admitted: &Admitted) -> RenderRequest<'_> {
    static CATALOG: LazyLock<Catalog> = LazyLock::new(Catalog::default);
    RenderRequest { admitted, catalog: &CATALOG, hard: false }
}

/// The app `team/shop` with these sources.
fn admit(sources: &[Value]) -> Admitted {
    let destination = json!({"name": "in-cluster", "namespace": "team"});
    let project = json!({
        "metadata": {"namespace": "argocd", "name": "team"},
        "spec": {"sourceNamespaces": ["team"], "sourceRepos": ["*"], "destinations": [destination]},
    });
    let app = json!({
        "metadata": {"namespace": "team", "name": "shop"},
        "spec": {"project": "team", "sources": sources, "destination": destination},
    });
    let settings = Settings::new("argocd", &[("application.namespaces", "*")]);
    let tenancy = Tenancy::new(&settings, &[from_value(project).unwrap()], None);
    tenancy.admit(&from_value(app).unwrap(), &Default::default(), &[ClusterRef::local()]).unwrap()
}
