//! The API of a cluster. Kubernetes says who a caller is and what they may do, and the work is then done in our name.

mod archives;
mod functions;
mod logs;
mod review;

use std::sync::Arc;

use axum::http::HeaderMap;
use futures::future::LocalBoxFuture;
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource};
use meitner_cluster::{Cache, Replicas, SignedClient};
use meitner_crds::Repository;
use meitner_wire::auth::{Keyring, Service};
use meitner_wire::traffic::{self, Counts};
use tokio::sync::Semaphore;

use self::review::Reviews;
use crate::routes::Routes;
use crate::{Access, Problem, Source, User, console};

const MAX_UPLOADS: usize = 4;

pub struct Cluster {
    client: Client,
    reviews: Reviews,
    repositories: Cache<Repository>,
    storage: meitner_storage_client::Client,
    uploads: Semaphore,
    caller: SignedClient,
    routers: Replicas,
    executors: Replicas,
}

pub fn router(
    client: Client,
    keyring: Keyring,
    storage: meitner_storage_client::Client,
    repositories: Cache<Repository>,
) -> LocalBoxFuture<'static, axum::Router> {
    Box::pin(async move {
        let (routers, executors) =
            tokio::join!(Replicas::routers(&client, keyring.clone()), Replicas::executors(&client, keyring.clone()));
        let (reviews, caller) = (Reviews::new(client.clone()), SignedClient::new(keyring, Service::RouterInternal));
        let uploads = Semaphore::new(MAX_UPLOADS);
        let cluster = Cluster { client, reviews, repositories, storage, uploads, caller, routers, executors };
        [console::add, functions::add, logs::add, archives::add]
            .into_iter()
            .fold(Routes::new(Arc::new(cluster)), |routes, add| add(routes))
            .finish()
    })
}

impl Cluster {
    fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }
}

impl Source for Cluster {
    async fn identify(&self, headers: &HeaderMap) -> Result<User, Problem> {
        self.reviews.identify(headers).await
    }

    async fn permits(&self, user: &User, access: Access<'_>) -> Result<bool, Problem> {
        self.reviews.permits(user, access).await
    }

    fn repositories(&self) -> Vec<Arc<Repository>> {
        self.repositories.all()
    }

    fn client(&self) -> &Client {
        &self.client
    }

    async fn traffic(&self, namespace: &str) -> Counts {
        self.routers.ask(&format!("{}{namespace}", traffic::PATH)).await
    }
}
