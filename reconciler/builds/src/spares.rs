//! After a build from Git, a fresh pod of the same kind waits for the next one, which then need not wait for a pod.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use meitner_cluster::{Key, PodView};
use meitner_crds::validate::escape;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;
use tracing::{debug, warn};

use crate::context::BuildContext;
use crate::pod::{self, KEY, Manifest, SPARE};
use crate::request::BuildRequest;

/// How long after a build its spare is made. Starting a pod takes CPU from the deploy that the build belongs to.
const REFILL_DELAY: Duration = Duration::from_secs(2);
const PASS_INTERVAL: Duration = Duration::from_secs(1);

/// The spare pods that are wanted, by the namespace and name of their Environment.
#[derive(Default)]
pub(crate) struct Spares(Mutex<HashMap<Key, Wanted>>);

struct Wanted {
    shape: String,
    /// Taken when the pod is made, so that one which fails is not made again and again.
    manifest: Option<Manifest>,
    /// When the last build ended.
    since: Timestamp,
}

#[derive(Default)]
struct Changes {
    /// Each with its namespace.
    create: Vec<(String, Manifest)>,
    delete: Vec<Arc<PodView>>,
}

impl Spares {
    /// Asks for a spare like the pod of a build that has just ended, unless such a pod cannot be started ahead.
    pub fn want(&self, request: &BuildRequest, manifest: &Manifest, life: Duration) {
        if let Some(shape) = pod::shape(request, manifest) {
            let manifest = Some(pod::as_spare(request, manifest, &shape, life));
            let environment = (request.namespace.clone(), request.environment.clone());
            self.0.lock().insert(environment, Wanted { shape, manifest, since: Timestamp::now() });
        }
    }

    /// Makes a spare the pod of this build, if one fits. The API server decides between two builds that ask at once.
    pub async fn take(context: &BuildContext, request: &BuildRequest, manifest: &Manifest) -> Option<PodView> {
        let shape = pod::shape(request, manifest)?;
        let mut present = context.pods.in_namespace(&request.namespace).into_iter();
        let now = Timestamp::now();
        let is_usable = |pod: &PodView| !pod.terminating && !pod.is_stranded(now) && pod.start_error(now).is_none();
        let spare = present.find(|pod| pod.label(SPARE) == shape && is_usable(pod))?;
        let path = |label: &str| format!("/metadata/labels/{}", escape(label));
        let operations = json!([
            {"op": "test", "path": path(SPARE), "value": shape},
            {"op": "remove", "path": path(SPARE)},
            {"op": "add", "path": path(KEY), "value": request.key},
        ]);
        let patch = Patch::<()>::Json(serde_json::from_value(operations).expect("these are operations"));
        let taken = context.api::<Pod>(&request.namespace).patch(&spare.name, &PatchParams::default(), &patch).await;
        let taken =
            taken.inspect_err(|error| debug!(pod = spare.name, %error, "cannot take the spare builder")).ok()?;
        context.pods.put(taken.clone());
        Some(PodView::of(taken))
    }

    /// Creates the spares that are wanted, and deletes the others. Never returns.
    pub async fn maintain(&self, context: &BuildContext) {
        loop {
            sleep(PASS_INTERVAL).await;
            if !context.term.is_current() {
                continue;
            }
            let changes = self.decide(&context.pods.all(), context.settings.spare_life, Timestamp::now());
            for (namespace, manifest) in changes.create {
                if let Err(error) = context.create_pod(&namespace, manifest).await {
                    warn!(namespace, %error, "cannot make a spare builder");
                }
            }
            for pod in changes.delete {
                context.delete_pod(&pod).await;
            }
        }
    }

    fn decide(&self, pods: &[Arc<PodView>], life: Duration, now: Timestamp) -> Changes {
        let age = |since| now.duration_since(since).unsigned_abs();
        let mut wanted = self.0.lock();
        wanted.retain(|_, it| age(it.since) < life);
        let fits =
            |pod: &PodView, namespace: &str, it: &Wanted| pod.namespace == namespace && pod.label(SPARE) == it.shape;

        let mut changes = Changes::default();
        let mut kept = Vec::new();
        for pod in pods.iter().filter(|pod| pod.has_label(SPARE) && !pod.terminating) {
            let is_wanted = wanted.iter().any(|((namespace, _), it)| fits(pod, namespace, it));
            if is_wanted && pod.start_error(now).is_none() && age(pod.created) < life {
                kept.push(pod);
            } else {
                changes.delete.push(pod.clone());
            }
        }
        for ((namespace, _), it) in wanted.iter_mut() {
            if age(it.since) > REFILL_DELAY
                && let Some(manifest) = it.manifest.take()
                && !kept.iter().any(|pod| fits(pod, namespace, it))
            {
                changes.create.push((namespace.clone(), manifest));
            }
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use meitner_cluster::podspec::PodSpecBuilder;

    use super::*;

    #[test]
    fn a_spare_is_made_once_after_a_pause_and_goes_when_no_build_has_come() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let spares = Spares::default();
        let manifest = Some(Manifest { metadata: Default::default(), spec: PodSpecBuilder::new("builder", "image") });
        spares.0.lock().insert(("n".into(), "e".into()), Wanted { shape: "s".into(), manifest, since: at(0) });
        let labels = [(SPARE.into(), "s".into())].into();
        let pod = [Arc::new(PodView { namespace: "n".into(), labels, created: at(3), ..PodView::default() })];
        let count = |pods: &[Arc<PodView>], second| {
            let changes = spares.decide(pods, Duration::from_secs(60), at(second));
            (changes.create.len(), changes.delete.len())
        };
        let counts = [count(&[], 1), count(&[], 3), count(&[], 4), count(&pod, 59), count(&pod, 60)];
        assert_eq!(counts, [(0, 0), (1, 0), (0, 0), (0, 0), (0, 1)]);
    }
}
