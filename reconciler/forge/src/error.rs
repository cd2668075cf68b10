//! Why a call to a forge failed.

use meitner_wire::cause::root_cause;

/// A failed call. Its message follows the words "the forge:".
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No call is made until the limit ends.
    #[error("its rate limit is reached")]
    RateLimited,
    /// The forge answered with this status and these words.
    #[error("it answers {0}: {1}")]
    Refused(u16, String),
    /// No answer came.
    #[error("{}", root_cause(.0))]
    Transport(#[from] reqwest::Error),
    /// Its address is not valid, or may not be called.
    #[error(transparent)]
    Address(#[from] meitner_git::Error),
    /// The Repository's settings or the forge's Secret cannot be used.
    #[error("{0}")]
    Settings(String),
    /// Its answer is not what its API promises.
    #[error("{0}")]
    Unexpected(String),
}
