//! Revisions, shared fetches, failing servers and the cache.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::IntoResponse;
use bulkhead_sandbox::Fault;
use bulkhead_source::{FetchError, Freshness, RepoKey, SourceError, Sources};
use futures::future::join_all;
use serde_json::json;

use crate::{Fixture, admit, config_map, request};

fn cause(error: SourceError) -> FetchError {
    let SourceError::Fetch { cause, .. } = error else { panic!("{error}") };
    cause
}

fn files_below(folder: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect()
}

fn copies_in(cache: &Path) -> usize {
    let is_copy = |file: &&PathBuf| file.ends_with("refs/bulkhead/HEAD");
    files_below(cache).iter().filter(is_copy).count()
}

async fn serve(router: axum::Router) -> std::net::SocketAddr {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, router).into_future());
    address
}

async fn until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < bulkhead_sandbox::DEADLINE);
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
}

#[tokio::test]
async fn every_kind_of_revision_resolves_to_its_commit() {
    let fixture = Fixture::new();
    let git = |arguments: &[&str]| fixture.repo.git(arguments).unwrap();
    let first = fixture.commit(&[]);
    fixture.repo.tag("v1").unwrap().tag("both").unwrap().branch("release/1.x").unwrap();
    let second = fixture.commit(&[("a", "")]);
    fixture.repo.branch("both").unwrap();
    let [pull, loose] = ["pull", "loose"].map(|m| git(&["commit-tree", "-m", m, "HEAD^{tree}"]));
    git(&["update-ref", "refs/pull/1/head", &pull]);
    for (revision, expected) in [
        (&*first, &first),
        ("", &second),
        ("HEAD", &second),
        ("main", &second),
        ("refs/heads/main", &second),
        ("release/1.x", &first),
        ("v1", &first),
        ("both", &second),
        ("refs/tags/both", &first),
        (&first[..7], &first),
        (&first.to_uppercase(), &first),
        ("refs/pull/1/head", &pull),
        (&loose, &loose),
    ] {
        assert_eq!(&fixture.revision(revision, Freshness::Cached).await.unwrap(), expected);
    }
    for revision in ["nope", "refs/pull/2/head", "abcdef0", &"a".repeat(40), "--upload-pack=x"] {
        let error = fixture.revision(revision, Freshness::Cached).await.unwrap_err();
        assert!(matches!(error, SourceError::UnknownRevision { .. }), "{revision}: {error}");
    }
    for revision in ["main:refs/heads/other", "main~1", "refs/../../HEAD", "refs/bulkhead/HEAD"] {
        let error = fixture.revision(revision, Freshness::Cached).await.unwrap_err();
        assert!(matches!(error, SourceError::InvalidField { .. }), "{revision}: {error}");
    }
}

#[tokio::test]
async fn rewritten_history_and_renamed_branches_are_followed() {
    let fixture = Fixture::new();
    let latest = |revision| fixture.revision(revision, Freshness::After(Instant::now()));
    assert!(matches!(latest("HEAD").await, Err(SourceError::UnknownRevision { .. })));
    let first = fixture.commit(&[]);
    fixture.commit(&[("a", "")]);
    fixture.repo.tag("v1").unwrap();
    latest("HEAD").await.unwrap();

    fixture.repo.git(&["reset", "--hard", &first]).unwrap();
    fixture.repo.tag("v1").unwrap().git(&["branch", "--move", "main/next"]).unwrap();
    for revision in ["HEAD", "main/next", "v1"] {
        assert_eq!(latest(revision).await.unwrap(), first);
    }
    assert!(matches!(latest("main").await, Err(SourceError::UnknownRevision { .. })));

    fixture.repo.git(&["symbolic-ref", "HEAD", "refs/heads/unborn"]).unwrap();
    assert_eq!(latest("v1").await.unwrap(), first);
    assert!(matches!(latest("HEAD").await, Err(SourceError::UnknownRevision { .. })));
}

#[tokio::test]
async fn one_fetch_serves_every_caller_and_announces_a_change() {
    let fixture = Fixture::with_manifests(&["a.yaml"]);
    let mut changes = fixture.sources.changes();
    let first = fixture.revision("HEAD", Freshness::Cached).await.unwrap();
    let one_fetch = fixture.repo.requests();

    let second = fixture.commit(&[("a.yaml", &config_map("changed"))]);
    assert_eq!(fixture.revision("HEAD", Freshness::Cached).await.unwrap(), first);
    assert!(changes.is_empty());
    let now = Freshness::After(Instant::now());
    let answers = join_all((0..200).map(|_| fixture.revision("main", now))).await;
    assert!(answers.iter().all(|answer| answer.as_ref() == Ok(&second)));
    assert_eq!(fixture.repo.requests(), 2 * one_fetch);

    let key = RepoKey::of(fixture.app(json!({"path": "."})).sources()[0].url());
    assert_eq!(changes.try_recv(), Ok(key));
    fixture.revision("main", Freshness::After(Instant::now())).await.unwrap();
    assert!(changes.is_empty());
}

