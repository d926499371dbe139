//! Secrets and ConfigMaps in a real API server open and close a real Git server.

use std::time::Instant;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use bulkhead_api::Settings;
use bulkhead_policy::{ClusterRef, Tenancy};
use bulkhead_sandbox::{ControlPlane, GitServer, HttpsServer, Scratch, eventually};
use bulkhead_source::{FetchError, Freshness, RepoKey, SourceError, Sources};
use serde_json::{from_value, json};

#[tokio::test]
async fn an_app_follows_the_secret_in_its_own_namespace() {
    let git = GitServer::start().unwrap();
    let head = git.repo("shop").unwrap().commit("Start").unwrap();
    let guard = async |request: Request, next: Next| match request.headers().get("authorization") {
        Some(given) if given == "Bearer hunter2" => next.run(request).await,
        _ => StatusCode::UNAUTHORIZED.into_response(),
    };
    let server =
        HttpsServer::start(HttpsServer::forward_to(git.url()).layer(from_fn(guard))).unwrap();
    let url = format!("https://{}", server.address());

    let plane = ControlPlane::shared();
    let apply = async |object| plane.admin().client.apply_object(&object).await.unwrap();
    for name in ["argocd", "team", "other"] {
        apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await;
    }
    let secret = |namespace, kind| {
        let labels = json!({"argocd.argoproj.io/secret-type": kind});
        json!({
            "apiVersion": "v1", "kind": "Secret",
            "metadata": {"namespace": namespace, "name": "git", "labels": labels},
            "stringData": {"url": url, "bearerToken": "hunter2"},
        })
    };
    apply(secret("other", "repo-creds")).await;
    apply(json!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {"namespace": "argocd", "name": "argocd-tls-certs-cm"},
        "data": {"127.0.0.1": server.authority()},
    }))
    .await;

    let destination = json!({"name": "in-cluster", "namespace": "team"});
    let project = json!({
        "metadata": {"namespace": "argocd", "name": "all"},
        "spec": {"sourceNamespaces": ["*"], "sourceRepos": ["*"], "destinations": [destination]},
    });
    let settings = Settings::new("argocd", &[("application.namespaces", "*")]);
    let tenancy = Tenancy::new(&settings, &[from_value(project).unwrap()], None);
    let [team, other] = ["team", "other"].map(|namespace| {
        let source = json!({"repoURL": format!("{url}/shop.git"), "path": "."});
        let app = json!({
            "metadata": {"namespace": namespace, "name": "shop"},
            "spec": {"project": "all", "source": source, "destination": destination},
        });
        tenancy
            .admit(&from_value(app).unwrap(), &Default::default(), &[ClusterRef::local()])
            .unwrap()
    });

    let cache = Scratch::new().unwrap();
    let sources = Sources::new(cache.path());
    let client = bulkhead_cluster::Client::connect(Some(&plane.admin().kubeconfig)).await.unwrap();
    tokio::spawn(bulkhead_credentials::follow(&client, "argocd", sources.clone()).await);
    let resolve = |app| sources.resolve(app, Freshness::After(Instant::now()));
    let is_refused = |it| matches!(it, Err(SourceError::Fetch { cause: FetchError::NoAccess, .. }));
    assert_eq!(resolve(&other).await.unwrap()[0].as_str(), head);
    assert!(is_refused(resolve(&team).await));

    let mut changes = sources.changes();
    apply(secret("team", "repo-creds")).await;
    assert_eq!(changes.recv().await.unwrap(), RepoKey::of(team.sources()[0].url()));
    assert_eq!(resolve(&team).await.unwrap()[0].as_str(), head);

    apply(secret("team", "cluster")).await;
    let closed = || async { is_refused(resolve(&team).await).then_some(()).ok_or("still open") };
    eventually("the repository to close", closed).await.unwrap();
}
