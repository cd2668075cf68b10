//! What the manager and its jobs share, and their calls to the API server for pods.

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use meitner_cluster::{Cache, FetcherClient, Namespaced, PodView, Term, admission, room};
use meitner_crds::Package;
use tracing::{debug, warn};

use crate::Settings;
use crate::pod::Manifest;
use crate::request::PackageView;

pub(crate) struct BuildContext {
    pub client: Client,
    pub term: Term,
    pub settings: Settings,
    pub fetchers: FetcherClient,
    pub packages: Cache<Package, PackageView>,
    /// The pods of builds, and the spare ones.
    pub pods: Cache<Pod, PodView>,
}

impl BuildContext {
    pub fn api<K: Namespaced>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    pub async fn create_pod(&self, namespace: &str, manifest: Manifest) -> kube::Result<PodView> {
        let pod = admission::create_pod(&self.client, namespace, manifest.metadata, manifest.spec).await?;
        self.pods.put(pod.clone());
        Ok(PodView::of(pod))
    }

    /// Has spare builders and the executor's idle pods give way in a namespace. The caller asks again if that fails.
    pub async fn make_room(&self, namespace: &str) {
        let asked = tokio::try_join!(
            room::delete_spare_builders(&self.client, namespace),
            room::ask_executor(&self.client, namespace),
        );
        if let Err(error) = asked {
            debug!(namespace, %error, "cannot ask for room");
        }
    }

    /// A failure is only logged, as the next pass finds the pod again.
    pub async fn delete_pod(&self, pod: &PodView) {
        self.delete_within(pod, None).await;
    }

    /// The same with no wait for the pod's kubelet, which may be gone. The pod then leaves its quota at once.
    pub async fn abandon_pod(&self, pod: &PodView) {
        self.delete_within(pod, Some(0)).await;
    }

    async fn delete_within(&self, pod: &PodView, grace_seconds: Option<u32>) {
        match meitner_cluster::delete(&self.api::<Pod>(&pod.namespace), &pod.name, Some(&pod.uid), grace_seconds).await
        {
            Ok(()) => self.pods.forget(&pod.namespace, &pod.name),
            Err(error) => warn!(pod = pod.name, %error, "cannot delete the build's pod"),
        }
    }
}
