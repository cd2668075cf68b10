//! Every way in which a request fails, and its status.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use meitner_wire::auth::AuthError;

use crate::StoreError;

#[derive(Debug, thiserror::Error)]
pub(super) enum ApiError {
    #[error(transparent)]
    Unauthorized(#[from] AuthError),
    #[error("{0}")]
    Invalid(String),
    #[error("only Meitner's own components may use the durable store")]
    PlatformOnly,
    #[error("no archive has such an id")]
    NoSuchId,
    #[error(
        "the archive has {size} bytes, and the limit is {limit_mib} MiB: raise storagesvc.maxArchiveSizeMib \
         (STORAGE_MAX_ARCHIVE_SIZE_MIB)"
    )]
    TooLarge { size: u64, limit_mib: u32 },
    #[error("the range begins beyond the archive's {size} bytes")]
    Range { size: u64 },
    #[error("the upload is too slow, or has stopped")]
    Stalled,
    #[error("too many uploads are in progress")]
    Busy,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let text = format!("{self}\n");
        let status = match &self {
            Self::Unauthorized(cause) => {
                tracing::warn!(%cause, "refused a request");
                return StatusCode::UNAUTHORIZED.into_response();
            }
            Self::Range { size } => {
                let range = [(header::CONTENT_RANGE, format!("bytes */{size}"))];
                return (StatusCode::RANGE_NOT_SATISFIABLE, range, text).into_response();
            }
            Self::Busy => return (StatusCode::SERVICE_UNAVAILABLE, [(header::RETRY_AFTER, "5")], text).into_response(),
            Self::Invalid(_) | Self::Store(StoreError::Id(_)) => StatusCode::BAD_REQUEST,
            Self::PlatformOnly => StatusCode::FORBIDDEN,
            Self::NoSuchId | Self::Store(StoreError::NotFound(_) | StoreError::Damaged(_)) => StatusCode::NOT_FOUND,
            Self::TooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Stalled => StatusCode::REQUEST_TIMEOUT,
            Self::Store(StoreError::Full) => StatusCode::INSUFFICIENT_STORAGE,
            Self::Store(StoreError::Backend(_)) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Store(StoreError::Io { .. } | StoreError::Settings(_)) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        if status.is_server_error() {
            tracing::error!(error = %self, "a request failed");
        }
        (status, text).into_response()
    }
}
