//! The table of operations, from which the router, its guards and the OpenAPI description are made.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, Request, State};
use axum::handler::Handler;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::{MethodFilter, get, on};
use axum::{Json, Router};
use meitner_crds::validate::{is_dns_label, is_subdomain};

use crate::operation::{BASE, Operation, Right};
use crate::{Access, Problem, Source, openapi, page};

const MAX_JSON_BYTES: usize = 8 << 20;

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
    let user = source.identify(request.headers()).await?;
    if let Some(namespace) = variables.get("namespace") {
        let name = variables.get("name").map(String::as_str);
        // Both go into the paths of further calls.
        if !is_dns_label(namespace) || name.is_some_and(|name| !is_subdomain(name)) {
            return Err(Problem::invalid("a namespace or a name takes lower-case letters, digits and dashes"));
        }
        // The name in a log's path is a Function's, so a right to one pod of that name must not count.
        let name = if resource.starts_with("pods") { None } else { name };
        if !source.permits(&user, Access { verb, resource, namespace, name }).await? {
            let who = user.username.unwrap_or_default();
            return Err(Problem(StatusCode::FORBIDDEN, format!("{who} may not {verb} {resource} in {namespace}")));
        }
    }
    request.extensions_mut().insert(user);
    Ok(next.run(request).await)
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
