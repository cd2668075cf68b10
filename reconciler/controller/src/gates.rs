//! Calls a gate's function through the routers, and tells the function's failure from the platform's.

use std::time::Duration;

use axum::body::Bytes;
use axum::http::{HeaderMap, HeaderValue, Method};
use futures::future::BoxFuture;
use meitner_cluster::{CallError, Replicas, SignedClient};
use meitner_plan::gates::GateOutcome;
use meitner_wire::auth::{Keyring, Service};
use meitner_wire::receipt::{self, Answer, Receipt};
use meitner_wire::rollout::release_path;
use serde_json::Value;
use tokio::time::sleep;

const ASK_INTERVAL: Duration = Duration::from_secs(1);
/// How often in a row no router must have a receipt before it counts as lost. One may be slow to answer.
const MAX_MISSES: u32 = 3;

/// One call of a gate.
#[derive(Clone)]
pub struct Gate {
    /// The namespace that the function runs in.
    pub namespace: String,
    /// The name of its Release.
    pub release: String,
    /// The name of the function.
    pub function: String,
    /// Tells this call from any other. Each leader works out the same one from the Release's status.
    pub id: String,
}

/// Makes the calls of gates.
pub trait GateCaller: Send + Sync {
    /// Calls a gate's function, at most once.
    fn call<'a>(&'a self, gate: &'a Gate) -> BoxFuture<'a, GateOutcome>;

    /// Waits for the end of a call whose answer did not arrive. `None` if nothing knows of that call.
    fn find_outcome<'a>(&'a self, gate: &'a Gate) -> BoxFuture<'a, Option<GateOutcome>>;
}

/// Calls gates at the routers' internal port.
pub struct RouterCaller {
    client: SignedClient,
    origin: String,
    routers: Option<Replicas>,
}

impl RouterCaller {
    /// `origin` is the scheme, the host and the port. `routers` are those that may outlive this process.
    pub fn new(keyring: Keyring, origin: String, routers: Option<Replicas>) -> Self {
        Self { client: SignedClient::new(keyring, Service::RouterInternal), origin, routers }
    }
}

impl GateCaller for RouterCaller {
    fn call<'a>(&'a self, gate: &'a Gate) -> BoxFuture<'a, GateOutcome> {
        Box::pin(async move {
            let url = format!("{}{}", self.origin, release_path(&gate.namespace, &gate.release, &gate.function));
            let mut headers = HeaderMap::new();
            headers.insert(receipt::HEADER, HeaderValue::try_from(&gate.id).expect("a digest is ASCII"));
            let response = match self.client.call(Method::POST, &url, headers, Bytes::new()).await {
                Ok(response) => response,
                Err(error @ CallError::Unsent(_)) => return GateOutcome::NotRun(error.to_string()),
                Err(CallError::Broken(cause)) => {
                    return self.find_outcome(gate).await.unwrap_or(GateOutcome::Unknown(cause));
                }
            };
            outcome_of(Answer::new(&response, response.body()))
        })
    }

    fn find_outcome<'a>(&'a self, gate: &'a Gate) -> BoxFuture<'a, Option<GateOutcome>> {
        Box::pin(async move {
            let routers = self.routers.as_ref()?;
            let path = format!("{}{}", receipt::PATH, gate.id);
            let mut misses = 0;
            while misses < MAX_MISSES {
                match routers.ask::<Option<Receipt>>(&path).await.into_values().flatten().next() {
                    Some(Receipt::Answered(answer)) => return Some(outcome_of(answer)),
                    Some(Receipt::Running) => misses = 0,
                    None => misses += 1,
                }
                sleep(ASK_INTERVAL).await;
            }
            None
        })
    }
}

fn outcome_of(Answer { status, component, body }: Answer) -> GateOutcome {
    let Some(component) = component else { return GateOutcome::Answered { status, body } };
    let error: Value = serde_json::from_str(&body).unwrap_or_default();
    let message = error["message"].as_str().unwrap_or_default().to_owned();
    match (component.as_str(), status) {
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
            let body = json!({"reason": reason}).to_string();
            let outcome = outcome_of(Answer { status, component: component.map(str::to_owned), body });
            assert!(format!("{outcome:?}").starts_with(expected), "{reason}: {outcome:?}");
        }
    }
}
