//! What the handlers of a cluster's API share.

use std::sync::Arc;

use axum::http::HeaderMap;
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource};
use meitner_cluster::{Cache, FetcherClient, Replicas, SignedClient};
use meitner_crds::Repository;
use meitner_store_protocol::StoreClient;
use meitner_wire::auth::{Keyring, Service};
use meitner_wire::traffic::{self, Counts};
use tokio::sync::Semaphore;

use super::auth::Authenticator;
use crate::{Access, Problem, Source, User};

const MAX_UPLOADS: usize = 4;

/// The clients and caches through which the API reaches a cluster.
pub(super) struct Cluster {
    pub client: Client,
    pub repositories: Cache<Repository>,
    pub storage: meitner_storage_client::Client,
    /// Bounds the uploads in progress, each of which takes a temporary file.
    pub uploads: Semaphore,
    /// Calls functions, at the routers' internal port.
    pub invoker: SignedClient,
    /// Reads the logs of running builds from their pods.
    pub fetchers: FetcherClient,
    pub executors: Replicas,
    routers: Replicas,
    store: Option<StoreClient>,
    authenticator: Authenticator,
}

impl Cluster {
    pub async fn start(
        client: Client,
        keyring: Keyring,
        storage: meitner_storage_client::Client,
        repositories: Cache<Repository>,
    ) -> Self {
        let (routers, executors) =
            tokio::join!(Replicas::routers(&client, keyring.clone()), Replicas::executors(&client, keyring.clone()));
        Self {
            authenticator: Authenticator::new(client.clone()),
            fetchers: FetcherClient::new(&keyring),
            store: StoreClient::from_env(&keyring),
            invoker: SignedClient::new(keyring, Service::RouterInternal),
            uploads: Semaphore::new(MAX_UPLOADS),
            client,
            repositories,
            storage,
            executors,
            routers,
        }
    }

    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }
}

impl Source for Cluster {
    async fn identify(&self, headers: &HeaderMap) -> Result<User, Problem> {
        self.authenticator.identify(headers).await
    }

    async fn permits(&self, user: &User, access: Access<'_>) -> Result<bool, Problem> {
        self.authenticator.permits(user, access).await
    }

    fn repositories(&self) -> Vec<Arc<Repository>> {
        self.repositories.all()
    }

    fn client(&self) -> &Client {
        &self.client
    }

    fn store(&self) -> Option<&StoreClient> {
        self.store.as_ref()
    }

    async fn traffic(&self, namespace: &str) -> Counts {
        self.routers.ask(&format!("{}{namespace}", traffic::PATH)).await
    }
}
