//! Jsonnet, which the `bulkhead` program evaluates as a child of itself.

#![cfg(target_os = "linux")]

use std::time::Instant;

use bulkhead_api::{Catalog, Settings};
use bulkhead_policy::{ClusterRef, Tenancy};
use bulkhead_sandbox::{GitServer, Repo, Scratch};
use bulkhead_source::{Freshness, Manifest, RenderRequest, SourceError, Sources};
use serde_json::{Value, from_value, json};

use crate::harness::BINARY;

const LIBRARY: &str = "{map(name):: {apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: name}}}";

struct Fixture {
    repo: Repo,
    sources: Sources,
    _cache: Scratch,
}

impl Fixture {
    fn new(files: &[(&str, &str)]) -> Self {
        let (repo, cache) = (GitServer::start().unwrap().repo("code"), Scratch::new().unwrap());
        let fixture =
            Self { repo: repo.unwrap(), sources: Sources::new(cache.path()), _cache: cache };
        fixture.set_up(&[]);
        fixture.commit(files);
        fixture
    }

    fn set_up(&self, more: &[(&str, &str)]) {
        let settings = [&[("bulkhead.jsonnet.path", BINARY)], more].concat();
        self.sources.configure(&Settings::new("argocd", &settings));
    }

    fn commit(&self, files: &[(&str, &str)]) {
        for (path, content) in files {
            self.repo.write(path, content).unwrap();
        }
        self.repo.commit("Change").unwrap();
    }

    async fn render(&self, mut source: Value) -> Result<Vec<Manifest>, SourceError> {
        source["repoURL"] = self.repo.url().into();
        let place = json!({"name": "in-cluster", "namespace": "team"});
        let rules =
            json!({"sourceNamespaces": ["team"], "sourceRepos": ["*"], "destinations": [place]});
        let project = json!({"metadata": {"namespace": "argocd", "name": "team"}, "spec": rules});
        let spec = json!({"project": "team", "source": source, "destination": place});
        let app =
            from_value(json!({"metadata": {"namespace": "team", "name": "shop"}, "spec": spec}));
        let settings = Settings::new("argocd", &[("application.namespaces", "*")]);
        let tenancy = Tenancy::new(&settings, &[from_value(project).unwrap()], None);
        let admitted =
            &tenancy.admit(&app.unwrap(), &Default::default(), &[ClusterRef::local()]).unwrap();
        let revisions = self.sources.resolve(admitted, Freshness::After(Instant::now())).await?;
        let request = RenderRequest { admitted, catalog: &Catalog::default(), hard: false };
        Ok(self.sources.render(&request, &revisions).await?.manifests.clone())
    }

    async fn names(&self, source: Value) -> Vec<String> {
        let name = |manifest: Manifest| {
            let mut object: Value = serde_json::from_slice(&manifest.json).unwrap();
            from_value(object["metadata"]["name"].take()).unwrap()
        };
        self.render(source).await.unwrap().into_iter().map(name).collect()
    }

    async fn assert_fails_with(&self, expected: &str) {
        let message = self.render(json!({"path": "app"})).await.unwrap_err().to_string();
        assert!(message.contains(expected), "`{expected}` is not in: {message}");
    }
}

#[tokio::test]
async fn variables_arguments_and_libraries_reach_the_code() {
    let code = "local k = import /* shared */ 'k.libsonnet';
        function(count, name) [k.map(name + n) for n in std.range(1, count)]
        + [k.map(std.extVar('app')), k.map(std.extVar('code').a), k.map(importstr \"../name.txt\")]";
    let fixture = Fixture::new(&[
        ("app/many.jsonnet", code),
        ("app/one.jsonnet", "\u{feff}(import 'k.libsonnet').map('one')"),
        ("app/skipped.jsonnet", "// +argocd:skip-file-rendering\nerror 'read'"),
        ("app/plain.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: plain}"),
        ("name.txt", "text"),
        ("old/k.libsonnet", "error 'the last library wins'"),
        ("vendor/k.libsonnet", "import 'inner/k.libsonnet'"),
        ("vendor/inner/k.libsonnet", LIBRARY),
    ]);
    let jsonnet = json!({
        "libs": ["old", "vendor"],
        "tlas": [{"name": "count", "value": "1 + 1", "code": true}, {"name": "name", "value": "n"}],
        "extVars": [
            {"name": "app", "value": "$ARGOCD_APP_NAMESPACE"},
            {"name": "code", "value": "{a: 'code'}", "code": true},
        ],
    });
    let source = json!({"path": "app", "directory": {"jsonnet": jsonnet}});
    let expected = ["plain", "n1", "n2", "team", "code", "text", "one"];
    assert_eq!(fixture.names(source.clone()).await, expected);

    fixture.commit(&[("vendor/unused.libsonnet", "{}")]);
    assert_eq!(fixture.render(source.clone()).await.unwrap()[6].origin, "app/one.jsonnet:1");
    assert_eq!(fixture.sources.tool_runs(), 1);
    fixture.commit(&[("vendor/inner/k.libsonnet", &LIBRARY.replace("name: name", "name: 'x'"))]);
    assert_eq!(fixture.names(source).await[1], "x");
}

#[tokio::test]
async fn bad_code_is_named_and_stopped() {
    let fixture = Fixture::new(&[("README", "")]);
    let outside = fixture.repo.path().join("README");
    fixture.set_up(&[("bulkhead.render.maxMemory", "64Mi")]);
    for (code, expected) in [
        ("{a: \n1 +}", "app/a.jsonnet:2"),
        ("{a: error 'no good'}", "no good"),
        ("import '../../a.libsonnet'", "the repository has no `../../a.libsonnet`"),
        (&format!("importstr '{}'", outside.display()), "the repository has no"),
        ("local f(n) = 1 + f(n); f(1)", "stack overflow"),
        ("std.repeat('0123456789', 1e8)", "raise `bulkhead.render.maxMemory`"),
        ("{kind: 'ConfigMap'}", "app/a.jsonnet:1: `apiVersion` is missing"),
    ] {
        fixture.commit(&[("app/a.jsonnet", code)]);
        fixture.assert_fails_with(expected).await;
    }
    fixture.set_up(&[("bulkhead.render.timeout", "200ms")]);
    fixture.commit(&[(
        "app/a.jsonnet",
        "local f(n) = if n > 60 then 1 else f(n + 1) + f(n + 1); f(1)",
    )]);
    fixture.assert_fails_with("raise `bulkhead.render.timeout`").await;
}
