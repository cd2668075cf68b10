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
mod failure;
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
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).ok();
    let machine = engine::Machine::start()?;
    let runtime = tokio::runtime::Runtime::new()?;
    let code = runtime.block_on(meitner_env_binary::serve(|volume| host::Host::start(machine, volume)));
    runtime.shutdown_background();
    Ok(code)
}
