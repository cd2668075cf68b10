//! The labels and annotations of what the executor makes. Those with no prefix are Fission's.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::ObjectMeta;
use meitner_catalog::ServedFunction;
use meitner_cluster::PodView;
use meitner_wire::link::Target;

use crate::Instance;

pub const OURS: &str = "meitner.dev/managed-by=executor";
pub const MANAGED_BY: &str = "meitner.dev/managed-by";
/// Label: the digest of the template that a pool's pod was made from.
pub const POOL: &str = "meitner.dev/pool";
/// Label: `true` while a pool's pod is free.
pub const FREE: &str = "managed";
/// Label: a Deployment's name, on its pods.
pub const DEPLOYMENT: &str = "meitner.dev/deployment";
pub const EXECUTOR: &str = "executorType";
pub const FUNCTION_NAME: &str = "functionName";
pub const FUNCTION_UID: &str = "functionUid";
/// Annotations that say which instance a pod is. A claim's labels have the same keys.
pub const REVISION: &str = "meitner.dev/revision";
pub const INPUTS: &str = "meitner.dev/inputs";
pub const PORT: &str = "meitner.dev/port";
pub const MAIN_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
/// Annotation: `true` on a pod that loads any number of functions.
pub const SHARED: &str = "meitner.dev/shared";
/// Annotation: the digest of a Deployment as the executor wrote it.
pub const TEMPLATE: &str = "meitner.dev/template";
/// Annotation: the copies of ConfigMaps that a pod or a Deployment mounts, comma-separated.
pub const COPIES: &str = "meitner.dev/copies";

pub fn is_pooled(pod: &PodView) -> bool {
    !pod.label(POOL).is_empty()
}

pub fn is_wasm_host(pod: &PodView) -> bool {
    pod.label(EXECUTOR) == "wasm"
}

/// A user's labels, less those that would make the pod pass for something of ours.
pub fn inherited(owner: &ObjectMeta) -> BTreeMap<String, String> {
    let is_reserved = |key: &str| key.starts_with("meitner.dev/") || ["svc", "application", FREE].contains(&key);
    owner
        .labels
        .iter()
        .flatten()
        .filter(|(key, _)| !is_reserved(key))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

pub fn preview_of(function: &ServedFunction) -> Option<&str> {
    function
        .release
        .as_ref()
        .filter(|release| release.sandbox().is_some())
        .map(|it| it.release.spec.repository.as_str())
}

pub fn identity(target: &Target, inputs: &str) -> BTreeMap<String, String> {
    let fields = [(FUNCTION_NAME, target.name.as_str()), (REVISION, &target.revision), (INPUTS, inputs)];
    fields.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}

pub fn target_of(namespace: &str, identity: &BTreeMap<String, String>) -> Option<(Target, String)> {
    let (name, revision) = (identity.get(FUNCTION_NAME)?.clone(), identity.get(REVISION)?.clone());
    Some((Target { namespace: namespace.to_owned(), name, revision }, identity.get(INPUTS)?.clone()))
}

pub fn instance(pod: &PodView, identity: &BTreeMap<String, String>) -> Option<Instance> {
    let (target, inputs) = target_of(&pod.namespace, identity)?;
    let address = SocketAddr::new(pod.ip?, pod.annotation(PORT).parse().ok()?);
    Some(Instance { name: pod.name.clone(), address, target, inputs })
}

pub fn instance_of(pod: &PodView) -> Option<Instance> {
    instance(pod, &pod.annotations)
}

pub fn function_of(pod: &PodView) -> Option<ObjectReference> {
    Some(ObjectReference {
        api_version: Some("fission.io/v1".into()),
        kind: Some("Function".into()),
        namespace: Some(pod.namespace.clone()),
        name: Some(pod.labels.get(FUNCTION_NAME)?.clone()),
        uid: pod.labels.get(FUNCTION_UID).cloned(),
        ..ObjectReference::default()
    })
}
