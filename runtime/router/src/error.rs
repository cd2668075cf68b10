//! Every way in which the router itself fails a request, and the status that each one gets.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, Method, Response, StatusCode};
use meitner_store_protocol::Code;
use meitner_wire::link::Refusal;
use serde_json::json;

use crate::body::Body;
use crate::headers;
use crate::liveness::is_silence;

/// Why a request gets the router's answer, and not a function's.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("no route matches")]
    NoRoute,
    #[error("there is no function {0:?} that this one may call")]
    NoFunction(String),
    #[error("there is no workflow {0:?} that this caller may start")]
    NoWorkflow(String),
    #[error(
        "MEITNER_URL has no such path; a call is /call/<function>, and there are /state, /topics, /workflows and /runs"
    )]
    NoEndpoint,
    #[error("the route does not take this method")]
    Method(Vec<Method>),
    #[error("this path is reserved for loading functions")]
    Reserved,
    #[error("{0}")]
    BadRequest(&'static str),
    #[error("{0}")]
    Unauthorized(&'static str),
    #[error("this preview needs its token, in X-Meitner-Token or as a password")]
    PreviewToken,
    /// Holds why the route's `auth` cannot be checked.
    #[error("the route is closed: {0}")]
    Closed(String),
    #[error("this is another spelling of a path that needs authentication")]
    Lookalike,
    /// Holds the time until the caller's next request would pass.
    #[error("the route's rate limit is used up")]
    RateLimited(Duration),
    #[error("this origin is not allowed")]
    Origin,
    #[error("the body is over {0} bytes")]
    TooLarge(usize),
    #[error("the request's head is over 64 KiB, or has over 1,000 header lines")]
    HeadTooLarge,
    #[error("the request's path and query are over 64 KiB")]
    TargetTooLong,
    #[error("the router has no room for another connection")]
    TooManyConnections,
    #[error("the body did not arrive in time")]
    SlowClient,
    #[error("too many requests are waiting")]
    QueueFull,
    #[error("no instance came free in {} s", .0.as_secs())]
    NoSlot(Duration),
    #[error("{1}")]
    Refused(Refusal, String),
    /// The routes changed while the request waited. It is matched again, so no client sees this.
    #[error("the function was replaced")]
    Rerouted,
    #[error("the function gave no answer: cannot connect: {0}")]
    Unreachable(#[source] std::io::Error),
    #[error("the function gave no answer: {0}")]
    Connection(#[source] hyper::Error),
    /// Holds the cause, in the executor's words.
    #[error("the function gave no answer: {0}")]
    InstanceEnded(String),
    #[error("the function gave no answer: its pod can no longer be reached")]
    InstanceLost,
    #[error("the function gave no answer: it switched protocols unasked")]
    UnaskedUpgrade,
    #[error("the function gave no answer: Fission's router: {0}")]
    Fallback(#[source] hyper_util::client::legacy::Error),
    #[error("the router cannot sign a token: {0}")]
    Signing(#[source] jsonwebtoken::errors::Error),
    #[error("the function did not answer in {} s", .0.as_secs())]
    Timeout(Duration),
    #[error("this installation has no durable store; the chart's statestore values set one up")]
    NoStore,
    #[error("{0}")]
    Store(meitner_store_protocol::Refusal),
    #[error("{}", .0.cause)]
    Plain(Box<PlainError>),
}

/// An error that is answered in plain text, as Fission's clients expect of async calls and of its admin API.
#[derive(Debug)]
pub(crate) struct PlainError {
    status: StatusCode,
    /// The answer's body, if Fission has one for this case.
    text: Option<&'static str>,
    cause: Error,
}

/// How an error is shown to programs.
pub(crate) struct ErrorKind {
    pub status: StatusCode,
    /// The component at fault. `router` and `executor` tell a signed caller that the function did not run.
    pub component: &'static str,
    pub reason: &'static str,
}

impl Error {
    /// The same error in plain text.
    pub fn in_plain_text(self) -> Self {
        Self::Plain(Box::new(PlainError { status: self.kind().status, text: None, cause: self }))
    }

    /// The same error with the status and the text that Fission gives it. The log still has its own words.
    pub fn with_fissions_text(self, status: StatusCode, text: &'static str) -> Self {
        Self::Plain(Box::new(PlainError { status, text: Some(text), cause: self }))
    }

    pub fn kind(&self) -> ErrorKind {
        use StatusCode as Status;
        let (status, component, reason) = match self {
            Self::NoRoute | Self::NoFunction(_) | Self::NoWorkflow(_) | Self::NoEndpoint | Self::Reserved => {
                (Status::NOT_FOUND, "router", "not_found")
            }
            Self::Method(_) => (Status::METHOD_NOT_ALLOWED, "router", "method_not_allowed"),
            Self::BadRequest(_) => (Status::BAD_REQUEST, "router", "bad_request"),
            Self::Unauthorized(_) | Self::PreviewToken => (Status::UNAUTHORIZED, "router", "unauthorized"),
            Self::Closed(_) => (Status::SERVICE_UNAVAILABLE, "router", "route_closed"),
            Self::Lookalike => (Status::FORBIDDEN, "router", "ambiguous_path"),
            Self::RateLimited(_) => (Status::TOO_MANY_REQUESTS, "router", "rate_limited"),
            Self::Origin => (Status::FORBIDDEN, "router", "origin_not_allowed"),
            Self::TooLarge(_) => (Status::PAYLOAD_TOO_LARGE, "router", "body_too_large"),
            Self::HeadTooLarge => (Status::REQUEST_HEADER_FIELDS_TOO_LARGE, "router", "head_too_large"),
            Self::TargetTooLong => (Status::URI_TOO_LONG, "router", "head_too_large"),
            Self::TooManyConnections => (Status::SERVICE_UNAVAILABLE, "router", "capacity_exceeded"),
            Self::SlowClient => (Status::REQUEST_TIMEOUT, "router", "request_timeout"),
            Self::QueueFull => (Status::TOO_MANY_REQUESTS, "router", "capacity_exceeded"),
            Self::NoSlot(_) | Self::Rerouted => (Status::SERVICE_UNAVAILABLE, "executor", "capacity_exceeded"),
            Self::Refused(Refusal::Broken, _) => (Status::BAD_GATEWAY, "executor", "specialization_failed"),
            Self::Refused(Refusal::Unavailable, _) => (Status::SERVICE_UNAVAILABLE, "executor", "executor_unavailable"),
            Self::Refused(Refusal::TimedOut, _) => (Status::GATEWAY_TIMEOUT, "executor", "specialization_failed"),
            Self::Signing(_) => (Status::INTERNAL_SERVER_ERROR, "router", "internal_error"),
            Self::Unreachable(_)
            | Self::Connection(_)
            | Self::InstanceEnded(_)
            | Self::UnaskedUpgrade
            | Self::Fallback(_) => (Status::BAD_GATEWAY, "function", "function_error"),
            Self::InstanceLost => (Status::BAD_GATEWAY, "function", "instance_lost"),
            Self::Timeout(_) => (Status::GATEWAY_TIMEOUT, "timeout", "function_timeout"),
            Self::NoStore => (Status::NOT_IMPLEMENTED, "router", "no_store"),
            Self::Store(refusal) => (refusal.code.status(), "router", store_reason(refusal.code)),
            Self::Plain(plain) => (plain.status, "router", plain.cause.kind().reason),
        };
        ErrorKind { status, component, reason }
    }

    /// Whether it counts against the function, and so against its Release or its canary.
    ///
    /// The platform's trouble and a client's mistake do not, or either could roll a good commit back.
    pub fn is_the_functions_fault(&self) -> bool {
        if let Self::Unreachable(error) = self {
            return !is_silence(error.kind());
        }
        matches!(
            self,
            Self::Connection(_)
                | Self::InstanceEnded(_)
                | Self::UnaskedUpgrade
                | Self::Timeout(_)
                | Self::Refused(Refusal::Broken, _)
        )
    }

    /// The cause, for people. A runtime's own words can quote code or secrets, so they need `detailed`.
    pub fn message(&self, detailed: bool) -> String {
        match self {
            Self::Refused(Refusal::Broken | Refusal::TimedOut, _) if !detailed => {
                "the function did not start; its status says why".to_owned()
            }
            Self::Closed(_) if !detailed => "the route is closed; its status or the router's log says why".to_owned(),
            Self::Store(refusal) if !detailed => match refusal.code {
                Code::Quota | Code::QuotaKeys => "the quota for background work is used up".to_owned(),
                Code::DiskFull => "the durable store has no room for new work".to_owned(),
                Code::Unavailable => "the durable store is not available".to_owned(),
                Code::BadRequest => "the durable store refused the work; the router's log says why".to_owned(),
                _ => refusal.message.clone(),
            },
            Self::Plain(plain) => plain.text.map_or_else(|| plain.cause.message(detailed), str::to_owned),
            other => other.to_string(),
        }
    }

    pub fn response(&self, request_id: &HeaderValue, detailed: bool) -> Response<Body> {
        let ErrorKind { status, component, reason } = self.kind();
        let message = self.message(detailed);
        let id = request_id.to_str().unwrap_or_default();
        let mut response = match self {
            Self::Plain(_) => response_of(status, "text/plain; charset=utf-8", format!("{message}\n")),
            _ => json_response(
                status,
                &json!({"component": component, "reason": reason, "message": message, "requestId": id}),
            ),
        };
        let headers = response.headers_mut();
        headers.insert(headers::COMPONENT, HeaderValue::from_static(component));
        match (self, status) {
            (Self::Method(allowed), _) => headers.insert(ALLOW, headers::list(allowed.iter().map(Method::as_str))),
            (Self::PreviewToken, _) => {
                headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static(r#"Basic realm="preview""#))
            }
            (Self::Unauthorized(_), _) => headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
            (Self::RateLimited(wait), _) => {
                headers.insert(RETRY_AFTER, (wait.as_secs() + u64::from(wait.subsec_nanos() > 0)).into())
            }
            (_, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) => {
                headers.insert(RETRY_AFTER, 1.into())
            }
            _ => None,
        };
        response
    }
}

fn store_reason(code: Code) -> &'static str {
    match code {
        Code::BadRequest => "bad_request",
        Code::NotFound => "not_found",
        Code::VersionConflict => "version_conflict",
        Code::WrongState => "wrong_state",
        Code::TooLarge => "body_too_large",
        Code::Quota | Code::QuotaKeys => "quota_exceeded",
        Code::DiskFull => "store_full",
        Code::Unavailable => "store_unavailable",
    }
}

pub(crate) fn json_response(status: StatusCode, value: &serde_json::Value) -> Response<Body> {
    response_of(status, "application/json", format!("{value}\n"))
}

pub(crate) fn response_of(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(Body::whole(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