#[tokio::test]
async fn a_branch_pushed_since_the_last_fetch_is_found() {
    let fixture = Fixture::with_manifests(&["a.yaml"]);
    let head = fixture.revision("HEAD", Freshness::Cached).await.unwrap();
    fixture.repo.branch("new").unwrap();
    assert_eq!(fixture.revision("new", Freshness::Cached).await.unwrap(), head);
}

#[tokio::test]
async fn a_failure_is_shared_and_leaves_known_commits_usable() {
    let fixture = Fixture::with_manifests(&["a.yaml"]);
    let head = fixture.revision("HEAD", Freshness::Cached).await.unwrap();
    fixture.repo.set_fault(Some(Fault::Status(503)));
    let (before, now) = (fixture.repo.requests(), Freshness::After(Instant::now()));
    let answers = join_all((0..50).map(|_| fixture.revision("HEAD", now))).await;
    assert!(answers.into_iter().all(|answer| answer.unwrap_err().is_transient()));
    assert_eq!(fixture.origins(json!({"path": ".", "targetRevision": head})).await, ["a.yaml:1"]);
    assert_eq!(fixture.repo.requests(), before + 1);

    fixture.repo.set_fault(None);
    assert_eq!(fixture.revision("HEAD", Freshness::After(Instant::now())).await, Ok(head));
}

#[tokio::test]
async fn missing_and_forbidden_repositories_look_alike() {
    let fixture = Fixture::with_manifests(&["a.yaml"]);
    for status in [401, 403, 404] {
        fixture.repo.set_fault(Some(Fault::Status(status)));
        let error = fixture.failure(json!({"path": "."})).await;
        assert_eq!(cause(error), FetchError::NoAccess, "{status}");
    }
}

#[tokio::test]
async fn a_revision_opens_no_other_repository() {
    let (other, own) = (Fixture::with_manifests(&["a.yaml"]), Fixture::with_manifests(&["b.yaml"]));
    let others_app = other.app(json!({"path": "."}));
    let revisions = own.sources.resolve(&others_app, Freshness::Cached).await.unwrap();
    let result = own.sources.render(&request(&own.app(json!({"path": "."}))), &revisions).await;
    assert!(matches!(result, Err(SourceError::UnknownRevision { .. })), "{result:?}");
}

#[tokio::test]
async fn a_stalled_repository_holds_up_no_other_and_is_given_up() {
    let (stalled, well) =
        (Fixture::with_manifests(&["a.yaml"]), Fixture::with_manifests(&["b.yaml"]));
    stalled.repo.set_fault(Some(Fault::Stall));
    let wells_app = well.app(json!({"path": "."}));
    let meanwhile = async {
        until(|| stalled.repo.requests() > 0).await;
        stalled.render(&wells_app).await.unwrap();
    };
    tokio::select! {
        answer = stalled.revision("HEAD", Freshness::Cached) => panic!("{answer:?}"),
        () = meanwhile => {}
    }

    well.configure("bulkhead.git.timeout", "200ms");
    let error = well.render(&stalled.app(json!({"path": "."}))).await.unwrap_err();
    assert!(error.is_transient() && matches!(cause(error), FetchError::TimedOut(_)));
    stalled.repo.set_fault(None);
    assert_eq!(stalled.origins(json!({"path": "."})).await, ["a.yaml:1"]);
}

