//! `POST /api/webhook`: a Git host says that a repository was pushed to.
//!
//! That is only ever a hint to fetch. Nothing here knows which repositories are in use, so no
//! reply can tell.

mod body;
mod payload;
mod provider;
mod rules;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bulkhead_cluster::Followed;

use self::body::Memory;
use self::provider::Provider;
pub(crate) use self::rules::Rules;
use crate::Hints;
use crate::config::Config;

/// The reply to a request that is not taken. None quotes the request.
#[derive(Debug, PartialEq, thiserror::Error)]
enum Refusal {
    #[error("no header names an event of GitHub, GitLab, Gitea, Gogs or Bitbucket")]
    UnknownSender,
    #[error("the {header} header is missing, or does not match {key} in argocd-secret")]
    Unproven { header: &'static str, key: &'static str },
    #[error("the payload is larger than {0} bytes; raise webhook.maxPayloadSizeMB in argocd-cm")]
    TooLarge(usize),
    #[error("the payload did not arrive whole within {:?}", body::PATIENCE)]
    Incomplete,
    #[error("the payload is not a JSON object (line {line}, column {column})")]
    NotJson { line: usize, column: usize },
    #[error("the payload has no repository URL where this sender puts one")]
    NoRepository,
    #[error("too many pushes are arriving at once; send it again")]
    Busy,
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        tracing::debug!(reason = %self, "refusing a webhook");
        let status = match self {
            Self::UnknownSender | Self::NotJson { .. } | Self::NoRepository => {
                StatusCode::BAD_REQUEST
            }
            Self::Unproven { .. } => StatusCode::UNAUTHORIZED,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Incomplete => StatusCode::REQUEST_TIMEOUT,
            Self::Busy => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, format!("{self}\n")).into_response()
    }
}

struct Receiver {
    config: Followed<Config>,
    hints: Hints,
    memory: Memory,
}

pub(crate) fn routes(config: Followed<Config>, hints: Hints) -> Router {
    let receiver = Receiver { config, hints, memory: Memory::default() };
    Router::new().route("/api/webhook", post(receive)).with_state(Arc::new(receiver))
}

async fn receive(
    State(receiver): State<Arc<Receiver>>,
    request: Request,
) -> Result<&'static str, Refusal> {
    let (config, (head, body)) = (receiver.config.current(), request.into_parts());
    let (provider, event) = Provider::of(&head.headers).ok_or(Refusal::UnknownSender)?;
    let is_push = provider.pushes.contains(&event);
    let signature = config.webhook.admit(provider, &head.headers)?;
    let is_mixed = event == provider::MIXED_EVENT;
    let payload = receiver.memory.read(body, config.webhook.max_payload_bytes).await?;
    // Megabytes take long enough to hash and parse to hold up a controller in this process.
    let urls = tokio::task::spawn_blocking(move || {
        if let Some(signature) = signature {
            signature.verify(payload.bytes())?;
        }
        is_push.then(|| payload::repositories(provider, payload.bytes())).transpose()
    });
    match urls.await.map_err(|_| Refusal::Busy)?? {
        Some(urls) if !urls.is_empty() => {
            tracing::debug!(?urls, "a push was announced");
            receiver.hints.send(&urls).then_some("accepted\n").ok_or(Refusal::Busy)
        }
        Some(_) if !is_mixed => Err(Refusal::NoRepository),
        // No error, since hosts switch off a webhook that keeps failing.
        _ => Ok("ignored: not a push\n"),
    }
}
