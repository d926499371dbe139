use std::process::Output;

use bulkhead_sandbox::{Fault, GitServer, Scratch, eventually};
use tokio::process::Command;

async fn git(arguments: &[&str]) -> Output {
    Command::new("git").env("no_proxy", "*").args(arguments).output().await.unwrap()
}

#[tokio::test]
async fn a_clone_has_the_commits_branches_and_tags() {
    let repo = GitServer::shared().repo("team/shop").unwrap();
    repo.write("a/b.yaml", "one").unwrap().write("old", "").unwrap();
    let first = repo.commit("First").unwrap();
    repo.tag("v1").unwrap().branch("stable").unwrap();
    repo.remove("old").unwrap().symlink("link", "a/b.yaml").unwrap();
    let second = repo.commit("Second").unwrap();

    let folder = Scratch::new().unwrap();
    let clone = folder.path().to_str().unwrap();
    assert!(git(&["clone", repo.url().trim_end_matches(".git"), clone]).await.status.success());
    let ids = git(&["-C", clone, "rev-parse", "HEAD", "origin/stable", "v1^{}"]).await.stdout;
    assert_eq!(String::from_utf8(ids).unwrap(), format!("{second}\n{first}\n{first}\n"));
    assert_eq!(std::fs::read(folder.path().join("link")).unwrap(), b"one");
    assert!(!folder.path().join("old").exists());
}

#[tokio::test]
async fn a_repository_breaks_stalls_and_recovers() {
    let repo = GitServer::start().unwrap().repo("moody").unwrap();
    repo.commit("Empty").unwrap();
    repo.set_fault(Some(Fault::Status(503)));
    let refused = git(&["ls-remote", repo.url()]).await;
    assert!(String::from_utf8(refused.stderr).unwrap().contains("503"));

    repo.set_fault(Some(Fault::Stall));
    let (before, url) = (repo.requests(), repo.url().to_owned());
    let listing = tokio::spawn(async move { git(&["ls-remote", &url]).await });
    let arrived = || async { (repo.requests() > before).then_some(()).ok_or("no request") };
    eventually("the request", arrived).await.unwrap();
    assert!(!listing.is_finished());
    repo.set_fault(None);
    assert!(listing.await.unwrap().status.success());
}
