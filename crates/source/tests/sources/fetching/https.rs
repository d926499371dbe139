//! Git over HTTPS.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::http::HeaderMap;
use axum::routing::{get, post};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bulkhead_sandbox::output_of;
use bulkhead_source::{Feature, Freshness, RepoKey};
use ring::signature::{KeyPair, RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::config_map;

/// The fixture's Git server, and the repository's path on it.
fn git_of(fixture: &Fixture) -> (Router, String) {
    let (server, name) = fixture.repo.url().rsplit_once('/').unwrap();
    (HttpsServer::forward_to(server), format!("/{name}"))
}

fn app_at(namespace: &str, server: &HttpsServer, path: &str) -> Admitted {
    app_in(namespace, json!({"repoURL": format!("{}{path}", url_of(server)), "path": "."}))
}

#[tokio::test]
async fn each_missing_piece_is_named_and_its_arrival_announced() {
    let fixture = Fixture::with_manifests(&["a.yaml"]);
    let (git, path) = git_of(&fixture);
    let server = HttpsServer::start(guarded(git, LOGIN, "Basic")).unwrap();
    let (app, url, trust) = (app_at("team", &server, &path), url_of(&server), trusting(&[&server]));
    let error = fixture.names_of(&app).await.unwrap_err();
    assert!(matches!(error, FetchError::Problem(RepoProblem::Untrusted(_))), "{error}");

    let mut changes = fixture.sources.changes();
    for (secrets, expected) in [
        (vec![], Err(FetchError::NoAccess)),
        (
            vec![secret("argocd", &url, &[PASSWORD[0], ("password", "hunter23")])],
            problem(RepoProblem::Refused("argocd/login".into())),
        ),
        (vec![secret("argocd", &url, &PASSWORD)], only("a")),
    ] {
        fixture.grant(&secrets, &trust);
        assert_eq!(changes.try_recv(), Ok(RepoKey::of(app.sources()[0].url())));
        assert_eq!(fixture.names_of(&app).await, expected);
    }
    fixture.grant(&[secret("argocd", &url, &PASSWORD), secret("other", &url, &[])], &trust);
    assert!(changes.is_empty());
    fixture.assert_cache_lacks("hunter2");
    fixture.assert_cache_lacks(&LOGIN[6..]);
}

#[tokio::test]
async fn a_tenants_secret_opens_the_cache_to_its_namespace_alone() {
    let fixture = Fixture::with_manifests(&["a.yaml"]);
    let (git, path) = git_of(&fixture);
    let server = HttpsServer::start(guarded(git, LOGIN, "Basic")).unwrap();
    let (own, trust) = (app_at("team", &server, &path), trusting(&[&server]));
    fixture.grant(&[secret("team", &url_of(&server), &PASSWORD)], &trust);
    assert_eq!(fixture.names_of(&own).await, only("a"));

    let revisions = fixture.sources.resolve(&own, Freshness::Cached).await.unwrap();
    let is_served =
        async |app| fixture.sources.render(&crate::request(&app), &revisions).await.is_ok();
    assert!(!is_served(app_at("other", &server, &path)).await);
    assert!(!is_served(app_at("argocd", &server, &path)).await);
    assert!(is_served(own.clone()).await);
    fixture.grant(&[], &trust);
    assert!(!is_served(own).await);
}

#[tokio::test]
async fn a_stale_template_does_not_shut_out_a_public_repository() {
    let fixture = Fixture::with_manifests(&["a.yaml"]);
    let (git, path) = git_of(&fixture);
    let public = async |request: Request, next: Next| match request.headers().get("authorization") {
        Some(_) => StatusCode::UNAUTHORIZED.into_response(),
        None => next.run(request).await,
    };
    let server = HttpsServer::start(git.layer(from_fn(public))).unwrap();
    fixture.grant(&[secret("argocd", &url_of(&server), &PASSWORD)], &trusting(&[&server]));
    assert_eq!(fixture.names_of(&app_at("team", &server, &path)).await, only("a"));
}

#[tokio::test]
async fn a_client_certificate_is_presented_and_not_kept() {
    let fixture = Fixture::with_manifests(&["a.yaml"]);
    let (git, path) = git_of(&fixture);
    let server = HttpsServer::start_mutual(git).unwrap();
    let (app, (certificate, key)) =
        (app_at("team", &server, &path), server.client_certificate().unwrap());
    fixture.grant(&[], &trusting(&[&server]));
    assert!(fixture.names_of(&app).await.is_err());

    let keys =
        [("tlsClientCertData", &*certificate), ("tlsClientCertKey", &key), ("insecure", "true")];
    fixture.grant(&[secret("argocd", &url_of(&server), &keys)], &Trust::default());
    assert_eq!(fixture.names_of(&app).await, only("a"));
    fixture.assert_cache_lacks("PRIVATE KEY");

    let keys = [keys[0], ("tlsClientCertKey", "hunter2"), keys[2]];
    fixture.grant(&[secret("argocd", &url_of(&server), &keys)], &Trust::default());
    let error = fixture.names_of(&app).await.unwrap_err();
    assert!(matches!(error, FetchError::Problem(RepoProblem::Pem(_))), "{error}");
}

/// A proxy that tunnels to `server` alone, and how many tunnels it has opened.
pub async fn proxy_to(server: &HttpsServer) -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, target) = (format!("http://{}", listener.local_addr().unwrap()), server.address());
    let tunnels = Arc::<AtomicUsize>::default();
    let count = tunnels.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (mut client, mut head) = (BufReader::new(client), String::new());
            while client.read_line(&mut head).await.unwrap() > "\r\n".len() {}
            assert!(head.starts_with(&format!("CONNECT {target} ")), "{head}");
            count.fetch_add(1, Ordering::Relaxed);
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            let mut server = TcpStream::connect(target).await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    });
    (url, tunnels)
}

