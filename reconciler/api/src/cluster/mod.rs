//! The API of a cluster. Kubernetes says who a caller is and what they may do, and the work is then done in our name.

mod archives;
mod functions;
mod logs;
mod review;

use std::fmt::Debug;
use std::sync::Arc;

use axum::http::HeaderMap;
use futures::future::LocalBoxFuture;
use k8s_openapi::NamespaceResourceScope;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use meitner_cluster::{Cache, Replicas, SignedClient, list_readable};
use meitner_crds::stored::load_bundle;
use meitner_crds::{HTTPTrigger, Package, Preview, Release, Repository, RollbackRequest};
use meitner_wire::auth::{Keyring, Service};
use meitner_wire::traffic::{self, Counts};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use self::review::Reviews;
use crate::routes::Routes;
use crate::types::Build;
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

    async fn list<K>(&self, namespace: &str) -> Result<Vec<K>, Problem>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned,
    {
        let mut items: Vec<K> = list_readable(&self.api(namespace), &ListParams::default()).await?;
        items.iter_mut().for_each(|item| item.meta_mut().managed_fields = None);
        Ok(items)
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

    async fn releases(&self, namespace: &str) -> Result<Vec<Release>, Problem> {
        self.list(namespace).await
    }

    async fn previews(&self, namespace: &str) -> Result<Vec<Preview>, Problem> {
        self.list(namespace).await
    }

    async fn builds(&self, release: &Release) -> Result<Vec<Build>, Problem> {
        let Some(status) = release.status.as_ref().filter(|status| !status.new_builds.is_empty()) else {
            return Ok(Vec::new());
        };
        let bundle = load_bundle(&self.client, release).await.map_err(Problem::unavailable)?;
        let (packages, mut builds) = (self.api::<Package>(&release.namespace().unwrap_or_default()), Vec::new());
        for function in status.new_builds.iter().filter_map(|name| bundle.function(name)) {
            if let Some(package) = packages.get_opt(&function.spec.package.packageref.name).await? {
                let (state, log) = (package.build_state().to_string(), package.status.unwrap_or_default().buildlog);
                builds.push(Build { function: function.name_any(), state, log });
            }
        }
        Ok(builds)
    }

    async fn routes(&self, namespace: &str) -> Result<(Vec<HTTPTrigger>, Counts), Problem> {
        Ok((self.list(namespace).await?, self.routers.ask(&format!("{}{namespace}", traffic::PATH)).await))
    }

    async fn roll_back(&self, repository: &Repository, request: &RollbackRequest) -> Result<(), Problem> {
        let api = self.api::<Repository>(&repository.namespace().unwrap_or_default());
        Ok(api
            .patch(&repository.name_any(), &PatchParams::default(), &Patch::Merge(request.as_patch()))
            .await
            .map(drop)?)
    }
}
