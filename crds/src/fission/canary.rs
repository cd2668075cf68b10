//! The kind CanaryConfig.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::condition::Condition;
use crate::definitions::Definition;
use crate::deployable::{Deployable, has_all, names_where};
use crate::validate::{Validate, Violations, common, is_subdomain};
use crate::{FunctionCall, Kind, ParentField, PreviewScope, duration, is_default};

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

impl CanaryConfigSpec {
    /// The time between steps, if it is set and valid.
    pub fn duration(&self) -> Option<Duration> {
        duration::parse(&self.duration).ok()
    }

    /// The fields that are set and have no effect.
    pub fn ignored_fields(&self) -> Vec<&'static str> {
        names_where([("failureType", !matches!(self.failure_type.as_str(), "" | "status-code"))])
    }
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
    /// The generation that this status is about.
    #[serde(skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    /// Ready, and Reconciling or Stalled while they hold, as kstatus reads them.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
}

impl Deployable for CanaryConfig {
    const PARENT: Option<ParentField> = Some(ParentField { kind: Kind::HTTPTrigger, pointer: "/spec/trigger" });

    fn definition() -> Option<Definition> {
        let percent = json!({"minimum": 0, "maximum": 100});
        let definition = Definition::of::<Self>()
            .rule(
                "has(self.trigger) && has(self.newfunction) && has(self.oldfunction)",
                "trigger, newfunction and oldfunction are required",
            )
            .limit("weightincrement", percent.clone())
            .limit("failurethreshold", percent)
            .text_column("Trigger", ".spec.trigger")
            .text_column("State", ".status.status")
            .ready_columns();
        Some(definition)
    }

    fn is_complete(manifest: &Value) -> bool {
        has_all(manifest, &["/spec/trigger", "/spec/newfunction", "/spec/oldfunction"])
    }

    fn ignored_fields(&self) -> Vec<&'static str> {
        self.spec.ignored_fields()
    }

    fn calls(&self) -> Vec<FunctionCall<'_>> {
        Vec::new()
    }

    fn for_preview(self, _: &PreviewScope) -> Option<Self> {
        None
    }
}

impl Validate for CanaryConfig {
    fn check(&self, found: &mut Violations) {
        common::metadata(&self.metadata, is_subdomain, found);
        if !self.spec.duration.is_empty() {
            common::duration(&self.spec.duration, "/spec/duration", found);
        }
        if self.spec.newfunction == self.spec.oldfunction {
            found.add("/spec/newfunction", "newfunction and oldfunction must name two functions");
        }
        for (field, value) in
            [("weightincrement", self.spec.weightincrement), ("failurethreshold", self.spec.failurethreshold)]
        {
            if !(0..=100).contains(&value) {
                found.add(format!("/spec/{field}"), format!("{field} must be between 0 and 100"));
            }
        }
    }
}
