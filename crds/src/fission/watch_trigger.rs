//! The kind KubernetesWatchTrigger.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::trigger;
use crate::definitions::Definition;
use crate::deployable::{Deployable, has_all};
use crate::validate::{Validate, Violations, common, is_subdomain};
use crate::{FunctionCall, FunctionReference, ParentField, PreviewScope, RunStatus, WorkflowStart, is_default};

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
    /// The function to call, in the trigger's own namespace.
    pub functionref: FunctionReference,
}

impl KubernetesWatchTriggerSpec {
    /// The fields that are set and have no effect.
    pub fn ignored_fields(&self) -> Vec<&'static str> {
        self.functionref.ignored_fields()
    }
}

impl Deployable for KubernetesWatchTrigger {
    const PARENT: Option<ParentField> = Some(trigger::CALLED_FUNCTION);

    fn definition() -> Option<Definition> {
        let definition = trigger::definition::<Self>()
            .limit("type", json!({"pattern": "(?i)^(pod|service|replicationcontroller|job)$"}))
            .text_column("Type", ".spec.type")
            .text_column("Function", trigger::FUNCTION_NAME);
        Some(trigger::with_run_columns(definition))
    }

    fn is_complete(manifest: &Value) -> bool {
        has_all(manifest, &["/spec/functionref", "/spec/type"])
    }

    fn normalize(&mut self) {
        self.spec.namespace = self.metadata.namespace.clone().unwrap_or_default();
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

impl Validate for KubernetesWatchTrigger {
    fn check(&self, found: &mut Violations) {
        common::metadata(&self.metadata, is_subdomain, found);
        self.spec.functionref.check_single(found);
        if !["pod", "service", "replicationcontroller", "job"].contains(&self.spec.kind.to_lowercase().as_str()) {
            found.add("/spec/type", "the type must be pod, service, replicationcontroller or job");
        }
        let own = self.metadata.namespace.as_deref().unwrap_or_default();
        let watched = &self.spec.namespace;
        if !watched.is_empty() && watched != own {
            found.add("/spec/namespace", format!("a trigger in {own} cannot watch {watched}"));
        }
        common::labels(&self.spec.labelselector, "/spec/labelselector", found);
    }
}
