//! The table of operations, from which the router, its guards and the OpenAPI description are made.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, Request, State};
use axum::handler::Handler;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::{MethodFilter, get, on};
use axum::{Json, Router};
use meitner_crds::validate::{is_dns_label, is_subdomain};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::{Access, Problem, Source, openapi, page};

pub(crate) const BASE: &str = "/api/v1";
const MAX_JSON_BYTES: usize = 8 << 20;

/// What a request or an answer holds.
#[derive(Clone, Copy)]
pub(crate) enum Content {
    Nothing,
    Json(fn(&mut SchemaGenerator) -> Schema),
    /// Each line is a [`crate::types::Line`]. It takes `follow` and `tail`.
    Lines,
    Bytes,
}

pub(crate) fn json<T: JsonSchema>() -> Content {
    Content::Json(SchemaGenerator::subschema_for::<T>)
}

#[derive(Clone)]
pub(crate) struct Operation {
    pub id: &'static str,
    pub method: Method,
    pub path: &'static str,
    pub summary: &'static str,
    /// The verb and the resource, in the path's namespace. A handler with no namespace must ask for itself.
    pub right: (&'static str, &'static str),
    pub takes: Content,
    pub gives: Content,
}

impl Operation {
    /// `call` is the method and the path, and `right` the verb and the resource, each with a space between.
    pub fn new(id: &'static str, call: &'static str, right: &'static str, summary: &'static str) -> Self {
        let ((method, path), right) = call.split_once(' ').zip(right.split_once(' ')).expect("both have two words");
        let method = method.parse().expect("it is a method");
        Self { id, method, path, summary, right, takes: Content::Nothing, gives: Content::Nothing }
    }

    pub fn takes(self, takes: Content) -> Self {
        Self { takes, ..self }
    }

    pub fn gives(self, gives: Content) -> Self {
        Self { gives, ..self }
    }
}

pub(crate) struct Routes<S> {
    source: Arc<S>,
    router: Router<Arc<S>>,
    operations: Vec<Operation>,
}

impl<S: Source> Routes<S> {
    pub fn new(source: Arc<S>) -> Self {
        Self { source, router: Router::new(), operations: Vec::new() }
    }

    pub fn add<T: 'static>(mut self, handler: impl Handler<T, Arc<S>>, operation: Operation) -> Self {
        let filter = MethodFilter::try_from(operation.method.clone()).expect("it is a standard method");
        let guard = from_fn_with_state((self.source.clone(), operation.right), guard::<S>);
        self.router = self.router.route(&format!("{BASE}{}", operation.path), on(filter, handler).route_layer(guard));
        self.operations.push(operation);
        self
    }

    pub fn finish(self) -> Router {
        let operations = Arc::new(self.operations);
        let describe = async move || Json(openapi::describe(&operations));
        let router =
            self.router.route("/api/openapi.json", get(describe)).with_state(self.source).merge(page::router());
        router.layer(DefaultBodyLimit::max(MAX_JSON_BYTES)).layer(map_response(harden))
    }
}

async fn guard<S: Source>(
    State((source, (verb, resource))): State<(Arc<S>, (&'static str, &'static str))>,
    Path(place): Path<HashMap<String, String>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let user = source.identify(request.headers()).await?;
    if let Some(namespace) = place.get("namespace") {
        let name = place.get("name").map(String::as_str);
        // Both go into the paths of further calls.
        if !is_dns_label(namespace) || name.is_some_and(|name| !is_subdomain(name)) {
            return Err(Problem::invalid("a namespace or a name takes lower-case letters, digits and dashes"));
        }
        // The name in a log's path is no pod's.
        let name = name.filter(|_| !resource.starts_with("pods"));
        if !source.permits(&user, Access { verb, resource, namespace, name }).await? {
            let who = user.username.unwrap_or_default();
            return Err(Problem(StatusCode::FORBIDDEN, format!("{who} may not {verb} {resource} in {namespace}")));
        }
    }
    request.extensions_mut().insert(user);
    Ok(next.run(request).await)
}

async fn harden(mut response: Response) -> Response {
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
