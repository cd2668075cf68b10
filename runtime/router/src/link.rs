//! Keeps a connection to the executor that leads.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{CONNECTION, HOST, UPGRADE};
use http::{Method, Request, StatusCode};
use http_body_util::Empty;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use meitner_wire::auth::{Keyring, Service};
use meitner_wire::digest::sha256;
use meitner_wire::link::{Channel, PATH, PROTOCOL};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};

use crate::router::Router;

const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_DELAY: Duration = Duration::from_millis(100);
/// Failures are common while the executor fails over, so only one in this many is a warning.
const FAILURES_PER_WARNING: u64 = 100;

/// Why there is no link.
#[derive(Debug, thiserror::Error)]
enum DialError {
    #[error(transparent)]
    Connect(#[from] std::io::Error),
    #[error(transparent)]
    Request(#[from] http::Error),
    #[error(transparent)]
    Http(#[from] hyper::Error),
    #[error("it answered {0}")]
    Refused(StatusCode),
    #[error("it did not answer in time")]
    TimedOut,
}

impl Router {
    /// Keeps a link with the executor at `address`, for ever.
    ///
    /// The address may lead to a standby, which refuses, so each try is a new connection. The pause between tries does
    /// not grow, because cold starts wait for the link.
    pub async fn follow_executor(&self, address: &str, keyring: &Keyring) {
        let mut failures = 0;
        loop {
            match timeout(DIAL_TIMEOUT, dial(address, keyring)).await.unwrap_or(Err(DialError::TimedOut)) {
                Ok(connection) => {
                    failures = 0;
                    info!("connected to the executor");
                    self.serve_link(Channel::over(TokioIo::new(connection))).await;
                    warn!("lost the executor; warm functions keep serving");
                }
                Err(error) => {
                    failures += 1;
                    if failures % FAILURES_PER_WARNING == 0 {
                        warn!(address, %error, "cannot reach the executor");
                    } else {
                        debug!(address, %error, "cannot reach the executor");
                    }
                }
            }
            sleep(RETRY_DELAY).await;
        }
    }
}

async fn dial(address: &str, keyring: &Keyring) -> Result<Upgraded, DialError> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    let request = Request::get(PATH).header(HOST, address).header(CONNECTION, "upgrade").header(UPGRADE, PROTOCOL);
    let mut request = request.body(Empty::<Bytes>::new())?;
    request.headers_mut().extend(keyring.sign(
        Service::Executor,
        None,
        &Method::GET,
        PATH,
        &sha256(""),
        SystemTime::now(),
    ));
    let response = sender.send_request(request).await?;
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Err(DialError::Refused(response.status()));
    }
    Ok(hyper::upgrade::on(response).await?)
}
