use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::{Condition, Time};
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
    #[serde(skip_serializing_if = "is_default", deserialize_with = "crate::or_default")]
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

/// What a trigger has done. It is written at most every few seconds.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RunStatus {
    #[serde(skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// When the function was last called.
    #[serde(skip_serializing_if = "is_default")]
    pub last_run: Option<Time>,
    /// A timer's next tick.
    #[serde(skip_serializing_if = "is_default")]
    pub next_run: Option<Time>,
    /// The latest failure, which later successes leave here.
    #[serde(skip_serializing_if = "is_default")]
    pub last_error: String,
    /// When that failure happened.
    #[serde(skip_serializing_if = "is_default")]
    pub last_error_time: Option<Time>,
}

/// Calls a function on a schedule.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "fission.io", version = "v1", kind = "TimeTrigger", namespaced, status = "RunStatus")]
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
#[kube(group = "fission.io", version = "v1", kind = "MessageQueueTrigger", namespaced, status = "RunStatus")]
#[kube(derive = "Default", derive = "PartialEq", category = "meitner", doc = "Calls a function for each message.")]
#[serde(default, rename_all = "camelCase")]
pub struct MessageQueueTriggerSpec {
    pub functionref: FunctionReference,
    /// `kafka`, `nats-jetstream`, `rabbitmq` or `redis`.
    #[serde(skip_serializing_if = "is_default")]
    pub message_queue_type: String,
    /// `fission` or `keda`.
    #[serde(skip_serializing_if = "is_default")]
    pub mqtkind: String,
    /// The topic, subject, queue or list to read.
    #[serde(skip_serializing_if = "is_default")]
    pub topic: String,
    /// Receives the function's answers.
    #[serde(skip_serializing_if = "is_default")]
    pub resp_topic: String,
    /// Receives what failed.
    #[serde(skip_serializing_if = "is_default")]
    pub error_topic: String,
    /// How often a failed call is repeated before the message goes to `errorTopic`.
    #[serde(skip_serializing_if = "is_default")]
    pub max_retries: i32,
    /// The Content-Type of each call.
    #[serde(skip_serializing_if = "is_default")]
    pub content_type: String,
    /// For KEDA's connectors: accepted, not acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub polling_interval: Option<i32>,
    /// For KEDA's connectors: accepted, not acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub cooldown_period: Option<i32>,
    /// For KEDA's connectors: accepted, not acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub min_replica_count: Option<i32>,
    /// For KEDA's connectors: accepted, not acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub max_replica_count: Option<i32>,
    /// The broker's address and settings.
    #[serde(skip_serializing_if = "is_default")]
    pub metadata: BTreeMap<String, String>,
    /// The Secret with the broker's credentials.
    #[serde(skip_serializing_if = "is_default")]
    pub secret: String,
    /// For KEDA's connectors: accepted, not acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub podspec: Raw,
}

/// Calls a function when Kubernetes objects change.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "fission.io", version = "v1", kind = "KubernetesWatchTrigger", namespaced, status = "RunStatus")]
#[kube(derive = "Default", derive = "PartialEq", category = "meitner", doc = "Calls a function when objects change.")]
#[serde(default, rename_all = "camelCase")]
pub struct KubernetesWatchTriggerSpec {
    /// The trigger's own namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    /// `pod`, `service`, `replicationcontroller` or `job`.
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub kind: String,
    /// Only objects with all of these labels.
    #[serde(skip_serializing_if = "is_default")]
    pub labelselector: BTreeMap<String, String>,
    pub functionref: FunctionReference,
}