#[tokio::test]
async fn neither_redirects_nor_replies_of_a_server_get_through() {
    let fixture = Fixture::with_manifests(&["a.yaml"]);
    let target = format!("{}/info/refs?service=git-upload-pack", fixture.repo.url());
    let answer = async move |uri: Uri| match uri.path() {
        "/moved/info/refs" => axum::response::Redirect::temporary(&target).into_response(),
        "/broken/info/refs" => (StatusCode::BAD_GATEWAY, "hunter2").into_response(),
        "/page/info/refs" => "hunter2\n".into_response(),
        _ => StatusCode::NOT_FOUND.into_response(),
    };
    let address = serve(axum::Router::new().fallback(answer)).await;
    let failure =
        |name| fixture.failure(json!({"repoURL": format!("http://{address}/{name}"), "path": "."}));

    assert_eq!(cause(failure("moved").await), FetchError::Redirected);
    assert_eq!(fixture.repo.requests(), 0);
    for name in ["broken", "page"] {
        let error = failure(name).await.to_string();
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_login_in_the_url_opens_the_cache_to_no_one_else() {
    let fixture = Fixture::with_manifests(&["a.yaml"]);
    let head = fixture.repo.git(&["rev-parse", "HEAD"]).unwrap();
    fixture.repo.git(&["update-server-info"]).unwrap();
    let folder = fixture.repo.path().join(".git");
    // Serves the repository as plain files to `ci:hunter2` and to the token `hunter2`.
    let logins = ["Basic Y2k6aHVudGVyMg==", "Basic aHVudGVyMjo="];
    let answer = async move |uri: Uri, headers: HeaderMap| {
        if !headers.get("authorization").is_some_and(|given| logins.iter().any(|it| given == it)) {
            return (StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic")]).into_response();
        }
        let file = fs::read(folder.join(uri.path().trim_start_matches("/shop/")));
        file.map_err(|_| StatusCode::NOT_FOUND).into_response()
    };
    let address = serve(axum::Router::new().fallback(answer)).await;
    let source = |login| {
        let url = format!("http://{login}{address}/shop");
        json!({"repoURL": url, "path": ".", "targetRevision": head})
    };

    for login in ["ci:hunter2@", "hunter2@"] {
        assert_eq!(fixture.origins(source(login)).await, ["a.yaml:1"]);
    }
    for login in ["", "ci:hunter23@"] {
        let error = fixture.failure(source(login)).await;
        assert!(!format!("{error:?}").contains("hunter2"), "{error:?}");
        assert_eq!(cause(error), FetchError::NoAccess);
    }
    for file in files_below(fixture.cache.path()) {
        assert!(!String::from_utf8_lossy(&fs::read(file).unwrap()).contains("hunter2"));
    }
}

#[tokio::test]
async fn a_damaged_copy_is_fetched_again() {
    let damages: [fn(&Path); 4] = [
        |cache| fs::remove_dir_all(cache).unwrap(),
        |cache| overwrite(cache, "/objects/"),
        |cache| overwrite(cache, "/refs/"),
        |cache| {
            let main = files_below(cache).into_iter().find(|file| file.ends_with("heads/main"));
            fs::write(main.unwrap().with_extension("lock"), "").unwrap();
        },
    ];
    fn overwrite(cache: &Path, part: &str) {
        for file in files_below(cache).iter().filter(|file| file.to_string_lossy().contains(part)) {
            fs::remove_file(file).unwrap();
            fs::write(file, "garbage").unwrap();
        }
    }
    for damage in damages {
        for is_followed_by_commit in [false, true] {
            let fixture = Fixture::with_manifests(&["a.yaml"]);
            let app = fixture.app(json!({"path": "."}));
            let revisions = fixture.sources.resolve(&app, Freshness::Cached).await.unwrap();
            damage(fixture.cache.path());
            if is_followed_by_commit {
                fixture.commit(&[("b.yaml", &config_map("b"))]);
                assert_eq!(fixture.render(&app).await.unwrap().manifests.len(), 2);
            }
            let rendered = fixture.sources.render(&request(&app), &revisions).await.unwrap();
            assert_eq!(rendered.manifests.len(), 1);
        }
    }
}

#[tokio::test]
async fn only_what_a_dead_process_left_is_deleted() {
    let fixture = Fixture::with_manifests(&["a.yaml"]);
    let app = fixture.app(json!({"path": "."}));
    fixture.render(&app).await.unwrap();
    let [left, foreign] = ["bulkhead-process-dead", "notes"].map(|n| fixture.cache.path().join(n));
    fs::create_dir_all(left.join("copy")).unwrap();
    fs::create_dir(&foreign).unwrap();

    let second = Sources::new(fixture.cache.path());
    second.resolve(&app, Freshness::Cached).await.unwrap();
    assert!(!left.exists() && foreign.exists());
    assert_eq!(copies_in(fixture.cache.path()), 2);
}

#[tokio::test]
async fn the_disk_cache_is_bounded() {
    let (one, two) = (Fixture::with_manifests(&["a.yaml"]), Fixture::with_manifests(&["b.yaml"]));
    one.configure("bulkhead.git.maxRepositorySize", "100");
    assert_eq!(cause(one.failure(json!({"path": "."})).await), FetchError::TooLarge(100));
    assert_eq!(copies_in(one.cache.path()), 0);

    one.configure("bulkhead.git.maxCacheSize", "100");
    for repo in [&one.repo, &two.repo, &one.repo] {
        let app = admit(&[json!({"repoURL": repo.url(), "path": "."})]);
        assert_eq!(one.render(&app).await.unwrap().manifests.len(), 1);
        until(|| copies_in(one.cache.path()) == 1).await;
    }
}
