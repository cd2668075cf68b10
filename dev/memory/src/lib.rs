//! A Kubernetes API server in memory, behind an ordinary [`kube::Client`].
//!
//! `meitner dev` runs the real reconciler, catalog and executor on it, and tests use it to crash the reconciler after
//! every write. It has what those rely on: resource versions and conflicts, generations, the status subresource, watches
//! with label selectors, the three kinds of patch, dry runs, and garbage collection by owner.
//!
//! It knows no schemas, so it stores any kind and validates nothing. It has no finalizers and no field managers: an apply
//! replaces the whole object. Events are accepted and dropped.

#![warn(missing_docs)]

mod error;
mod files;
mod request;
mod selector;
mod store;
#[cfg(test)]
mod tests;
mod verbs;
mod watch;

use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use kube::Client;
use parking_lot::Mutex;

use crate::error::ApiError;
use crate::files::Files;
use crate::request::{ApiRequest, Verb};
use crate::store::Store;

/// The body of an answer. That of a watch goes on until the watch ends.
pub type Body = UnsyncBoxBody<Bytes, Infallible>;

/// One cluster's objects. Its clones share them.
#[derive(Clone, Default)]
pub struct MemoryCluster {
    store: Arc<Mutex<Store>>,
}

impl MemoryCluster {
    /// A cluster that also keeps each object in a file of `directory`, and begins with those that are there.
    pub fn open(directory: &Path) -> io::Result<Self> {
        Ok(Self { store: Arc::new(Mutex::new(Store::open(Files::new(directory)?)?)) })
    }

    /// A client whose own namespace is `namespace`. It opens no socket.
    pub fn client(&self, namespace: &str) -> Client {
        let cluster = self.clone();
        let service = tower::service_fn(move |request| {
            let cluster = cluster.clone();
            async move { Ok::<_, Infallible>(cluster.handle(request).await) }
        });
        Client::new(service, namespace)
    }

    /// Answers one request. Tests put their faults between this and a client.
    pub async fn handle(&self, request: Request<kube::client::Body>) -> Response<Body> {
        match self.answer(request).await {
            Ok(body) => Response::new(body),
            Err(error) => {
                let mut response = Response::new(Full::from(error.to_status().to_string()).boxed_unsync());
                *response.status_mut() = error.code();
                response
            }
        }
    }

    async fn answer(&self, request: Request<kube::client::Body>) -> Result<Body, ApiError> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await.map_err(ApiError::bad_request)?;
        let request = ApiRequest::parse(&head, &body)?;
        if let Verb::Watch { since, timeout } = request.verb {
            return Ok(watch::start(self.store.clone(), request.target, request.selector, since, timeout));
        }
        Ok(Full::new(verbs::execute(&mut self.store.lock(), request)?).boxed_unsync())
    }
}
