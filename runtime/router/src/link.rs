//! Keeps a connection to the executor that leads.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{CONNECTION, HOST, UPGRADE};
use http::{HeaderValue, Method, Request, StatusCode};
use http_body_util::Empty;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use meitner_wire::auth::{Keyring, Service};
use meitner_wire::digest::sha256;
use meitner_wire::link::{Channel, PATH, PROTOCOL, TERM_HEADER};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};

use crate::router::Router;

const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_DELAY: Duration = Duration::from_millis(100);
/// How often a router that has a link looks for another leader.
const SUCCESSOR_INTERVAL: Duration = Duration::from_secs(1);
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

/// A connection to an executor that takes itself for the leader.
struct Link {
    connection: Upgraded,
    /// Its [`TERM_HEADER`].
    term: Option<HeaderValue>,
}

impl Router {
    /// Keeps a link with the executor at `address`, for ever.
    ///
    /// The address may lead to a standby, which refuses, so each try is a new connection. The pause between tries does
    /// not grow, because cold starts wait for the link.
    pub async fn follow_executor(&self, address: &str, keyring: &Keyring) {
        let mut failures = 0;
        loop {
            match dial(address, keyring).await {
                Ok(link) => {
                    failures = 0;
                    info!("connected to the executor");
                    self.serve_leaders(link, address, keyring).await;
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

    /// Serves a link until it closes, and changes over to any executor that has taken its leader's place.
    async fn serve_leaders(&self, mut link: Link, address: &str, keyring: &Keyring) {
        loop {
            let Link { connection, term } = link;
            link = tokio::select! {
                () = self.serve_link(Channel::over(TokioIo::new(connection))) => return,
                successor = find_successor(term, address, keyring) => successor,
            };
            info!(executor = ?link.term, "connected to a new leader");
        }
    }
}

/// Dials until an executor answers that is sure of its Lease, and is not the one of `term`. At most one is ever sure.
async fn find_successor(term: Option<HeaderValue>, address: &str, keyring: &Keyring) -> Link {
    loop {
        sleep(SUCCESSOR_INTERVAL).await;
        if let Ok(link) = dial(address, keyring).await
            && link.term.is_some()
            && link.term != term
        {
            return link;
        }
    }
}

async fn dial(address: &str, keyring: &Keyring) -> Result<Link, DialError> {
    timeout(DIAL_TIMEOUT, upgrade(address, keyring)).await.unwrap_or(Err(DialError::TimedOut))
}

async fn upgrade(address: &str, keyring: &Keyring) -> Result<Link, DialError> {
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
    let term = response.headers().get(TERM_HEADER).cloned();
    Ok(Link { connection: hyper::upgrade::on(response).await?, term })
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_successor_is_another_executor_that_is_sure_of_its_lease() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let executors = async {
            let mut streams = Vec::new();
            for term in ["x-meitner-term: old\r\n", "", "x-meitner-term: new\r\n"] {
                let (mut stream, _) = listener.accept().await.unwrap();
                assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
                let answer = format!("HTTP/1.1 101 Switching Protocols\r\nupgrade: {PROTOCOL}\r\n{term}\r\n");
                stream.write_all(answer.as_bytes()).await.unwrap();
                streams.push(stream);
            }
            std::future::pending().await
        };
        let keyring = Keyring::new(b"master", None);
        let link = tokio::select! {
            link = find_successor(Some(HeaderValue::from_static("old")), &address, &keyring) => link,
            link = executors => link,
        };
        assert_eq!(link.term.unwrap(), "new");
    }
}
