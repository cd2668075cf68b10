//! The CustomResourceDefinitions that the chart installs.

use kube::CustomResourceExt;
use serde_json::{Map, Value, json};

use crate::duration;

/// The path of the message of an object's `Ready` condition.
pub(crate) const READY_MESSAGE: &str = r#".status.conditions[?(@.type=="Ready")].message"#;

/// Every CustomResourceDefinition, as a manifest.
pub fn all() -> Vec<Value> {
    crate::member::all_definitions().map(Definition::finish).collect()
}

/// Builds a CustomResourceDefinition. It adds what the derive macro cannot say, or would have to repeat.
pub(crate) struct Definition(Value);

impl Definition {
    /// Starts from what is derived from the type `K`.
    pub fn of<K: CustomResourceExt>() -> Self {
        let mut definition = Self(json!(K::crd()));
        tidy(definition.schema());
        definition
    }

    fn finish(mut self) -> Value {
        if let Some(conditions) = self.schema().pointer_mut("/properties/status/properties/conditions") {
            json_patch::merge(conditions, &map_keys(&["type"]));
        }
        self.column("Age", "date", ".metadata.creationTimestamp").0
    }

    fn version(&mut self) -> &mut Value {
        &mut self.0["spec"]["versions"][0]
    }

    fn schema(&mut self) -> &mut Value {
        &mut self.version()["schema"]["openAPIV3Schema"]
    }

    /// Adds a CEL rule about the spec.
    pub fn rule(mut self, rule: &str, message: &str) -> Self {
        let rules = &mut self.schema()["properties"]["spec"]["x-kubernetes-validations"];
        push(rules, json!({"rule": rule, "message": message}));
        self
    }

    /// Adds a CEL rule about the whole object.
    pub fn object_rule(mut self, rule: &str, message: &str) -> Self {
        push(&mut self.schema()["x-kubernetes-validations"], json!({"rule": rule, "message": message}));
        self
    }

    /// Refuses every change to the spec.
    pub fn immutable(self) -> Self {
        self.rule("self == oldSelf", "the spec is immutable")
    }

    /// Merges `limits` into the schema of one field of the spec.
    pub fn limit(mut self, field: &str, limits: Value) -> Self {
        json_patch::merge(&mut self.schema()["properties"]["spec"]["properties"][field], &limits);
        self
    }

    /// Lets several field managers share a list of the spec, whose items are told apart by these fields of text.
    ///
    /// A key must be required or have a default. It gets the empty one, so that what has been stored stays valid.
    pub fn merge_by(mut self, list: &str, keys: &[&str]) -> Self {
        for &key in keys {
            self = self.limit(list, json!({"items": {"properties": {key: {"default": ""}}}}));
        }
        self.limit(list, map_keys(keys))
    }

    /// Adds a column to `kubectl get`.
    pub fn column(mut self, name: &str, kind: &str, path: &str) -> Self {
        push(&mut self.version()["additionalPrinterColumns"], json!({"name": name, "type": kind, "jsonPath": path}));
        self
    }

    /// Adds a column of text.
    pub fn text_column(self, name: &str, path: &str) -> Self {
        self.column(name, "string", path)
    }

