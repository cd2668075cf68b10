//! After a build from Git, a fresh pod of the same kind waits for the next one, which then need not wait for a pod.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{Patch, PatchParams, PostParams};
use meitner_cluster::{Key, PodView, Term};
use meitner_crds::validate::escape;
use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::warn;

use crate::job::BuildContext;
use crate::pod::{self, KEY, SPARE};
use crate::request::BuildRequest;

/// Starting a pod would take CPU from the deploy that the build belongs to.
const REFILL_DELAY: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_secs(1);

/// By namespace and Environment: the pod that is wanted, and when the last build ended.
#[derive(Default)]
pub(crate) struct Spares(Mutex<HashMap<Key, Wanted>>);

struct Wanted {
    shape: String,
    /// Taken when the pod is made, so that one which fails is not made again and again.
    manifest: Option<Value>,
    since: Timestamp,
}

impl Spares {
    fn wanted(&self) -> MutexGuard<'_, HashMap<Key, Wanted>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The manifests to create, with their namespaces, and the pods to delete.
    fn decide(
        &self,
        pods: &[Arc<PodView>],
        life: Duration,
        now: Timestamp,
    ) -> (Vec<(String, Value)>, Vec<Arc<PodView>>) {
        let (mut wanted, age) = (self.wanted(), |since| now.duration_since(since).unsigned_abs());
        wanted.retain(|_, it| age(it.since) < life);
        let spares = pods.iter().filter(|pod| !pod.label(SPARE).is_empty() && !pod.terminating);
        let (kept, delete): (Vec<_>, _) = spares.cloned().partition(|pod| {
            let is_wanted = wanted.iter().any(|(key, it)| key.0 == pod.namespace && it.shape == pod.label(SPARE));
            is_wanted && pod.start_error(now).is_none() && age(pod.created) < life
        });
        let mut create = Vec::new();
        for ((namespace, _), it) in wanted.iter_mut().filter(|(_, it)| age(it.since) > REFILL_DELAY) {
            let exists = kept.iter().any(|pod| pod.namespace == *namespace && pod.label(SPARE) == it.shape);
            create.extend(it.manifest.take().filter(|_| !exists).map(|manifest| (namespace.clone(), manifest)));
        }
        (create, delete)
    }
}

impl BuildContext {
    pub fn want_spare(&self, request: &BuildRequest, manifest: &Value) {
        if let Some(shape) = pod::shape(request, manifest) {
            let manifest = Some(pod::as_spare(request, manifest, &shape, self.settings.spare_life));
            let key = (request.namespace.clone(), request.environment.clone());
            self.spares.wanted().insert(key, Wanted { shape, manifest, since: Timestamp::now() });
        }
    }

    /// The API server decides between two builds that ask at once.
    pub async fn take_spare(&self, request: &BuildRequest, manifest: &Value) -> Option<PodView> {
        let shape = pod::shape(request, manifest)?;
        let mut present = self.pods.in_namespace(&request.namespace).into_iter();
        let spare = present
            .find(|pod| pod.label(SPARE) == shape && !pod.terminating && pod.start_error(Timestamp::now()).is_none())?;
        let path = |label: &str| format!("/metadata/labels/{}", escape(label));
        let operations = json!([
            {"op": "test", "path": path(SPARE), "value": shape},
            {"op": "remove", "path": path(SPARE)},
            {"op": "add", "path": path(KEY), "value": request.key},
        ]);
        let patch = Patch::<()>::Json(serde_json::from_value(operations).ok()?);
        let taken = self.pods_in(&request.namespace).patch(&spare.name, &PatchParams::default(), &patch).await.ok()?;
        self.pods.put(taken.clone());
        Some(PodView::of(taken))
    }

    /// Never returns.
    pub async fn keep_spares(&self, term: &Term) {
        loop {
            sleep(TICK).await;
            if term.is_current() {
                let (create, delete) = self.spares.decide(&self.pods.all(), self.settings.spare_life, Timestamp::now());
                for (namespace, manifest) in create {
                    let Ok(pod) = serde_json::from_value(manifest) else { continue };
                    match self.pods_in(&namespace).create(&PostParams::default(), &pod).await {
                        Ok(pod) => self.pods.put(pod),
                        Err(error) => warn!(namespace, %error, "cannot make a spare builder"),
                    }
                }
                for pod in delete {
                    self.delete_pod(&pod).await;
                }
            }
        }
    }

    pub async fn delete_pod(&self, pod: &PodView) {
        match meitner_cluster::delete(&self.pods_in(&pod.namespace), &pod.name, Some(&pod.uid), None).await {
            Ok(()) => self.pods.forget(&pod.namespace, &pod.name),
            Err(error) => warn!(pod = pod.name, %error, "cannot delete the build's pod"),
        }
    }

    fn pods_in(&self, namespace: &str) -> Api<Pod> {
        Api::namespaced(self.client.clone(), namespace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spare_is_made_once_after_a_pause_and_goes_when_no_build_has_come() {
        let (spares, at) = (Spares::default(), |second| Timestamp::from_second(second).unwrap());
        let wanted = Wanted { shape: "s".into(), manifest: Some(json!({})), since: at(0) };
        spares.wanted().insert(("n".into(), "e".into()), wanted);
        let labels = [(SPARE.into(), "s".into())].into();
        let pod = [Arc::new(PodView { namespace: "n".into(), labels, created: at(3), ..PodView::default() })];
        let count = |pods: &[Arc<PodView>], second| {
            let (create, delete) = spares.decide(pods, Duration::from_secs(60), at(second));
            (create.len(), delete.len())
        };
        let counts = [count(&[], 1), count(&[], 3), count(&[], 4), count(&pod, 59), count(&pod, 60)];
        assert_eq!(counts, [(0, 0), (1, 0), (0, 0), (0, 0), (0, 1)]);
    }
}
