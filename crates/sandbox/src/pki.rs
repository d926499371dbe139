//! The certificate authority of one control plane.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};
use serde_json::{Value, json};

/// A certificate and its private key, as PEM.
pub(crate) struct Credential {
    pub(crate) certificate: String,
    pub(crate) key: String,
}

pub(crate) struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub(crate) fn new() -> Result<Self> {
        let mut params = subject("sandbox-ca", &[])?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Ok(Self(CertifiedIssuer::self_signed(params, new_key()?)?))
    }

    pub(crate) fn certificate(&self) -> String {
        self.0.pem()
    }

    pub(crate) fn loopback_server(&self) -> Result<Credential> {
        self.sign(&subject("localhost", &["localhost", "127.0.0.1"])?)
    }

    pub(crate) fn client(&self, name: &str) -> Result<Credential> {
        self.sign(&subject(name, &[])?)
    }

    /// Kubernetes takes the user from a certificate's common name, and groups from organisations.
    pub(crate) fn kubeconfig(&self, url: &str, user: &str, group: Option<&str>) -> Result<Value> {
        let mut params = subject(user, &[])?;
        if let Some(group) = group {
            params.distinguished_name.push(DnType::OrganizationName, group);
        }
        let credential = self.sign(&params)?;
        Ok(json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user}}],
            "clusters": [{"name": "sandbox", "cluster": {
                "server": url,
                "certificate-authority-data": BASE64_STANDARD.encode(self.certificate()),
            }}],
            "users": [{"name": user, "user": {
                "client-certificate-data": BASE64_STANDARD.encode(credential.certificate),
                "client-key-data": BASE64_STANDARD.encode(credential.key),
            }}],
        }))
    }

    fn sign(&self, params: &CertificateParams) -> Result<Credential> {
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.0)?.pem();
        Ok(Credential { certificate, key: key.serialize_pem() })
    }
}

fn subject(name: &str, hosts: &[&str]) -> Result<CertificateParams> {
    let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}

/// The API server verifies a client's certificate at every request, and is quick only with P-256.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}
