//! HTTP to the API server, on the sandbox's runtime.

use std::path::Path;

use futures::{AsyncBufReadExt, Stream, StreamExt};
use http::Request;
use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::runtime;

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// The API server said no.
    #[error("the API server answered {code}: {message}")]
    Refused {
        /// The HTTP status.
        code: u16,
        /// The API server's explanation.
        message: String,
    },
    /// The request could not be made, or got no answer.
    #[error("{0:#}")]
    Failed(#[from] anyhow::Error),
}

impl ClientError {
    /// The HTTP status, if the API server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            Self::Failed(_) => None,
        }
    }
}

impl From<kube::Error> for ClientError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                Self::Refused { code: status.code, message: status.message }
            }
            other => Self::Failed(other.into()),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Transport(kube::Client);

impl Transport {
    pub(crate) fn connect(kubeconfig: &Path) -> anyhow::Result<Self> {
        runtime::block_on(async {
            let (file, options) =
                (Kubeconfig::read_from(kubeconfig)?, KubeConfigOptions::default());
            let mut config = kube::Config::from_custom_kubeconfig(file, &options).await?;
            config.proxy_url = None;
            // A test should see a 503 as it is.
            config.default_retry = false;
            Ok(Self(config.try_into()?))
        })
    }

    /// The text of a successful answer. A busy server's 429 is tried again.
    pub(crate) async fn send(&self, request: Request<Vec<u8>>) -> Result<String, ClientError> {
        let client = self.0.clone();
        runtime::run(async move {
            let exchange = async {
                loop {
                    match client.request_text(request.clone()).await.map_err(ClientError::from) {
                        Err(error) if error.code() == Some(429) => {}
                        answer => return answer,
                    }
                    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                }
            };
            tokio::time::timeout(crate::DEADLINE, exchange).await.map_err(anyhow::Error::from)?
        })
        .await
    }

    /// The lines of an answer, as they arrive. The stream ends with the connection.
    pub(crate) async fn lines(
        &self,
        request: Request<Vec<u8>>,
    ) -> Result<impl Stream<Item = String> + Send + Unpin + use<>, ClientError> {
        let client = self.0.clone();
        let body = runtime::run(async move { client.request_stream(request).await }).await?;
        let lines = Box::pin(body).lines();
        Ok(lines.scan((), |(), line| std::future::ready(line.ok())))
    }
}
