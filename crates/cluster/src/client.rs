//! Sends requests, under the connection's own name or an impersonated one.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{RETRY_AFTER, USER_AGENT};
use http::{HeaderValue, Response};
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::de::DeserializeOwned;

use crate::{ApiError, ConnectError, Refused, Request};

/// A little more than the API server's own default limit of a minute.
const TIMEOUT: Duration = Duration::from_secs(65);
const AGENT: &str = concat!("bulkhead/", env!("CARGO_PKG_VERSION"));

/// Sends requests to one cluster. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    transport: kube::Client,
    user: Option<Arc<str>>,
}

impl Client {
    /// Uses the given kubeconfig, else the one that kubectl would, else the Pod's ServiceAccount.
    pub async fn connect(kubeconfig: Option<&Path>) -> Result<Self, ConnectError> {
        let mut config = match kubeconfig {
            Some(path) => {
                let options = KubeConfigOptions::default();
                kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
            }
            None => kube::Config::infer().await?,
        };
        // The library would also retry every 503 for minutes, which hides a broken aggregated API.
        config.default_retry = false;
        config.headers.push((USER_AGENT, HeaderValue::from_static(AGENT)));
        let transport = config.try_into().map_err(|e| ConnectError::Configure(Box::new(e)))?;
        Ok(Self { transport, user: None })
    }

    /// A client whose every request is authorised as `user`.
    pub fn impersonating(&self, user: &str) -> Self {
        Self { transport: self.transport.clone(), user: Some(user.into()) }
    }

    /// Sends `request` and decodes the answer. `serde::de::IgnoredAny` discards it.
    pub async fn send<T: DeserializeOwned>(&self, request: &Request) -> Result<T, ApiError> {
        let exchange = async { read_all(self.open(request).await?).await };
        let body = tokio::time::timeout(TIMEOUT, exchange).await;
        Ok(serde_json::from_slice(&body.map_err(|_| ApiError::TimedOut(TIMEOUT))??)?)
    }

    /// Like [`Client::send`], with `None` for an object that does not exist.
    pub async fn find<T: DeserializeOwned>(
        &self,
        request: &Request,
    ) -> Result<Option<T>, ApiError> {
        match self.send(request).await {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(Some),
        }
    }

    /// The body of a successful answer. Waits and asks again as often as `Retry-After` says to.
    pub(crate) async fn open(&self, request: &Request) -> Result<Body, ApiError> {
        loop {
            let sent = self.transport.send(request.to_http(self.user.as_deref())?).await;
            let response = sent.map_err(|error| ApiError::unreachable(&error))?;
            let status = response.status();
            if status.is_success() {
                return Ok(response.into_body());
            }
            let wait = retry_after(&response);
            let refused = Refused::from_answer(status, &read_all(response.into_body()).await?);
            tokio::time::sleep(wait.ok_or(refused)?).await;
        }
    }
}

async fn read_all(body: Body) -> Result<Bytes, ApiError> {
    body.collect_bytes().await.map_err(|error| ApiError::unreachable(&error))
}

fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let seconds = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse::<u64>().ok()?;
    (response.status() == 429).then(|| Duration::from_secs(seconds.max(1)))
}
