//! What the parts of the backend share, and the writes that several of them make.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::{LogParams, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use meitner_cluster::{Cache, Key, Namespaced, PodView, Term, describe, key_of};
use meitner_wire::fetcher::{self, Fault};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::plan::PodPlan;
use super::{TerminatedPodLogs, labels, lock};
use crate::{Notices, StartError};

pub const FIELD_MANAGER: &str = "meitner-executor";
/// A copy is spared for this long after it was asked for, in which its pod comes to name it.
const COPY_GRACE: Duration = Duration::from_secs(60);

/// A failure in fewer bytes than this holds little more than our own words.
const TERSE_BYTES: usize = 100;
const LOG_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct BackendContext {
    pub client: Client,
    pub term: Term,
    pub terminated_logs: TerminatedPodLogs,
    pub pods: Cache<Pod, PodView>,
    pub pods_changed: watch::Sender<()>,
    pub fetchers: meitner_cluster::FetcherClient,
    pub notices: Notices,
    pub copies_asked_for: Arc<Mutex<HashMap<Key, Instant>>>,
}

impl BackendContext {
    pub async fn apply<K: Namespaced>(&self, namespace: &str, manifest: &Value) -> Result<K, StartError> {
        let mut manifest = manifest.clone();
        (manifest["apiVersion"], manifest["kind"]) = (json!(K::api_version(&())), json!(K::kind(&())));
        let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
        let api = Api::<K>::namespaced(self.client.clone(), namespace);
        let applied = api.patch(name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(&manifest)).await;
        applied.map_err(|error| refused(&format!("a {}", K::kind(&())), &error))
    }

    pub async fn create_copies(&self, pods: &PodPlan) -> Result<(), StartError> {
        let api = Api::<ConfigMap>::namespaced(self.client.clone(), &pods.namespace);
        for copy in &pods.copies {
            lock(&self.copies_asked_for).insert(key_of(copy), Instant::now());
            match api.create(&PostParams::default(), copy).await {
                Err(kube::Error::Api(status)) if status.is_already_exists() => {}
                result => _ = result.map_err(|error| refused("a ConfigMap", &error))?,
            }
        }
        Ok(())
    }

    /// Some runtimes refuse code with no word of why, and print the cause instead.
    pub async fn explain(&self, pod: &PodView, mut failure: fetcher::ClaimError) -> fetcher::ClaimError {
        if failure.fault == Fault::Code && failure.message.len() < TERSE_BYTES {
            let container = Some(pod.annotation(labels::MAIN_CONTAINER).to_owned());
            let options =
                LogParams { container, tail_lines: Some(20), limit_bytes: Some(4096), ..LogParams::default() };
            let api = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace);
            let log = timeout(LOG_TIMEOUT, api.logs(&pod.name, &options)).await.ok().and_then(Result::ok);
            failure.message = format!("{failure}\n{}", log.unwrap_or_default()).trim_end().to_owned();
        }
        failure
    }

    /// Tells routers whose calls the pod's are, before it has any code.
    pub async fn assign(&self, pod: &PodView, preview: &str) -> Result<(), StartError> {
        let patch = Patch::Merge(json!({"metadata": {"labels": {meitner_crds::names::SANDBOX: preview}}}));
        let api = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace);
        api.patch(&pod.name, &PatchParams::default(), &patch)
            .await
            .map(drop)
            .map_err(|error| refused("a label", &error))
    }

    pub fn has_just_made(&self, copy: &Key) -> bool {
        let mut asked = lock(&self.copies_asked_for);
        asked.retain(|_, at| at.elapsed() < COPY_GRACE);
        asked.contains_key(copy)
    }
}

pub fn refused(what: &str, error: &kube::Error) -> StartError {
    let message = format!("cannot make {what}: {}", describe(error));
    match error {
        kube::Error::Api(status) if matches!(status.code, 400 | 422) || status.message.contains("PodSecurity") => {
            StartError::broken(message)
        }
        _ => StartError::unavailable(message),
    }
}
