//! What the pools and the Deployments share, and the calls that both make.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::{LogParams, PostParams};
use kube::{Api, Client};
use meitner_cluster::{Cache, FetcherClient, Key, Namespaced, PodAddress, PodView, Term, key_of};
use meitner_wire::auth::Keyring;
use meitner_wire::calls::{HeldGrant, Standing};
use meitner_wire::fetcher::{ClaimError, Fault};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tracing::warn;

use super::api::refused;
use super::collector::Collector;
use super::plan::PodPlan;
use super::terminated::{TerminatedPodLogs, read_log};
use crate::{Instance, Notices, StartError};

/// A copy is spared for this long after it was asked for, in which its pod comes to name it.
const COPY_GRACE: Duration = Duration::from_secs(60);
/// An error of fewer bytes than this holds little more than our own words.
const TERSE_BYTES: usize = 100;
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct BackendContext {
    pub client: Client,
    pub term: Term,
    pub terminated_logs: TerminatedPodLogs,
    pub collector: Collector,
    /// The pods that the executor has made.
    pub pods: Cache<Pod, PodView>,
    /// Wakes whoever waits for a change of those pods, or of what is wanted of them.
    pub pods_changed: watch::Sender<()>,
    pub fetchers: FetcherClient,
    pub keyring: Keyring,
    pub notices: Notices,
    /// Takes each namespace in which a pod has no room.
    pub room_wanted: UnboundedSender<String>,
    /// When each copy of a ConfigMap was last asked for.
    pub copies_asked_for: Arc<Mutex<HashMap<Key, Instant>>>,
}

impl BackendContext {
    pub fn api<K: Namespaced>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// Makes the copies of ConfigMaps that such pods mount, unless they exist.
    pub async fn create_copies(&self, pods: &PodPlan) -> Result<(), StartError> {
        let api = self.api::<ConfigMap>(&pods.namespace);
        for copy in &pods.copies {
            self.copies_asked_for.lock().insert(key_of(copy), Instant::now());
            match api.create(&PostParams::default(), copy).await {
                Ok(_) => {}
                Err(kube::Error::Api(status)) if status.is_already_exists() => {}
                Err(error) => return Err(refused("a ConfigMap", &error)),
            }
        }
        Ok(())
    }

    /// Whether a pod that needs this copy may be on its way.
    pub fn is_recent_copy(&self, copy: &Key) -> bool {
        let mut asked = self.copies_asked_for.lock();
        asked.retain(|_, at| at.elapsed() < COPY_GRACE);
        asked.contains_key(copy)
    }

    /// Renews a pod's grant for `MEITNER_URL` if the internal key is being rotated. Returns whether it is now current.
    pub async fn renew_grant(&self, pod: &PodAddress, held: &HeldGrant) -> bool {
        match held.standing(&self.keyring) {
            Standing::Current => true,
            Standing::Void => false,
            Standing::Renewable(renewal) => {
                let renewed = self.fetchers.renew_grant(pod, renewal).await;
                renewed.inspect_err(|error| warn!(%error, "cannot renew a pod's grant")).is_ok()
            }
        }
    }

    /// Adds the end of the pod's log to a terse error. Some runtimes refuse code with no word of why, and print it.
    pub async fn explain(&self, pod: &PodView, mut error: ClaimError) -> ClaimError {
        if error.fault == Fault::Code && error.message.len() < TERSE_BYTES {
            let options = LogParams { tail_lines: Some(20), limit_bytes: Some(4096), ..LogParams::default() };
            let log = read_log(&self.client, pod, options).await.unwrap_or_default();
            error.message = format!("{error}\n{log}").trim_end().to_owned();
        }
        error
    }
}

/// Whether the instance takes a connection.
pub async fn listens(instance: &Instance) -> bool {
    matches!(timeout(CONNECT_TIMEOUT, TcpStream::connect(instance.address)).await, Ok(Ok(_)))
}
