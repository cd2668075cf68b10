//! What the handlers of a cluster's API share.

use std::sync::Arc;

use axum::http::HeaderMap;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, Resource};
use meitner_cluster::{Cache, FetcherClient, Replicas, SignedClient};
use meitner_crds::Repository;
use meitner_store_protocol::StoreClient;
use meitner_wire::auth::{Keyring, Service};
use meitner_wire::history::{History, Selection};
use meitner_wire::traffic::{self, Counts};
use tokio::sync::Semaphore;

use super::auth::Authenticator;
use super::{RECONCILER_LEASE, ROUTERS};
use crate::{Access, Problem, Source, User};

const MAX_UPLOADS: usize = 4;
/// A leader renews its Lease every few seconds. The rest is for a change of leader, and for clocks that differ.
const MAX_LEASE_AGE: SignedDuration = SignedDuration::from_secs(45);

/// The clients and caches through which the API reaches a cluster.
pub(super) struct Cluster {
    pub client: Client,
    pub repositories: Cache<Repository>,
    pub storage: meitner_storage_client::Client,
    /// Bounds the uploads in progress, each of which takes a temporary file.
    pub uploads: Semaphore,
    /// Calls functions, at the routers' internal port.
    invoker: SignedClient,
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
        routers: Replicas,
    ) -> Self {
        let executors = Replicas::executors(&client, keyring.clone()).await;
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
    const IS_DEV: bool = false;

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

    fn routers(&self) -> (&SignedClient, &str) {
        (&self.invoker, ROUTERS)
    }

    async fn outages(&self) -> Result<Vec<String>, Problem> {
        let lease = Api::<Lease>::default_namespaced(self.client.clone()).get_opt(RECONCILER_LEASE).await?;
        let renewed = lease.and_then(|lease| lease.spec?.renew_time);
        if renewed.is_some_and(|at| Timestamp::now().duration_since(at.0) < MAX_LEASE_AGE) {
            return Ok(Vec::new());
        }
        Ok(vec!["no reconciler leads, so commits are not fetched and statuses are not updated".into()])
    }

    async fn history(&self, selection: &Selection) -> Vec<History> {
        self.routers.ask::<History>(&selection.path()).await.into_values().collect()
    }

    async fn traffic(&self, namespace: &str) -> Counts {
        self.routers.ask(&format!("{}{namespace}", traffic::PATH)).await
    }
}