    /// Shows the `Ready` condition in listings, and keeps kstatus from reading an object with no status as healthy.
    pub fn ready_columns(mut self) -> Self {
        self.schema()["properties"]["status"]["default"] = json!({"observedGeneration": -1});
        self.text_column("Ready", r#".status.conditions[?(@.type=="Ready")].status"#)
            .text_column("Status", READY_MESSAGE)
    }
}

/// What makes a server-side apply merge a list by these fields of its items.
fn map_keys(keys: &[&str]) -> Value {
    json!({"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": keys})
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

/// Adapts a derived schema to the API server, and bounds its numbers and durations.
///
/// The types fill their own defaults in, so the API server should store what was written. It should also prune nulls,
/// as it does for Fission.
fn tidy(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.remove("default");
    schema.remove("nullable");
    bound_integer(schema);
    bound_duration(schema);
    for (key, child) in schema {
        match (key.as_str(), child) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(tidy),
            ("items" | "additionalProperties", child) => tidy(child),
            _ => {}
        }
    }
}

/// Limits an integer to what its Rust type holds, as the API server pays no heed to `format`.
fn bound_integer(schema: &mut Map<String, Value>) {
    // Bounds are floating-point numbers to the API server, and this is the last that is exact.
    const LARGEST: i64 = (1 << 53) - 1;
    // Kubernetes knows no unsigned formats, and warns of them.
    let (format, minimum, maximum) = match schema.get("format").and_then(Value::as_str) {
        Some("int32") => ("int32", i64::from(i32::MIN), i64::from(i32::MAX)),
        Some("uint32") => ("int64", 0, i64::from(u32::MAX)),
        Some("int64") => ("int64", -LARGEST, LARGEST),
        Some("uint64") => ("int64", 0, LARGEST),
        _ => return,
    };
    schema.insert("format".into(), json!(format));
    for (bound, of_type) in [("minimum", minimum), ("maximum", maximum)] {
        let of_field = schema.get(bound).and_then(Value::as_f64).map(|number| number as i64);
        schema.insert(bound.into(), json!(of_field.unwrap_or(of_type)));
    }
}

/// Limits a duration to [`duration::MAX`].
fn bound_duration(schema: &mut Map<String, Value>) {
    if schema.get("pattern").and_then(Value::as_str) != Some(duration::PATTERN) {
        return;
    }
    let longest = format!("{}h", duration::MAX.as_secs() / 3600);
    let rule = json!({
        "rule": format!("duration(self) <= duration('{longest}')"),
        "message": format!("a duration may be at most {longest}"),
    });
    schema.insert("x-kubernetes-validations".into(), json!([rule]));
}

#[cfg(test)]
mod tests {
    fn undocumented(schema: &serde_json::Value, path: &str) -> Vec<String> {
        let fields = schema.get("items").unwrap_or(schema)["properties"].as_object().into_iter().flatten();
        let below = fields.flat_map(|(field, inner)| {
            let path = format!("{path}.{field}");
            inner["description"].is_null().then(|| path.clone()).into_iter().chain(undocumented(inner, &path))
        });
        below.collect()
    }

    #[test]
    fn kubectl_can_explain_every_field() {
        let lacking = super::all().into_iter().flat_map(|definition| {
            let schema = &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
            undocumented(schema, definition["spec"]["names"]["kind"].as_str().unwrap())
        });
        assert_eq!(Vec::from_iter(lacking), [""; 0]);
    }

    #[test]
    fn a_repositorys_first_columns_keep_their_places_as_scripts_read_them() {
        let all = super::all();
        let repository = all.iter().find(|definition| definition["spec"]["names"]["kind"] == "Repository").unwrap();
        let columns = repository["spec"]["versions"][0]["additionalPrinterColumns"].as_array().unwrap();
        let names = Vec::from_iter(columns.iter().map(|column| column["name"].as_str().unwrap()));
        assert_eq!(names[..3], ["Live", "Ready", "Status"]);
        assert_eq!(names.last(), Some(&"Age"));
    }

    fn unbounded(schema: &serde_json::Value, path: &str) -> Vec<String> {
        let is_number = schema["type"] == "integer" || schema["type"] == "number";
        if is_number && (schema["minimum"].is_null() || schema["maximum"].is_null()) {
            return vec![path.to_owned()];
        }
        let children = schema.as_object().into_iter().flatten();
        children.flat_map(|(key, child)| unbounded(child, &format!("{path}.{key}"))).collect()
    }

    #[test]
    fn every_number_is_bounded() {
        for definition in super::all() {
            let kind = definition["spec"]["names"]["kind"].as_str().unwrap();
            assert_eq!(unbounded(&definition["spec"]["versions"][0]["schema"], kind), [""; 0]);
        }
    }
}
