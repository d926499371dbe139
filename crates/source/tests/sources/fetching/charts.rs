//! Charts that Helm packaged and indexed, in an HTTP repository.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use axum::http::{HeaderMap, Uri};
use axum::response::Redirect;
use axum::routing::get;
use bulkhead_sandbox::{Program, Scratch, output_of};
use bulkhead_source::Freshness;
use sha2::{Digest, Sha256};

use super::*;
use crate::config_map;

/// A folder of packaged charts.
pub struct Shelf {
    pub folder: Scratch,
    /// How many files were sent whole.
    downloads: Arc<AtomicUsize>,
}

impl Shelf {
    pub fn new(fixture: &Fixture, versions: &[&str]) -> Self {
        fixture.configure("bulkhead.helm.path", Program::Helm4.path().unwrap().to_str().unwrap());
        let shelf = Self { folder: Scratch::new().unwrap(), downloads: Arc::default() };
        fs::create_dir_all(shelf.folder.path().join("shop/templates")).unwrap();
        versions.iter().for_each(|version| drop(shelf.package(version, version)));
        shelf
    }

    pub fn helm(&self, arguments: &[&str]) {
        let mut helm = Command::new(Program::Helm4.path().unwrap());
        helm.env_clear().env("HOME", self.folder.path()).current_dir(self.folder.path());
        output_of(helm.args(arguments)).unwrap();
    }

    /// Packages the chart `shop`, which renders to a ConfigMap called `vNAME`.
    pub fn package(&self, version: &str, name: &str) -> PathBuf {
        let write = |path, text| fs::write(self.folder.path().join(path), text).unwrap();
        write("shop/Chart.yaml", format!("apiVersion: v2\nname: shop\nversion: {version}\n"));
        write("shop/templates/a.yaml", config_map(&format!("v{name}")));
        self.helm(&["package", "shop"]);
        self.folder.path().join(format!("shop-{version}.tgz"))
    }

    pub fn index(&self, base: &str) {
        self.helm(&["repo", "index", ".", "--url", base]);
    }

    /// Serves the folder at `/charts`.
    pub fn router(&self) -> Router {
        let (folder, downloads) = (self.folder.path().to_owned(), self.downloads.clone());
        Router::new().fallback(async move |uri: Uri, headers: HeaderMap| {
            let name = uri.path().strip_prefix("/charts/");
            let file =
                name.and_then(|it| fs::read(folder.join(it)).ok()).ok_or(StatusCode::NOT_FOUND)?;
            let tag = format!("\"{:x}\"", Sha256::digest(&file));
            if headers.get("if-none-match").is_some_and(|given| *given == tag) {
                return Err(StatusCode::NOT_MODIFIED);
            }
            downloads.fetch_add(1, Ordering::Relaxed);
            Ok(([("etag", tag)], file))
        })
    }
}

pub fn chart_at(server: &HttpsServer, version: &str) -> Value {
    json!({"repoURL": format!("{}/charts", url_of(server)), "chart": "shop", "targetRevision": version})
}

#[tokio::test]
async fn versions_and_ranges_are_resolved_with_one_download_of_each_file() {
    let fixture = Fixture::new();
    let shelf = Shelf::new(&fixture, &["1.9.0", "1.10.0", "2.0.0-rc.1"]);
    shelf.index("");
    let server = HttpsServer::start(guarded(shelf.router(), LOGIN, "Basic")).unwrap();
    fixture.grant(&[secret("team", &url_of(&server), &PASSWORD)], &trusting(&[&server]));
    let app = |version| app_in("team", chart_at(&server, version));
    for (version, expected) in
        [("1.9.0", "v1.9.0"), ("1.*", "v1.10.0"), ("", "v1.10.0"), ("1.9", "v1.9.0")]
    {
        assert_eq!(fixture.names_of(&app(version)).await, only(expected), "{version}");
    }
    assert_eq!(shelf.downloads.load(Ordering::Relaxed), 3);
    let other = app_in("other", chart_at(&server, "1.9.0"));
    assert_eq!(fixture.names_of(&other).await, Err(FetchError::NoAccess));

    let error = fixture.names_of(&app("3.0.0")).await.unwrap_err().to_string();
    assert!(error.ends_with("The newest are 2.0.0-rc.1, 1.10.0, 1.9.0"), "{error}");
    let mut source = chart_at(&server, "*");
    source["chart"] = "cart".into();
    let unknown = problem(RepoProblem::UnknownChart("cart".into()));
    assert_eq!(fixture.names_of(&app_in("team", source)).await, unknown);

    let changes = fixture.sources.changes();
    shelf.package("1.11.0", "1.11.0");
    shelf.index("");
    let revisions = fixture.sources.resolve(&app("1.*"), Freshness::After(Instant::now())).await;
    assert_eq!((revisions.unwrap()[0].as_str(), changes.len()), ("1.11.0", 1));
}

