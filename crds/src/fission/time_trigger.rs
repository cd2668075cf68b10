//! The kind TimeTrigger.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::trigger;
use crate::definitions::Definition;
use crate::deployable::{Deployable, has_all, names_where};
use crate::schedule::Schedule;
use crate::validate::{Validate, Violations, common, is_subdomain};
use crate::{FunctionCall, FunctionReference, ParentField, PreviewScope, RunStatus, WorkflowStart, is_default};

/// Calls a function on a schedule.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "fission.io", version = "v1", kind = "TimeTrigger", namespaced, status = "RunStatus")]
#[kube(derive = "Default", derive = "PartialEq", category = "meitner", doc = "Calls a function on a schedule.")]
#[serde(default, rename_all = "camelCase")]
pub struct TimeTriggerSpec {
    /// Five cron fields, six with seconds first, or a descriptor such as `@every 30m`.
    #[serde(skip_serializing_if = "is_default")]
    pub cron: String,
    /// The function to call, in the trigger's own namespace.
    pub functionref: FunctionReference,
    /// Default: POST.
    #[serde(skip_serializing_if = "is_default")]
    pub method: String,
    /// The path that the function sees. Default: `/`.
    #[serde(skip_serializing_if = "is_default")]
    pub subpath: String,
    /// With `async`, each tick is a background call, with the retries of the function's `invocation`.
    #[serde(skip_serializing_if = "is_default")]
    pub invocation_mode: String,
}

impl TimeTriggerSpec {
    /// Whether each tick becomes a background call.
    pub fn is_async(&self) -> bool {
        self.invocation_mode == "async"
    }

    /// The fields that are set and have no effect.
    pub fn ignored_fields(&self) -> Vec<&'static str> {
        let starts_run = self.functionref.workflow().is_some();
        let mut fields = names_where([
            ("method", starts_run && !self.method.is_empty() && !self.method.eq_ignore_ascii_case("POST")),
            ("subpath", starts_run && !matches!(self.subpath.as_str(), "" | "/")),
        ]);
        fields.extend(self.functionref.ignored_fields());
        fields
    }
}

impl Deployable for TimeTrigger {
    const PARENT: Option<ParentField> = Some(trigger::CALLED_FUNCTION);

    fn definition() -> Option<Definition> {
        let schedule = r"^\s*((CRON_)?TZ=\S*\s+)?(@[a-z]+.*|\S+(\s+\S+){4,5})\s*$";
        let definition = trigger::definition::<Self>()
            .rule("has(self.cron)", "cron is required")
            .limit("cron", json!({"pattern": schedule}))
            .text_column("Schedule", ".spec.cron")
            .text_column("Function", trigger::FUNCTION_NAME)
            .text_column("Next", ".status.nextRun");
        Some(trigger::with_run_columns(definition))
    }

    fn is_complete(manifest: &Value) -> bool {
        has_all(manifest, &["/spec/functionref", "/spec/cron"])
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
        None
    }
}

impl Validate for TimeTrigger {
    fn check(&self, found: &mut Violations) {
        common::metadata(&self.metadata, is_subdomain, found);
        self.spec.functionref.check_single(found);
        if self.spec.cron.is_empty() {
            found.add("/spec/cron", "the TimeTrigger has no schedule");
        } else if let Err(error) = self.spec.cron.parse::<Schedule>() {
            found.add("/spec/cron", error.to_string());
        }
        if !matches!(self.spec.invocation_mode.as_str(), "" | "sync" | "async") {
            found.add("/spec/invocationMode", "the mode must be sync or async");
        }
        let TimeTriggerSpec { method, subpath, .. } = &self.spec;
        if !method.is_empty() && !common::METHODS.contains(&method.to_uppercase().as_str()) {
            found.add("/spec/method", format!("{method} is not an HTTP method"));
        }
        if format!("/{subpath}").parse::<http::uri::PathAndQuery>().is_err() {
            found.add("/spec/subpath", format!("{subpath:?} is not a path")).hint("percent-encode spaces and the like");
        }
    }
}
