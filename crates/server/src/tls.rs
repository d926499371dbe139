//! Chooses the server's certificate.

use std::sync::Arc;

use bulkhead_api::Settings;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, SupportedProtocolVersion};

use crate::secrets::{self, Secrets};

type Versions<'a> = &'a [&'static SupportedProtocolVersion];

/// A certificate chain and its key, as PEM.
pub(crate) struct Pair {
    chain: Vec<u8>,
    key: Vec<u8>,
}

/// It never quotes the text, which can be a key.
#[derive(Debug, thiserror::Error)]
enum Unusable {
    #[error("tls.crt and tls.key must hold a certificate and an unencrypted key, as PEM")]
    Pem,
    #[error(transparent)]
    Refused(#[from] rustls::Error),
}

impl From<pem::Error> for Unusable {
    fn from(_: pem::Error) -> Self {
        Self::Pem
    }
}

impl Pair {
    pub fn self_signed() -> Result<Self, rcgen::Error> {
        let made =
            rcgen::generate_simple_self_signed(["localhost".into(), "argocd-server".into()])?;
        Ok(Self { chain: made.cert.pem().into(), key: made.signing_key.serialize_pem().into() })
    }

    fn in_secret(secrets: &Secrets, name: &str) -> Option<Self> {
        let [chain, key] =
            ["tls.crt", "tls.key"].map(|key| secrets.get(name, key).unwrap_or_default().to_owned());
        (!chain.is_empty() || !key.is_empty()).then_some(Self { chain, key })
    }

    #[expect(deprecated, reason = "ring is the workspace's one TLS provider")]
    fn config(&self, versions: Versions) -> Result<ServerConfig, Unusable> {
        let chain = CertificateDer::pem_slice_iter(&self.chain).collect::<Result<_, _>>()?;
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        Ok(ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(&self.key)?)?)
    }
}

/// Uses the first Secret that holds a usable pair, else `self_signed`.
pub(crate) fn config(settings: &Settings, secrets: &Secrets, self_signed: &Pair) -> ServerConfig {
    let versions: Versions = match settings.get("server.tls.minversion") {
        Some("1.3") => &[&rustls::version::TLS13],
        _ => rustls::DEFAULT_VERSIONS,
    };
    let given = [secrets::TLS, secrets::MAIN].into_iter().find_map(|secret| {
        let config = Pair::in_secret(secrets, secret)?.config(versions);
        config.inspect_err(|error| tracing::warn!(secret, %error, "ignoring a certificate")).ok()
    });
    given.unwrap_or_else(|| self_signed.config(versions).expect("ring made this pair"))
}
