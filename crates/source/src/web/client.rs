//! Blocking HTTP requests on behalf of one remote, all within one time limit.

use std::cell::RefCell;
use std::io::{self, BufReader, Read};
use std::sync::Arc;
use std::time::Instant;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::CertifiedKey;
use serde::de::DeserializeOwned;
use ureq::http::{Method, Request, StatusCode, header};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, parse_pem};
use ureq::{Agent, Proxy, ProxyProtocol};
use url::{Origin, Url};

use super::{Asker, Shared};
use crate::limits::Limits;
use crate::remote::{Remote, Route, web_url};
use crate::{FetchError, RepoProblem};

const MAX_REDIRECTS: usize = 8;
const MAX_JSON_BYTES: u64 = 8 << 20;

pub(super) type Response = ureq::http::Response<ureq::Body>;

pub(super) struct Client {
    pub shared: Arc<Shared>,
    pub remote: Remote,
    pub limits: Limits,
    started: Instant,
    /// Each host may have authorities of its own.
    agents: RefCell<Vec<(Origin, Agent)>>,
}

/// One request.
#[derive(Clone)]
pub(super) struct Call<'a> {
    pub method: Method,
    pub url: Url,
    /// Goes to the origin of `url`, and to none that it redirects to.
    pub authorization: Option<&'a str>,
    pub headers: &'a [(&'a str, &'a str)],
    pub body: &'a str,
}

impl<'a> Call<'a> {
    pub fn get(url: Url, authorization: Option<&'a str>) -> Self {
        Self { method: Method::GET, url, authorization, headers: &[], body: "" }
    }
}

impl Client {
    pub fn new(Asker { shared, remote, limits, .. }: Asker) -> Self {
        let (shared, remote) = (shared.clone(), remote.clone());
        Self { shared, remote, limits, started: Instant::now(), agents: RefCell::default() }
    }

    /// The remote's own `Authorization`.
    pub fn login(&self) -> Option<String> {
        self.remote.access.identity.login.as_ref()?.header()
    }

    /// The response after all redirects, whatever its status.
    pub fn send(&self, call: &Call) -> Result<Response, FetchError> {
        let mut url = call.url.clone();
        for _ in 0..MAX_REDIRECTS {
            let response = self.send_once(call, &url)?;
            let location = text_of(&response, "location");
            let Some(location) = location.filter(|_| response.status().is_redirection()) else {
                return Ok(response);
            };
            url = follow(&url, location)?;
        }
        Err(FetchError::Unreachable("the server redirects in a circle".into()))
    }

