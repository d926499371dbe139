//! What can go wrong with a request, classified once.

use std::time::Duration;

use serde::Deserialize;

/// A connection could not be set up.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// The given kubeconfig is missing or malformed.
    #[error("cannot read the kubeconfig")]
    ReadKubeconfig(#[from] kube::config::KubeconfigError),
    /// There is neither a kubeconfig nor a Pod's ServiceAccount.
    #[error("no cluster is configured; pass --kubeconfig or set KUBECONFIG")]
    Infer(#[from] kube::config::InferConfigError),
    /// The configuration's certificates or credentials cannot be used.
    #[error("cannot use the cluster's configuration")]
    Configure(#[source] Box<kube::Error>),
    /// The first requests failed.
    #[error("cannot read the cluster's API")]
    Discover(#[source] ApiError),
}

/// A request failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    /// The API server answered with an error.
    #[error(transparent)]
    Refused(#[from] Refused),
    /// There was no answer.
    #[error("the API server cannot be reached: {0}")]
    Unreachable(String),
    /// The answer took too long.
    #[error("the API server did not answer within {0:?}")]
    TimedOut(Duration),
    /// The answer has another shape than expected. Its content is left out: it may be a Secret.
    #[error("the API server's answer cannot be read ({0:?} error)")]
    Unreadable(serde_json::error::Category),
    /// The request was not sent, since it would address something else than it names.
    #[error("{0:?} cannot be part of a request")]
    BadName(String),
}

/// The API server's `Status` answer. Its text can quote the object that was sent.
#[derive(Clone, Debug, Default, Deserialize, thiserror::Error)]
#[serde(default)]
#[error("{message}")]
pub struct Refused {
    /// The HTTP status code.
    pub code: u16,
    /// Such as `Forbidden` or `Invalid`.
    pub reason: String,
    /// The explanation.
    pub message: String,
    details: Details,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Details {
    causes: Vec<Cause>,
}

/// One field that the API server objects to.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Cause {
    /// The field's path.
    pub field: String,
    /// Such as `FieldValueInvalid`.
    pub reason: String,
    /// The explanation. It can quote the field's value.
    pub message: String,
}

impl Refused {
    pub(crate) fn from_answer(status: http::StatusCode, body: &[u8]) -> Self {
        let mut refused: Self = serde_json::from_slice(body).unwrap_or_default();
        refused.code = status.as_u16();
        if refused.message.is_empty() {
            refused.message = format!("the API server answered {status}");
        }
        refused
    }

    /// The fields that the API server objects to.
    pub fn causes(&self) -> &[Cause] {
        &self.details.causes
    }
}

impl ApiError {
    /// The HTTP status code, if the API server answered with an error.
    pub fn code(&self) -> Option<u16> {
        if let Self::Refused(refused) = self { Some(refused.code) } else { None }
    }

    /// The object, its namespace or its kind does not exist.
    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// A precondition failed, or the object to create exists.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// RBAC or an admission plugin said no.
    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    /// An admission webhook or policy said no, with a code of its own choice. Only the text tells.
    pub fn is_denied_admission(&self) -> bool {
        let marks = ["\" denied the request", "ValidatingAdmissionPolicy '"];
        matches!(self, Self::Refused(refused) if marks.iter().any(|mark| refused.message.contains(mark)))
    }

    /// No RBAC rule allows the request. The API server tells this from other 403s only by text.
    pub fn is_unauthorized(&self) -> bool {
        matches!(self, Self::Refused(refused) if refused.code == 403 && refused.message.contains("\" cannot "))
    }

    /// The same request may succeed later with nothing changed.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused(refused) => matches!(refused.code, 401 | 429 | 500..),
            Self::Unreachable(_) | Self::TimedOut(_) => true,
            Self::Unreadable(_) | Self::BadName(_) => false,
        }
    }

    /// Server-side apply could not fit the manifest to its schema: a repeated list key, an unknown
    /// field, or a null. A plain write may accept it. The API server marks these only by text.
    pub fn is_unfit_for_apply(&self) -> bool {
        let Self::Refused(refused) = self else { return false };
        refused.message.contains("failed to create typed patch object")
            || refused
                .causes()
                .iter()
                .any(|cause| cause.message.contains("Invalid value: \"null\""))
    }

    pub(crate) fn unreachable(error: &dyn std::error::Error) -> Self {
        let root = std::iter::successors(Some(error), |error| error.source()).last();
        Self::Unreachable(root.unwrap_or(error).to_string())
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(error.classify())
    }
}
