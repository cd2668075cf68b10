//! Every way in which a request fails here, and the status that each one gets.

use http::StatusCode;
use wasmtime::{PoolConcurrencyLimitError, Trap};
use wasmtime_wasi::I32Exit;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("the function trapped: {0}")]
    Trap(String),
    #[error("the function exited with status {0}")]
    Exit(i32),
    #[error("the function gave no answer")]
    Silent,
    #[error("the function ran for more than {0} s")]
    Time(u64),
    #[error("the function needs more than its {} MiB of memory", .0 >> 20)]
    Memory(u64),
    #[error("the host has no room for the request now")]
    HostFull,
    #[error("the function is not loaded here")]
    Unknown,
}

impl Failure {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Trap(_) | Self::Exit(_) | Self::Silent | Self::Memory(_) => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Time(_) => StatusCode::GATEWAY_TIMEOUT,
            Self::HostFull | Self::Unknown => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    /// With no backtrace, as the client reads it.
    pub fn of(error: &wasmtime::Error) -> Self {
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
