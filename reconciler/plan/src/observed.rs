//! The cluster's objects, as far as the reconciler cares.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use meitner_crds::route::Route;
use meitner_crds::{
    BuildState, CanaryConfig, Environment, Function, HTTPTrigger, HTTPTriggerSpec, KubernetesWatchTrigger,
    MessageQueueTrigger, Package, TimeTrigger, owner,
};
use meitner_wire::digest::sha256_of_json;
use serde::Deserialize;
use serde_json::Value;

/// All that a Repository may write besides Packages, each after those that it refers to.
pub(crate) const KINDS: [&str; 8] = [
    "Environment",
    "ConfigMap",
    "Function",
    "HTTPTrigger",
    "TimeTrigger",
    "MessageQueueTrigger",
    "KubernetesWatchTrigger",
    "CanaryConfig",
];

pub(crate) fn resource(kind: &str) -> ApiResource {
    match kind {
        "Environment" => ApiResource::erase::<Environment>(&()),
        "ConfigMap" => ApiResource::erase::<ConfigMap>(&()),
        "Function" => ApiResource::erase::<Function>(&()),
        "HTTPTrigger" => ApiResource::erase::<HTTPTrigger>(&()),
        "TimeTrigger" => ApiResource::erase::<TimeTrigger>(&()),
        "MessageQueueTrigger" => ApiResource::erase::<MessageQueueTrigger>(&()),
        "KubernetesWatchTrigger" => ApiResource::erase::<KubernetesWatchTrigger>(&()),
        _ => ApiResource::erase::<CanaryConfig>(&()),
    }
}

/// An object of one of [`KINDS`]. Writes to its status leave this as it is.
#[derive(Debug, PartialEq)]
pub(crate) struct ObservedObject {
    pub metadata: ObjectMeta,
    /// See [`body_digest`]. Absent where no Repository has marked the object.
    pub body: Option<String>,
    pub claims: Option<Claims>,
    pub package: Option<String>,
}

/// What an HTTPTrigger takes for itself.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Claims {
    pub route: Route,
    /// Those of its route and of its Ingress, without ports. An empty one is any host.
    pub hosts: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct PackageView {
    pub metadata: ObjectMeta,
    pub has_source: bool,
    pub is_built: bool,
    pub has_failed: bool,
    pub message: String,
    /// Of a failed build only.
    pub log: String,
}

impl ObservedObject {
    pub fn of(DynamicObject { mut metadata, data, .. }: DynamicObject) -> Self {
        metadata.resource_version = None;
        metadata
            .annotations
            .iter_mut()
            .for_each(|all| _ = all.remove("kubectl.kubernetes.io/last-applied-configuration"));
        let spec = &data["spec"];
        let has_path = spec.get("relativeurl").or(spec.get("prefix")).is_some();
        Self {
            claims: has_path.then(|| Claims::of(&HTTPTriggerSpec::deserialize(spec).ok()?)).flatten(),
            package: spec["package"]["packageref"]["name"].as_str().map(str::to_owned),
            body: owner::repository_uid(&metadata).map(|_| body_digest(&data)),
            metadata,
        }
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }
}

impl Claims {
    pub fn of(spec: &HTTPTriggerSpec) -> Option<Self> {
        let route = spec.route().ok()?;
        let of_ingress = spec.createingress.then_some(&spec.ingressconfig.host);
        let others = spec.route_config.iter().flat_map(|config| &config.hostnames).chain(of_ingress);
        let hosts = [&route.host].into_iter().chain(others.filter(|host| !["", "*"].contains(&host.as_str())));
        let without_port =
            |host: &String| host.rsplit_once(':').map_or(host.as_str(), |(name, _)| name).to_ascii_lowercase();
        Some(Self { hosts: hosts.map(without_port).collect(), route })
    }
}

impl PackageView {
    pub fn of(package: Package) -> Self {
        let is_built = !package.spec.deployment.is_empty();
        let has_failed = !is_built && package.build_state() == BuildState::Failed;
        let status = package.status.unwrap_or_default();
        let metadata = ObjectMeta { resource_version: None, ..package.metadata };
        Self {
            metadata,
            has_source: !package.spec.source.is_empty(),
            is_built,
            has_failed,
            message: status.message,
            log: if has_failed { status.buildlog } else { String::new() },
        }
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }
}

/// The fields that hold an object's content.
pub(crate) const BODY_FIELDS: [&str; 4] = ["spec", "data", "binaryData", "immutable"];

/// The digest of an object's content, less the nulls and empty collections that the API server may drop.
pub(crate) fn body_digest(object: &Value) -> String {
    fn tidy(value: &Value) -> Option<Value> {
        match value {
            Value::Null => None,
            Value::Array(items) if items.is_empty() => None,
            Value::Array(items) => Some(items.iter().map(|item| tidy(item).unwrap_or_default()).collect()),
            Value::Object(fields) => {
                let kept: serde_json::Map<_, _> =
                    fields.iter().filter_map(|(key, value)| Some((key.clone(), tidy(value)?))).collect();
                (!kept.is_empty()).then(|| kept.into())
            }
            other => Some(other.clone()),
        }
    }
    sha256_of_json(&BODY_FIELDS.map(|field| tidy(&object[field])))
}
