//! Git over SSH.

use bulkhead_sandbox::{Scratch, SshServer};

use super::*;

#[tokio::test]
async fn the_server_and_the_user_must_both_have_the_right_key() {
    let fixture = Fixture::with_manifests(&["a.yaml"]);
    fixture.use_programs_of(Suite::OpenSsh);
    let server = SshServer::start(&[("shop.git", &fixture.repo)]).await.unwrap();
    let app = |name| app_in("team", json!({"repoURL": server.url(name), "path": "."}));
    let (key, host) = (server.user_key().unwrap(), server.known_host().unwrap());
    let (other_key, other_public) = SshServer::other_key().unwrap();
    let other_host = format!("{} {other_public}", host.split(' ').next().unwrap());
    let from_windows = format!("\u{feff}{}", key.trim().replace('\n', "\r\n"));
    let refused = || problem(RepoProblem::Refused("team/login".into()));
    for (key, host, expected) in [
        ("", &*host, problem(RepoProblem::NoSshKey)),
        (&key, "", problem(RepoProblem::UnknownHostKey)),
        (&key, &other_host, problem(RepoProblem::ChangedHostKey)),
        (&other_key, &host, refused()),
        ("hunter2", &host, problem(RepoProblem::Pem("sshPrivateKey"))),
        (&from_windows, &host, only("a")),
    ] {
        let trust = Trust { known_hosts: host.into(), ..Trust::default() };
        fixture.grant(&[secret("team", &server.url(""), &[("sshPrivateKey", key)])], &trust);
        assert_eq!(fixture.names_of(&app("shop.git")).await, expected);
    }
    assert_eq!(fixture.names_of(&app("missing.git")).await, refused());
    fixture.assert_cache_lacks("PRIVATE KEY");

    let keys = [("sshPrivateKey", &*key), ("insecure", "true")];
    fixture.grant(&[secret("argocd", &server.url(""), &keys)], &Trust::default());
    assert_eq!(fixture.names_of(&app("shop.git")).await, only("a"));

    let (folder, path) = (Scratch::new().unwrap(), std::env::var_os("PATH").unwrap());
    let git = std::env::split_paths(&path).map(|it| it.join("git")).find(|it| it.is_file());
    std::os::unix::fs::symlink(git.unwrap(), folder.path().join("git")).unwrap();
    fixture.configure("bulkhead.git.searchPath", folder.path().to_str().unwrap());
    assert_eq!(fixture.names_of(&app("shop.git")).await, problem(RepoProblem::NoProgram("ssh")));
}
