//! The kinds that a specs directory can hold, and the schema of each.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use k8s_openapi::api::autoscaling::v2::{HorizontalPodAutoscalerBehavior, MetricSpec};
use k8s_openapi::api::core::v1::{Container, EnvFromSource, EnvVar, PodSpec, ResourceRequirements};
use kube::api::ObjectMeta;
use meitner_crds::{FISSION_GROUP, InvocationSettings, Kind, Package, StateSettings};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

/// The kind of a document in the specs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DocumentKind {
    /// One of the kinds that a Release holds.
    Member(Kind),
    /// A Package, which the reader replaces with one that is named after its content.
    Package,
    /// Fission's list of the files in an archive. It is no resource, and has no metadata.
    ArchiveUploadSpec,
    /// Fission's name for a specs directory. It is no resource, and has no metadata.
    DeploymentConfig,
}

/// Marks the schema of a value that is the user's own text, so that `null`, `~` and nothing at all are text there too.
pub(crate) const FREE_TEXT: &str = "x-free-text";

impl From<Kind> for DocumentKind {
    fn from(kind: Kind) -> Self {
        Self::Member(kind)
    }
}

impl DocumentKind {
    pub fn all() -> impl Iterator<Item = Self> {
        let members = Kind::ALL.iter().copied().map(Self::Member);
        members.chain([Self::Package, Self::ArchiveUploadSpec, Self::DeploymentConfig])
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|kind| kind.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Member(kind) => kind.name(),
            Self::Package => "Package",
            Self::ArchiveUploadSpec => "ArchiveUploadSpec",
            Self::DeploymentConfig => "DeploymentConfig",
        }
    }

    /// The only API group that a document of this kind may name. It may also name none.
    pub fn group(self) -> String {
        match self {
            Self::Member(kind) if kind.is_custom() => kind.resource().group,
            Self::Member(_) | Self::Package | Self::ArchiveUploadSpec | Self::DeploymentConfig => FISSION_GROUP.into(),
        }
    }

    /// Where a document of this kind has its name.
    pub fn name_pointer(self) -> &'static str {
        match self {
            Self::Member(_) | Self::Package => "/metadata/name",
            Self::ArchiveUploadSpec | Self::DeploymentConfig => "/name",
        }
    }

    /// Whether a document could stand by itself. In an overlay, that makes it a new object and not a patch.
    pub fn is_complete(self, document: &Value) -> bool {
        let has = |pointer| document.pointer(pointer).is_some();
        match self {
            Self::Member(kind) => kind.is_complete(document),
            Self::Package => has("/spec/environment") && (has("/spec/source") || has("/spec/deployment")),
            Self::ArchiveUploadSpec => has("/include"),
            Self::DeploymentConfig => has("/uid"),
        }
    }

    /// The schema that documents of this kind are fitted to.
    pub fn schema(self) -> &'static Value {
        static SCHEMAS: LazyLock<BTreeMap<DocumentKind, Value>> =
            LazyLock::new(|| DocumentKind::all().map(|kind| (kind, kind.build_schema())).collect());
        &SCHEMAS[&self]
    }

    fn build_schema(self) -> Value {
        let text = json!({"type": "string"});
        let texts = json!({"type": "array", "items": text});
        let mut fields = match self {
            Self::Member(kind) => resource_fields(kind.schema(generator()).to_value()),
            Self::Package => resource_fields(of::<Package>()),
            Self::ArchiveUploadSpec => json!({"name": text, "include": texts, "exclude": texts, "rootdir": text}),
            Self::DeploymentConfig => json!({"name": text, "uid": text, "before": texts, "checks": texts}),
        };
        if self == Self::Member(Kind::Function) {
            let package = &mut fields["spec"]["properties"]["package"]["properties"];
            for short_form in ["subpath", "type", "url", "ref", "buildcmd"] {
                package[short_form] = text.clone();
            }
            package["exclude"] = texts;
        }
        fields["apiVersion"] = text.clone();
        fields["kind"] = text;
        let mut schema = json!({"type": "object", "properties": fields});
        describe_raw_parts(&mut schema, "");
        mark_free_text(&mut schema, "");
        schema
    }
}

/// The schemas of a resource's top-level fields. A status may hold anything, as the reader drops it.
fn resource_fields(mut schema: Value) -> Value {
    let mut fields = schema["properties"].take();
    fields["metadata"] = of::<ObjectMeta>();
    if fields.get("spec").is_some() {
        fields["status"] = json!({});
    }
    fields
}

fn generator() -> SchemaGenerator {
    SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true).into_generator()
}

pub(crate) fn of<T: JsonSchema>() -> Value {
    generator().into_root_schema_for::<T>().to_value()
}

/// The CRDs store some parts as written, such as those of pod specs. Here they get their schemas, so that a mistake has a line.
fn describe_raw_parts(schema: &mut Value, field: &str) {
    if schema.get("x-kubernetes-preserve-unknown-fields").is_some() {
        *schema = match field {
            "tool" => of::<meitner_crds::ToolSettings>(),
            "podspec" => of::<PodSpec>(),
            "container" => of::<Container>(),
            "resources" => of::<ResourceRequirements>(),
            "env" => of::<EnvVar>(),
            "envFrom" => of::<EnvFromSource>(),
            "hpaMetrics" => of::<MetricSpec>(),
            "hpaBehavior" => of::<HorizontalPodAutoscalerBehavior>(),
            "invocation" => of::<InvocationSettings>(),
            "state" => of::<StateSettings>(),
            // A run's input is any JSON value.
            _ if schema.get("type").is_none() => json!({}),
            _ => json!({"type": "object"}),
        };
    } else if let Some(items) = schema.get_mut("items") {
        describe_raw_parts(items, field);
    } else if let Some(Value::Object(fields)) = schema.get_mut("properties") {
        fields.iter_mut().for_each(|(name, inner)| describe_raw_parts(inner, name));
    }
}

/// Marks the texts in maps and lists, and the values of variables. Any other field is named, and a null unsets it.
pub(crate) fn mark_free_text(schema: &mut Value, field: &str) {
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
