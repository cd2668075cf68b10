//! The kind FissionTenant.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::condition::Condition;
use crate::definitions::Definition;
use crate::deployable::names_where;
use crate::is_default;

/// Names a namespace for Fission's tools. Meitner serves a namespace with or without one.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "fission.io", version = "v1", kind = "FissionTenant", status = "FissionTenantStatus")]
#[kube(derive = "Default", derive = "PartialEq", shortname = "ftenant", doc = "Names a namespace for Fission's tools.")]
#[serde(default, rename_all = "camelCase")]
pub struct FissionTenantSpec {
    /// The namespace. It cannot be changed.
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    /// Where Fission would run the functions. Meitner runs them in `namespace`.
    #[serde(skip_serializing_if = "is_default")]
    pub function_namespace: String,
    /// Where Fission would run the builds. Meitner runs them in `namespace`.
    #[serde(skip_serializing_if = "is_default")]
    pub builder_namespace: String,
}

/// Whether the namespace is served.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FissionTenantStatus {
    /// The generation that this status is about.
    #[serde(skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    /// Ready, if the installation serves the namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
}

impl FissionTenantSpec {
    /// The fields that are set and have no effect.
    pub fn ignored_fields(&self) -> Vec<&'static str> {
        let is_elsewhere = |name: &str| !name.is_empty() && name != self.namespace;
        names_where([
            ("functionNamespace", is_elsewhere(&self.function_namespace)),
            ("builderNamespace", is_elsewhere(&self.builder_namespace)),
        ])
    }
}

impl FissionTenant {
    pub(crate) fn definition() -> Definition {
        let name = json!({"maxLength": 63, "pattern": "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"});
        let immutable = json!({"rule": "self == oldSelf", "message": "namespace cannot be changed"});
        Definition::of::<Self>()
            .rule("has(self.__namespace__)", "namespace is required")
            .limit("namespace", name.clone())
            .limit("namespace", json!({"x-kubernetes-validations": [immutable]}))
            .limit("functionNamespace", name.clone())
            .limit("builderNamespace", name)
            .text_column("Namespace", ".spec.namespace")
            .ready_columns()
    }
}