#[tokio::test]
async fn a_proxy_is_used_unless_the_host_is_exempt() {
    let fixture = Fixture::with_manifests(&["a.yaml"]);
    let (git, path) = git_of(&fixture);
    let server = HttpsServer::start(git).unwrap();
    let (proxy, tunnels) = proxy_to(&server).await;
    for (exempt, is_used) in [("127.0.0.1", false), ("example.com", true)] {
        let keys = [("proxy", &*proxy), ("noProxy", exempt)];
        fixture.grant(&[secret("argocd", &url_of(&server), &keys)], &trusting(&[&server]));
        assert_eq!(fixture.names_of(&app_at("team", &server, &path)).await, only("a"));
        assert_eq!(tunnels.load(Ordering::Relaxed) > 0, is_used);
    }
}

/// The claims of the token in `headers`, if `key` signed it.
fn claims(headers: &HeaderMap, key: &str) -> Option<Value> {
    let key =
        RsaKeyPair::from_der(ureq::tls::PrivateKey::from_pem(key.as_bytes()).ok()?.der()).ok()?;
    let (signed, signature) =
        headers["authorization"].to_str().ok()?.strip_prefix("Bearer ")?.rsplit_once('.')?;
    let public = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key.public_key());
    public.verify(signed.as_bytes(), &BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?;
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(signed.split_once('.')?.1).ok()?).ok()
}

#[tokio::test]
async fn a_github_app_trades_its_key_for_one_token() {
    let fixture = Fixture::with_manifests(&["a.yaml"]);
    let file = fixture.repo.path().join(".git/app-key");
    let mut keygen = Command::new(Suite::OpenSsh.program("ssh-keygen").unwrap());
    output_of(keygen.args(["-t", "rsa", "-b", "2048", "-m", "PEM", "-N", "", "-f"]).arg(&file))
        .unwrap();
    let (key, tokens) = (std::fs::read_to_string(file).unwrap(), Arc::<AtomicUsize>::default());
    let ((git, path), own_key, count) = (git_of(&fixture), key.clone(), tokens.clone());
    let issue = async move |headers: HeaderMap| {
        claims(&headers, &own_key).filter(|it| it["iss"] == "7").ok_or(StatusCode::UNAUTHORIZED)?;
        count.fetch_add(1, Ordering::Relaxed);
        Ok::<_, StatusCode>((StatusCode::CREATED, json!({"token": "hunter2"}).to_string()))
    };
    let installation = format!("/api/v3/repos{}/installation", path.trim_end_matches(".git"));
    let router = guarded(git, "Basic eC1hY2Nlc3MtdG9rZW46aHVudGVyMg==", "Basic")
        .route(&installation, get(r#"{"id": 42}"#))
        .route("/api/v3/app/installations/42/access_tokens", post(issue));
    let server = HttpsServer::start(router).unwrap();
    let (app, api) = (app_at("team", &server, &path), format!("{}/api/v3", url_of(&server)));
    for (id, expected) in
        [("8", problem(RepoProblem::GitHubApp)), ("7", only("a")), ("7", only("a"))]
    {
        let keys = [
            ("githubAppID", id),
            ("githubAppPrivateKey", &key),
            ("githubAppEnterpriseBaseUrl", &api),
        ];
        fixture.grant(&[secret("team", &url_of(&server), &keys)], &trusting(&[&server]));
        assert_eq!(fixture.names_of(&app).await, expected);
    }
    assert_eq!(tokens.load(Ordering::Relaxed), 1);
}

#[tokio::test]
async fn large_files_are_fetched_where_a_secret_enables_them() {
    let (fixture, content) = (Fixture::new(), config_map("large"));
    let (oid, size) = (format!("{:x}", Sha256::digest(&content)), content.len());
    let pointer =
        format!("version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {size}\n");
    fixture.commit(&[("a.yaml", &pointer)]);
    let (git, path) = git_of(&fixture);
    let batch = async |headers: HeaderMap, body: String| {
        let mut batch: Value = serde_json::from_str(&body).unwrap();
        let (host, object) = (headers["host"].to_str().unwrap(), &mut batch["objects"][0]);
        let href = format!("https://{host}/store/{}", object["oid"].as_str().unwrap());
        object["actions"] = json!({"download": {"href": href}});
        batch.to_string()
    };
    let router = git.route(&format!("{path}/info/lfs/objects/batch"), post(batch));
    let router = router.route(&format!("/store/{oid}"), get(content));
    let server = HttpsServer::start(guarded(router, LOGIN, "Basic")).unwrap();
    let enabled = [PASSWORD[0], PASSWORD[1], ("enableLfs", "true")];
    let secrets =
        [secret("team", &url_of(&server), &enabled), secret("other", &url_of(&server), &PASSWORD)];
    fixture.grant(&secrets, &trusting(&[&server]));
    assert_eq!(fixture.names_of(&app_at("team", &server, &path)).await, only("large"));
    let error = fixture.render(&app_at("other", &server, &path)).await.unwrap_err();
    assert!(matches!(error, SourceError::Unsupported { feature: Feature::Lfs, .. }), "{error}");
}
