//! Refusals, in the form that Kubernetes gives them.

use std::fmt::Display;

use http::StatusCode;
use serde_json::{Value, json};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("{0}")]
    BadRequest(String),
    #[error("{0} not found")]
    NotFound(String),
    #[error("{0} already exists")]
    AlreadyExists(String),
    #[error("{0} has been modified")]
    Conflict(String),
    #[error("the resource version is too old")]
    Expired,
    #[error("the patch does not apply: {0}")]
    Patch(#[from] json_patch::PatchError),
    #[error("cannot save it: {0}")]
    Disk(#[from] std::io::Error),
}

impl ApiError {
    pub fn bad_request(cause: impl Display) -> Self {
        Self::BadRequest(cause.to_string())
    }

    pub fn code(&self) -> StatusCode {
        match self {
            Self::BadRequest(_) => StatusCode::BAD_REQUEST,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::AlreadyExists(_) | Self::Conflict(_) => StatusCode::CONFLICT,
            Self::Expired => StatusCode::GONE,
            Self::Patch(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Self::Disk(_) => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    /// The `Status` object by which clients tell refusals apart.
    pub fn to_status(&self) -> Value {
        let reason = match self {
            Self::BadRequest(_) => "BadRequest",
            Self::NotFound(_) => "NotFound",
            Self::AlreadyExists(_) => "AlreadyExists",
            Self::Conflict(_) => "Conflict",
            Self::Expired => "Expired",
            Self::Patch(_) => "Invalid",
            Self::Disk(_) => "InternalError",
        };
        json!({
            "apiVersion": "v1",
            "kind": "Status",
            "status": "Failure",
            "reason": reason,
            "message": self.to_string(),
            "code": self.code().as_u16(),
        })
    }
}
