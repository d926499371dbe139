//! Finds the repository's URLs in a payload, and reads nothing else.

use std::collections::BTreeSet;

use bulkhead_policy::RepoUrl;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use url::Url;

use super::Refusal;
use super::provider::{Provider, Subject};

/// Real ones have a few kilobytes. Only this part is built up in memory.
const MAX_SUBJECT_BYTES: usize = 64 << 10;
const MAX_LINKS: usize = 4;
/// Hosts offer SSH on port 443 under these prefixes, and name them in no payload.
const HOST_PREFIXES: [&str; 3] = ["", "ssh.", "altssh."];

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    repository: Option<&'a RawValue>,
    #[serde(borrow)]
    project: Option<&'a RawValue>,
}

/// One URL for each host and path under which the repository can be fetched.
pub(super) fn repositories(
    provider: &Provider,
    payload: &[u8],
) -> Result<BTreeSet<RepoUrl>, Refusal> {
    // GitHub's default content type is a form with one field.
    let form = payload.starts_with(b"payload=").then(|| url::form_urlencoded::parse(payload));
    let field = form.and_then(|mut form| form.next());
    let json = field.as_ref().map_or(payload, |(_, value)| value.as_bytes());
    let event: Event = serde_json::from_slice(json)
        .map_err(|error| Refusal::NotJson { line: error.line(), column: error.column() })?;
    let subject = match provider.subject {
        Subject::Repository => event.repository,
        Subject::Project => event.project,
    };
    let subject = subject.map(RawValue::get).filter(|text| text.len() <= MAX_SUBJECT_BYTES);
    let subject: Value = subject.and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
    let found = provider.urls.iter().filter_map(|pointer| subject.pointer(pointer));
    let urls = found.flat_map(|value| match value {
        Value::Array(links) => links.iter().take(MAX_LINKS).map(|link| &link["href"]).collect(),
        url => vec![url],
    });
    Ok(urls.filter_map(Value::as_str).filter_map(spellings).flatten().collect())
}

/// A hint matches by host and path. With one scheme and no port, a push makes one hint for each.
fn spellings(text: &str) -> Option<Vec<RepoUrl>> {
    let url = Url::parse(RepoUrl::parse(text).ok()?.canonical()).ok()?;
    let (host, path) = (url.host_str()?, url.path());
    let spelled =
        HOST_PREFIXES.map(|prefix| RepoUrl::parse(&format!("ssh://{prefix}{host}{path}")));
    Some(spelled.into_iter().flatten().collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::webhook::provider::PROVIDERS;

    fn places(key: &str, payload: impl ToString) -> Result<Vec<String>, Refusal> {
        let provider = PROVIDERS.iter().find(|provider| provider.key.contains(key)).unwrap();
        let urls = repositories(provider, payload.to_string().as_bytes())?;
        Ok(urls.iter().map(|url| url.canonical().replace("ssh://", "")).collect())
    }

    #[test]
    fn the_spellings_of_one_place_count_once() {
        let push = json!({"repository": {
            "html_url": "https://github.com/Shop/Web",
            "clone_url": "https://me:password@github.com:8443/Shop/Web.git",
            "ssh_url": "git@github.com:Shop/Web.git",
            "homepage": "https://example.com/elsewhere",
        }});
        let expected =
            ["altssh.github.com/shop/web", "github.com/shop/web", "ssh.github.com/shop/web"];
        assert_eq!(places("github", &push).unwrap(), expected);
        let mut form = url::form_urlencoded::Serializer::new(String::new());
        let form = form.append_pair("payload", &format!("{push:#}")).finish();
        assert_eq!(places("github", form).unwrap(), expected);
    }

    #[test]
    fn clone_urls_may_differ_in_host_and_path() {
        let push = json!({"repository": {"links": {"clone": [
            {"name": "ssh", "href": "ssh://git@10.0.0.1:7999/shop/web.git"},
            {"name": "http", "href": "https://[::1]/scm/shop/web.git"},
        ]}}});
        let expected = ["10.0.0.1/shop/web", "[::1]/scm/shop/web"];
        assert_eq!(places("bitbucketserver", push).unwrap(), expected);
    }

    #[test]
    fn one_payload_names_few_repositories() {
        let links: Vec<_> =
            (0..500).map(|n| json!({"href": format!("http://[::1]/{n}")})).collect();
        let push = json!({"repository": {"links": {"clone": links}}});
        assert_eq!(places("bitbucketserver", push).unwrap().len(), MAX_LINKS);
    }

    #[test]
    fn what_is_no_url_names_nothing() {
        let deep = format!("{}{}", "[".repeat(20_000), "]".repeat(20_000));
        for repository in ["null", "7", r#"{"html_url": "file:///etc", "ssh_url": [1]}"#, &deep] {
            let push = format!(r#"{{"commits": {deep}, "repository": {repository}}}"#);
            assert_eq!(places("github", push), Ok(Vec::new()));
        }
        for payload in ["", "payload=", "{\"repository\":", "<xml/>"] {
            assert!(matches!(places("github", payload), Err(Refusal::NotJson { .. })), "{payload}");
        }
    }
}
