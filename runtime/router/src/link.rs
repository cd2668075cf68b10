//! Keeps a connection to the executor that leads.

use std::error::Error;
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
use tracing::{info, warn};

use crate::Router;

const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_DELAY: Duration = Duration::from_millis(100);

impl Router {
    /// Never returns. `address` may lead to a standby, which refuses, so each try is a new connection.
    pub async fn follow_executor(&self, address: &str, keyring: &Keyring) {
        for failures in (0_u32..).cycle() {
            match timeout(DIAL_TIMEOUT, dial(address, keyring)).await.unwrap_or_else(|late| Err(late.into())) {
                Ok(connection) => {
                    info!("connected to the executor");
                    self.serve_link(Channel::over(TokioIo::new(connection))).await;
                    warn!("lost the executor; warm functions keep serving");
                }
                Err(error) if failures % 100 == 99 => warn!(address, %error, "cannot reach the executor"),
                Err(_) => {}
            }
            sleep(RETRY_DELAY).await;
        }
    }
}

async fn dial(address: &str, keyring: &Keyring) -> Result<Upgraded, Box<dyn Error + Send + Sync>> {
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
        return Err(format!("it answered {}", response.status()).into());
    }
    Ok(hyper::upgrade::on(response).await?)
}
