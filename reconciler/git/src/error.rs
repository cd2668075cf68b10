//! Why Git could not deliver, and why a signature was refused.

/// Why Git could not deliver. No variant holds a password, a token or a key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The URL cannot be used.
    #[error("invalid Git URL: {0}")]
    InvalidUrl(String),
    /// No repository could have the reference, or it names no commit.
    #[error("{0}")]
    InvalidReference(String),
    /// The Secret with the credentials or the signers cannot be used.
    #[error("invalid Git credentials: {0}")]
    InvalidCredentials(String),
    /// The [`Policy`](crate::Policy) does not let a fetch go there.
    #[error("{0}")]
    Forbidden(String),
    /// The server cannot be reached, or answers with an error.
    #[error("{0}")]
    Unreachable(String),
    /// The server or another fetch took longer than the policy allows.
    #[error("{0}")]
    TimedOut(String),
    /// The server wants credentials, or refused those that it got.
    #[error("{0}")]
    Unauthorized(String),
    /// The server did not prove who it is, by certificate or host key.
    #[error("{0}")]
    Untrusted(String),
    /// The repository or the reference does not exist.
    #[error("{0}")]
    NotFound(String),
    /// The repository is over a limit.
    #[error("{0}")]
    TooLarge(String),
    /// The commit holds something that cannot be deployed.
    #[error("{0}")]
    InvalidContent(String),
    /// The commit is not signed by one of the listed keys.
    #[error("commit {commit} {why}")]
    Unsigned {
        /// The id of the commit.
        commit: String,
        /// Completes the sentence "the commit …".
        why: String,
    },
    /// The copy on this machine is damaged, or cannot be written.
    #[error("the Git cache failed: {0}")]
    Cache(String),
}

impl Error {
    /// Whether the same call can succeed later with no change to the commit, the URL or the credentials.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable(_)
            | Self::TimedOut(_)
            | Self::Unauthorized(_)
            | Self::Untrusted(_)
            | Self::NotFound(_)
            | Self::Cache(_) => true,
            Self::InvalidUrl(_)
            | Self::InvalidReference(_)
            | Self::InvalidCredentials(_)
            | Self::Forbidden(_)
            | Self::TooLarge(_)
            | Self::InvalidContent(_)
            | Self::Unsigned { .. } => false,
        }
    }

    /// The reason to give in a condition or an Event.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::InvalidUrl(_) => "InvalidUrl",
            Self::InvalidReference(_) => "InvalidReference",
            Self::InvalidCredentials(_) => "InvalidCredentials",
            Self::Forbidden(_) => "ForbiddenAddress",
            Self::Unreachable(_) => "GitUnreachable",
            Self::TimedOut(_) => "GitTimedOut",
            Self::Unauthorized(_) => "AuthenticationFailed",
            Self::Untrusted(_) => "UntrustedServer",
            Self::NotFound(_) => "GitNotFound",
            Self::TooLarge(_) => "RepositoryTooLarge",
            Self::InvalidContent(_) => "InvalidContent",
            Self::Unsigned { .. } => "SignatureRefused",
            Self::Cache(_) => "GitCacheFailed",
        }
    }
}

/// Outside a transfer libgit2 touches only the cache, so its failures are the cache's.
impl From<git2::Error> for Error {
    fn from(error: git2::Error) -> Self {
        Self::Cache(error.message().to_owned())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Cache(error.to_string())
    }
}

/// Why a commit's signature is refused. Its text completes the sentence "the commit …".
#[derive(Debug, thiserror::Error)]
#[cfg_attr(not(feature = "openpgp"), expect(dead_code))]
pub(crate) enum SignatureError {
    #[error("is not signed")]
    Missing,
    #[error("has a signature, but not an SSH or OpenPGP one")]
    UnknownFormat,
    #[error("has an OpenPGP signature that cannot be read")]
    Unreadable,
    #[error("is signed by the {0}, which is not listed")]
    NotListed(KeyName),
    #[error("is signed by the {0}, which is revoked")]
    Revoked(KeyName),
    #[error("is signed by the {0}, which has expired")]
    Expired(KeyName),
    #[error("is signed by the {0}, which is not valid at this time")]
    NotValidNow(KeyName),
    #[error("is signed with the hash {0}, which is too weak")]
    WeakHash(String),
    #[error("does not match its signature")]
    Mismatch,
}

/// The key that made a signature, as its own tools print it.
#[derive(Debug)]
#[cfg_attr(not(feature = "openpgp"), expect(dead_code))]
pub(crate) enum KeyName {
    Ssh(String),
    OpenPgp(String),
}

impl std::fmt::Display for KeyName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Ssh(fingerprint) => write!(f, "key {fingerprint}"),
            Self::OpenPgp(id) => write!(f, "OpenPGP key {id}"),
        }
    }
}

/// One short line of text that someone else wrote, safe to put in a status or on a terminal.
pub(crate) fn excerpt(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    text.trim().chars().map(|c| if c.is_control() { ' ' } else { c }).take(200).collect()
}
