//! Requests to one repository of an OCI registry, with its way of logging in.

use hashlink::LruCache;
use parking_lot::Mutex;
use serde::Deserialize;
use ureq::http::{Method, StatusCode};
use url::Url;

use super::client::{Call, Client, Response, follow};
use crate::remote::{Login, Remote, web_url};
use crate::{FetchError, RepoProblem, SourceError};

const ACCEPT: &str = "application/vnd.oci.image.manifest.v1+json, \
     application/vnd.docker.distribution.manifest.v2+json, application/json";

/// The `Authorization` that each repository last took.
pub(super) struct Passes(Mutex<LruCache<(Remote, Url), String>>);

impl Passes {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(256)))
    }
}

/// A repository in a registry.
#[derive(Clone)]
pub(super) struct Repository {
    /// `https://HOST/v2/NAME/`.
    pub base: Url,
    name: String,
}

impl Repository {
    /// The repository at the URL of `remote`, or that of `chart` below it.
    pub fn of(remote: &Remote, chart: Option<&str>) -> Result<Self, SourceError> {
        let url = web_url(&remote.url);
        let names = url.path().split('/').filter(|name| !name.is_empty());
        let names: Vec<_> = names.chain(chart.iter().flat_map(|chart| chart.split('/'))).collect();
        let is_name = |name: &&str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let host = match url.authority() {
            "docker.io" => "registry-1.docker.io",
            host => host,
        };
        let scheme = if remote.access.route.plain_http { "http" } else { "https" };
        let name = names.join("/");
        let base = Url::parse(&format!("{scheme}://{host}/v2/{name}/")).ok();
        let base =
            base.filter(|_| !names.is_empty() && names.iter().all(is_name)).ok_or_else(|| {
                let problem = "it must name a repository, with letters, digits, `.`, `_` and `-`";
                SourceError::invalid(if chart.is_some() { "chart" } else { "repoURL" }, problem)
            })?;
        Ok(Self { base, name })
    }

    /// Asks for `link`, which is relative to the repository, and logs in if the registry says so.
    pub fn ask(&self, client: &Client, method: Method, link: &str) -> Result<Response, FetchError> {
        let url = follow(&self.base, link)?;
        if url.origin() != self.base.origin() {
            return Err(RepoProblem::Malformed("link").into());
        }
        let call = Call { method, headers: &[("accept", ACCEPT)], ..Call::get(url, None) };
        let (passes, key) = (&client.shared.passes.0, (client.remote.clone(), self.base.clone()));
        let known = passes.lock().get(&key).cloned();
        let response = client.send(&Call { authorization: known.as_deref(), ..call.clone() })?;
        // Only the registry itself may say where the password goes, not a host it redirects to.
        let answerer = Url::parse(&ureq::ResponseExt::get_uri(&response).to_string());
        if response.status() != StatusCode::UNAUTHORIZED
            || !answerer.is_ok_and(|url| url.origin() == self.base.origin())
        {
            return Ok(response);
        }
        let pass = self.log_in(client, &response)?;
        passes.lock().insert(key, pass.clone());
        client.send(&Call { authorization: Some(&pass), ..call })
    }

    fn log_in(&self, client: &Client, refusal: &Response) -> Result<String, FetchError> {
        #[derive(Deserialize)]
        struct Reply {
            token: Option<String>,
            access_token: Option<String>,
        }
        let login = client.login();
        let challenges = refusal.headers().get_all("www-authenticate").into_iter();
        let bearer = challenges.filter_map(|it| it.to_str().ok()?.split_once(' '));
        let bearer = bearer.into_iter().find(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let has_token = matches!(client.remote.access.identity.login, Some(Login::Bearer(_)));
        let Some((_, challenge)) = bearer.filter(|_| !has_token) else {
            return login.ok_or(FetchError::NoAccess);
        };
        let realm = parameter(challenge, "realm").ok_or(RepoProblem::Malformed("challenge"))?;
        let mut url = follow(&self.base, realm)?;
        url.query_pairs_mut()
            .extend_pairs(parameter(challenge, "service").map(|service| ("service", service)))
            .append_pair("scope", &format!("repository:{}:pull", self.name));
        let reply: Reply = client.json(client.send(&Call::get(url, login.as_deref()))?, "token")?;
        let token =
            [reply.token, reply.access_token].into_iter().flatten().find(|it| !it.is_empty());
        Ok(format!("Bearer {}", token.ok_or(RepoProblem::Malformed("token"))?))
    }
}

/// The value of `name="value"` in a challenge.
fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = challenge.split(',').filter_map(|pair| pair.trim().split_once('='));
    pairs.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim_matches('"'))
}
