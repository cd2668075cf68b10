//! What the handlers share.

use axum::http::{HeaderMap, HeaderValue};
use meitner_storage_client::ArchiveId;

use super::access::Authenticator;
use super::limiter::UploadLimiter;
use crate::Store;

pub(super) struct ApiState {
    pub store: Store,
    pub authenticator: Authenticator,
    pub uploads: UploadLimiter,
}

impl ApiState {
    /// The id as clients are told it.
    ///
    /// In a bucket that is the whole key, as in Fission, whose CLI makes an address of it.
    pub fn public_id(&self, id: &ArchiveId) -> String {
        match self.store.bucket() {
            Some(bucket) if !bucket.sub_dir.is_empty() => format!("{}/{id}", bucket.sub_dir),
            Some(_) => id.to_string(),
            None => id.on_volume(),
        }
    }

    /// The headers that describe an archive.
    pub fn headers(&self, id: &ArchiveId) -> HeaderMap {
        let mut headers = HeaderMap::new();
        insert(&mut headers, "content-type", "application/octet-stream");
        insert(&mut headers, "accept-ranges", "bytes");
        insert(&mut headers, "x-fission-storagetype", if self.store.bucket().is_some() { "s3" } else { "local" });
        if let Some(bucket) = self.store.bucket() {
            insert(&mut headers, "x-fission-bucket", &bucket.name);
        }
        if let Some(sha256) = id.sha256() {
            insert(&mut headers, "etag", &format!("\"{sha256}\""));
        }
        headers
    }
}

/// Sets a header, unless the value cannot stand in one.
pub(super) fn insert(headers: &mut HeaderMap, name: &'static str, value: &str) {
    if let Ok(value) = HeaderValue::from_str(value) {
        headers.insert(name, value);
    }
}
