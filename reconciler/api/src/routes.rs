//! The table of operations, from which the router, its guards and the OpenAPI description are made.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Path, Request, State};
use axum::handler::Handler;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::{MethodFilter, get, on};
use axum::{Json, Router};
use futures::future::try_join_all;
use meitner_crds::validate::{is_dns_label, is_subdomain};

use crate::operation::{BASE, Operation, Right};
use crate::{Access, Problem, Source, User, openapi, page};

const MAX_JSON_BYTES: usize = 8 << 20;
/// How long the API server may take, before a caller is told that it does not answer.
const API_SERVER_TIMEOUT: Duration = Duration::from_secs(15);

/// The operations that have been added so far, with their handlers.
pub(crate) struct Routes<S> {
    source: Arc<S>,
    router: Router<Arc<S>>,
    operations: Vec<Operation>,
}

impl<S: Source> Routes<S> {
    pub fn new(source: Arc<S>) -> Self {
        Self { source, router: Router::new(), operations: Vec::new() }
    }

    /// Routes an operation to its handler, behind a check of its right.
    pub fn add<T: 'static>(mut self, handler: impl Handler<T, Arc<S>>, operation: Operation) -> Self {
        let filter = MethodFilter::try_from(operation.method.clone()).expect("it is a standard method");
        let guard = from_fn_with_state((self.source.clone(), operation.right), authorize::<S>);
        self.router = self.router.route(&format!("{BASE}{}", operation.path), on(filter, handler).route_layer(guard));
        self.operations.push(operation);
        self
    }

    /// Adds the OpenAPI description and the page.
    pub fn finish(self) -> Router {
        let operations = Arc::new(self.operations);
        let describe = async move || Json(openapi::describe(&operations));
        let router =
            self.router.route("/api/openapi.json", get(describe)).with_state(self.source).merge(page::router());
        router.layer(DefaultBodyLimit::max(MAX_JSON_BYTES)).layer(map_response(add_security_headers))
    }
}

/// Identifies the caller, checks their right in the path's namespace, and hands the handler the [`crate::User`].
async fn authorize<S: Source>(
    State((source, Right { verb, resource })): State<(Arc<S>, Right)>,
    Path(variables): Path<HashMap<String, String>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let user = in_time(source.identify(request.headers())).await?;
    if let Some(namespace) = variables.get("namespace") {
        let name = variables.get("name").map(String::as_str);
        // Both go into the paths of further calls.
        if !is_dns_label(namespace) || name.is_some_and(|name| !is_subdomain(name)) {
            return Err(Problem::invalid("a namespace or a name takes lower-case letters, digits and dashes"));
        }
        // The name in a log's path is a Function's, so a right to one pod of that name must not count.
        let name = if resource.starts_with("pods") { None } else { name };
        in_time(require(&*source, &user, Access { verb, resource, namespace, name })).await?;
    }
    request.extensions_mut().insert(user);
    Ok(next.run(request).await)
}

/// Fails with 403 unless the user has a right.
async fn require<S: Source>(source: &S, user: &User, access: Access<'_>) -> Result<(), Problem> {
    if source.permits(user, access).await? {
        return Ok(());
    }
    let Access { verb, resource, namespace, .. } = access;
    let who = user.username.as_deref().unwrap_or_default();
    Err(Problem(StatusCode::FORBIDDEN, format!("{who} may not {verb} {resource} in {namespace}")))
}

/// Fails with 403 unless the user may list each resource, for an answer that shows more kinds than its guard checks.
pub(crate) async fn require_lists<S: Source>(
    source: &S,
    user: &User,
    namespace: &str,
    resources: &[&str],
) -> Result<(), Problem> {
    let mut checks = Vec::new();
    for &resource in resources {
        checks.push(require(source, user, Access { verb: "list", resource, namespace, name: None }));
    }
    try_join_all(checks).await.map(drop)
}

/// Fails with 504 if reads take too long. A client of the API server would otherwise wait for minutes.
pub(crate) async fn in_time<T>(reads: impl Future<Output = Result<T, Problem>>) -> Result<T, Problem> {
    match tokio::time::timeout(API_SERVER_TIMEOUT, reads).await {
        Ok(result) => result,
        Err(_) => Err(Problem(StatusCode::GATEWAY_TIMEOUT, "the Kubernetes API server does not answer".into())),
    }
}

async fn add_security_headers(mut response: Response) -> Response {
    let policy =
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
    let fields = [
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(fields.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_api_server_that_hangs_is_named() {
        let problem = in_time::<()>(std::future::pending()).await.unwrap_err();
        assert_eq!(problem.0, StatusCode::GATEWAY_TIMEOUT);
    }
}
