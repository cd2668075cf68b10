//! The WebAssembly host: one process that serves many functions, with a fresh instance for each request.
//!
//! ```text
//! load ─► host ─► compiler (a child process) ─► Program
//! call ─► host ─► sandbox ─► component, or command
//! ```
//!
//! `meitner_wire::wasm` says how it is told what to load.

mod command;
mod compiler;
mod component;
mod engine;
mod error;
mod host;
mod limits;
mod output;
mod sandbox;

use std::path::Path;
use std::process::ExitCode;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

fn main() -> ExitCode {
    let args = Vec::from_iter(std::env::args().skip(1));
    let outcome = match Vec::from_iter(args.iter().map(String::as_str))[..] {
        [] => serve(),
        [compiler::SUBCOMMAND, module, artifact] => compiler::compile(Path::new(module), Path::new(artifact)),
        _ => Err(wasmtime::format_err!("this program takes no arguments; the executor and `meitner dev` start it")),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("{error:#}");
        ExitCode::FAILURE
    })
}

fn serve() -> wasmtime::Result<ExitCode> {
    // Each loaded module keeps a file open.
    let most = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }) {
        eprintln!("cannot raise the limit on open files: {error}");
    }
    let runtime = engine::Runtime::start()?;
    let tokio = tokio::runtime::Runtime::new()?;
    let code = tokio.block_on(meitner_env_binary::serve(|volume| host::Host::start(runtime, volume)));
    tokio.shutdown_background();
    Ok(code)
}
