//! Reads the keys of one `repository` or `repo-creds` Secret.

use std::sync::Arc;

use bulkhead_api::StringMap;
use bulkhead_policy::{RepoUrl, RepoUrlError, Scheme};
use url::Url;

use crate::SecretFault;
use crate::remote::{GitHubApp, Identity, Login, Route, web_url};

/// These would use the cloud identity of Bulkhead's own Pod, or a cloud's token service.
const CLOUD_LOGINS: [&str; 3] =
    ["useAzureWorkloadIdentity", "azureServicePrincipalClientSecret", "gcpServiceAccountKey"];
/// With one of these, a tenant could have another server answer for a URL that the project allows.
const ROUTE_KEYS: [&str; 4] =
    ["proxy", "insecure", "insecureIgnoreHostKey", "insecureOCIForceHttp"];

/// A Secret that describes repositories.
#[derive(Clone, PartialEq, Eq)]
pub struct RepoSecret {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Whether its type is `repo-creds`, for every repository below its URL.
    pub is_template: bool,
    /// Its keys, decoded from base64.
    pub data: StringMap,
}

/// A Secret, read.
pub(super) struct Entry {
    /// `namespace/name` of the Secret.
    pub secret: Arc<str>,
    pub is_template: bool,
    pub url: RepoUrl,
    pub alias: String,
    pub project: String,
    pub terms: Result<Terms, SecretFault>,
}

pub(super) struct Terms {
    pub identity: Identity,
    pub route: Route,
    pub lfs: bool,
}

impl Entry {
    pub fn read(secret: &RepoSecret, is_trusted: bool) -> Result<Self, RepoUrlError> {
        let keys = Keys(&secret.data);
        let text = |key| keys.text(key).unwrap_or_default().trim().to_owned();
        // A template may end at the host, as in `git@example.com`.
        let written = text("url");
        let url = RepoUrl::parse(&written)
            .or_else(|error| RepoUrl::parse(&format!("{written}:")).map_err(|_| error))?;
        Ok(Self {
            secret: format!("{}/{}", secret.namespace, secret.name).into(),
            is_template: secret.is_template,
            alias: text("name"),
            project: text("project"),
            terms: keys.terms(&url, is_trusted),
            url,
        })
    }
}

#[derive(Clone, Copy)]
struct Keys<'a>(&'a StringMap);

impl<'a> Keys<'a> {
    /// Without what editors and `echo` add.
    fn text(self, key: &str) -> Option<&'a str> {
        let text = self.0.get(key)?.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        Some(text).filter(|text| !text.is_empty())
    }

    fn line(self, key: &'static str) -> Result<Option<Arc<str>>, SecretFault> {
        match self.text(key) {
            Some(text) if text.contains(char::is_control) => {
                Err(SecretFault::Value(key, "one line"))
            }
            text => Ok(text.map(Arc::from)),
        }
    }

    fn pem(self, key: &str) -> Option<Arc<str>> {
        self.text(key).map(|text| super::tidy_lines(text).into())
    }

    fn flag(self, key: &'static str) -> Result<bool, SecretFault> {
        match self.text(key).map(|text| text.trim().to_lowercase()).as_deref() {
            Some("true" | "t" | "1") => Ok(true),
            Some("false" | "f" | "0") | None => Ok(false),
            Some(_) => Err(SecretFault::Value(key, "`true` or `false`")),
        }
    }

    fn number(self, key: &'static str) -> Result<u64, SecretFault> {
        self.text(key)
            .unwrap_or("0")
            .trim()
            .parse()
            .map_err(|_| SecretFault::Value(key, "a number"))
    }

    fn first_set(self, keys: &[&'static str]) -> Option<&'static str> {
        keys.iter().copied().find(|key| self.flag(key) != Ok(false))
    }

    fn terms(self, url: &RepoUrl, is_trusted: bool) -> Result<Terms, SecretFault> {
        if let Some(key) = self.first_set(&CLOUD_LOGINS) {
            return Err(SecretFault::Unsupported(key));
        }
        if let Some(key) = self.first_set(&ROUTE_KEYS).filter(|_| !is_trusted) {
            return Err(SecretFault::Reserved(key));
        }
        let certificate = match (self.pem("tlsClientCertData"), self.pem("tlsClientCertKey")) {
            (Some(chain), Some(key)) => Some([chain, key]),
            (None, None) => None,
            _ => {
                return Err(SecretFault::Value("tlsClientCertKey", "set with `tlsClientCertData`"));
            }
        };
        let login = self.login(url, is_trusted)?;
        let identity = Identity { login, ssh_key: self.pem("sshPrivateKey"), certificate };
        Ok(Terms { identity, route: self.route(url)?, lfs: self.flag("enableLfs")? })
    }

    fn route(self, url: &RepoUrl) -> Result<Route, SecretFault> {
        let proxy = self.line("proxy")?;
        if proxy.is_some() && !matches!(url.scheme(), Scheme::Https | Scheme::Http | Scheme::Oci) {
            return Err(SecretFault::Value("proxy", "left out for an ssh or git URL"));
        }
        if proxy.as_deref().is_some_and(|proxy| ureq::Proxy::new(proxy).is_err()) {
            return Err(SecretFault::Value("proxy", "a URL such as `http://proxy:3128`"));
        }
        Ok(Route {
            no_proxy: self.line("noProxy")?.filter(|_| proxy.is_some()),
            proxy,
            insecure: self.flag("insecure")? || self.flag("insecureIgnoreHostKey")?,
            plain_http: self.flag("insecureOCIForceHttp")?,
        })
    }

    fn login(self, url: &RepoUrl, is_trusted: bool) -> Result<Option<Login>, SecretFault> {
        if let Some(token) = self.line("bearerToken")? {
            return Ok(Some(Login::Bearer(token)));
        }
        match (self.line("username")?, self.line("password")?) {
            (None, None) => {}
            (user, password) => {
                let user = user.unwrap_or_else(|| Login::TOKEN_USER.into());
                return Ok(Some(Login::Password(user, password.unwrap_or_default())));
            }
        }
        let Some(key) = self.pem("githubAppPrivateKey") else { return Ok(None) };
        const BASE: &str = "githubAppEnterpriseBaseUrl";
        let api = self.text(BASE).map(|text| Url::parse(text.trim())).transpose();
        let api = api.map_err(|_| SecretFault::Value(BASE, "a URL"))?;
        if !is_trusted && api.as_ref().is_some_and(|api| !is_beside(api, url)) {
            return Err(SecretFault::Value(
                BASE,
                "on the repository's host, or on `api.` before it",
            ));
        }
        Ok(Some(Login::GitHubApp(GitHubApp {
            id: self.number("githubAppID")?,
            installation: self.number("githubAppInstallationID")?,
            key,
            api: api.as_ref().map_or("https://api.github.com", Url::as_str).into(),
        })))
    }
}

/// Keeps a tenant from having Bulkhead send requests to a host that its project has not allowed.
fn is_beside(api: &Url, repository: &RepoUrl) -> bool {
    let own = web_url(repository);
    let api_host = format!("api.{}", own.host_str().unwrap_or_default());
    api.origin() == own.origin()
        || (api.scheme() == "https" && api.port().is_none() && api.host_str() == Some(&api_host))
}
