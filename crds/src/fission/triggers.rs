use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::Condition;
use crate::{Raw, is_default};

/// What a trigger calls, in its own namespace.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FunctionReference {
    /// Which of the two fields counts. Only HTTP triggers take weights.
    #[serde(rename = "type")]
    pub kind: ReferenceKind,
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    /// Each function's share of the requests, relative to the sum.
    #[serde(skip_serializing_if = "is_default")]
    pub functionweights: BTreeMap<String, i32>,
    /// Fission's function aliases: accepted, not acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub alias: String,
    /// Fission's function versions: accepted, not acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub version: String,
}

impl FunctionReference {
    /// Every function that it names.
    pub fn names(&self) -> Vec<&str> {
        match self.kind {
            ReferenceKind::Name => vec![&self.name],
            ReferenceKind::Weights => self.functionweights.keys().map(String::as_str).collect(),
        }
    }
}

string_enum! {
    ReferenceKind {
        Name = "name",
        Weights = "function-weights",
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TriggerStatus {
    #[serde(skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
}

/// Calls a function on a schedule.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "fission.io", version = "v1", kind = "TimeTrigger", namespaced, status = "TriggerStatus")]
#[kube(derive = "Default", derive = "PartialEq", category = "meitner", doc = "Calls a function on a schedule.")]
#[serde(default, rename_all = "camelCase")]
pub struct TimeTriggerSpec {
    /// Five cron fields, six with seconds first, or a descriptor such as `@every 30m`.
    #[serde(skip_serializing_if = "is_default")]
    pub cron: String,
    pub functionref: FunctionReference,
    /// Default: POST.
    #[serde(skip_serializing_if = "is_default")]
    pub method: String,
    /// The path that the function sees. Default: `/`.
    #[serde(skip_serializing_if = "is_default")]
    pub subpath: String,
}

/// Calls a function for each message of a queue.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "fission.io", version = "v1", kind = "MessageQueueTrigger", namespaced, status = "TriggerStatus")]
#[kube(derive = "Default", derive = "PartialEq", category = "meitner", doc = "Calls a function for each message.")]
#[serde(default, rename_all = "camelCase")]
pub struct MessageQueueTriggerSpec {
    pub functionref: FunctionReference,
    #[serde(skip_serializing_if = "is_default")]
    pub message_queue_type: String,
    /// `fission` or `keda`.
    #[serde(skip_serializing_if = "is_default")]
    pub mqtkind: String,
    #[serde(skip_serializing_if = "is_default")]
    pub topic: String,
    /// Receives the function's answers.
    #[serde(skip_serializing_if = "is_default")]
    pub resp_topic: String,
    /// Receives what failed.
    #[serde(skip_serializing_if = "is_default")]
    pub error_topic: String,
    #[serde(skip_serializing_if = "is_default")]
    pub max_retries: i32,
    #[serde(skip_serializing_if = "is_default")]
    pub content_type: String,
    #[serde(skip_serializing_if = "is_default")]
    pub polling_interval: Option<i32>,
    #[serde(skip_serializing_if = "is_default")]
    pub cooldown_period: Option<i32>,
    #[serde(skip_serializing_if = "is_default")]
    pub min_replica_count: Option<i32>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_replica_count: Option<i32>,
    /// The broker's address and settings.
    #[serde(skip_serializing_if = "is_default")]
    pub metadata: BTreeMap<String, String>,
    /// The Secret with the broker's credentials.
    #[serde(skip_serializing_if = "is_default")]
    pub secret: String,
    #[serde(skip_serializing_if = "is_default")]
    pub podspec: Raw,
}

/// Calls a function when Kubernetes objects change.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "fission.io", version = "v1", kind = "KubernetesWatchTrigger", namespaced, status = "TriggerStatus")]
#[kube(derive = "Default", derive = "PartialEq", category = "meitner", doc = "Calls a function when objects change.")]
#[serde(default, rename_all = "camelCase")]
pub struct KubernetesWatchTriggerSpec {
    /// The trigger's own namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    /// `pod`, `service`, `replicationcontroller` or `job`.
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub kind: String,
    #[serde(skip_serializing_if = "is_default")]
    pub labelselector: BTreeMap<String, String>,
    pub functionref: FunctionReference,
}

/// Shifts a route's weights from one function to another.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "fission.io", version = "v1", kind = "CanaryConfig", namespaced, status = "CanaryStatus")]
#[kube(derive = "Default", derive = "PartialEq", category = "meitner", doc = "Shifts a route to a new function.")]
#[serde(default, rename_all = "camelCase")]
pub struct CanaryConfigSpec {
    /// The HTTPTrigger whose weights move.
    #[serde(skip_serializing_if = "is_default")]
    pub trigger: String,
    #[serde(skip_serializing_if = "is_default")]
    pub newfunction: String,
    #[serde(skip_serializing_if = "is_default")]
    pub oldfunction: String,
    /// The weight that each step moves.
    #[serde(skip_serializing_if = "is_default")]
    pub weightincrement: i32,
    /// The time between steps, such as `2m`.
    #[serde(skip_serializing_if = "is_default")]
    pub duration: String,
    /// The percentage of errors above which the old function takes all requests again.
    #[serde(skip_serializing_if = "is_default")]
    pub failurethreshold: i32,
    /// Always `status-code`.
    #[serde(skip_serializing_if = "is_default")]
    pub failure_type: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CanaryStatus {
    /// `pending`, `succeeded`, `failed` or `aborted`.
    #[serde(skip_serializing_if = "is_default")]
    pub status: String,
    #[serde(skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
}
