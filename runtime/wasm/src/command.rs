//! A WASI preview 1 command, run as the environment for executables runs a program.

use std::io;

use futures::TryStreamExt;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use meitner_env_binary::cgi;
use tokio_util::io::StreamReader;
use wasmtime::{InstancePre, Linker, Module, ensure};
use wasmtime_wasi::I32Exit;
use wasmtime_wasi::cli::AsyncStdinStream;
use wasmtime_wasi::p1::{WasiP1Ctx, add_to_linker_async};
use wasmtime_wasi_http::WasiBody;

use crate::error::CallError;
use crate::output::{Captured, Stream, full_response};
use crate::sandbox::{InstanceState, Sandbox};

const ENTRY: &str = "_start";

pub type Program = InstancePre<InstanceState<WasiP1Ctx>>;

/// Checks that a module is a command, and resolves its imports.
pub fn link(module: &Module) -> wasmtime::Result<Program> {
    let entry = module.get_export(ENTRY).and_then(|export| export.func().cloned());
    ensure!(
        entry.is_some_and(|entry| entry.params().len() + entry.results().len() == 0),
        "it is neither a WASI HTTP component nor a command, as it exports no function `{ENTRY}`"
    );
    let mut linker = Linker::new(module.engine());
    add_to_linker_async(&mut linker, |guest: &mut InstanceState<WasiP1Ctx>| &mut guest.context)?;
    linker.instantiate_pre(module)
}

/// Runs the command for one request, and answers with its stdout.
pub async fn call(
    program: &Program,
    sandbox: &Sandbox,
    request: Request<Incoming>,
    timeout_seconds: u64,
) -> Result<Response<WasiBody>, CallError> {
    let output = Stream::new(Captured { bytes: Vec::new(), reservation: sandbox.reservation() });
    let prefix = sandbox.log_prefix(request.headers());
    let run = async {
        let (head, body) = request.into_parts();
        let mut wasi = sandbox.wasi(&prefix)?;
        let is_set = |name: &str| sandbox.manifest.variables.contains_key(name);
        for (name, value) in cgi::variables(&head, body.size_hint().exact(), is_set) {
            wasi.env(name, value.to_string_lossy());
        }
        if !body.is_end_stream() {
            wasi.stdin(AsyncStdinStream::new(StreamReader::new(body.into_data_stream().map_err(io::Error::other))));
        }
        let mut store = sandbox.store(wasi.stdout(output.clone()).build_p1());
        let entry = program.instantiate_async(&mut store).await?.get_typed_func::<(), ()>(&mut store, ENTRY)?;
        match entry.call_async(&mut store, ()).await {
            Err(error) if matches!(error.downcast_ref(), Some(I32Exit(0))) => Ok(()),
            outcome => outcome,
        }
    };
    sandbox.supervise(&prefix, timeout_seconds, run).await?;
    Ok(full_response(StatusCode::OK, output.with(|answer| std::mem::take(&mut answer.bytes))))
}
