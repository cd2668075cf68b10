//! Calls a gate's function through the routers, and tells the function's failure from the platform's.

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, Response};
use futures::future::BoxFuture;
use meitner_cluster::{CallError, SignedClient};
use meitner_plan::gates::GateOutcome;
use meitner_wire::auth::{Keyring, Service};
use meitner_wire::rollout::release_path;
use serde_json::Value;

/// Marks an answer as the router's own. The router takes it out of every answer of a function.
const COMPONENT_HEADER: &str = "x-fission-component";

/// Makes the calls of gates.
pub trait GateCaller: Send + Sync {
    /// Calls a function of one Release, at most once. `namespace` is the one that the function runs in.
    fn call<'a>(&'a self, namespace: &'a str, release: &'a str, function: &'a str) -> BoxFuture<'a, GateOutcome>;
}

/// Calls gates at the routers' internal port.
pub struct RouterCaller {
    client: SignedClient,
    origin: String,
}

impl RouterCaller {
    /// `origin` is the scheme, the host and the port.
    pub fn new(keyring: Keyring, origin: String) -> Self {
        Self { client: SignedClient::new(keyring, Service::RouterInternal), origin }
    }
}

impl GateCaller for RouterCaller {
    fn call<'a>(&'a self, namespace: &'a str, release: &'a str, function: &'a str) -> BoxFuture<'a, GateOutcome> {
        Box::pin(async move {
            let url = format!("{}{}", self.origin, release_path(namespace, release, function));
            match self.client.call(Method::POST, &url, HeaderMap::new(), Bytes::new()).await {
                Ok(answer) => outcome_of(&answer),
                Err(error @ CallError::Unsent(_)) => GateOutcome::NotRun(error.to_string()),
                Err(CallError::Broken(cause)) => GateOutcome::Unknown(cause),
            }
        })
    }
}

fn outcome_of(answer: &Response<Bytes>) -> GateOutcome {
    let status = answer.status().as_u16();
    let Some(component) = answer.headers().get(COMPONENT_HEADER) else {
        return GateOutcome::Answered { status, body: String::from_utf8_lossy(answer.body()).into_owned() };
    };
    let error: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
    let message = error["message"].as_str().unwrap_or_default().to_owned();
    match (component.to_str().unwrap_or_default(), status) {
        // Its code does not load.
        ("executor", 502) => GateOutcome::Failed(message),
        ("router" | "executor", _) => GateOutcome::NotRun(format!("the router answered {status}: {message}")),
        _ if error["reason"] == "instance_lost" => GateOutcome::Unknown(message),
        _ => GateOutcome::Failed(message),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_the_function_is_responsible_for_fails_a_gate() {
        for (status, component, reason, expected) in [
            (503, None, "capacity_exceeded", "Answered"),
            (404, Some("router"), "not_found", "NotRun"),
            (503, Some("executor"), "executor_unavailable", "NotRun"),
            (502, Some("executor"), "specialization_failed", "Failed"),
            (502, Some("function"), "function_error", "Failed"),
            (502, Some("function"), "instance_lost", "Unknown"),
            (504, Some("timeout"), "function_timeout", "Failed"),
        ] {
            let mut answer = Response::builder().status(status);
            if let Some(component) = component {
                answer = answer.header(COMPONENT_HEADER, component);
            }
            let outcome = outcome_of(&answer.body(Bytes::from(json!({"reason": reason}).to_string())).unwrap());
            assert!(format!("{outcome:?}").starts_with(expected), "{reason}: {outcome:?}");
        }
    }
}
