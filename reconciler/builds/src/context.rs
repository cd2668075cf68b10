//! What the manager and its jobs share, and their calls to the API server for pods.

use k8s_openapi::api::core::v1::Pod;
use kube::api::PostParams;
use kube::{Api, Client};
use meitner_cluster::{Cache, FetcherClient, Namespaced, PodView, Term};
use meitner_crds::Package;
use tracing::warn;

use crate::Settings;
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

    pub async fn create_pod(&self, namespace: &str, pod: &Pod) -> kube::Result<PodView> {
        let pod = self.api::<Pod>(namespace).create(&PostParams::default(), pod).await?;
        self.pods.put(pod.clone());
        Ok(PodView::of(pod))
    }

    /// A failure is only logged, as the next pass finds the pod again.
    pub async fn delete_pod(&self, pod: &PodView) {
        match meitner_cluster::delete(&self.api::<Pod>(&pod.namespace), &pod.name, Some(&pod.uid), None).await {
            Ok(()) => self.pods.forget(&pod.namespace, &pod.name),
            Err(error) => warn!(pod = pod.name, %error, "cannot delete the build's pod"),
        }
    }
}