    fn send_once(&self, call: &Call, url: &Url) -> Result<Response, FetchError> {
        let mut request = Request::builder().method(&call.method).uri(url.as_str());
        if url.origin() == call.url.origin()
            && let Some(authorization) = call.authorization
        {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let request =
            call.headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
        let agent = self.agent(url)?;
        let left = Some(self.limits.fetch_time.saturating_sub(self.started.elapsed()));
        let malformed = |_| RepoProblem::Malformed("address or token");
        let response = if call.method == Method::POST {
            let request = agent.configure_request(request.body(call.body).map_err(malformed)?);
            agent.run(request.timeout_global(left).build())
        } else {
            let request = agent.configure_request(request.body(()).map_err(malformed)?);
            agent.run(request.timeout_global(left).build())
        };
        response.map_err(|error| self.classify(error))
    }

    fn agent(&self, url: &Url) -> Result<Agent, FetchError> {
        let mut agents = self.agents.borrow_mut();
        if let Some((_, agent)) = agents.iter().find(|(origin, _)| *origin == url.origin()) {
            return Ok(agent.clone());
        }
        let proxy = proxy(&self.remote.access.route);
        let is_http =
            |it: &Proxy| matches!(it.protocol(), ProxyProtocol::Http | ProxyProtocol::Https);
        if proxy.as_ref().is_some_and(|it| !is_http(it) && !it.is_from_env()) {
            return Err(RepoProblem::Socks.into());
        }
        let config = Agent::config_builder()
            .tls_config(self.tls(url.host_str().unwrap_or_default())?)
            .proxy(proxy)
            .user_agent(concat!("bulkhead/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0);
        let agent = config.build().new_agent();
        agents.push((url.origin(), agent.clone()));
        Ok(agent)
    }

    #[expect(deprecated, reason = "ring is the workspace's one TLS provider")]
    fn tls(&self, host: &str) -> Result<TlsConfig, RepoProblem> {
        let access = &self.remote.access;
        let roots = match access.authorities.get(host) {
            Some(pem) => RootCerts::new_with_certs(&certificates(pem, "argocd-tls-certs-cm")?),
            None => RootCerts::PlatformVerifier,
        };
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let is_own_host = web_url(&self.remote.url).host_str() == Some(host);
        let identity = access.identity.certificate.as_ref().filter(|_| is_own_host);
        let identity = identity.map(|[chain, key]| client_certificate(chain, key, &provider));
        let tls = TlsConfig::builder()
            .root_certs(roots)
            .client_cert(identity.transpose()?)
            .disable_verification(access.route.insecure)
            .unversioned_rustls_crypto_provider(provider);
        Ok(tls.build())
    }

    /// Never quotes the server: it may be any that Bulkhead can reach.
    fn classify(&self, error: ureq::Error) -> FetchError {
        let tls = match &error {
            ureq::Error::Rustls(error) => Some(error),
            ureq::Error::Io(error) => error.get_ref().and_then(|inner| inner.downcast_ref()),
            _ => None,
        };
        let reason = match (tls, &error) {
            (Some(rustls::Error::InvalidCertificate(reason)), _) => {
                return RepoProblem::Untrusted(reason.to_string()).into();
            }
            (_, ureq::Error::Timeout(_)) => return FetchError::TimedOut(self.limits.fetch_time),
            (_, ureq::Error::BodyExceedsLimit(limit)) => return FetchError::TooLarge(*limit),
            (Some(error), _) => format!("TLS failed: {error}"),
            (_, ureq::Error::Io(error)) => format!("the connection failed: {}", error.kind()),
            (_, ureq::Error::HostNotFound) => "the host is unknown".into(),
            (_, ureq::Error::ConnectProxyFailed(_)) => "the proxy refuses the connection".into(),
            _ => "the request failed".into(),
        };
        FetchError::Unreachable(reason)
    }

    /// Hands the body of a successful response to `read`. If the transfer fails, that is the error.
    pub fn read<T>(
        &self,
        response: Response,
        limit: u64,
        read: impl FnOnce(&mut dyn Read) -> Result<T, FetchError>,
    ) -> Result<T, FetchError> {
        let body = successful(response)?.into_body().into_with_config().limit(limit).reader();
        let mut body = Watched { body, failure: None };
        let result = read(&mut body);
        body.failure.map_or(result, |error| Err(self.classify(error.into())))
    }

    /// `what` names the reply in an error.
    pub fn json<T: DeserializeOwned>(
        &self,
        response: Response,
        what: &'static str,
    ) -> Result<T, FetchError> {
        self.read(response, MAX_JSON_BYTES, |body| {
            let value = serde_json::from_reader(BufReader::new(body));
            value.map_err(|_| RepoProblem::Malformed(what).into())
        })
    }

    /// For work that a small download can make long.
    pub fn check_time(&self) -> Result<(), FetchError> {
        let time = self.limits.fetch_time;
        if self.started.elapsed() > time { Err(FetchError::TimedOut(time)) } else { Ok(()) }
    }
}

/// Keeps the error of a transfer, which decoders would turn into one of their own.
struct Watched<R> {
    body: R,
    failure: Option<io::Error>,
}

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.body.read(buffer).map_err(|error| {
            self.failure.get_or_insert(error);
            io::ErrorKind::Other.into()
        })
    }
}

pub(super) fn successful(response: Response) -> Result<Response, FetchError> {
    match response.status() {
        status if status.is_success() => Ok(response),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => {
            Err(FetchError::NoAccess)
        }
        status => Err(FetchError::Unreachable(format!("the server answers {status}"))),
    }
}

pub(super) fn text_of<'a>(response: &'a Response, header: &str) -> Option<&'a str> {
    response.headers().get(header)?.to_str().ok()
}

/// Where a link that the server at `from` gave leads. It may not give up encryption.
pub(super) fn follow(from: &Url, link: &str) -> Result<Url, FetchError> {
    let mut url = from.join(link).map_err(|_| RepoProblem::Malformed("link"))?;
    if url.scheme() != "https" && url.scheme() != from.scheme() {
        return Err(RepoProblem::Downgrade.into());
    }
    let _ = (url.set_username(""), url.set_password(None));
    Ok(url)
}

fn certificates(pem: &str, source: &'static str) -> Result<Vec<Certificate<'static>>, RepoProblem> {
    let found = parse_pem(pem.as_bytes()).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    });
    Some(found.collect::<Vec<_>>()).filter(|all| !all.is_empty()).ok_or(RepoProblem::Pem(source))
}

/// Checks the pair here, because ureq panics on one that does not fit.
fn client_certificate(
    chain: &str,
    key: &str,
    provider: &CryptoProvider,
) -> Result<ClientCert, RepoProblem> {
    let chain = certificates(chain, "tlsClientCertData")?;
    let pair = || {
        let own = chain.iter().map(|certificate| certificate.der().to_vec().into()).collect();
        CertifiedKey::from_der(own, PrivateKeyDer::from_pem_slice(key.as_bytes()).ok()?, provider)
            .ok()?;
        Some(ClientCert::new_with_certs(&chain, PrivateKey::from_pem(key.as_bytes()).ok()?))
    };
    pair().ok_or(RepoProblem::Pem("tlsClientCertKey"))
}

fn proxy(route: &Route) -> Option<Proxy> {
    let Some(address) = &route.proxy else { return Proxy::try_from_env() };
    let plain = Proxy::new(address).ok()?;
    let mut proxy = Proxy::builder(plain.protocol()).host(plain.host()).port(plain.port());
    if let Some(user) = plain.username() {
        proxy = proxy.username(user).password(plain.password().unwrap_or_default());
    }
    // As for Git, a name exempts the hosts below it too.
    let names = route.no_proxy.iter().flat_map(|list| list.split(',')).map(str::trim);
    let names = names.filter(|name| !name.is_empty()).map(|name| name.trim_start_matches('.'));
    names.fold(proxy, |it, name| it.no_proxy(name).no_proxy(&format!(".{name}"))).build().ok()
}
