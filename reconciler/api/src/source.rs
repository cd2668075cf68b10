//! What stands behind the page.

use std::sync::Arc;

use axum::http::HeaderMap;
pub use k8s_openapi::api::authentication::v1::UserInfo as User;
use meitner_crds::{HTTPTrigger, Preview, Release, Repository, RollbackRequest};
use meitner_wire::traffic::Counts;

use crate::Problem;
use crate::types::Build;

/// A right, as RBAC names it.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub verb: &'a str,
    /// As `kubectl auth can-i` takes it: `pods/log`, `functions.fission.io`.
    pub resource: &'a str,
    pub namespace: &'a str,
    pub name: Option<&'a str>,
}

type Answer<T> = Result<T, Problem>;

pub trait Source: Send + Sync + 'static {
    fn identify(&self, headers: &HeaderMap) -> impl Future<Output = Answer<User>> + Send;

    fn permits(&self, user: &User, access: Access<'_>) -> impl Future<Output = Answer<bool>> + Send;

    fn repositories(&self) -> Vec<Arc<Repository>>;

    fn releases(&self, namespace: &str) -> impl Future<Output = Answer<Vec<Release>>> + Send;

    fn previews(&self, namespace: &str) -> impl Future<Output = Answer<Vec<Preview>>> + Send;

    /// Those that the Release had to wait for.
    fn builds(&self, release: &Release) -> impl Future<Output = Answer<Vec<Build>>> + Send;

    fn routes(&self, namespace: &str) -> impl Future<Output = Answer<(Vec<HTTPTrigger>, Counts)>> + Send;

    fn roll_back(&self, repository: &Repository, request: &RollbackRequest) -> impl Future<Output = Answer<()>> + Send;
}