#[tokio::test]
async fn an_archive_must_have_the_digest_in_the_index() {
    let fixture = Fixture::new();
    let shelf = Shelf::new(&fixture, &["1.0.0"]);
    shelf.index("");
    shelf.package("1.0.0", "swapped");
    let server = HttpsServer::start(shelf.router()).unwrap();
    fixture.grant(&[], &trusting(&[&server]));
    let app = app_in("team", chart_at(&server, "1.0.0"));
    assert_eq!(fixture.names_of(&app).await, problem(RepoProblem::Digest));
    shelf.index("");
    assert_eq!(fixture.names_of(&app).await, only("vswapped"));
}

#[tokio::test]
async fn a_login_goes_to_another_server_only_if_the_app_passes_it() {
    let fixture = Fixture::new();
    let shelf = Shelf::new(&fixture, &["1.0.0"]);
    let store = HttpsServer::start(guarded(shelf.router(), LOGIN, "Basic")).unwrap();
    let moved = Redirect::temporary(&format!("{}/charts/shop-1.0.0.tgz", url_of(&store)));
    let router = shelf.router().route("/charts/moved/shop-1.0.0.tgz", get(moved));
    let server = HttpsServer::start(guarded(router, LOGIN, "Basic")).unwrap();
    fixture.grant(&[secret("team", &url_of(&server), &PASSWORD)], &trusting(&[&server, &store]));
    let (refused, elsewhere) =
        (problem(RepoProblem::Refused("team/login".into())), url_of(&store) + "/charts");
    for (base, is_passed, expected) in [
        (&*elsewhere, false, refused.clone()),
        (&elsewhere, true, only("v1.0.0")),
        ("moved", true, refused),
        (&elsewhere.replace("https", "http"), true, problem(RepoProblem::Downgrade)),
    ] {
        shelf.index(base);
        let mut source = chart_at(&server, "1.0.0");
        source["helm"] = json!({"passCredentials": is_passed});
        assert_eq!(fixture.names_of(&app_in("team", source)).await, expected, "{base}");
    }
}

#[tokio::test]
async fn a_chart_comes_through_a_proxy_and_mutual_tls() {
    let fixture = Fixture::new();
    let shelf = Shelf::new(&fixture, &["1.0.0"]);
    shelf.index("");
    let server = HttpsServer::start_mutual(shelf.router()).unwrap();
    let app = app_in("team", chart_at(&server, "1.0.0"));
    let error = fixture.names_of(&app).await.unwrap_err();
    assert!(matches!(error, FetchError::Problem(RepoProblem::Untrusted(_))), "{error}");

    let ((chain, key), (proxy, tunnels)) =
        (server.client_certificate().unwrap(), https::proxy_to(&server).await);
    let (_, foreign_key) = server.client_certificate().unwrap();
    let mismatch = problem(RepoProblem::Pem("tlsClientCertKey"));
    for (key, exempt, expected, is_tunnelled) in [
        (&foreign_key, "127.0.0.1", mismatch, false),
        (&key, "127.0.0.1", only("v1.0.0"), false),
        (&key, "example.com", only("v1.0.0"), true),
    ] {
        let keys = [
            ("tlsClientCertData", &*chain),
            ("tlsClientCertKey", key),
            ("proxy", &proxy),
            ("noProxy", exempt),
        ];
        fixture.grant(&[secret("argocd", &url_of(&server), &keys)], &trusting(&[&server]));
        assert_eq!(fixture.names_of(&app).await, expected);
        assert_eq!(tunnels.load(Ordering::Relaxed) > 0, is_tunnelled);
    }
}

