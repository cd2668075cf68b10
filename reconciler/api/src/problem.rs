//! Every way in which a call fails, as one JSON shape.

use std::fmt::Display;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

/// An error response: its status, and the `message` of its JSON body.
#[derive(Debug)]
pub struct Problem(pub StatusCode, pub String);

impl Problem {
    /// The request itself is wrong: 400.
    pub fn invalid(why: impl Display) -> Self {
        Self(StatusCode::BAD_REQUEST, why.to_string())
    }

    /// The request names an object that does not exist: 404.
    pub fn missing(kind: &str, name: &str) -> Self {
        Self(StatusCode::NOT_FOUND, format!("there is no {kind} {name}"))
    }

    /// Something that the API depends on has failed: 502.
    pub fn unavailable(why: impl Display) -> Self {
        Self(StatusCode::BAD_GATEWAY, why.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        if self.0.is_server_error() {
            tracing::warn!(status = self.0.as_u16(), error = self.1, "a call to the API failed");
        }
        (self.0, Json(json!({"message": self.1}))).into_response()
    }
}

/// Passes on the statuses that are about the caller's request. The API server's 401 and 403 are about our own rights.
impl From<kube::Error> for Problem {
    fn from(error: kube::Error) -> Self {
        let status = match &error {
            kube::Error::Api(status) if matches!(status.code, 400 | 404 | 409 | 422) => status.code,
            _ => 502,
        };
        Self(StatusCode::from_u16(status).unwrap_or_default(), meitner_cluster::describe(&error))
    }
}

impl From<meitner_storage_client::Error> for Problem {
    fn from(error: meitner_storage_client::Error) -> Self {
        let status = match &error {
            meitner_storage_client::Error::Missing(_) => StatusCode::NOT_FOUND,
            meitner_storage_client::Error::Refused { status, .. } if *status != StatusCode::UNAUTHORIZED => *status,
            _ => StatusCode::BAD_GATEWAY,
        };
        Self(status, error.to_string())
    }
}

impl From<meitner_store_protocol::Refusal> for Problem {
    fn from(refusal: meitner_store_protocol::Refusal) -> Self {
        Self(refusal.code.status(), refusal.message)
    }
}
