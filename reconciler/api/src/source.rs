//! What stands behind the page.

use std::fmt::Debug;
use std::sync::Arc;

use axum::http::HeaderMap;
use k8s_openapi::NamespaceResourceScope;
pub use k8s_openapi::api::authentication::v1::UserInfo as User;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use meitner_cluster::list_readable;
use meitner_crds::stored::load_bundle;
use meitner_crds::{HTTPTrigger, Package, Preview, Release, Repository, RollbackRequest};
use meitner_wire::traffic::Counts;
use serde::de::DeserializeOwned;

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
        list(self.client(), namespace)
    }

    /// A namespace's Previews.
    fn previews(&self, namespace: &str) -> impl Future<Output = Answer<Vec<Preview>>> + Send {
        list(self.client(), namespace)
    }

    /// The builds that a Release had to wait for.
    fn builds(&self, release: &Release) -> impl Future<Output = Answer<Vec<Build>>> + Send {
        async move {
            let Some(status) = release.status.as_ref().filter(|status| !status.new_builds.is_empty()) else {
                return Ok(Vec::new());
            };
            let bundle = load_bundle(self.client(), release).await.map_err(Problem::unavailable)?;
            let packages = Api::<Package>::namespaced(self.client().clone(), &release.namespace().unwrap_or_default());
            let mut builds = Vec::new();
            for function in status.new_builds.iter().filter_map(|name| bundle.function(name)) {
                if let Some(package) = packages.get_opt(&function.spec.package.packageref.name).await? {
                    let state = package.build_state().to_string();
                    let log = package.status.unwrap_or_default().buildlog;
                    builds.push(Build { function: function.name_any(), state, log });
                }
            }
            Ok(builds)
        }
    }

    /// A namespace's routes, and their traffic.
    fn routes(&self, namespace: &str) -> impl Future<Output = Answer<(Vec<HTTPTrigger>, Counts)>> + Send {
        async move { Ok((list(self.client(), namespace).await?, self.traffic(namespace).await)) }
    }

    /// Asks the reconciler for a rollback.
    fn roll_back(&self, repository: &Repository, request: &RollbackRequest) -> impl Future<Output = Answer<()>> + Send {
        async move {
            let api = Api::<Repository>::namespaced(self.client().clone(), &repository.namespace().unwrap_or_default());
            api.patch(&repository.name_any(), &PatchParams::default(), &Patch::Merge(request.as_patch())).await?;
            Ok(())
        }
    }
}

/// Lists a namespace's objects of one kind, without their managed fields.
pub(crate) async fn list<K>(client: &Client, namespace: &str) -> Answer<Vec<K>>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned,
{
    let mut items: Vec<K> = list_readable(&Api::namespaced(client.clone(), namespace), &ListParams::default()).await?;
    for item in &mut items {
        item.meta_mut().managed_fields = None;
    }
    Ok(items)
}
