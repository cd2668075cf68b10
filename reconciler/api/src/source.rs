//! What the API needs of the place where it runs.

use std::sync::Arc;

use axum::http::HeaderMap;
pub use k8s_openapi::api::authentication::v1::UserInfo as User;
use kube::Client;
use meitner_crds::{HTTPTrigger, Preview, Release, Repository, RollbackRequest};
use meitner_wire::traffic::Counts;

use crate::types::Build;
use crate::{Problem, objects};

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

type Answer<T> = Result<T, Problem>;

/// What differs between the API of a cluster and that of `meitner dev`.
pub trait Source: Send + Sync + 'static {
    /// Says who sent a request.
    fn identify(&self, headers: &HeaderMap) -> impl Future<Output = Answer<User>> + Send;

    /// Says whether a user has a right.
    fn permits(&self, user: &User, access: Access<'_>) -> impl Future<Output = Answer<bool>> + Send;

    /// The client through which objects are read and written.
    fn client(&self) -> &Client;

    /// The Repositories of every namespace.
    fn repositories(&self) -> Vec<Arc<Repository>>;

    /// What the routers have counted in a namespace.
    fn traffic(&self, namespace: &str) -> impl Future<Output = Counts> + Send;

    /// A namespace's Releases.
    fn releases(&self, namespace: &str) -> impl Future<Output = Answer<Vec<Release>>> + Send {
        objects::list(self.client(), namespace)
    }

    /// A namespace's Previews.
    fn previews(&self, namespace: &str) -> impl Future<Output = Answer<Vec<Preview>>> + Send {
        objects::list(self.client(), namespace)
    }

    /// The builds that a Release had to wait for.
    fn builds(&self, release: &Release) -> impl Future<Output = Answer<Vec<Build>>> + Send {
        objects::builds(self.client(), release)
    }

    /// A namespace's routes, and their traffic.
    fn routes(&self, namespace: &str) -> impl Future<Output = Answer<(Vec<HTTPTrigger>, Counts)>> + Send {
        async move { Ok((objects::list(self.client(), namespace).await?, self.traffic(namespace).await)) }
    }

    /// Asks the reconciler for a rollback.
    fn roll_back(&self, repository: &Repository, request: &RollbackRequest) -> impl Future<Output = Answer<()>> + Send {
        objects::roll_back(self.client(), repository, request)
    }
}
