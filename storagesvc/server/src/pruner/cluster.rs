//! What a cluster needs: the archives that Packages and Repositories name, and those that pods run.
//!
//! A retained Release, a preview's included, keeps its Packages alive, so its archives are among the first kind.

use std::collections::HashSet;
use std::fmt::Debug;
use std::time::Duration;

use axum::http::Uri;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject, ListParams, PartialObjectMeta};
use kube::{Api, ResourceExt};
use meitner_crds::{Package, Repository, names};
use meitner_storage_client::{ArchiveId, archive_id};
use serde::de::DeserializeOwned;

use super::Roots;

const PACKAGE_URLS: [&str; 3] = ["/spec/source/url", "/spec/deployment/url", "/status/logUrl"];
/// A Package may hold two archives of 256 KiB inline.
const PACKAGES_PER_PAGE: u32 = 20;
const PER_PAGE: u32 = 250;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);

pub struct ClusterRoots(pub kube::Client);

impl Roots for ClusterRoots {
    async fn needed(&self) -> Result<HashSet<ArchiveId>, String> {
        let mut needed = HashSet::new();
        // Untyped, so that one Package that our types refuse cannot stop the pruner for good.
        let packages = Api::<DynamicObject>::all_with(self.0.clone(), &ApiResource::erase::<Package>(&()));
        let note_package = |package: DynamicObject| {
            let urls = PACKAGE_URLS.iter().filter_map(|field| package.data.pointer(field)?.as_str());
            needed.extend(urls.filter_map(may_name));
        };
        each(&packages, PACKAGES_PER_PAGE, note_package).await.map_err(|cause| format!("listing Packages: {cause}"))?;

        let note_upload = |it: Repository| {
            needed.extend(
                it.spec.upload().and_then(|sha256| ArchiveId::new(it.metadata.namespace.as_deref(), sha256).ok()),
            );
        };
        let repositories = Api::all(self.0.clone());
        each(&repositories, PER_PAGE, note_upload).await.map_err(|cause| format!("listing Repositories: {cause}"))?;

        // Pods come last: an archive passes from a Package to a pod, never the other way.
        let pods = Api::<PartialObjectMeta<Pod>>::all(self.0.clone());
        let note_pod = |pod: PartialObjectMeta<Pod>| {
            needed.extend(pod.annotations().get(names::ARCHIVE).and_then(|id| id.parse::<ArchiveId>().ok()));
        };
        each(&pods, PER_PAGE, note_pod).await.map_err(|cause| format!("listing pods: {cause}"))?;
        Ok(needed)
    }
}

async fn each<K>(api: &Api<K>, page_size: u32, mut note: impl FnMut(K)) -> Result<(), String>
where
    K: Clone + Debug + DeserializeOwned,
{
    let mut params = ListParams::default().limit(page_size);
    loop {
        let page = tokio::time::timeout(PAGE_TIMEOUT, api.list(&params)).await;
        let page = page.map_err(|error| error.to_string())?.map_err(|error| error.to_string())?;
        page.items.into_iter().for_each(&mut note);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

/// Sparing too much is harmless, so any URL whose path ends in an id counts: it may point straight at the bucket.
fn may_name(url: &str) -> Option<ArchiveId> {
    archive_id(url).or_else(|| url.parse::<Uri>().ok()?.path().parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_straight_into_the_bucket_keeps_its_archive() {
        let uuid = "0b0e8d4c-59f7-4f0c-9d52-6a1c3f7e2b90";
        for url in [format!("https://acme.s3.amazonaws.com/sub/{uuid}"), format!("http://minio:9000/b/{uuid}?sig=1")] {
            assert_eq!(may_name(&url), uuid.parse().ok());
        }
        assert_eq!(may_name("https://example.com/code.zip"), None);
    }
}
