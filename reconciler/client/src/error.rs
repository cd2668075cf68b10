//! Every way in which an operation fails.

use http::StatusCode;
use meitner_crds::stored::LoadError;

/// Why an operation failed. A cause is given as the error's source, and is not repeated in its text.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The kubeconfig that was named cannot be used.
    #[error(transparent)]
    Kubeconfig(Box<kube::config::KubeconfigError>),
    /// There is neither a kubeconfig nor a pod's service account.
    #[error("no cluster is configured")]
    NoCluster(#[source] Box<kube::config::InferConfigError>),
    /// Nothing answers where `meitner dev` should have its page.
    #[error("no `meitner dev` has its page on port {0}")]
    NoDev(u16, #[source] Box<kube::Error>),
    /// The proxy's variable cannot be used.
    #[error("HTTPS_PROXY is not a URL")]
    Proxy(#[source] http::uri::InvalidUri),
    /// A call to the API server failed.
    #[error(transparent)]
    Kube(Box<kube::Error>),
    /// A call to the API server failed, whose purpose its own error would not tell.
    #[error("cannot {action}")]
    Step {
        /// What was tried, such as `list Releases`.
        action: &'static str,
        /// How it failed.
        source: Box<kube::Error>,
    },
    /// A name that the user gave, or left out, matches nothing. The text says which.
    #[error("{0}")]
    NotFound(String),
    /// A name that the user gave, or left out, matches several objects. The text lists them.
    #[error("{0}")]
    Ambiguous(String),
    /// The object is in no state for the operation. The text says why.
    #[error("{0}")]
    Invalid(String),
    /// A Release's resources cannot be read.
    #[error("cannot read Release {name}")]
    Release {
        /// The name of the Release.
        name: String,
        /// How it failed.
        source: LoadError,
    },
    /// The kubeconfig's own token cannot be had, as when its plugin fails.
    #[error(transparent)]
    Credentials(tower::BoxError),
    /// The kubeconfig has a certificate, and its user may not borrow a token.
    #[error("your kubeconfig has no token, and none can be made for {account}; give --token")]
    NoToken {
        /// The service account, as `namespace/name`.
        account: String,
        /// The API server's refusal, if there was one.
        source: Option<Box<kube::Error>>,
    },
    /// A name or a token cannot stand in a request.
    #[error(transparent)]
    Request(#[from] http::Error),
    /// The controller API, or the API server on the way to it, answered with an error.
    #[error("{message}")]
    Refused {
        /// The answer's status.
        status: StatusCode,
        /// The answer's own words.
        message: String,
    },
    /// The API server's proxy is silent, and a port-forward failed for this reason.
    #[error("the API server cannot reach the reconciler's port 8888, as behind a firewall, and a port-forward fails")]
    Unreachable(#[source] Box<Self>),
    /// An answer is not what was expected.
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    /// An archive could not be stored.
    #[error("cannot upload")]
    Upload(#[source] Box<Self>),
}

impl Error {
    /// For `map_err`: says what a call to the API server was for.
    pub(crate) fn during(action: &'static str) -> impl FnOnce(kube::Error) -> Self {
        move |source| Self::Step { action, source: Box::new(source) }
    }

    /// The status with which the API server answered, if it did.
    pub(crate) fn api_status(&self) -> Option<u16> {
        let (Self::Kube(source) | Self::Step { source, .. }) = self else { return None };
        match &**source {
            kube::Error::Api(status) => Some(status.code),
            _ => None,
        }
    }

    /// Whether the same call may succeed once the cluster can be reached again.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Kube(_) | Self::Step { .. }) && self.api_status().is_none_or(|status| status >= 500)
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        Self::Kube(Box::new(error))
    }
}

impl From<kube::config::KubeconfigError> for Error {
    fn from(error: kube::config::KubeconfigError) -> Self {
        Self::Kubeconfig(Box::new(error))
    }
}
