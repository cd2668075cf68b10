//! The API of a cluster. Kubernetes says who a caller is and what they may do, and the work is then done in our name.

mod archives;
mod auth;
mod functions;
mod logs;
mod state;

use std::sync::Arc;

use futures::future::LocalBoxFuture;
use kube::Client;
use meitner_cluster::{Cache, Replicas};
use meitner_crds::Repository;
use meitner_wire::auth::Keyring;

use self::state::Cluster;
use crate::routes::Routes;
use crate::{console, work};

/// The routers' internal port, as the reconciler's pod reaches it.
pub const ROUTERS: &str = "http://router-internal:8889";
/// The Lease that the leading reconciler holds, in Meitner's own namespace.
pub const RECONCILER_LEASE: &str = "meitner-reconciler";

/// Serves the page and the whole API. The future ends once the executors' pods have been listed.
///
/// It finds the durable store by itself, with `StoreClient::from_env`.
pub fn router(
    client: Client,
    keyring: Keyring,
    storage: meitner_storage_client::Client,
    repositories: Cache<Repository>,
    routers: Replicas,
) -> LocalBoxFuture<'static, axum::Router> {
    Box::pin(async move {
        let kept_logs = meitner_logs::LogClient::from_env(&keyring);
        let mut routes = Routes::new(Arc::new(Cluster::start(client, keyring, storage, repositories, routers).await));
        for add in [console::add, work::add, functions::add, logs::add, archives::add] {
            routes = add(routes);
        }
        crate::logs::add(routes, kept_logs).finish()
    })
}
