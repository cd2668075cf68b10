//! The kind MessageQueueTrigger.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::trigger;
use crate::definitions::Definition;
use crate::deployable::{Deployable, has_all, names_where};
use crate::validate::{Validate, Violations, common, is_subdomain, pod};
use crate::{
    FunctionCall, FunctionReference, ParentField, PreviewScope, Raw, RunStatus, WorkflowStart, is_default, names, queue,
};

/// Calls a function for each message of a queue.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "fission.io", version = "v1", kind = "MessageQueueTrigger", namespaced, status = "RunStatus")]
#[kube(derive = "Default", derive = "PartialEq", category = "meitner", doc = "Calls a function for each message.")]
#[serde(default, rename_all = "camelCase")]
pub struct MessageQueueTriggerSpec {
    /// The function to call, in the trigger's own namespace.
    pub functionref: FunctionReference,
    /// `statestore` for a topic of Meitner's own store, or `aws-sqs-queue`, `kafka`, `nats-jetstream`, `rabbitmq` or `redis`.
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

impl MessageQueueTriggerSpec {
    /// Whether it reads a topic of the store, which routers deliver, and not a broker's.
    pub fn reads_store(&self) -> bool {
        self.message_queue_type == queue::STORE
    }

    /// The fields that are set and have no effect.
    pub fn ignored_fields(&self) -> Vec<&'static str> {
        let mut fields = names_where([
            ("pollingInterval", self.polling_interval.is_some()),
            ("cooldownPeriod", self.cooldown_period.is_some()),
            ("minReplicaCount", self.min_replica_count.is_some()),
            ("maxReplicaCount", self.max_replica_count.is_some()),
            ("podspec", !self.podspec.is_empty()),
            ("metadata", self.reads_store() && !self.metadata.is_empty()),
            ("secret", self.reads_store() && !self.secret.is_empty()),
            ("respTopic", self.functionref.workflow().is_some() && self.reads_store() && !self.resp_topic.is_empty()),
        ]);
        fields.extend(self.functionref.ignored_fields());
        fields
    }
}

impl Deployable for MessageQueueTrigger {
    const PARENT: Option<ParentField> = Some(trigger::CALLED_FUNCTION);

    fn definition() -> Option<Definition> {
        let definition = trigger::definition::<Self>()
            .rule("has(self.topic) && self.topic != ''", "topic is required")
            .text_column("Type", ".spec.messageQueueType")
            .text_column("Topic", ".spec.topic")
            .text_column("Function", trigger::FUNCTION_NAME);
        Some(trigger::with_run_columns(definition))
    }

    fn is_complete(manifest: &Value) -> bool {
        has_all(manifest, &["/spec/functionref", "/spec/topic"])
    }

    fn ignored_fields(&self) -> Vec<&'static str> {
        self.spec.ignored_fields()
    }

    fn calls(&self) -> Vec<FunctionCall<'_>> {
        self.spec.functionref.calls()
    }

    fn starts(&self) -> Vec<WorkflowStart<'_>> {
        self.spec.functionref.starts()
    }

    fn for_preview(self, _: &PreviewScope) -> Option<Self> {
        // A preview has topics of its own in the store, but a broker's are production's.
        if self.spec.reads_store() { Some(self) } else { None }
    }
}

impl Validate for MessageQueueTrigger {
    fn check(&self, found: &mut Violations) {
        common::metadata(&self.metadata, is_subdomain, found);
        self.spec.functionref.check_single(found);
        pod::pod_spec(&self.spec.podspec.0, "/spec/podspec", found);
        if self.spec.topic.is_empty() {
            found.add("/spec/topic", "the trigger names no topic");
        }
        let spec = &self.spec;
        for (field, topic) in
            [("topic", &spec.topic), ("respTopic", &spec.resp_topic), ("errorTopic", &spec.error_topic)]
        {
            if spec.reads_store() && !topic.is_empty() {
                common::topic(topic, &format!("/spec/{field}"), found);
            }
        }
        for (field, topic) in [("respTopic", &self.spec.resp_topic), ("errorTopic", &self.spec.error_topic)] {
            if !topic.is_empty() && *topic == self.spec.topic {
                found.add(format!("/spec/{field}"), "the trigger would read what it writes, for ever");
            }
        }
        if self.spec.secret == names::INTERNAL_AUTH_SECRET {
            found.add("/spec/secret", common::PLATFORM_KEY);
        }
    }
}
