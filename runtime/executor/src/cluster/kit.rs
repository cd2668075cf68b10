//! What the parts of the backend share, and the writes that several of them make.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource};
use meitner_cluster::{Cache, Key, PodView, Term, describe, key_of};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;

use super::lock;
use super::plan::Pods;
use crate::{Failure, Notices};

pub const FIELD_MANAGER: &str = "meitner-executor";
/// A copy is spared for this long after it was asked for, in which its pod comes to name it.
const COPY_GRACE: Duration = Duration::from_secs(60);

pub trait Namespaced:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned
{
}

impl<K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned> Namespaced
    for K
{
}

#[derive(Clone)]
pub struct Kit {
    pub client: Client,
    pub term: Term,
    pub pods: Cache<Pod, PodView>,
    pub pods_changed: watch::Sender<()>,
    pub fetchers: meitner_fetcher::Client,
    pub notices: Notices,
    pub copies_asked_for: Arc<Mutex<HashMap<Key, Instant>>>,
}

impl Kit {
    pub async fn apply<K: Namespaced>(&self, namespace: &str, manifest: &Value) -> Result<K, Failure> {
        let mut manifest = manifest.clone();
        (manifest["apiVersion"], manifest["kind"]) = (json!(K::api_version(&())), json!(K::kind(&())));
        let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
        let api = Api::<K>::namespaced(self.client.clone(), namespace);
        let applied = api.patch(name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(&manifest)).await;
        applied.map_err(|error| refused(&format!("a {}", K::kind(&())), &error))
    }

    pub async fn create_copies(&self, pods: &Pods) -> Result<(), Failure> {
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

    pub fn has_just_made(&self, copy: &Key) -> bool {
        let mut asked = lock(&self.copies_asked_for);
        asked.retain(|_, at| at.elapsed() < COPY_GRACE);
        asked.contains_key(copy)
    }
}

pub fn refused(what: &str, error: &kube::Error) -> Failure {
    let message = format!("cannot make {what}: {}", describe(error));
    match error {
        kube::Error::Api(status) if matches!(status.code, 400 | 422) || status.message.contains("PodSecurity") => {
            Failure::broken(message)
        }
        _ => Failure::unavailable(message),
    }
}
