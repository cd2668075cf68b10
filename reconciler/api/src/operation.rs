//! The declaration of one operation of the API.

use axum::Json;
use axum::extract::Path;
use axum::http::Method;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::Problem;

/// What every operation's path begins with.
pub(crate) const BASE: &str = "/api/v1";

/// What a handler that answers with JSON returns.
pub(crate) type JsonResult<T> = Result<Json<T>, Problem>;
/// The two variables of a path that names one object.
pub(crate) type NamespaceAndName = Path<(String, String)>;

/// What a request's or a response's body holds.
#[derive(Clone, Copy)]
pub(crate) enum Content {
    Empty,
    Json(fn(&mut SchemaGenerator) -> Schema),
    /// A stream in which each line is a [`crate::types::Line`].
    Lines,
    Bytes,
}

/// A body that is `T` as JSON.
pub(crate) fn json<T: JsonSchema>() -> Content {
    Content::Json(SchemaGenerator::subschema_for::<T>)
}

/// The Kubernetes right that a caller needs in the path's namespace.
#[derive(Clone, Copy)]
pub(crate) struct Right {
    pub verb: &'static str,
    pub resource: &'static str,
}

/// A parameter in the query.
#[derive(Clone, Copy)]
pub(crate) struct Parameter {
    pub name: &'static str,
    /// The JSON Schema type.
    pub kind: &'static str,
    pub description: &'static str,
}

/// One method at one path: what guards it, and what describes it.
#[derive(Clone)]
pub(crate) struct Operation {
    pub id: &'static str,
    pub method: Method,
    pub path: &'static str,
    pub summary: &'static str,
    /// It is checked before the handler runs. A handler whose path has no namespace must check for itself.
    pub right: Right,
    pub query: Vec<Parameter>,
    /// The names of the parameters that may not be left out.
    pub required: Vec<&'static str>,
    pub request: Content,
    pub response: Content,
}

impl Operation {
    /// Declares an operation with no bodies. `call` is like `GET /path`, and `right` like `get pods/log`.
    pub fn new(id: &'static str, call: &'static str, right: &'static str, summary: &'static str) -> Self {
        let (method, path) = call.split_once(' ').expect("a call has a method and a path");
        let (verb, resource) = right.split_once(' ').expect("a right has a verb and a resource");
        Self {
            id,
            method: method.parse().expect("it is a method"),
            path,
            summary,
            right: Right { verb, resource },
            query: Vec::new(),
            required: Vec::new(),
            request: Content::Empty,
            response: Content::Empty,
        }
    }

    /// Adds optional parameters.
    pub fn query(mut self, parameters: &[Parameter]) -> Self {
        self.query.extend(parameters);
        self
    }

    /// Adds a parameter that may not be left out.
    pub fn requires(mut self, parameter: Parameter) -> Self {
        self.required.push(parameter.name);
        self.query(&[parameter])
    }

    pub fn accepts(self, request: Content) -> Self {
        Self { request, ..self }
    }

    pub fn returns(self, response: Content) -> Self {
        Self { response, ..self }
    }
}
