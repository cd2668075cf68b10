//! Every way in which a request fails here, and the status that each one gets.

use http::StatusCode;
use wasmtime::{PoolConcurrencyLimitError, Trap};
use wasmtime_wasi::I32Exit;

/// Why a function gave no answer of its own.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    #[error("the function trapped: {0}")]
    Trap(String),
    #[error("the function exited with status {0}")]
    Exit(i32),
    #[error("the function gave no answer")]
    NoAnswer,
    #[error("the function ran for more than {0} s")]
    Timeout(u64),
    #[error("the function needs more than its {} MiB of memory", .0 >> 20)]
    Memory(u64),
    #[error("the host has no room for the request now")]
    HostFull,
    #[error("the function is not loaded here")]
    NotLoaded,
}

impl CallError {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Trap(_) | Self::Exit(_) | Self::NoAnswer | Self::Memory(_) => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Timeout(_) => StatusCode::GATEWAY_TIMEOUT,
            Self::HostFull | Self::NotLoaded => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    /// Classifies what ended an instance. The backtrace is left out, as the client reads this.
    pub fn from_trap(error: &wasmtime::Error) -> Self {
        if let Some(failure) = error.downcast_ref::<Self>() {
            failure.clone()
        } else if let Some(I32Exit(status)) = error.downcast_ref() {
            Self::Exit(*status)
        } else if error.is::<PoolConcurrencyLimitError>() {
            Self::HostFull
        } else if let Some(trap) = error.downcast_ref::<Trap>() {
            Self::Trap(trap.to_string().trim_start_matches("wasm trap: ").to_owned())
        } else {
            Self::Trap(error.root_cause().to_string())
        }
    }
}
