use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::Condition;
use crate::is_default;

/// Shifts a route's weights from one function to another.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "fission.io", version = "v1", kind = "CanaryConfig", namespaced, status = "CanaryStatus")]
#[kube(derive = "Default", derive = "PartialEq", category = "meitner", doc = "Shifts a route to a new function.")]
#[serde(default, rename_all = "camelCase")]
pub struct CanaryConfigSpec {
    /// The HTTPTrigger whose weights move.
    #[serde(skip_serializing_if = "is_default")]
    pub trigger: String,
    /// The function that gains weight.
    #[serde(skip_serializing_if = "is_default")]
    pub newfunction: String,
    /// The function that loses it.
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

/// How far the canary has come.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CanaryStatus {
    /// `pending`, `succeeded`, `failed` or `aborted`.
    #[serde(skip_serializing_if = "is_default")]
    pub status: String,
    /// The two functions' weights. On a route from Git they take the place of the trigger's own.
    #[serde(skip_serializing_if = "is_default")]
    pub weights: BTreeMap<String, i32>,
    /// A digest of what is on trial. When that changes, the canary begins again.
    #[serde(skip_serializing_if = "is_default")]
    pub trial: String,
    #[serde(skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
}
