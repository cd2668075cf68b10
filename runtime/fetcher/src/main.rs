//! `meitner-fetcher`: the sidecar, the builder, and the copy step between them.

use std::error::Error;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use meitner_fetcher::sidecar::Sidecar;
use meitner_fetcher::{builder, server};
use meitner_wire::fetcher::{BUILDER_PORT, Flags, POD_UID_ENV, SECRETS_DIR};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

const USAGE: &str = "\
Usage: meitner-fetcher [-trust KEY]... [-infinite] [-secret-dir DIR] [-cfgmap-dir DIR] [-port N] [-runtime-port N]
                       [-specialize-on-startup (-specialize-request JSON | -specialize-request-file PATH)] [DIR]
           Load the function, or relay the build, that a claim names. POD_UID holds the pod's UID.
       meitner-fetcher builder DIR
           Run one build in DIR for the fetcher in the same pod.
       meitner-fetcher install PATH
           Copy this program to PATH.";

type Outcome = Result<(), Box<dyn Error>>;

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["-h" | "-help" | "--help"] => {
            println!("{USAGE}");
            Ok(())
        }
        ["install", path] => install(Path::new(path)),
        ["builder", dir] => run(build(Path::new(dir))),
        ["install" | "builder", ..] => Err(USAGE.into()),
        _ => run(serve(args.clone())),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("meitner-fetcher: {error}");
            ExitCode::FAILURE
        }
    }
}

fn install(path: &Path) -> Outcome {
    std::fs::copy(std::env::current_exe()?, path)
        .and_then(|_| std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)))
        .map_err(|error| format!("cannot write {}: {error}", path.display()).into())
}

async fn build(dir: &Path) -> Outcome {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, BUILDER_PORT)).await?;
    tokio::select! {
        served = builder::serve(listener, dir, Path::new(SECRETS_DIR)) => Ok(served?),
        stopped = stop_signal() => stopped,
    }
}

async fn serve(args: Vec<String>) -> Outcome {
    let flags = Flags::parse(args)?;
    let pod_uid = std::env::var(POD_UID_ENV).ok().filter(|uid| !uid.is_empty());
    let pod_uid = pod_uid.ok_or_else(|| format!("{POD_UID_ENV} must hold the pod's UID"))?;
    // The IPv6 socket takes IPv4 too, but a kernel may have no IPv6.
    let listener = match TcpListener::bind((Ipv6Addr::UNSPECIFIED, flags.port)).await {
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, flags.port)).await,
        listener => listener,
    };
    let listener = listener.map_err(|error| format!("cannot listen on port {}: {error}", flags.port))?;
    let sidecar = Sidecar::start(flags, &pod_uid)?;
    tokio::spawn(server::serve(sidecar.clone(), listener));
    stop_signal().await?;
    sidecar.unneeded().await;
    Ok(())
}

/// Waits for a signal to stop. A container's first process ignores the signals that it does not handle.
async fn stop_signal() -> Outcome {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

fn run(work: impl Future<Output = Outcome>) -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(4)
        .thread_keep_alive(Duration::from_secs(1))
        .build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}
