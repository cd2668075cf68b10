//! The kinds that a specs directory can hold, and the schema of each.

use std::sync::LazyLock;

use k8s_openapi::api::autoscaling::v2::{HorizontalPodAutoscalerBehavior, MetricSpec};
use k8s_openapi::api::core::v1::{ConfigMap, Container, EnvFromSource, EnvVar, PodSpec, ResourceRequirements};
use kube::api::ObjectMeta;
use meitner_crds::{
    CanaryConfigSpec, EnvironmentSpec, FunctionSpec, HTTPTriggerSpec, KubernetesWatchTriggerSpec,
    MessageQueueTriggerSpec, PackageSpec, TimeTriggerSpec,
};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Environment,
    Package,
    Function,
    HttpTrigger,
    TimeTrigger,
    MessageQueueTrigger,
    WatchTrigger,
    CanaryConfig,
    ConfigMap,
    ArchiveUploadSpec,
    DeploymentConfig,
}

pub(crate) const KINDS: [(Kind, &str); 11] = [
    (Kind::Environment, "Environment"),
    (Kind::Package, "Package"),
    (Kind::Function, "Function"),
    (Kind::HttpTrigger, "HTTPTrigger"),
    (Kind::TimeTrigger, "TimeTrigger"),
    (Kind::MessageQueueTrigger, "MessageQueueTrigger"),
    (Kind::WatchTrigger, "KubernetesWatchTrigger"),
    (Kind::CanaryConfig, "CanaryConfig"),
    (Kind::ConfigMap, "ConfigMap"),
    (Kind::ArchiveUploadSpec, "ArchiveUploadSpec"),
    (Kind::DeploymentConfig, "DeploymentConfig"),
];

/// Marks the schema of a value that is the user's own text, so that `null`, `~` and nothing at all are text there too.
pub(crate) const FREE_TEXT: &str = "x-free-text";

impl Kind {
    pub fn named(name: &str) -> Option<Self> {
        KINDS.iter().find(|(_, known)| *known == name).map(|(kind, _)| *kind)
    }

    pub fn name(self) -> &'static str {
        KINDS[self as usize].1
    }

    /// Fission's two pseudo-kinds have no metadata.
    pub fn name_pointer(self) -> &'static str {
        if matches!(self, Self::ArchiveUploadSpec | Self::DeploymentConfig) { "/name" } else { "/metadata/name" }
    }

    pub fn schema(self) -> &'static Value {
        static SCHEMAS: LazyLock<[Value; KINDS.len()]> = LazyLock::new(|| KINDS.map(|(kind, _)| kind.build_schema()));
        &SCHEMAS[self as usize]
    }

    fn build_schema(self) -> Value {
        let text = json!({"type": "string"});
        let texts = json!({"type": "array", "items": text});
        let resource = |spec| json!({"metadata": of::<ObjectMeta>(), "spec": spec, "status": {}});
        let mut fields = match self {
            Self::Environment => resource(of::<EnvironmentSpec>()),
            Self::Package => resource(of::<PackageSpec>()),
            Self::Function => {
                let mut spec = of::<FunctionSpec>();
                let package = &mut spec["properties"]["package"]["properties"];
                for short_form in ["subpath", "type", "url", "ref", "buildcmd"] {
                    package[short_form] = text.clone();
                }
                package["exclude"] = texts;
                resource(spec)
            }
            Self::HttpTrigger => resource(of::<HTTPTriggerSpec>()),
            Self::TimeTrigger => resource(of::<TimeTriggerSpec>()),
            Self::MessageQueueTrigger => resource(of::<MessageQueueTriggerSpec>()),
            Self::WatchTrigger => resource(of::<KubernetesWatchTriggerSpec>()),
            Self::CanaryConfig => resource(of::<CanaryConfigSpec>()),
            Self::ConfigMap => of::<ConfigMap>()["properties"].take(),
            Self::ArchiveUploadSpec => json!({"name": text, "include": texts, "exclude": texts, "rootdir": text}),
            Self::DeploymentConfig => json!({"name": text, "uid": text}),
        };
        (fields["apiVersion"], fields["kind"]) = (text.clone(), text);
        let mut schema = json!({"type": "object", "properties": fields});
        describe_raw_parts(&mut schema, "");
        mark_free_text(&mut schema, "");
        schema
    }
}

fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// The CRDs store parts of pod specs as written. Here they get Kubernetes' schemas, so that a mistake has a line.
fn describe_raw_parts(schema: &mut Value, field: &str) {
    if schema.get("x-kubernetes-preserve-unknown-fields").is_some() {
        *schema = match field {
            "podspec" => of::<PodSpec>(),
            "container" => of::<Container>(),
            "resources" => of::<ResourceRequirements>(),
            "env" => of::<EnvVar>(),
            "envFrom" => of::<EnvFromSource>(),
            "hpaMetrics" => of::<MetricSpec>(),
            "hpaBehavior" => of::<HorizontalPodAutoscalerBehavior>(),
            _ => json!({"type": "object"}),
        };
    } else if let Some(items) = schema.get_mut("items") {
        describe_raw_parts(items, field);
    } else if let Some(Value::Object(fields)) = schema.get_mut("properties") {
        fields.iter_mut().for_each(|(name, inner)| describe_raw_parts(inner, name));
    }
}

/// Marks the texts in maps and lists, and the values of variables. Any other field is named, and a null unsets it.
fn mark_free_text(schema: &mut Value, field: &str) {
    if matches!(field, "limits" | "requests" | "overhead") {
        // Quantities are texts to the schema.
        return;
    }
    let is_variable = schema.pointer("/properties/valueFrom").is_some();
    for pointer in ["/additionalProperties", "/items"] {
        match schema.pointer_mut(pointer) {
            Some(inner) if inner["type"] == "string" => inner[FREE_TEXT] = true.into(),
            Some(inner) => mark_free_text(inner, field),
            None => {}
        }
    }
    for (name, inner) in schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
        if is_variable && name == "value" {
            inner[FREE_TEXT] = true.into();
        }
        mark_free_text(inner, name);
    }
}
