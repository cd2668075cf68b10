//! The platform's client for a pod's fetcher.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::{Request, header};
use meitner_wire::auth::Keyring;
use meitner_wire::claim::{Claim, Work};
use meitner_wire::fetcher::{CLAIM_PATH, ClaimError, Fault, KEY_ONLY, PORT, STATE_PATH, State};
use meitner_wire::seal::{ClaimSigner, PublicKey, pod_token};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::http::Connection;

/// A pod that takes this long to say what it holds is as good as gone.
const STATE_TIMEOUT: Duration = Duration::from_secs(5);
/// Added to a claim's own timeout, so that the fetcher's account of a timeout arrives before ours.
const CLAIM_MARGIN: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 4 << 20;

/// Where a pod is, and which pod it must be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodAddress {
    pub address: SocketAddr,
    pub uid: String,
}

impl PodAddress {
    pub fn new(ip: IpAddr, uid: impl Into<String>) -> Self {
        Self { address: SocketAddr::new(ip, PORT), uid: uid.into() }
    }
}

/// Cheap to clone. Every call is bounded in time; a pod that cannot be reached is a [`Fault::Platform`].
#[derive(Clone)]
pub struct Client {
    signer: Arc<ClaimSigner>,
}

impl Client {
    pub fn new(keyring: &Keyring) -> Self {
        Self { signer: Arc::new(ClaimSigner::new(keyring)) }
    }

    /// The keys for [`meitner_wire::fetcher::Flags::trusted`].
    pub fn public_keys(&self) -> Vec<PublicKey> {
        self.signer.public_keys()
    }

    pub async fn state(&self, pod: &PodAddress) -> Result<State, ClaimError> {
        Ok(greet(pod, STATE_PATH).await?.1)
    }

    /// Returns when the function is loaded, or the build has begun. It is safe to repeat, and the pod carries on if
    /// the call is dropped.
    pub async fn claim(&self, pod: &PodAddress, claim: &Claim) -> Result<(), ClaimError> {
        let allowed = match &claim.work {
            Work::Function(function) => Duration::from_secs(function.timeout_seconds),
            Work::Build(_) | Work::Forget => STATE_TIMEOUT,
        };
        let attempts = async {
            loop {
                let (mut connection, state) = greet(pod, &format!("{STATE_PATH}?{KEY_ONLY}")).await?;
                let sealed = self.signer.seal(claim, &pod.uid, &state.key)?;
                match exchange(&mut connection, pod, Request::post(CLAIM_PATH), sealed).await {
                    Err(failure) if failure.fault == Fault::StaleKey => continue,
                    answer => return answer.map(drop),
                }
            }
        };
        timeout(allowed.saturating_add(CLAIM_MARGIN), attempts).await.map_err(|_| unreachable(pod, "timed out"))?
    }
}

async fn greet(pod: &PodAddress, target: &str) -> Result<(Connection, State), ClaimError> {
    let greeting = async {
        let stream = TcpStream::connect(pod.address).await.map_err(|error| unreachable(pod, error))?;
        stream.set_nodelay(true).map_err(|error| unreachable(pod, error))?;
        let mut connection = Connection::over(stream).await.map_err(|error| unreachable(pod, error))?;
        let body = exchange(&mut connection, pod, Request::get(target), Vec::new()).await?;
        Ok((connection, serde_json::from_slice(&body).map_err(|error| unreachable(pod, error))?))
    };
    timeout(STATE_TIMEOUT, greeting).await.map_err(|_| unreachable(pod, "timed out"))?
}

async fn exchange(
    connection: &mut Connection,
    pod: &PodAddress,
    request: hyper::http::request::Builder,
    body: Vec<u8>,
) -> Result<Vec<u8>, ClaimError> {
    let request = request
        .header(header::HOST, pod.address.to_string())
        .header(header::AUTHORIZATION, format!("Bearer {}", pod_token(&pod.uid)))
        .body(Full::new(Bytes::from(body)))
        .map_err(|error| unreachable(pod, error))?;
    let response = connection.send(request).await.map_err(|error| unreachable(pod, error))?;
    let status = response.status();
    let body = crate::http::read_start(response.into_body(), MAX_ANSWER_BYTES).await;
    if status.is_success() {
        return Ok(body);
    }
    Err(serde_json::from_slice(&body).unwrap_or_else(|_| unreachable(pod, format!("it answered {status}"))))
}

fn unreachable(pod: &PodAddress, cause: impl std::fmt::Display) -> ClaimError {
    ClaimError::platform(format!("cannot talk to the fetcher at {}: {cause}", pod.address))
}
