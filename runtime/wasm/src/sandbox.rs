//! What one request's instance is given, and how long it may run.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use meitner_env_binary::request_log::{self, OFF, PREFIX_ENV};
use meitner_wire::wasm::{Manifest, log_prefix};
use tokio::time::timeout;
use wasmtime::{Store, UpdateDeadline};
use wasmtime_wasi::{FsPerms, WasiCtxBuilder};

use crate::engine::{ActiveInstance, Runtime};
use crate::error::CallError;
use crate::limits::Reservation;
use crate::output::{Log, Stream, log};

/// How much earlier than its limit an instance is ended.
///
/// The router gives up at the same limit, and only the host can say why.
const TIMEOUT_MARGIN: Duration = Duration::from_millis(100);

/// What each instance of one function is given.
pub struct Sandbox {
    pub runtime: Arc<Runtime>,
    pub manifest: Manifest,
    /// The directories that it may read, each with the path at which the function sees it.
    pub directories: Vec<(PathBuf, String)>,
}

/// The data of one instance's store.
pub struct InstanceState<T> {
    pub context: T,
    reservation: Reservation,
    _active: ActiveInstance,
}

impl Sandbox {
    /// What begins each line that is logged for a request with these headers.
    pub fn log_prefix(&self, headers: &HeaderMap) -> String {
        let mut prefix = log_prefix(&self.manifest.name);
        if self.manifest.variables.get(PREFIX_ENV).is_none_or(|value| value != OFF) {
            prefix.push_str(&request_log::prefix(headers));
        }
        prefix
    }

    /// Begins an instance's WASI context. It has no sockets, and no file that it can write.
    pub fn wasi(&self, prefix: &str) -> wasmtime::Result<WasiCtxBuilder> {
        let log = Stream::new(Log::new(prefix));
        let mut wasi = WasiCtxBuilder::new();
        wasi.arg(&self.manifest.name).stdout(log.clone()).stderr(log);
        wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
        for (name, value) in &self.manifest.variables {
            wasi.env(name, value);
        }
        for (directory, seen_at) in &self.directories {
            wasi.preopened_dir(directory, seen_at, FsPerms::ReadOnly)?;
        }
        Ok(wasi)
    }

    pub fn reservation(&self) -> Reservation {
        Reservation::new(self.runtime.budget.clone(), self.manifest.memory_bytes)
    }

    pub fn store<T: Send>(&self, context: T) -> Store<InstanceState<T>> {
        let guest = InstanceState { context, reservation: self.reservation(), _active: self.runtime.activate() };
        let mut store = Store::new(&self.runtime.engine, guest);
        store.limiter(|guest| &mut guest.reservation);
        store.set_epoch_deadline(1);
        // Tokio's own yield lets it look at sockets and timers, which a plain wake-up would put off.
        store.epoch_deadline_callback(|_| Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now()))));
        store
    }

    /// Ends the work after `seconds`, and logs how it failed.
    pub async fn supervise<T>(
        &self,
        prefix: &str,
        seconds: u64,
        work: impl Future<Output = wasmtime::Result<T>>,
    ) -> Result<T, CallError> {
        let outcome = timeout(Duration::from_secs(seconds).saturating_sub(TIMEOUT_MARGIN), work).await;
        let error = match outcome {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => error,
            Err(_) => CallError::Timeout(seconds).into(),
        };
        let failure = CallError::from_trap(&error);
        let mut text = format!("meitner: {failure}");
        if !matches!(failure, CallError::Exit(_))
            && let Some(trace) = error.downcast_ref::<wasmtime::WasmBacktrace>()
        {
            text += &format!("\n{trace}");
        }
        log(prefix, &text);
        Err(failure)
    }
}
