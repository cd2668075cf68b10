//! The environment for executables. It speaks Fission's environment protocol, and runs the
//! function once for each request: the body on stdin, the headers in variables, stdout as the answer.
//!
//! The WebAssembly host shares its server and its conventions.

#![warn(missing_docs)]

pub mod cgi;
mod executables;
mod invoke;
mod program;
pub mod request_log;
mod server;
mod sniff;
mod standard_cgi;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;
use std::str::FromStr;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::executables::Executables;
pub use crate::server::{Environment, InvalidLoadRequest, LoadRequest, offer_to_take_variables};

/// The builder's `build` command, a shell script.
pub const BUILD_SCRIPT: &str = include_str!("../build");

#[derive(Debug, thiserror::Error)]
enum StartError {
    #[error("{name} has the invalid value {value:?}")]
    Setting { name: &'static str, value: String },
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error("cannot write the port to {0}: {1}")]
    PortFile(PathBuf, io::Error),
    #[error("cannot start: {0}")]
    Process(#[from] io::Error),
}

/// Runs the environment for executables, until SIGTERM.
pub async fn main() -> ExitCode {
    serve(Executables::new).await
}

/// Serves until SIGTERM, with the settings in the process's variables. `start` is given the directory for code.
pub async fn serve<E: Environment>(start: impl FnOnce(PathBuf) -> Arc<E>) -> ExitCode {
    match run(start).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

/// The address that stands for all of the machine's. IPv6's takes IPv4 too, but a kernel may have no IPv6.
fn every_address() -> IpAddr {
    if TcpSocket::new_v6().is_ok() { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() }
}

async fn run<E: Environment>(start: impl FnOnce(PathBuf) -> Arc<E>) -> Result<(), StartError> {
    let host = setting("RUNTIME_HOST")?.unwrap_or_else(every_address);
    let address = SocketAddr::new(host, setting("RUNTIME_PORT")?.unwrap_or(8888));
    let volume = setting("USERFUNCVOL")?.unwrap_or_else(|| PathBuf::from("/userfunc"));
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let listener = TcpListener::bind(address).await.map_err(|error| StartError::Listen(address, error))?;
    if let Some(path) = setting::<PathBuf>("RUNTIME_PORT_FILE")? {
        let port = listener.local_addr()?.port();
        std::fs::write(&path, format!("{port}\n")).map_err(|error| StartError::PortFile(path, error))?;
    }

    let orphaned = CancellationToken::new();
    if setting::<String>("RUNTIME_EXIT_WITH_STDIN")?.is_some() {
        let orphaned = orphaned.clone();
        std::thread::spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            orphaned.cancel();
        });
    }
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    // Dropping the server drops its requests, which kills their processes.
    orphaned.run_until_cancelled(server::serve(listener, start(volume), stop)).await;
    Ok(())
}

/// Reads a variable of the process. An empty one counts as unset.
fn setting<T: FromStr>(name: &'static str) -> Result<Option<T>, StartError> {
    match std::env::var(name) {
        Ok(value) if !value.is_empty() => value.parse().map(Some).map_err(|_| StartError::Setting { name, value }),
        _ => Ok(None),
    }
}
