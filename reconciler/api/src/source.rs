//! What the API needs of the place where it runs.

use std::sync::Arc;

use axum::http::HeaderMap;
pub use k8s_openapi::api::authentication::v1::UserInfo as User;
use kube::Client;
use meitner_cluster::SignedClient;
use meitner_crds::Repository;
use meitner_store_protocol::StoreClient;
use meitner_wire::history::{History, Selection};
use meitner_wire::traffic::Counts;

use crate::Problem;

/// A right, as RBAC names it.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    /// Such as `get` or `patch`.
    pub verb: &'a str,
    /// The resource, as `kubectl auth can-i` takes it: `pods/log`, `functions.fission.io`.
    pub resource: &'a str,
    /// The namespace, or `""` for all of them, as in a SubjectAccessReview.
    pub namespace: &'a str,
    /// The one object that is meant, if not all are.
    pub name: Option<&'a str>,
}

/// What differs between the API of a cluster and that of `meitner dev`.
pub trait Source: Send + Sync + 'static {
    /// Whether this is `meitner dev`, where functions and routes have no status.
    const IS_DEV: bool;

    /// Says who sent a request.
    fn identify(&self, headers: &HeaderMap) -> impl Future<Output = Result<User, Problem>> + Send;

    /// Says whether a user has a right.
    fn permits(&self, user: &User, access: Access<'_>) -> impl Future<Output = Result<bool, Problem>> + Send;

    /// The client through which objects are read and written.
    fn client(&self) -> &Client;

    /// The Repositories of every namespace.
    fn repositories(&self) -> Vec<Arc<Repository>>;

    /// The durable store, unless the installation has none.
    fn store(&self) -> Option<&StoreClient>;

    /// The client that calls functions, and the routers' internal port as a URL with no path.
    fn routers(&self) -> (&SignedClient, &str);

    /// Says what has stopped, so that statuses are no longer kept up to date.
    fn outages(&self) -> impl Future<Output = Result<Vec<String>, Problem>> + Send;

    /// The last hours of the selected calls, from each router that answers.
    fn history(&self, selection: &Selection) -> impl Future<Output = Vec<History>> + Send;

    /// What the routers have counted in a namespace.
    fn traffic(&self, namespace: &str) -> impl Future<Output = Counts> + Send;
}
