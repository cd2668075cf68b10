//! The CustomResourceDefinitions that the chart installs.

use kube::CustomResourceExt;
use serde_json::{Map, Value, json};

use crate::validate::MAX_STANDING_PODS;
use crate::{
    CanaryConfig, Environment, Function, HTTPTrigger, KubernetesWatchTrigger, MessageQueueTrigger, Package, Preview,
    Release, ReleasePart, Repository, TimeTrigger, duration,
};

const MESSAGE: &str = r#".status.conditions[?(@.type=="Ready")].message"#;
const IMMUTABLE: (&str, &str) = ("self == oldSelf", "the spec is immutable");

pub fn all() -> Vec<Value> {
    let pinned = "!has(oldSelf.pinned) || (has(self.pinned) && self.pinned.key == oldSelf.pinned.key \
        && (has(oldSelf.source) ? has(self.source) && self.source == oldSelf.source \
        : !has(self.source) && has(self.deployment) && self.deployment == oldSelf.deployment))";
    let one_reference = "!has(self.ref) || \
        [has(self.ref.branch), has(self.ref.tag), has(self.ref.semver), has(self.ref.commit)].filter(x, x).size() <= 1";
    let function = ".spec.functionref.name";
    let names_function = (
        "has(self.functionref) && (has(self.functionref.name) && self.functionref.name != '' || has(self.functionref.functionweights))",
        "functionref must name a function",
    );
    let has_path =
        "has(self.prefix) && self.prefix.startsWith('/') || has(self.relativeurl) && self.relativeurl.startsWith('/')";
    let has_image = "has(self.runtime) && (has(self.runtime.image) && self.runtime.image != '' || has(self.runtime.container)) \
        || has(self.builder) && has(self.builder.image)";
    let has_code = "has(self.podspec) || has(self.__package__) && has(self.__package__.packageref) && has(self.__package__.packageref.name)";
    let schedule = r"^\s*((CRON_)?TZ=\S*\s+)?(@[a-z]+.*|\S+(\s+\S+){4,5})\s*$";
    let percent = json!({"minimum": 0, "maximum": 100});
    let min_scale = json!({"MinScale": {"maximum": MAX_STANDING_PODS}});
    let definitions = [
        Definition::of::<Environment>()
            .rule((has_image, "runtime.image is required, unless it only builds wasm functions"))
            .limit("version", json!({"minimum": 0, "maximum": 3}))
            .limit("poolsize", json!({"minimum": 0, "maximum": MAX_STANDING_PODS}))
            .text("Image", ".spec.runtime.image")
            .number("Pool", ".spec.poolsize")
            .explained(),
        Definition::of::<Package>()
            .rule((pinned, "this Package comes from Git; push a commit to change it"))
            .text("Environment", ".spec.environment.name")
            .text("Build", ".status.buildstatus")
            .text("Status", MESSAGE),
        Definition::of::<Function>()
            .rule((has_code, "package.packageref.name is required, or podspec for a container function"))
            .limit("InvokeStrategy", json!({"properties": {"ExecutionStrategy": {"properties": min_scale}}}))
            .text("Environment", ".spec.environment.name")
            .text("Executor", ".spec.InvokeStrategy.ExecutionStrategy.ExecutorType")
            .number("Pods", ".status.activePods")
            .explained(),
        Definition::of::<HTTPTrigger>()
            .rule(names_function)
            .rule((has_path, "relativeurl or prefix must begin with /"))
            .text("URL", ".spec.relativeurl")
            .text("Prefix", ".spec.prefix")
            .text("Function", function)
            .explained(),
        Definition::of::<TimeTrigger>()
            .rule(names_function)
            .rule(("has(self.cron)", "cron is required"))
            .limit("cron", json!({"pattern": schedule}))
            .text("Schedule", ".spec.cron")
            .text("Function", function)
            .text("Next", ".status.nextRun")
            .runs(),
        Definition::of::<MessageQueueTrigger>()
            .rule(names_function)
            .rule(("has(self.topic) && self.topic != ''", "topic is required"))
            .text("Type", ".spec.messageQueueType")
            .text("Topic", ".spec.topic")
            .text("Function", function)
            .runs(),
        Definition::of::<KubernetesWatchTrigger>()
            .rule(names_function)
            .limit("type", json!({"pattern": "(?i)^(pod|service|replicationcontroller|job)$"}))
            .text("Type", ".spec.type")
            .text("Function", function)
            .runs(),
        Definition::of::<CanaryConfig>()
            .rule((
                "has(self.trigger) && has(self.newfunction) && has(self.oldfunction)",
                "trigger, newfunction and oldfunction are required",
            ))
            .limit("weightincrement", percent.clone())
            .limit("failurethreshold", percent)
            .text("Trigger", ".spec.trigger")
            .text("State", ".status.status")
            .explained(),
        Definition::of::<Repository>()
            .rule(("has(self.url) && self.url != ''", "url is required"))
            .rule((one_reference, "ref takes one of branch, tag, semver and commit"))
            .short_name()
            .text("Live", ".status.liveRelease")
            .explained(),
        Definition::of::<Preview>().text("URL", ".status.url").text("Title", ".spec.title").explained(),
        Definition::of::<Release>()
            .rule(IMMUTABLE)
            .text("Phase", ".status.phase")
            .text("Subject", ".spec.subject")
            .explained(),
        Definition::of::<ReleasePart>().rule(IMMUTABLE),
    ];
    definitions.map(|definition| definition.column("Age", "date", ".metadata.creationTimestamp").0).into()
}

