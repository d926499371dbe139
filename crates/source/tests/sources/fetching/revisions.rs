//! Ranges of tags, submodules and push notices.

use bulkhead_policy::RepoUrl;
use bulkhead_sandbox::{Fault, GitServer, Repo, eventually};
use bulkhead_source::Freshness;

use super::*;
use crate::config_map;

#[tokio::test]
async fn a_range_means_the_highest_tag_in_it() {
    let fixture = Fixture::new();
    for tag in ["v1.9.0", "v1.10.0", "v1.2", "v2.0.0-rc.1", "shop/v1.0.0", "shop/v1.0.1"] {
        fixture.commit(&[("a.yaml", &config_map(&tag.replace('/', "-")))]);
        fixture.repo.tag(tag).unwrap();
    }
    fixture.repo.branch("7.x").unwrap();
    for (prefix, revision, expected) in [
        ("", "1.x", "v1.10.0"),
        ("", ">= 1.0, < 1.10", "v1.9.0"),
        ("", "*-0", "v2.0.0-rc.1"),
        ("", "v1.2", "v1.2"),
        ("", "7.x", "shop-v1.0.1"),
        ("shop/", "v1.0.*", "shop-v1.0.1"),
        ("shop/", "v1.0.0", "shop-v1.0.0"),
    ] {
        let app =
            fixture.app(json!({"path": ".", "tagPrefix": prefix, "targetRevision": revision}));
        assert_eq!(fixture.names_of(&app).await, only(expected), "{revision}");
    }
    let error = fixture.revision("^3", Freshness::Cached).await.unwrap_err();
    assert!(matches!(error, SourceError::UnknownRevision { .. }), "{error}");
}

fn add_submodule(parent: &Repo, path: &str, url: &str, commit: &str) -> String {
    parent
        .write(".gitmodules", format!("[submodule \"x\"]\n\tpath = {path}\n\turl = {url}\n"))
        .unwrap();
    parent.git(&["add", "--all"]).unwrap();
    parent
        .git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},{path}")])
        .unwrap();
    parent.git(&["commit", "--message", "Add a submodule"]).unwrap();
    parent.git(&["rev-parse", "HEAD"]).unwrap()
}

#[tokio::test]
async fn a_submodule_is_fetched_when_reached_and_only_for_those_who_may() {
    let (fixture, git) = (Fixture::new(), GitServer::start().unwrap());
    let [shop, base, inner] = ["shop", "base", "inner"].map(|name| {
        let repo = git.repo(name).unwrap();
        repo.write(&format!("app/{name}.yaml"), config_map(name)).unwrap();
        repo
    });
    let server =
        HttpsServer::start(guarded(HttpsServer::forward_to(git.url()), LOGIN, "Basic")).unwrap();
    let pinned = add_submodule(&base, "inner", "../inner.git", &inner.commit("Start").unwrap());
    base.write("app/later.yaml", config_map("later")).unwrap().commit("Move on").unwrap();
    add_submodule(&shop, "vendor/base", &format!("{}/base.git", url_of(&server)), &pinned);
    let trust = trusting(&[&server]);
    fixture.grant(&[secret("team", &url_of(&server), &PASSWORD)], &trust);
    let source =
        |path| json!({"repoURL": shop.url(), "path": path, "directory": {"recurse": true}});

    assert_eq!(fixture.names_of(&app_in("team", source("app"))).await, only("shop"));
    assert_eq!(base.requests(), 0);
    assert_eq!(fixture.names_of(&app_in("team", source("vendor/base/app"))).await, only("base"));
    assert_eq!(inner.requests(), 0);
    assert_eq!(
        fixture.names_of(&app_in("team", source("."))).await.unwrap(),
        ["shop", "base", "inner"]
    );

    let narrow = app_under(json!({"sourceRepos": [shop.url()]}), "team", source("."));
    assert_eq!(fixture.names_of(&narrow).await, Err(FetchError::NotPermitted("all".into())));
    assert_eq!(fixture.names_of(&app_in("other", source("."))).await, Err(FetchError::NoAccess));

    let mut changes = fixture.sources.changes();
    fixture.grant(&[secret("argocd", &url_of(&server), &PASSWORD)], &trust);
    let announced: Vec<_> = std::iter::from_fn(|| changes.try_recv().ok()).collect();
    assert!(announced.contains(&bulkhead_source::RepoKey::of(narrow.sources()[0].url())));
}

#[tokio::test]
async fn a_hint_fetches_what_is_in_use_and_nothing_else() {
    let (fixture, unused) =
        (Fixture::with_manifests(&["a.yaml"]), Fixture::with_manifests(&["a.yaml"]));
    let pull = "refs/pull/1/head";
    fixture.repo.git(&["update-ref", pull, "HEAD"]).unwrap();
    fixture.revision(pull, Freshness::Cached).await.unwrap();
    let (pushed, mut changes) = (fixture.commit(&[]), fixture.sources.changes());
    fixture.repo.git(&["update-ref", pull, "HEAD"]).unwrap();

    let name = fixture.repo.url().rsplit('/').next().unwrap();
    for url in [unused.repo.url(), &format!("git@127.0.0.1:{name}")] {
        fixture.sources.hint(&RepoUrl::parse(url).unwrap());
    }
    changes.recv().await.unwrap();
    let requests = fixture.repo.requests();
    assert_eq!(fixture.revision(pull, Freshness::Cached).await, Ok(pushed));
    assert_eq!((fixture.repo.requests(), unused.repo.requests()), (requests, 0));
}

#[tokio::test]
async fn a_flood_of_hints_makes_few_fetches_and_loses_no_push() {
    let fixture = Fixture::with_manifests(&["a.yaml"]);
    fixture.revision("HEAD", Freshness::Cached).await.unwrap();
    let (one_fetch, url) = (fixture.repo.requests(), RepoUrl::parse(fixture.repo.url()).unwrap());
    let seen = async |count| {
        let is_reached =
            || async { (fixture.repo.requests() >= count).then_some(()).ok_or("fewer") };
        eventually("the requests of a fetch", is_reached).await.unwrap();
    };
    fixture.repo.set_fault(Some(Fault::Stall));
    fixture.sources.hint(&url);
    seen(one_fetch + 1).await;
    let (pushed, mut changes) = (fixture.commit(&[]), fixture.sources.changes());
    (0..1000).for_each(|_| fixture.sources.hint(&url));
    fixture.repo.set_fault(None);
    changes.recv().await.unwrap();
    assert_eq!(fixture.revision("HEAD", Freshness::Cached).await, Ok(pushed));
    // A fetch that began before a hint does not answer it, so exactly one more follows.
    seen(2 * one_fetch + 1).await;
    assert!(fixture.repo.requests() <= 3 * one_fetch);
}
