//! Cross-origin requests, for routes that have a `corsConfig`.

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS,
    ACCESS_CONTROL_REQUEST_METHOD, ORIGIN,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};
use meitner_crds::CorsConfig;

use crate::body::Body;
use crate::error::Error;
use crate::headers;

/// A route's policy, with its headers made in advance.
pub(crate) struct Cors {
    origins: Vec<String>,
    for_preflights: HeaderMap,
    for_answers: HeaderMap,
}

/// The method that a preflight asks about, if this is one.
pub(crate) fn asked_method(head: &Parts) -> Option<Method> {
    if head.method != Method::OPTIONS || !head.headers.contains_key(ORIGIN) {
        return None;
    }
    Method::from_bytes(head.headers.get(ACCESS_CONTROL_REQUEST_METHOD)?.as_bytes()).ok()
}

/// Answers a preflight for a route with `auth` and no policy, whose function must not run for a stranger.
///
/// Allowing all is safe: the request that follows needs a key or a token, which no browser adds by itself, and the page
/// can read the answer only if the function says so.
pub(crate) fn allow_preflight(request: &HeaderMap) -> Response<Body> {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = StatusCode::NO_CONTENT;
    response.headers_mut().insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    for (asked, allowed) in [
        (ORIGIN, ACCESS_CONTROL_ALLOW_ORIGIN),
        (ACCESS_CONTROL_REQUEST_METHOD, ACCESS_CONTROL_ALLOW_METHODS),
        (ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_ALLOW_HEADERS),
    ] {
        response.headers_mut().extend(request.get(asked).map(|value| (allowed, value.clone())));
    }
    response
}

impl Cors {
    /// `methods` are the route's, which are allowed unless the policy lists its own.
    ///
    /// `credentials` are the headers that the route's `auth` reads, which are always allowed.
    pub fn new(config: &CorsConfig, methods: &[Method], credentials: &[HeaderName]) -> Self {
        let list = |items: &[String]| headers::list(items.iter().map(String::as_str));
        let mut for_preflights = HeaderMap::new();
        let mut for_answers = HeaderMap::new();
        if config.allow_credentials {
            for_preflights.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
            for_answers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        }
        let methods = if config.allow_methods.is_empty() {
            headers::list(methods.iter().map(Method::as_str))
        } else {
            list(&config.allow_methods)
        };
        for_preflights.insert(ACCESS_CONTROL_ALLOW_METHODS, methods);
        if !config.allow_headers.is_empty() || !credentials.is_empty() {
            let allowed =
                config.allow_headers.iter().map(String::as_str).chain(credentials.iter().map(HeaderName::as_str));
            for_preflights.insert(ACCESS_CONTROL_ALLOW_HEADERS, headers::list(allowed));
        }
        if let Some(age) = config.max_age() {
            for_preflights.insert(ACCESS_CONTROL_MAX_AGE, age.as_secs().into());
        }
        if !config.expose_headers.is_empty() {
            for_answers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, list(&config.expose_headers));
        }
        Self { origins: config.allow_origins.clone(), for_preflights, for_answers }
    }

    /// Answers a preflight.
    pub fn preflight(&self, request: &HeaderMap) -> Result<Response<Body>, Error> {
        let mut response = Response::new(Body::empty());
        *response.status_mut() = StatusCode::NO_CONTENT;
        *response.headers_mut() = self.for_preflights.clone();
        response.headers_mut().insert(ACCESS_CONTROL_ALLOW_ORIGIN, self.allowed(request).ok_or(Error::Origin)?);
        Ok(response)
    }

    /// Adds the policy's headers to an answer. The function has no say in which origin is allowed.
    pub fn decorate(&self, request: &HeaderMap, response: &mut HeaderMap) {
        response.remove(ACCESS_CONTROL_ALLOW_ORIGIN);
        if let Some(origin) = self.allowed(request) {
            response.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
            response.extend(self.for_answers.clone());
        }
    }

    fn allowed(&self, request: &HeaderMap) -> Option<HeaderValue> {
        let origin = request.get(ORIGIN)?;
        self.origins.iter().find(|allowed| *allowed == "*" || origin == *allowed).map(|allowed| headers::text(allowed))
    }
}
