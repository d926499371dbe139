//! Repository URLs and their patterns.

use bulkhead_policy::RepoUrl;

use crate::fixture::permits_repo;

#[test]
fn what_is_fetched_is_what_was_matched() {
    for (text, fetched, canonical) in [
        (" HTTPS://H.io:443/A/x/../B.git\n", "https://h.io/A/B.git", "https://h.io/a/b"),
        ("http://127.0.0.1:8080/a/", "http://127.0.0.1:8080/a/", "http://127.0.0.1:8080/a"),
        (
            "https://h.io/My Shop/_git/a",
            "https://h.io/My%20Shop/_git/a",
            "https://h.io/my shop/_git/a",
        ),
        ("git@h.io:A/b.git", "git@h.io:A/b.git", "ssh://h.io/a/b"),
        ("ssh://git@H.io:22/a/b", "ssh://git@h.io:22/a/b", "ssh://h.io/a/b"),
        ("git://[::1]:9000/a", "git://[::1]:9000/a", "git://[::1]:9000/a"),
        ("h.io:5000/charts", "oci://h.io:5000/charts", "oci://h.io:5000/charts"),
    ] {
        let url = RepoUrl::parse(text).unwrap();
        assert_eq!((url.fetch_url(), url.canonical()), (fetched, canonical));
    }
}

#[test]
fn nothing_local_or_executable_is_a_repository() {
    for text in [
        "",
        "file:///tmp/repo",
        "/tmp/repo",
        "./repo",
        "../repo.git",
        "~/repo",
        "repo",
        "cache/git@h.io:a",
        "ext::sh -c true",
        "ext::git@h.io:a",
        "--upload-pack=true",
        "ssh://-oProxyCommand=true/a",
        "ssh://%2doProxyCommand=true@h.io/a",
        "ssh://other.io%2Fa%2F@h.io/a",
        "-o@h.io:a",
        "git@h.io:-a",
        "git@h.io:a/../b",
        "ssh:///a",
        "https://h.io/a%0Ab",
        &format!("https://h.io/{}", "a".repeat(3000)),
    ] {
        assert!(RepoUrl::parse(text).is_err(), "{text}");
    }
}

#[test]
fn credentials_are_fetched_with_and_never_shown() {
    let url = RepoUrl::parse("https://token:secret@h.io/a@b").unwrap();
    assert_eq!(url.fetch_url(), "https://token:secret@h.io/a@b");
    assert_eq!(format!("{url} {url:?}"), "https://h.io/a@b RepoUrl(https://h.io/a@b)");
}

#[test]
fn a_pattern_allows_what_it_denies_when_negated() {
    for (pattern, url) in [
        ("https://h.io:443/a/", "https://h.io/a"),
        ("https://[::1]:8443/a/*", "https://[0::1]:8443/a/b"),
        ("https://bücher.io/*", "https://xn--bcher-kva.io/a"),
        ("http://127.0.0.1:*/*", "http://0x7f.1:3000/a.git"),
        ("https://**.git", "https://h.io/a/b"),
        ("{https://h.io/*,https://other.io/*}", "https://other.io/a"),
        ("*://h.io/**", "http://h.io/a/b"),
        ("git@*.h.io:a/**", "ssh://git@eu.h.io:22/a/b/c"),
        ("*@h.io:a/*", "deploy@h.io:/a/b"),
        ("h.io:443/charts/*", "h.io/charts/a"),
    ] {
        assert!(permits_repo(&[pattern], url), "{pattern}");
        assert!(!permits_repo(&["*", &format!("!{pattern}")], url), "{pattern}");
    }
}

#[test]
fn a_denial_reaches_further_than_a_grant() {
    for (pattern, url) in [
        ("git@h.io:a/*", "deploy@h.io:a/b"),
        ("https://h.io/a/*", "https://me@h.io/a/b"),
        ("h.io/a/*", "https://h.io/a/b"),
        ("oci://h.io/a/*", "h.io/a/b"),
        ("https://h.io/{a.git,b.git}", "https://h.io/a"),
    ] {
        assert!(!permits_repo(&[pattern], url), "{pattern}");
        assert!(!permits_repo(&["*", &format!("!{pattern}")], url), "{pattern}");
    }
    assert!(permits_repo(&["!ssh://**"], "https://h.io/a"));
}

#[test]
fn a_user_cannot_pose_as_a_host() {
    assert!(!permits_repo(&["https://h.io:*/a"], "https://h.io:x@other.io/a"));
    assert!(!permits_repo(&["https://git.*.h.io/a"], "https://git.x@y.h.io/a"));
}
