//! Why a request about an object failed, in words that are safe to show.

use bulkhead_api::ObjectKey;
use bulkhead_cluster::{ApiError, Refused};
use bulkhead_plan::precheck::Objection;
use bulkhead_plan::secret::is_leaked_by;
use serde_json::Value;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// The object is no longer as it was compared. Comparing again tells what to do.
    #[error("it keeps changing")]
    Stale,
    #[error("{message}")]
    Refused { objection: Objection, message: String },
}

impl Failure {
    pub fn new(objection: Objection, message: String) -> Self {
        Self::Refused { objection, message }
    }

    pub fn invalid(cause: impl ToString) -> Self {
        Self::new(Objection::Invalid, cause.to_string())
    }

    /// `versions` are the forms of the object `key` that the API server may quote.
    pub fn of(error: &ApiError, key: &ObjectKey, versions: &[&Value]) -> Self {
        let objection = match error.code() {
            _ if error.is_denied_admission() => Objection::Denied,
            Some(409) => return Self::Stale,
            Some(403) => Objection::Forbidden,
            Some(404) => Objection::Unavailable,
            _ if error.is_transient() => Objection::Unavailable,
            _ => Objection::Invalid,
        };
        let message = match error {
            ApiError::Refused(refused) if key.kind.is_secret() => about_secret(refused, versions),
            _ => error.to_string(),
        };
        Self::new(objection, message)
    }

    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::Refused { objection: Objection::Forbidden | Objection::Denied, .. })
    }

    /// Whether the same request would fail the same way until something else changes.
    pub fn is_lasting(&self) -> bool {
        !matches!(
            self,
            Self::Stale
                | Self::Refused {
                    objection: Objection::Unavailable | Objection::Forbidden | Objection::Denied,
                    ..
                }
        )
    }
}

/// Validation quotes values in Go's notations, which no search would find, so it is never shown.
fn about_secret(refused: &Refused, versions: &[&Value]) -> String {
    let is_safe = |text: &str| !is_leaked_by(text, versions.iter().copied());
    if matches!(refused.code, 401 | 403 | 404 | 429) && is_safe(&refused.message) {
        return refused.message.clone();
    }
    let causes = refused.causes().iter().map(|cause| format!("{} {}", cause.field, cause.reason));
    let causes: String =
        causes.filter(|cause| is_safe(cause)).map(|cause| format!("; {}", cause.trim())).collect();
    format!(
        "the API server refused it with {} {}{causes}. Its words are left out, since they may quote the Secret",
        refused.code, refused.reason
    )
}
