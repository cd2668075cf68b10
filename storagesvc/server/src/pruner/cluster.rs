//! What a cluster needs: the archives that Packages and Repositories name, and those that pods run.
//!
//! A retained Release, a preview's included, keeps its Packages alive, so its archives are among the first kind.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use axum::http::Uri;
use k8s_openapi::api::core::v1::Pod;
use kube::Resource;
use kube::api::{ListParams, ObjectList, PartialObjectMeta, Request};
use meitner_crds::{Package, Repository, RepositorySpec, names};
use meitner_storage_client::{ArchiveId, archive_id};
use serde::Deserialize;

use super::roots::Roots;

/// The size of a page of Packages, each of which may hold two archives of 256 KiB inline.
const PACKAGES_PER_PAGE: u32 = 20;
const PER_PAGE: u32 = 250;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);

/// The archives that a cluster needs, as its API server lists them.
pub struct ClusterRoots(pub kube::Client);

/// A listing that failed or took too long.
#[derive(Debug, thiserror::Error)]
#[error("listing {plural}: {source}")]
pub struct ListError {
    plural: String,
    source: Box<dyn std::error::Error + Send + Sync>,
}

/// The fields in which any kind names an archive. No others are parsed, so no other can stop the pruner.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct References {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Metadata {
    namespace: Option<String>,
    annotations: BTreeMap<String, String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Spec {
    url: String,
    source: Archive,
    deployment: Archive,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Archive {
    url: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    log_url: String,
    image: Archive,
}

impl Roots for ClusterRoots {
    type Error = ListError;

    async fn needed(&self) -> Result<HashSet<ArchiveId>, ListError> {
        let mut needed = HashSet::new();
        self.each::<Package>(PACKAGES_PER_PAGE, |References { spec, status, .. }| {
            let urls = [spec.source.url, spec.deployment.url, status.log_url, status.image.url];
            needed.extend(urls.iter().filter_map(|url| may_name(url)));
        })
        .await?;
        self.each::<Repository>(PER_PAGE, |References { metadata, spec, .. }| {
            let upload = spec.url.strip_prefix(RepositorySpec::UPLOAD);
            needed.extend(upload.and_then(|sha256| ArchiveId::new(metadata.namespace.as_deref(), sha256).ok()));
        })
        .await?;
        // Pods come last: an archive passes from a Package to a pod, never the other way.
        self.each::<PartialObjectMeta<Pod>>(PER_PAGE, |References { metadata, .. }| {
            needed.extend(metadata.annotations.get(names::ARCHIVE).and_then(|id| id.parse::<ArchiveId>().ok()));
        })
        .await?;
        Ok(needed)
    }
}

impl ClusterRoots {
    async fn each<K>(&self, page_size: u32, mut visit: impl FnMut(References)) -> Result<(), ListError>
    where
        K: Resource<DynamicType = ()>,
    {
        let failed = |source| ListError { plural: K::plural(&()).into(), source };
        let all = Request::new(K::url_path(&(), None));
        let mut params = ListParams::default().limit(page_size);
        loop {
            let request = if K::metadata_api() { all.list_metadata(&params) } else { all.list(&params) };
            let page = self.0.request::<ObjectList<References>>(request.map_err(|error| failed(error.into()))?);
            let page = tokio::time::timeout(PAGE_TIMEOUT, page).await;
            let page = page.map_err(|error| failed(error.into()))?.map_err(|error| failed(error.into()))?;
            page.items.into_iter().for_each(&mut visit);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }
}

/// The archive that a URL may name.
///
/// Sparing too much is harmless, so any URL whose path ends in an id counts: it may point straight at the bucket.
fn may_name(url: &str) -> Option<ArchiveId> {
    archive_id(url).or_else(|| url.parse::<Uri>().ok()?.path().parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_that_our_types_refuse_still_keeps_its_archive() {
        let deep = format!("{}1{}", r#"{"a":"#.repeat(500), "}".repeat(500));
        let package =
            format!(r#"{{"spec": {{"source": {{"oci": {deep}, "url": "kept"}}}}, "status": {{"logBytes": -1}}}}"#);
        assert_eq!(serde_json::from_str::<References>(&package).unwrap().spec.source.url, "kept");
    }

    #[test]
    fn a_url_straight_into_the_bucket_keeps_its_archive() {
        let uuid = "0b0e8d4c-59f7-4f0c-9d52-6a1c3f7e2b90";
        for url in [format!("https://acme.s3.amazonaws.com/sub/{uuid}"), format!("http://minio:9000/b/{uuid}?sig=1")] {
            assert_eq!(may_name(&url), uuid.parse().ok());
        }
        assert_eq!(may_name("https://example.com/code.zip"), None);
    }
}
