//! What one request's instance is given, and how long it may run.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use meitner_wire::wasm::Manifest;
use tokio::time::timeout;
use wasmtime::{Store, UpdateDeadline};
use wasmtime_wasi::{FsPerms, WasiCtxBuilder};

use crate::engine::{Machine, Running};
use crate::failure::Failure;
use crate::limits::Allowance;
use crate::output::{Log, Stream, log};

/// The router gives up at the same limit, and only the host can say why.
const HEAD_START: Duration = Duration::from_millis(100);

pub struct Sandbox {
    pub machine: Arc<Machine>,
    pub manifest: Manifest,
    /// Each with the path at which the function sees it.
    pub directories: Vec<(PathBuf, String)>,
}

pub struct Guest<T> {
    pub context: T,
    allowance: Allowance,
    _running: Running,
}

impl Sandbox {
    /// It has no sockets, and no file that it can write.
    pub fn wasi(&self) -> wasmtime::Result<WasiCtxBuilder> {
        let (mut wasi, log) = (WasiCtxBuilder::new(), Stream::new(Log::new(&self.manifest.name)));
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

    pub fn allowance(&self) -> Allowance {
        Allowance::new(self.machine.budget.clone(), self.manifest.memory_bytes)
    }

    pub fn store<T: Send>(&self, context: T) -> Store<Guest<T>> {
        let guest = Guest { context, allowance: self.allowance(), _running: self.machine.run() };
        let mut store = Store::new(&self.machine.engine, guest);
        store.limiter(|guest| &mut guest.allowance);
        store.set_epoch_deadline(1);
        // Tokio's own yield lets it look at sockets and timers, which a plain wake-up would put off.
        store.epoch_deadline_callback(|_| Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now()))));
        store
    }

    /// Ends the work at the time limit, and logs how it failed.
    pub async fn supervise<T>(&self, work: impl Future<Output = wasmtime::Result<T>>) -> Result<T, Failure> {
        let seconds = self.manifest.timeout_seconds;
        let outcome = timeout(Duration::from_secs(seconds).saturating_sub(HEAD_START), work).await;
        outcome.unwrap_or_else(|_| Err(Failure::Time(seconds).into())).map_err(|error| {
            let (failure, trace) = (Failure::of(&error), error.downcast_ref::<wasmtime::WasmBacktrace>());
            let trace = trace.filter(|_| !matches!(failure, Failure::Exit(_))).map(ToString::to_string);
            log(&self.manifest.name, &format!("meitner: {failure}\n{}", trace.unwrap_or_default()));
            failure
        })
    }
}
