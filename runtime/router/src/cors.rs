//! Cross-origin requests, for routes that have a `corsConfig`.

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_METHOD,
    ORIGIN,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use meitner_crds::{CorsConfig, duration};

use crate::body::Body;
use crate::error::Error;
use crate::headers;

pub(crate) struct Cors {
    origins: Vec<String>,
    for_preflights: HeaderMap,
    for_answers: HeaderMap,
}

/// The method that a preflight asks about, if this is one.
pub(crate) fn asked_method(head: &Parts) -> Option<Method> {
    let is_preflight = head.method == Method::OPTIONS && head.headers.contains_key(ORIGIN);
    is_preflight.then(|| Method::from_bytes(head.headers.get(ACCESS_CONTROL_REQUEST_METHOD)?.as_bytes()).ok())?
}

impl Cors {
    pub fn new(config: &CorsConfig, methods: &[Method]) -> Self {
        let list = |items: &[String]| (!items.is_empty()).then(|| headers::list(items.iter().map(String::as_str)));
        let methods = list(&config.allow_methods).unwrap_or_else(|| headers::list(methods.iter().map(Method::as_str)));
        let credentials =
            (ACCESS_CONTROL_ALLOW_CREDENTIALS, config.allow_credentials.then_some(HeaderValue::from_static("true")));
        let for_preflights = [
            credentials.clone(),
            (ACCESS_CONTROL_ALLOW_METHODS, Some(methods)),
            (ACCESS_CONTROL_ALLOW_HEADERS, list(&config.allow_headers)),
            (ACCESS_CONTROL_MAX_AGE, duration::parse(&config.max_age).ok().map(|age| age.as_secs().into())),
        ];
        let for_answers = [credentials, (ACCESS_CONTROL_EXPOSE_HEADERS, list(&config.expose_headers))];
        Self {
            origins: config.allow_origins.clone(),
            for_preflights: for_preflights.into_iter().filter_map(|(name, value)| Some((name, value?))).collect(),
            for_answers: for_answers.into_iter().filter_map(|(name, value)| Some((name, value?))).collect(),
        }
    }

    pub fn preflight(&self, request: &HeaderMap) -> Result<Response<Body>, Error> {
        let mut response = Response::new(Body::empty());
        *response.status_mut() = StatusCode::NO_CONTENT;
        *response.headers_mut() = self.for_preflights.clone();
        response.headers_mut().insert(ACCESS_CONTROL_ALLOW_ORIGIN, self.allowed(request).ok_or(Error::Origin)?);
        Ok(response)
    }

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
