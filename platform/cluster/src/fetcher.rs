//! The platform's client for a pod's fetcher.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use meitner_wire::auth::Keyring;
use meitner_wire::claim::{Claim, Work};
use meitner_wire::fetcher::{
    CLAIM_PATH, ClaimError, Fault, GRANT_PATH, KEY_ONLY, PORT, RELEASE_PATH, STATE_PATH, State,
};
use meitner_wire::seal::{ClaimSigner, PublicKey, pod_token};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

/// A pod that takes this long to say what it holds is as good as gone.
const STATE_TIMEOUT: Duration = Duration::from_secs(5);
/// Added to a claim's own timeout, so that the fetcher's account of a timeout arrives before ours.
const CLAIM_MARGIN: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 4 << 20;

/// Where a pod is, and which pod it must be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodAddress {
    /// Where its fetcher listens.
    pub address: SocketAddr,
    /// Its UID, which a claim is sealed to.
    pub uid: String,
}

impl PodAddress {
    /// The fetcher of the pod at `ip`, on its usual port.
    pub fn new(ip: IpAddr, uid: impl Into<String>) -> Self {
        Self { address: SocketAddr::new(ip, PORT), uid: uid.into() }
    }
}

/// Sends claims to pods' fetchers, and asks what they hold.
///
/// It is cheap to clone. Every call is bounded in time; a pod that cannot be reached is a [`Fault::Platform`].
#[derive(Clone)]
pub struct FetcherClient {
    signer: Arc<ClaimSigner>,
}

impl FetcherClient {
    /// A client that signs with the keys that are derived from `keyring`.
    pub fn new(keyring: &Keyring) -> Self {
        Self { signer: Arc::new(ClaimSigner::new(keyring)) }
    }

    /// The keys for [`meitner_wire::fetcher::Flags::trusted`].
    pub fn public_keys(&self) -> Vec<PublicKey> {
        self.signer.public_keys()
    }

    /// Asks what the pod holds, and how far its build is.
    pub async fn state(&self, pod: &PodAddress) -> Result<State, ClaimError> {
        let (_connection, state) = read_state(pod, STATE_PATH).await?;
        Ok(state)
    }

    /// Has the pod replace its grant for `MEITNER_URL`.
    pub async fn renew_grant(&self, pod: &PodAddress, renewal: Vec<u8>) -> Result<(), ClaimError> {
        post(pod, GRANT_PATH, renewal).await
    }

    /// Tells a pod that is stopping that nothing needs it any more, which ends its `preStop` hook.
    pub async fn release(&self, pod: &PodAddress) -> Result<(), ClaimError> {
        post(pod, RELEASE_PATH, Vec::new()).await
    }

    /// Gives the pod its work, and returns when the function is loaded or the build has begun.
    ///
    /// It is safe to repeat, and the pod carries on if the call is dropped.
    pub async fn claim(&self, pod: &PodAddress, claim: &Claim) -> Result<(), ClaimError> {
        let allowed = match &claim.work {
            Work::Function(function) | Work::Proof(function) => Duration::from_secs(function.timeout_seconds),
            Work::Prefetch(_) | Work::Build(_) | Work::Forget => STATE_TIMEOUT,
        };
        let brings_variables = matches!(&claim.work, Work::Function(function) if !function.load.variables.is_empty());
        let attempts = async {
            loop {
                let (mut connection, state) = read_state(pod, &format!("{STATE_PATH}?{KEY_ONLY}")).await?;
                if brings_variables && state.takes_variables.is_none() {
                    return Err(ClaimError::platform("the pod's fetcher is too old to take variables with a claim"));
                }
                let sealed = self.signer.seal(claim, &pod.uid, &state.key)?;
                match connection.exchange(Request::post(CLAIM_PATH), sealed).await {
                    Err(failure) if failure.fault == Fault::StaleKey => continue,
                    answer => return answer.map(drop),
                }
            }
        };
        timeout(allowed.saturating_add(CLAIM_MARGIN), attempts).await.map_err(|_| unreachable(pod, "timed out"))?
    }
}

async fn post(pod: &PodAddress, path: &str, body: Vec<u8>) -> Result<(), ClaimError> {
    let send = async { Connection::open(pod).await?.exchange(Request::post(path), body).await.map(drop) };
    timeout(STATE_TIMEOUT, send).await.map_err(|_| unreachable(pod, "timed out"))?
}

/// Connects and reads the state. A claim follows on the same connection, which saves a cold start one round trip.
async fn read_state<'a>(pod: &'a PodAddress, target: &str) -> Result<(Connection<'a>, State), ClaimError> {
    let read = async {
        let mut connection = Connection::open(pod).await?;
        let body = connection.exchange(Request::get(target), Vec::new()).await?;
        let state = serde_json::from_slice(&body).map_err(|error| unreachable(pod, error))?;
        Ok((connection, state))
    };
    timeout(STATE_TIMEOUT, read).await.map_err(|_| unreachable(pod, "timed out"))?
}

/// One connection to a fetcher, which is closed when it is dropped.
struct Connection<'a> {
    pod: &'a PodAddress,
    sender: http1::SendRequest<Full<Bytes>>,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl<'a> Connection<'a> {
    async fn open(pod: &'a PodAddress) -> Result<Self, ClaimError> {
        let stream = TcpStream::connect(pod.address).await.map_err(|error| unreachable(pod, error))?;
        stream.set_nodelay(true).map_err(|error| unreachable(pod, error))?;
        let (sender, driver) = http1::handshake(TokioIo::new(stream)).await.map_err(|error| unreachable(pod, error))?;
        Ok(Self { pod, sender, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
    }

    /// Sends a request with the pod's token, and returns the body of a successful answer.
    async fn exchange(&mut self, request: http::request::Builder, body: Vec<u8>) -> Result<Bytes, ClaimError> {
        let pod = self.pod;
        let request = request
            .header(header::HOST, pod.address.to_string())
            .header(header::AUTHORIZATION, format!("Bearer {}", pod_token(&pod.uid)))
            .body(Full::new(Bytes::from(body)))
            .map_err(|error| unreachable(pod, error))?;
        self.sender.ready().await.map_err(|error| unreachable(pod, error))?;
        let response = self.sender.send_request(request).await.map_err(|error| unreachable(pod, error))?;
        let status = response.status();
        let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect().await;
        let body = body.map_err(|error| unreachable(pod, error))?.to_bytes();
        if status.is_success() {
            return Ok(body);
        }
        Err(serde_json::from_slice(&body).unwrap_or_else(|_| unreachable(pod, format!("it answered {status}"))))
    }
}

fn unreachable(pod: &PodAddress, cause: impl std::fmt::Display) -> ClaimError {
    ClaimError::platform(format!("cannot talk to the fetcher at {}: {cause}", pod.address))
}
