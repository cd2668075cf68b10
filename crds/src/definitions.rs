//! The CustomResourceDefinitions that the chart installs.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{
    CanaryConfig, Environment, Function, HTTPTrigger, KubernetesWatchTrigger, MessageQueueTrigger, Package, Preview,
    Release, ReleasePart, Repository, TimeTrigger,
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
    let definitions = [
        Definition::of::<Environment>().text("Image", ".spec.runtime.image").number("Pool", ".spec.poolsize").ready(),
        Definition::of::<Package>()
            .rule((pinned, "this Package comes from Git; push a commit to change it"))
            .text("Environment", ".spec.environment.name")
            .text("Build", ".status.buildstatus"),
        Definition::of::<Function>()
            .text("Environment", ".spec.environment.name")
            .text("Executor", ".spec.InvokeStrategy.ExecutionStrategy.ExecutorType")
            .number("Pods", ".status.activePods")
            .ready(),
        Definition::of::<HTTPTrigger>()
            .text("URL", ".spec.relativeurl")
            .text("Prefix", ".spec.prefix")
            .text("Function", function)
            .ready(),
        Definition::of::<TimeTrigger>()
            .text("Schedule", ".spec.cron")
            .text("Function", function)
            .text("Next", ".status.nextRun")
            .runs(),
        Definition::of::<MessageQueueTrigger>()
            .text("Type", ".spec.messageQueueType")
            .text("Topic", ".spec.topic")
            .text("Function", function)
            .runs(),
        Definition::of::<KubernetesWatchTrigger>().text("Type", ".spec.type").text("Function", function).runs(),
        Definition::of::<CanaryConfig>()
            .text("Trigger", ".spec.trigger")
            .text("State", ".status.status")
            .text("Status", MESSAGE),
        Definition::of::<Repository>()
            .rule(("has(self.url) && self.url != ''", "url is required"))
            .rule((one_reference, "ref takes one of branch, tag, semver and commit"))
            .short_name()
            .text("Live", ".status.liveRelease")
            .ready()
            .explained(),
        Definition::of::<Preview>().text("URL", ".status.url").text("Title", ".spec.title").ready().explained(),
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
        drop_defaults(definition.schema());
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

    fn ready(self) -> Self {
        self.text("Ready", r#".status.conditions[?(@.type=="Ready")].status"#)
    }

    fn runs(self) -> Self {
        self.column("Last run", "date", ".status.lastRun").ready().text("Status", MESSAGE)
    }

    /// Shows the cause in listings, and keeps kstatus from reading a new object with no status as healthy.
    fn explained(mut self) -> Self {
        self.schema()["properties"]["status"]["default"] = json!({"observedGeneration": -1});
        self.text("Status", MESSAGE)
    }
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

/// The types fill their own defaults in. The API server should store what was written, and prune nulls as it does
/// for Fission.
fn drop_defaults(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.remove("default");
    schema.remove("nullable");
    // Kubernetes knows no unsigned formats, and warns of them.
    if let Some(format) = schema.get_mut("format")
        && let Some(signed) = format.as_str().and_then(|format| format.strip_prefix('u'))
    {
        *format = json!(signed);
    }
    for (key, child) in schema {
        match (key.as_str(), child) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(drop_defaults),
            ("items" | "additionalProperties", child) => drop_defaults(child),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::{env, fs};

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
