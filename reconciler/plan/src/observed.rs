//! The cluster's objects, cut down to what the planner needs. The reconciler's caches hold these, not whole objects.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::core::{DynamicObject, ObjectMeta};
use meitner_crds::route::Route;
use meitner_crds::{BuildState, HTTPTriggerSpec, Package, WorkflowRunPhase, owner};
use meitner_wire::digest::sha256_of_json;
use serde::Deserialize;
use serde_json::{Map, Value};

/// The fields that hold an object's content.
pub const BODY_FIELDS: [&str; 4] = ["spec", "data", "binaryData", "immutable"];

/// Objects by their name. Observations share one for as long as none of its objects changes.
pub type ByName<T> = Arc<BTreeMap<String, Arc<T>>>;

/// An object of a kind that a Repository applies. Most writes to its status leave this as it is, and wake no worker.
#[derive(Debug, PartialEq)]
pub struct ObservedObject {
    /// Its metadata, less the version.
    pub metadata: ObjectMeta,
    /// The UID of the Repository that marked it.
    pub owner: Option<String>,
    /// Its [`body_digest`]. Absent where no Repository has marked the object.
    pub body: Option<String>,
    /// What it claims, if it is an HTTPTrigger.
    pub claims: Option<Claims>,
    /// The name of its Package, if it is a Function.
    pub package: Option<String>,
    /// Whether its run has ended, if it is a WorkflowRun.
    pub has_ended: bool,
}

/// What an HTTPTrigger takes for itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Claims {
    /// Its methods, host and path.
    pub route: Route,
    /// The hosts of its route and of its Ingress, without ports. An empty one is any host.
    pub hosts: Vec<String>,
}

/// A Package, less its archives.
#[derive(Debug, PartialEq)]
pub struct ObservedPackage {
    /// Its metadata, less the version.
    pub metadata: ObjectMeta,
    /// Whether it has a source to build.
    pub has_source: bool,
    /// The name of the Package with its dependencies.
    pub dependencies: Option<String>,
    /// Whether it has an archive to run.
    pub is_built: bool,
    /// Whether its build ended with no archive.
    pub has_failed: bool,
    /// What its build waits for, or why it failed.
    pub message: String,
    /// The end of its log, if the build failed.
    pub log: String,
}

impl ObservedObject {
    /// Keeps what the planner needs of an object.
    pub fn of(DynamicObject { mut metadata, data, .. }: DynamicObject) -> Self {
        metadata.resource_version = None;
        if let Some(annotations) = &mut metadata.annotations {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        }
        let spec = &data["spec"];
        let mut claims = None;
        if spec.get("relativeurl").is_some() || spec.get("prefix").is_some() {
            claims = HTTPTriggerSpec::deserialize(spec).ok().as_ref().and_then(Claims::of);
        }
        let owner = owner::repository_uid(&metadata).map(str::to_owned);
        Self {
            claims,
            has_ended: WorkflowRunPhase::deserialize(&data["status"]["phase"]).is_ok_and(WorkflowRunPhase::is_finished),
            package: spec["package"]["packageref"]["name"].as_str().map(str::to_owned),
            body: owner.as_ref().map(|_| body_digest(&data)),
            owner,
            metadata,
        }
    }

    /// Whether it has the mark of the Repository with this UID.
    pub fn is_owned_by(&self, repository_uid: &str) -> bool {
        self.owner.as_deref() == Some(repository_uid)
    }

    /// The object's name.
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }
}

impl Claims {
    /// What a trigger claims. One with no valid route claims nothing.
    pub fn of(spec: &HTTPTriggerSpec) -> Option<Self> {
        let route = spec.route().ok()?;
        let mut published: Vec<_> = spec.route_config.iter().flat_map(|config| &config.hostnames).collect();
        if spec.createingress {
            published.push(&spec.ingressconfig.host);
        }
        published.retain(|host| !host.is_empty() && *host != "*");
        let hosts = [&route.host].into_iter().chain(published).map(|host| without_port(host).to_ascii_lowercase());
        Some(Self { hosts: hosts.collect(), route })
    }
}

fn without_port(host: &str) -> &str {
    host.rsplit_once(':').map_or(host, |(name, _)| name)
}

impl ObservedPackage {
    /// Keeps what the planner needs of a Package.
    pub fn of(package: Package) -> Self {
        let is_built = package.code().is_some();
        let has_failed = !is_built && (package.build_state() == BuildState::Failed || package.has_failed_to_pull());
        let dependencies = package.build_dependencies().map(str::to_owned);
        let status = package.status.unwrap_or_default();
        Self {
            dependencies,
            metadata: ObjectMeta { resource_version: None, ..package.metadata },
            has_source: !package.spec.source.is_empty(),
            is_built,
            has_failed,
            message: status.message,
            log: if has_failed { status.buildlog } else { String::new() },
        }
    }

    /// The Package's name.
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }
}

/// The digest of an object's content, by which drift is found.
pub fn body_digest(object: &Value) -> String {
    sha256_of_json(&BODY_FIELDS.map(|field| without_empties(&object[field])))
}

/// A value less the nulls and empty collections in it, which the API server may drop, and less the empty
/// `mountPath` that it adds to a Function's Secrets and ConfigMaps.
fn without_empties(value: &Value) -> Option<Value> {
    match value {
        Value::Null => None,
        Value::Array(items) if items.is_empty() => None,
        Value::Array(items) => Some(items.iter().map(|item| without_empties(item).unwrap_or_default()).collect()),
        Value::Object(fields) => {
            let given = fields.iter().filter(|(key, value)| key.as_str() != "mountPath" || value.as_str() != Some(""));
            let kept = given.filter_map(|(key, value)| Some((key.clone(), without_empties(value)?)));
            let kept: Map<_, _> = kept.collect();
            if kept.is_empty() { None } else { Some(kept.into()) }
        }
        other => Some(other.clone()),
    }
}
