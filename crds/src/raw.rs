//! Parts of a resource that have no schema.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

/// The key that stands in memory for `{}`, in a field where that means more than being absent. It is never written.
const PRESENT: &str = "";

/// An object that the API server stores as written, such as part of a pod spec.
///
/// It is read where it is used. So a partial one needs no required fields, no field is dropped by an upgrade, and a
/// malformed one fails its own resource rather than every listing of the kind.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Raw(pub Map<String, Value>);

impl Raw {
    /// Whether it has no fields.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Reads it as the type `T`.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        T::deserialize(&self.0)
    }

    /// Reads a field in which `{}` turns something on. What was present is then not [empty](Self::is_empty).
    pub(crate) fn deserialize_present<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let Some(mut raw) = Option::<Self>::deserialize(from)? else { return Ok(Self::default()) };
        if raw.is_empty() {
            raw.0.insert(PRESENT.into(), Value::Null);
        }
        Ok(raw)
    }

    /// Writes what [`Self::deserialize_present`] has read.
    pub(crate) fn serialize_present<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.0.iter().filter(|(key, _)| key.as_str() != PRESENT))
    }
}

impl JsonSchema for Raw {
    fn schema_name() -> Cow<'static, str> {
        "Raw".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }
}
