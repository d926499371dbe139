//! Charts and other artifacts in an OCI registry.

use std::collections::HashMap;
use std::path::PathBuf;

use axum::extract::Query;
use axum::routing::get;
use bulkhead_sandbox::Registry;
use bulkhead_source::{FileProblem, Freshness};
use tar::{EntryType, Header};

use super::charts::{Shelf, chart_at};
use super::*;
use crate::config_map;

/// Writes a tar file. The text of a link is its target.
fn layer(fixture: &Fixture, entries: &[(&str, EntryType, &str)]) -> PathBuf {
    let (file, path) =
        tempfile::NamedTempFile::new_in(fixture.repo.path()).unwrap().keep().unwrap();
    let mut tar = tar::Builder::new(file);
    for &(name, kind, text) in entries {
        let (mut header, content) = (Header::new_ustar(), if kind.is_file() { text } else { "" });
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(if kind.is_file() { "" } else { text }).unwrap();
        header.set_entry_type(kind);
        header.set_size(content.len() as u64);
        header.set_cksum();
        tar.append(&header, content.as_bytes()).unwrap();
    }
    tar.finish().unwrap();
    path
}

fn manifest_layer(fixture: &Fixture, name: &str) -> PathBuf {
    layer(fixture, &[("./a.yaml", EntryType::Regular, &config_map(name))])
}

async fn plain_registry(fixture: &Fixture) -> Registry {
    let registry = Registry::start().await.unwrap();
    let keys = [("insecureOCIForceHttp", "true")];
    fixture.grant(&[secret("argocd", registry.address(), &keys)], &Trust::default());
    registry
}

fn artifact(registry: &Registry, revision: &str) -> Admitted {
    let url = format!("oci://{}/team/shop", registry.address());
    app_in("team", json!({"repoURL": url, "path": ".", "targetRevision": revision}))
}

#[tokio::test]
async fn tags_ranges_and_digests_resolve_to_digests() {
    let fixture = Fixture::new();
    let registry = plain_registry(&fixture).await;
    let push = |tag, name| {
        registry.push(&format!("team/shop:{tag}"), &[&manifest_layer(&fixture, name)]).unwrap()
    };
    let (old, new, latest) = (push("1.9.0", "old"), push("1.10.0", "new"), push("latest", "first"));
    for (revision, digest, name) in
        [(&*old, &old, "old"), ("1.9.0", &old, "old"), ("1.x", &new, "new"), ("", &latest, "first")]
    {
        let app = artifact(&registry, revision);
        assert_eq!(fixture.names_of(&app).await, only(name));
        assert_eq!(
            fixture.sources.resolve(&app, Freshness::Cached).await.unwrap()[0].as_str(),
            digest
        );
    }
    push("latest", "second");
    assert_eq!(fixture.names_of(&artifact(&registry, "latest")).await, only("second"));
    let newest = vec!["1.10.0".into(), "1.9.0".into()];
    let unknown = problem(RepoProblem::UnknownVersion { wanted: "next".into(), newest });
    assert_eq!(fixture.names_of(&artifact(&registry, "next")).await, unknown);
    let error = fixture.render(&artifact(&registry, "../../other/manifests/a")).await.unwrap_err();
    assert!(matches!(error, SourceError::InvalidField { .. }), "{error}");

    std::fs::remove_dir_all(fixture.cache.path()).unwrap();
    assert_eq!(fixture.names_of(&artifact(&registry, "1.9.0")).await, only("old"));
}

#[tokio::test]
async fn an_archive_stays_within_its_tree_and_its_limits() {
    let fixture = Fixture::new();
    let (registry, content) = (plain_registry(&fixture).await, config_map("a"));
    let render = async |entries: &[(&str, EntryType, &str)]| {
        let digest = registry.push("team/shop:a", &[&layer(&fixture, entries)]).unwrap();
        fixture.render(&artifact(&registry, &digest)).await
    };
    let file = ("real/a", EntryType::Regular, &*content);
    let links = [("b.yaml", EntryType::Symlink, "real/a"), ("c.yaml", EntryType::Link, "real/a")];
    let from_a_mac = ("._b.yaml", EntryType::Regular, "\0\x05\x16\x07");
    assert_eq!(names(&render(&[file, links[0], links[1], from_a_mac]).await.unwrap()), ["a", "a"]);

    for name in ["../a.yaml", "/a.yaml"] {
        let error = render(&[(name, EntryType::Regular, &content)]).await.unwrap_err();
        assert!(error.to_string().contains("leads out of it"), "{error}");
    }
    let error = render(&[("a.yaml", EntryType::Symlink, "../a")]).await.unwrap_err();
    assert!(matches!(error, SourceError::File { problem: FileProblem::LeavesRepository, .. }));

    fixture.configure("bulkhead.git.maxRepositorySize", "10k");
    let error = render(&[("a", EntryType::Regular, &" ".repeat(100_000))]).await.unwrap_err();
    assert!(matches!(error, SourceError::Fetch { cause: FetchError::TooLarge(_), .. }), "{error}");

    let layers = ["a", "b"].map(|name| manifest_layer(&fixture, name));
    registry.push("team/shop:two", &[&layers[0], &layers[1]]).unwrap();
    assert_eq!(
        fixture.names_of(&artifact(&registry, "two")).await,
        problem(RepoProblem::Layers(2))
    );
}