/// Adds what the derive macro cannot say, or would have to repeat.
struct Definition(Value);

impl Definition {
    fn of<K: CustomResourceExt>() -> Self {
        let mut definition = Self(json!(K::crd()));
        tidy(definition.schema());
        definition
    }

    fn version(&mut self) -> &mut Value {
        &mut self.0["spec"]["versions"][0]
    }

    fn schema(&mut self) -> &mut Value {
        &mut self.version()["schema"]["openAPIV3Schema"]
    }

    fn rule(mut self, (rule, message): (&str, &str)) -> Self {
        let rules = &mut self.schema()["properties"]["spec"]["x-kubernetes-validations"];
        push(rules, json!({"rule": rule, "message": message}));
        self
    }

    fn limit(mut self, field: &str, limits: Value) -> Self {
        json_patch::merge(&mut self.schema()["properties"]["spec"]["properties"][field], &limits);
        self
    }

    /// The name goes into labels and into the names of Releases and Packages.
    fn short_name(mut self) -> Self {
        let rule = json!({
            "rule": "self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?$')",
            "message": "the name takes at most 40 lower-case letters, digits and dashes",
        });
        push(&mut self.schema()["x-kubernetes-validations"], rule);
        self
    }

    fn column(mut self, name: &str, kind: &str, path: &str) -> Self {
        push(&mut self.version()["additionalPrinterColumns"], json!({"name": name, "type": kind, "jsonPath": path}));
        self
    }

    fn text(self, name: &str, path: &str) -> Self {
        self.column(name, "string", path)
    }

    fn number(self, name: &str, path: &str) -> Self {
        self.column(name, "integer", path)
    }

    fn runs(self) -> Self {
        self.column("Last run", "date", ".status.lastRun").explained()
    }

    /// Shows the cause in listings, and keeps kstatus from reading a new object with no status as healthy.
    fn explained(mut self) -> Self {
        self.schema()["properties"]["status"]["default"] = json!({"observedGeneration": -1});
        self.text("Ready", r#".status.conditions[?(@.type=="Ready")].status"#).text("Status", MESSAGE)
    }
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

/// The fields that mean the same in every kind.
fn common_description(field: &str) -> Option<&'static str> {
    Some(match field {
        "spec" => "What is asked for.",
        "status" => "What Meitner has made of it.",
        "observedGeneration" => "The generation that this status is about.",
        "conditions" => "Ready, and Reconciling or Stalled while they hold, as kstatus reads them.",
        "name" => "Its name.",
        "namespace" => "Its namespace.",
        _ => return None,
    })
}

/// The types fill their own defaults in. The API server should store what was written, and prune nulls as it does
/// for Fission.
fn tidy(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.remove("default");
    schema.remove("nullable");
    bound_integer(schema);
    bound_duration(schema);
    for (key, child) in schema {
        match (key.as_str(), child) {
            ("properties", Value::Object(properties)) => {
                for (field, property) in properties {
                    if let (Value::Null, Some(text)) = (&property["description"], common_description(field)) {
                        property["description"] = json!(text);
                    }
                    tidy(property);
                }
            }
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
    use std::path::Path;
    use std::{env, fs};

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

    #[test]
    fn the_chart_holds_the_generated_definitions() {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../charts/meitner/files/crds");
        let definitions = super::all();
        for definition in &definitions {
            let path = directory.join(format!("{}.yaml", definition["metadata"]["name"].as_str().unwrap()));
            let yaml = serde_saphyr::to_string(definition).unwrap();
            let text = format!("# Generated by `UPDATE_CRDS=1 cargo test -p meitner-crds`.\n{yaml}");
            if env::var_os("UPDATE_CRDS").is_some() {
                fs::write(&path, &text).unwrap();
            }
            let current = fs::read_to_string(&path).is_ok_and(|stored| stored == text);
            assert!(current, "{} is out of date; run UPDATE_CRDS=1 cargo test -p meitner-crds", path.display());
        }
        assert_eq!(fs::read_dir(directory).unwrap().count(), definitions.len());
    }
}
