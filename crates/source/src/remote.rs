//! Where a source's files are, and what opens them. Nothing that holds a secret has `Debug`.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bulkhead_api::StringMap;
use bulkhead_policy::{RepoUrl, Scheme};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::{FetchError, SourceError};

/// Names a repository, however its URL is spelled.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RepoKey(Arc<str>);

impl RepoKey {
    /// The key of the repository at `url`.
    pub fn of(url: &RepoUrl) -> Self {
        Self(url.canonical().into())
    }
}

impl fmt::Display for RepoKey {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// What a `targetRevision` meant at one moment: a commit's full id, a chart's version or an
/// artifact's digest.
///
/// It is a name and no authority: a render looks it up in the app's own repository.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Revision(Box<str>);

impl Revision {
    pub(crate) fn new(name: String) -> Self {
        Self(name.into())
    }

    /// The text for `status.sync.revision`.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// A repository and all that a fetch presents to it. Only equal remotes share a copy or an answer,
/// so whatever grants access belongs in here.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Remote(Arc<Location>);

#[derive(PartialEq, Eq)]
pub(crate) struct Location {
    pub key: RepoKey,
    pub url: RepoUrl,
    pub access: Access,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Access {
    pub identity: Identity,
    pub route: Route,
    /// Set exactly for SSH.
    pub known_hosts: Option<Arc<str>>,
    /// PEM certificates by host name.
    pub authorities: Arc<StringMap>,
    pub lfs: bool,
}

/// What proves to a server who is asking.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    pub login: Option<Login>,
    pub ssh_key: Option<Arc<str>>,
    /// A TLS certificate chain and its key.
    pub certificate: Option<[Arc<str>; 2]>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Login {
    Password(Arc<str>, Arc<str>),
    Bearer(Arc<str>),
    GitHubApp(GitHubApp),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct GitHubApp {
    pub id: u64,
    /// Zero has it looked up.
    pub installation: u64,
    pub key: Arc<str>,
    pub api: Arc<str>,
}

/// How the server is reached, and whether it must prove who it is.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Route {
    pub proxy: Option<Arc<str>>,
    pub no_proxy: Option<Arc<str>>,
    pub insecure: bool,
    /// For registries, whose URLs do not tell.
    pub plain_http: bool,
}

impl Remote {
    pub fn new(url: &RepoUrl, access: Access) -> Self {
        Self(Arc::new(Location { key: RepoKey::of(url), url: url.clone(), access }))
    }

    pub fn error(&self, cause: impl Into<FetchError>) -> SourceError {
        SourceError::Fetch { url: self.url.to_string(), cause: cause.into() }
    }
}

impl Deref for Remote {
    type Target = Location;

    fn deref(&self) -> &Location {
        &self.0
    }
}

impl Hash for Remote {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.url, &self.access.identity).hash(state);
    }
}

impl Login {
    /// The user that goes with a token where none is named.
    pub const TOKEN_USER: &str = "x-access-token";

    /// The login before the `@` of a web URL, and whether it has a password.
    pub fn in_url(url: &RepoUrl) -> Option<(Self, bool)> {
        let is_web = matches!(url.scheme(), Scheme::Https | Scheme::Http | Scheme::Oci);
        let url = Url::parse(url.fetch_url()).ok().filter(|_| is_web)?;
        let decode = |text| Arc::from(percent_decode_str(text).decode_utf8_lossy());
        let login = Self::Password(decode(url.username()), decode(url.password().unwrap_or("")));
        let has_password = url.password().is_some();
        (has_password || !url.username().is_empty()).then_some((login, has_password))
    }

    /// The value of `Authorization`. A GitHub App has none until its key is traded for a token.
    pub fn header(&self) -> Option<String> {
        match self {
            Self::Password(user, password) => {
                Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
            }
            Self::Bearer(token) => Some(format!("Bearer {token}")),
            Self::GitHubApp(_) => None,
        }
    }
}

impl Route {
    /// This route, with what it leaves open taken from `other`.
    pub fn or(self, other: &Self) -> Self {
        let Self { proxy, no_proxy, .. } = if self.proxy.is_some() { &self } else { other }.clone();
        let insecure = self.insecure || other.insecure;
        Self { proxy, no_proxy, insecure, plain_http: self.plain_http || other.plain_http }
    }
}

/// `url` without credentials, in a form whose host and path can be asked for.
pub(crate) fn web_url(url: &RepoUrl) -> Url {
    let parsed = Url::parse(&url.to_string()).or_else(|_| Url::parse(url.canonical()));
    parsed.expect("a canonical URL was made from a parsed one")
}