#[tokio::test]
async fn downloads_make_room_for_each_other() {
    let fixture = Fixture::new();
    let registry = plain_registry(&fixture).await;
    fixture.configure("bulkhead.git.maxCacheSize", "100");
    for name in ["a", "b", "a"] {
        registry.push("team/shop:latest", &[&manifest_layer(&fixture, name)]).unwrap();
        assert_eq!(fixture.names_of(&artifact(&registry, "latest")).await, only(name));
        let entries = walkdir::WalkDir::new(fixture.cache.path()).into_iter().flatten();
        assert_eq!(entries.filter(|entry| entry.file_type().is_file()).count(), 1);
    }
}

#[tokio::test]
async fn a_chart_is_pulled_with_a_token_for_its_repository() {
    let (fixture, registry) = (Fixture::new(), Registry::start().await.unwrap());
    let shelf = Shelf::new(&fixture, &[]);
    for (version, name) in [("1.0.0", "1"), ("1.1.0+build.7", "2")] {
        let (file, target) =
            (shelf.package(version, name), format!("oci://{}/charts", registry.address()));
        shelf.helm(&["push", file.to_str().unwrap(), &target, "--plain-http"]);
    }
    let issue = async |Query(query): Query<HashMap<String, String>>| {
        let is_meant = query["scope"] == "repository:charts/shop:pull" && query["service"] == "r";
        json!({"token": if is_meant { "pass" } else { "other" }}).to_string()
    };
    let tokens = guarded(Router::new().route("/token", get(issue)), LOGIN, "Basic");
    let tokens = HttpsServer::start(tokens).unwrap();
    let challenge = format!(r#"Bearer realm="{}/token",service="r""#, url_of(&tokens));
    let upstream = HttpsServer::forward_to(&format!("http://{}", registry.address()));
    let server = HttpsServer::start(guarded(upstream, "Bearer pass", &challenge)).unwrap();
    let base = format!("{}/charts", server.address());
    let keys = [PASSWORD[0], PASSWORD[1], ("enableOCI", "true"), ("type", "helm")];
    fixture.grant(&[secret("team", &base, &keys)], &trusting(&[&server, &tokens]));

    let chart =
        |url: &str, version| json!({"repoURL": url, "chart": "shop", "targetRevision": version});
    let whole = format!("oci://{base}/shop");
    for (source, expected) in [
        (chart(&base, "1.0.0"), "v1"),
        (chart(&base, "1.*"), "v2"),
        (chart(&format!("oci://{base}"), "1.1.0+build.7"), "v2"),
        (chart(&whole, "1.0.0"), "v1"),
        (json!({"repoURL": whole, "path": ".", "targetRevision": "1.0.0"}), "v1"),
    ] {
        assert_eq!(
            fixture.names_of(&app_in("team", source.clone())).await,
            only(expected),
            "{source}"
        );
        assert_eq!(fixture.names_of(&app_in("other", source)).await, Err(FetchError::NoAccess));
    }
    let outside = json!({"repoURL": base, "chart": "../private/shop", "targetRevision": "1.0.0"});
    let error = fixture.render(&app_in("team", outside)).await.unwrap_err();
    assert!(matches!(error, SourceError::InvalidField { field: "chart", .. }), "{error}");
}

#[tokio::test]
async fn an_index_may_place_a_chart_in_a_registry() {
    let (fixture, registry) = (Fixture::new(), Registry::start().await.unwrap());
    let shelf = Shelf::new(&fixture, &["1.0.0"]);
    shelf.helm(&[
        "push",
        "shop-1.0.0.tgz",
        &format!("oci://{}", registry.address()),
        "--plain-http",
    ]);
    let router = HttpsServer::forward_to(&format!("http://{}", registry.address()));
    let (front, server) =
        (HttpsServer::start(router).unwrap(), HttpsServer::start(shelf.router()).unwrap());
    let release =
        json!({"version": "1.0.0", "urls": [format!("oci://{}/shop:1.0.0", front.address())]});
    let index = json!({"entries": {"shop": [release]}}).to_string();
    std::fs::write(shelf.folder.path().join("index.yaml"), index).unwrap();
    fixture.grant(&[], &trusting(&[&front, &server]));
    assert_eq!(fixture.names_of(&app_in("team", chart_at(&server, "1.*"))).await, only("v1.0.0"));
}

#[tokio::test]
async fn a_denial_holds_wherever_the_url_ends_and_the_chart_begins() {
    let fixture = Fixture::new();
    let (registry, shelf) = (plain_registry(&fixture).await, Shelf::new(&fixture, &["1.0.0"]));
    let host = registry.address();
    shelf.helm(&["push", "shop-1.0.0.tgz", &format!("oci://{host}/all/bank"), "--plain-http"]);
    let source =
        json!({"repoURL": format!("{host}/all"), "chart": "bank/shop", "targetRevision": "1.0.0"});
    let refusal = Err(FetchError::NotPermitted("all".into()));
    for (denied, expected) in [
        ("other", &only("v1.0.0")),
        ("bank", &refusal),
        ("bank/**", &refusal),
        ("bank/shop", &refusal),
    ] {
        for scheme in ["", "oci://"] {
            let rules = json!({"sourceRepos": ["*", format!("!{scheme}{host}/all/{denied}")]});
            let app = app_under(rules, "team", source.clone());
            assert_eq!(fixture.names_of(&app).await, *expected, "{scheme}{denied}");
        }
    }
}
