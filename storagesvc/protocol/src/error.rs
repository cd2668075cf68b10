//! Why an operation was not done.

use http::StatusCode;
use serde::{Deserialize, Serialize};

/// An operation that the store did not do, or of which the client cannot tell.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// What a program acts on.
    pub code: Code,
    /// The cause, for a person.
    pub message: String,
}

impl Refusal {
    /// A refusal with its cause.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

/// The kinds of [`Refusal`].
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    /// The operation itself is wrong.
    BadRequest,
    /// What it names is not in its scope.
    NotFound,
    /// A key has another version than was expected.
    VersionConflict,
    /// What it names is in a state that does not allow it, such as a run that has ended.
    WrongState,
    /// A body or a value is over its limit.
    TooLarge,
    /// A keyspace has as many keys as it may.
    QuotaKeys,
    /// The namespace, or a topic's backlog, has reached a quota.
    Quota,
    /// The store's disk has no room for new work.
    DiskFull,
    /// The store did not answer, or its database did not. The operation may have been done.
    Unavailable,
}

impl Code {
    /// The status with which an HTTP API reports it.
    pub fn status(self) -> StatusCode {
        match self {
            Self::BadRequest => StatusCode::BAD_REQUEST,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::VersionConflict => StatusCode::PRECONDITION_FAILED,
            Self::WrongState => StatusCode::CONFLICT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::QuotaKeys | Self::Quota => StatusCode::TOO_MANY_REQUESTS,
            Self::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}
