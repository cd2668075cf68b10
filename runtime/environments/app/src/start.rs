//! Takes an app from its command to a server that answers at the environment's port.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::load::App;
use crate::output::say;
use crate::server::{Exit, Server};
use crate::settings::Settings;
use crate::{discovery, relay, sockets};

/// Why an app does not serve.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StartError {
    #[error("`{command}` {exit} before it took a connection{}", quoted(.output))]
    Ended { command: String, exit: Exit, output: String },
    #[error("`{command}` took no connection in {} s; it must listen on $PORT{}", .limit.as_secs(), quoted(.output))]
    NeverListened { command: String, limit: Duration, output: String },
    #[error("cannot run `{0}`: {1}")]
    Spawn(String, io::Error),
    #[error("cannot relay to the server at {0}: {1}")]
    Relay(SocketAddr, io::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn quoted(output: &str) -> String {
    if output.is_empty() { ", and printed nothing".to_owned() } else { format!(":\n{output}") }
}

/// Starts the server, puts it in `slot`, and returns when it answers at `port`.
pub(crate) async fn start(
    app: &App,
    port: u16,
    settings: &Settings,
    slot: &mut Option<Server>,
) -> Result<(), StartError> {
    let deadline = Instant::now() + app.timeout;
    let mut offered = port;
    let address = loop {
        *slot = None;
        let spawned = Server::spawn(app, SocketAddr::new(settings.host, offered));
        let server = slot.insert(spawned.map_err(|error| StartError::Spawn(app.command.clone(), error))?);
        match wait_for(server, app, SocketAddr::new(settings.loopback(), offered), deadline).await {
            Ok(address) => {
                warn_if_exposed(server, settings);
                break address;
            }
            Err(StartError::Ended { output, .. }) if offered == port && could_not_share_port(&output) => {
                offered = TcpListener::bind((settings.loopback(), 0))?.local_addr()?.port();
                say(format_args!("the server could not take its port; starting it again with PORT={offered}"));
            }
            Err(error) => return Err(error),
        }
    };
    if address.port() != offered {
        say(format_args!("the server ignores $PORT, so connections are relayed to {address}"));
        if let Some(path) = &settings.fixed_port_file {
            std::fs::write(path, address.to_string())?;
        }
    }
    let front = SocketAddr::new(settings.host, port);
    relay::cover(front, address).await.map_err(|error| StartError::Relay(address, error))
}

async fn wait_for(
    server: &mut Server,
    app: &App,
    offered: SocketAddr,
    deadline: Instant,
) -> Result<SocketAddr, StartError> {
    let command = app.command.clone();
    let found = discovery::find(server.leader, offered);
    tokio::select! {
        biased;
        exit = server.ended() => Err(StartError::Ended { command, exit, output: server.output.tail() }),
        address = found => Ok(address),
        () = sleep_until(deadline) => {
            Err(StartError::NeverListened { command, limit: app.timeout, output: server.output.tail() })
        }
    }
}

/// Whether a server may have failed for want of `SO_REUSEADDR`, which Python's `socketserver.TCPServer` does not set.
///
/// The request to load is still open on the offered port, and only that option lets a listener share it. These are the
/// C libraries' words. Node and Go, which always set the option, have their own.
fn could_not_share_port(output: &str) -> bool {
    output.contains("Address already in use") || output.contains("Address in use")
}

/// On a laptop, says so if other machines can reach the server.
fn warn_if_exposed(server: &Server, settings: &Settings) {
    if settings.host.is_loopback()
        && let Some(address) = sockets::listening(server.leader).into_iter().find(|it| !it.ip().is_loopback())
    {
        say(format_args!("other machines can reach the server at {address}; to keep them out, listen on $HOST"));
    }
}
