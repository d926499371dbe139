//! Trades the key of a GitHub App for a token of its installation.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use ureq::http::Method;
use url::Url;

use super::Asker;
use super::client::{Call, Client};
use super::memo::Kept;
use crate::remote::{GitHubApp, Login, web_url};
use crate::{FetchError, Freshness, RepoProblem, SourceError};

/// GitHub's tokens last an hour.
const RENEWAL: Duration = Duration::from_secs(30 * 60);

#[derive(Deserialize)]
struct Token {
    token: String,
}

impl Kept for Token {
    fn memory(&self) -> usize {
        self.token.len()
    }
}

impl Asker<'_> {
    /// The value of `Authorization` for the remote's Git repository.
    pub async fn authorization(self) -> Result<Option<String>, SourceError> {
        let app = match &self.remote.access.identity.login {
            Some(Login::GitHubApp(app)) => app.clone(),
            other => return Ok(other.as_ref().and_then(Login::header)),
        };
        let ask = move |client: &Client, _| token(client, &app).map(Arc::new);
        let token = self.recall("", Freshness::within(RENEWAL), ask).await?;
        Ok(Login::Password(Login::TOKEN_USER.into(), token.token.as_str().into()).header())
    }
}

fn token(client: &Client, app: &GitHubApp) -> Result<Token, FetchError> {
    #[derive(Deserialize)]
    struct Installation {
        id: u64,
    }
    let proof = proof(app).ok_or(RepoProblem::Pem("githubAppPrivateKey"))?;
    let mut installation = app.installation;
    if installation == 0 {
        let url = web_url(&client.remote.url);
        let repository = url.path().trim_matches('/').trim_end_matches(".git");
        let path = format!("repos/{repository}/installation");
        installation = call::<Installation>(client, app, &proof, Method::GET, &path)?.id;
    }
    let path = format!("app/installations/{installation}/access_tokens");
    call(client, app, &proof, Method::POST, &path)
}

fn call<T: DeserializeOwned>(
    client: &Client,
    app: &GitHubApp,
    proof: &str,
    method: Method,
    path: &str,
) -> Result<T, FetchError> {
    let url = Url::parse(&format!("{}/{path}", app.api.trim_end_matches('/')));
    let url = url.map_err(|_| RepoProblem::GitHubApp)?;
    let headers = &[("accept", "application/vnd.github+json")];
    let response = client.send(&Call { method, headers, ..Call::get(url, Some(proof)) })?;
    client.json(response, "reply to a GitHub App").map_err(|error| match error {
        FetchError::NoAccess => RepoProblem::GitHubApp.into(),
        other => other,
    })
}

/// A JSON web token signed with the App's key, as an `Authorization`.
fn proof(app: &GitHubApp) -> Option<String> {
    let key = ureq::tls::PrivateKey::from_pem(app.key.as_bytes()).ok()?;
    let key =
        RsaKeyPair::from_der(key.der()).or_else(|_| RsaKeyPair::from_pkcs8(key.der())).ok()?;
    // GitHub takes ten minutes at most, and its clock may differ from ours.
    let now = jiff::Timestamp::now().as_second();
    let claims = json!({"iat": now - 60, "exp": now + 300, "iss": app.id.to_string()});
    let parts = [json!({"alg": "RS256", "typ": "JWT"}), claims];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public().modulus_len()];
    let random = ring::rand::SystemRandom::new();
    key.sign(&RSA_PKCS1_SHA256, &random, signed.as_bytes(), &mut signature).ok()?;
    Some(format!("Bearer {signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}
