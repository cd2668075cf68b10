//! Kubernetes' ConfigMap, as a part of a Release.

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::Value;

use crate::definitions::Definition;
use crate::deployable::{Deployable, has_any};
use crate::validate::{Validate, Violations, common, escape, is_data_key, is_subdomain};
use crate::{FunctionCall, ParentField, PreviewScope};

impl Deployable for ConfigMap {
    const PARENT: Option<ParentField> = None;

    fn definition() -> Option<Definition> {
        None
    }

    fn is_complete(manifest: &Value) -> bool {
        has_any(manifest, &["/data", "/binaryData"])
    }

    fn ignored_fields(&self) -> Vec<&'static str> {
        Vec::new()
    }

    fn calls(&self) -> Vec<FunctionCall<'_>> {
        Vec::new()
    }

    fn for_preview(self, _: &PreviewScope) -> Option<Self> {
        Some(self)
    }
}

impl Validate for ConfigMap {
    fn check(&self, found: &mut Violations) {
        common::metadata(&self.metadata, is_subdomain, found);
        let text = self.data.iter().flatten().map(|(key, _)| ("data", key));
        let binary = self.binary_data.iter().flatten().map(|(key, _)| ("binaryData", key));
        for (field, key) in text.chain(binary).filter(|(_, key)| !is_data_key(key)) {
            let message = format!("{key:?} is not a valid key");
            found.add(format!("/{field}/{}", escape(key)), message).hint("use letters, digits, `-`, `_` and `.`");
        }
    }
}