#[tokio::test]
async fn an_index_cannot_send_an_administrators_template_beyond_the_tenants_project() {
    let fixture = Fixture::new();
    let shelf = Shelf::new(&fixture, &["1.0.0"]);
    let store = HttpsServer::start(guarded(shelf.router(), LOGIN, "Basic")).unwrap();
    let router = shelf.router().nest("/bank", shelf.router()).nest("/shared", shelf.router());
    let server = HttpsServer::start(guarded(router, LOGIN, "Basic")).unwrap();
    let (here, there) = (url_of(&server), url_of(&store));
    fixture.grant(&[secret("argocd", &here, &PASSWORD)], &trusting(&[&server, &store]));
    let allowed = [format!("{here}/charts"), format!("{here}/shared/**"), format!("{there}/**")];
    let mut source = chart_at(&server, "1.0.0");
    source["helm"] = json!({"passCredentials": true});
    for (base, namespace, is_opened) in [
        (format!("{here}/charts"), "team", true),
        (format!("{here}/shared/charts"), "team", true),
        (format!("{here}/bank/charts"), "argocd", true),
        (format!("{here}/bank/charts"), "team", false),
        (format!("{there}/charts"), "argocd", true),
        (format!("{there}/charts"), "team", false),
    ] {
        shelf.index(&base);
        let app = app_under(json!({"sourceRepos": allowed}), namespace, source.clone());
        assert_eq!(fixture.names_of(&app).await.is_ok(), is_opened, "{base} {namespace}");
    }
}

#[tokio::test]
async fn a_dependency_may_name_a_secret_or_a_registry() {
    let (fixture, registry) = (Fixture::new(), bulkhead_sandbox::Registry::start().await.unwrap());
    let shelf = Shelf::new(&fixture, &["1.0.0"]);
    shelf.index("");
    let (pushed, address) = (shelf.package("2.0.0", "2.0.0"), registry.address());
    shelf.helm(&["push", pushed.to_str().unwrap(), &format!("oci://{address}/a"), "--plain-http"]);
    let server = HttpsServer::start(guarded(shelf.router(), LOGIN, "Basic")).unwrap();
    let front = HttpsServer::forward_to(&format!("http://{address}"));
    let front = HttpsServer::start(guarded(front, LOGIN, "Basic")).unwrap();
    let named = |name, url: &str| RepoSecret {
        is_template: false,
        ..secret("team", url, &[PASSWORD[0], PASSWORD[1], ("name", name)])
    };
    let secrets = [
        named("shelf", &format!("{}/charts", url_of(&server))),
        named("front", &front.address().to_string()),
    ];
    fixture.grant(&secrets, &trusting(&[&server, &front]));
    let (source, in_registry) = (
        json!({"repoURL": fixture.repo.url(), "path": "."}),
        format!("oci://{}/a", front.address()),
    );
    for (repository, version, expected, refusal) in [
        ("@shelf", "1.x", "v1.0.0", "no repository of the app is called `shelf`"),
        ("alias:shelf", "1.0.0", "v1.0.0", "no repository of the app is called `shelf`"),
        (&in_registry, "2.0.0", "v2.0.0", &*FetchError::NoAccess.to_string()),
        (&in_registry, "^2", "v2.0.0", &*FetchError::NoAccess.to_string()),
    ] {
        let dependencies = json!([{"name": "shop", "version": version, "repository": repository}]);
        let chart = json!({"apiVersion": "v2", "name": "top", "version": "1.0.0", "dependencies": dependencies});
        fixture.commit(&[("Chart.yaml", &chart.to_string())]);
        assert_eq!(fixture.names_of(&app_in("team", source.clone())).await, only(expected));
        let narrow =
            app_under(json!({"sourceRepos": [fixture.repo.url()]}), "team", source.clone());
        for (app, refusal) in [(app_in("other", source.clone()), refusal), (narrow, "sourceRepos")]
        {
            let error = fixture.render(&app).await.unwrap_err().to_string();
            assert!(error.contains(refusal), "{repository}: {error}");
        }
    }
}
