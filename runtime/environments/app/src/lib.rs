//! The environment for apps. It starts an HTTP server that was not written for Meitner, and gets out of its way.
//!
//! 1. It waits on loopback for one request of Fission's protocol, whose `functionName` is a shell command.
//! 2. It closes its port, and runs the command with that port in `$PORT`.
//! 3. It answers the request when the server takes connections, or with the server's last words if it never does.
//! 4. It relays connections only if the server listens elsewhere, and it ends when the server does.

#![warn(missing_docs)]

mod discovery;
mod load;
mod output;
mod preload;
mod relay;
mod server;
mod settings;
mod sockets;
mod start;
mod tree;

use std::io;
use std::net::SocketAddr;
use std::process::ExitCode;

use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::preload::Preload;
use crate::server::Server;
pub use crate::settings::FIXED_PORT_FILE_ENV;
use crate::settings::{InvalidSetting, Settings};

/// A script for Node's `--require`, which keeps a server to loopback and moves it off a port that is taken.
pub const NODE_PRELOAD: &str = include_str!("../loopback.cjs");

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Setting(#[from] InvalidSetting),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error("cannot start: {0}")]
    Io(#[from] io::Error),
    /// The cause has gone to whoever asked for the load.
    #[error("the server did not start")]
    NotLoaded,
    #[error("the server {0}")]
    Ended(server::Exit),
}

/// Runs the environment until its server ends, or SIGTERM has ended it. It must be all that its process does.
pub async fn main() -> ExitCode {
    let Err(error) = run().await else { return ExitCode::SUCCESS };
    output::say(&error);
    match error {
        Error::Ended(exit) => exit.code(),
        _ => ExitCode::FAILURE,
    }
}

async fn run() -> Result<(), Error> {
    let settings = Settings::read()?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut server = None;
    let work = async {
        tokio::select! {
            result = serve(&settings, &mut server) => return result,
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        if let Some(server) = &mut server {
            server.terminate().await;
        }
        Ok(())
    };
    // Dropping the server kills all that is left of it.
    tokio::select! {
        result = work => result,
        () = end_of_input(), if settings.exits_with_stdin => Ok(()),
    }
}

/// Loads one app, and waits for its end. The server is put in `slot`, so that it outlives this future.
async fn serve(settings: &Settings, slot: &mut Option<Server>) -> Result<(), Error> {
    meitner_env_binary::offer_to_take_variables(&settings.volume);
    // With no place for it, the app runs all the same, and its lines name no request.
    let preload = Preload::write(&settings.volume).ok();
    let address = SocketAddr::new(settings.loopback(), settings.port);
    let listener = TcpListener::bind(address).await.map_err(|error| Error::Listen(address, error))?;
    let port = listener.local_addr()?.port();
    if let Some(path) = &settings.port_file {
        std::fs::write(path, format!("{port}\n"))?;
    }
    let (mut app, reply) = load::receive(listener).await;
    if let Some(preload) = preload {
        let added = preload.variables(|name| app.variables.get(name).cloned().or_else(|| std::env::var(name).ok()));
        app.variables.extend(added);
    }
    match start::start(&app, port, settings, slot).await {
        Ok(()) => reply.send(Ok(())).await,
        Err(error) => {
            reply.send(Err(error.to_string())).await;
            return Err(Error::NotLoaded);
        }
    }
    let server = slot.as_mut().ok_or(Error::NotLoaded)?;
    Err(Error::Ended(server.ended().await))
}

/// Resolves when stdin closes, which is how `meitner dev` ends its environments even if it is killed.
async fn end_of_input() {
    let (sender, ended) = oneshot::channel::<()>();
    // A blocking task would keep the runtime from shutting down.
    std::thread::spawn(move || {
        io::copy(&mut io::stdin(), &mut io::sink()).ok();
        drop(sender);
    });
    ended.await.ok();
}
