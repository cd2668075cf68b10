//! The labels and annotations of what the executor makes. Those with no prefix are Fission's.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::ObjectMeta;
use meitner_catalog::ServedFunction;
use meitner_cluster::{PodAddress, PodView, podspec, room};
use meitner_wire::fetcher;
use meitner_wire::link::Target;

use crate::Instance;

/// Selects what the executor has made.
pub const OURS: &str = room::EXECUTORS_PODS;
pub const MANAGED_BY: &str = "meitner.dev/managed-by";
/// Label: the digest of the template that a pool's pod was made from.
pub const POOL: &str = "meitner.dev/pool";
/// Label: `true` while a pool's pod is free.
pub const FREE: &str = "managed";
/// Label: a Deployment's name, on its pods.
pub const DEPLOYMENT: &str = "meitner.dev/deployment";
pub const EXECUTOR: &str = "executorType";
/// The value of [`EXECUTOR`] on a host of static sites.
pub const STATIC_HOST: &str = "static";
pub const FUNCTION_NAME: &str = "functionName";
pub const FUNCTION_NAMESPACE: &str = "functionNamespace";
pub const FUNCTION_UID: &str = "functionUid";
pub const ENVIRONMENT_NAME: &str = "environmentName";
/// Annotations that say which instance a pod is. A claim's labels have the same keys.
pub const REVISION: &str = "meitner.dev/revision";
pub const INPUTS: &str = "meitner.dev/inputs";
/// Annotation: the port at which the function answers.
pub const PORT: &str = "meitner.dev/port";
/// Annotation: the fetcher's port, if that is not the usual one.
pub const FETCHER_PORT: &str = "meitner.dev/fetcher-port";
/// Annotation: the name of the container that runs the function.
pub const MAIN_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
/// Annotation: `true` on a pod that loads any number of functions.
pub const SHARED: &str = "meitner.dev/shared";
/// Annotation: the digest of a Deployment as the executor wrote it.
pub const TEMPLATE: &str = "meitner.dev/template";
/// Annotation on a Deployment: when the executor last had it try again to make a pod.
pub const RETRIED: &str = "meitner.dev/retried";
/// Annotation: the copies of ConfigMaps that a pod or a Deployment mounts, comma-separated.
pub const COPIES: &str = "meitner.dev/copies";

/// Where the fetcher of a pod at `ip` listens.
pub fn fetcher_address(pod: &PodView, ip: IpAddr) -> PodAddress {
    let port = pod.annotation(FETCHER_PORT).parse().unwrap_or(fetcher::PORT);
    PodAddress { address: SocketAddr::new(ip, port), uid: pod.uid.clone() }
}

/// Whether the pod has our sidecar, as all but those of container functions do.
pub fn has_fetcher(pod: &PodView) -> bool {
    pod.label(EXECUTOR) != "container" && pod.image_ids.contains_key(podspec::FETCHER)
}

pub fn is_pooled(pod: &PodView) -> bool {
    pod.has_label(POOL)
}

/// Whether the pod is a host of WebAssembly functions or of static sites.
pub fn is_host(pod: &PodView) -> bool {
    matches!(pod.label(EXECUTOR), "wasm" | STATIC_HOST)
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

/// The value of the label that tells which preview a pod is for, unless the function is production's.
pub fn preview_of(function: &ServedFunction) -> Option<&str> {
    let release = &function.release.as_ref()?.release.spec;
    if release.sandbox.is_some() { Some(&release.repository) } else { None }
}

/// The value of [`FUNCTION_UID`] for a plain Function that the `fission` CLI has written, as its Package's version shows.
pub fn uid_for_fission_cli(served: &ServedFunction) -> Option<&str> {
    let function = &served.function;
    if served.release.is_some() || function.spec.package.packageref.resourceversion.is_empty() {
        return None;
    }
    function.metadata.uid.as_deref()
}

/// What a pod's annotations or a claim's labels must say for [`instance`] to read them.
pub fn identity(target: &Target, inputs: &str) -> BTreeMap<String, String> {
    let fields = [(FUNCTION_NAME, target.name.as_str()), (REVISION, &target.revision), (INPUTS, inputs)];
    fields.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}

/// Reads a target and its inputs back from an [`identity`].
pub fn target_of(namespace: &str, identity: &BTreeMap<String, String>) -> Option<(Target, String)> {
    let name = identity.get(FUNCTION_NAME)?.clone();
    let revision = identity.get(REVISION)?.clone();
    Some((Target { namespace: namespace.to_owned(), name, revision }, identity.get(INPUTS)?.clone()))
}

/// The instance with this [`identity`] in a pod, once the pod has an address.
pub fn instance(pod: &PodView, identity: &BTreeMap<String, String>) -> Option<Instance> {
    let (target, inputs) = target_of(&pod.namespace, identity)?;
    let address = SocketAddr::new(pod.ip?, pod.annotation(PORT).parse().ok()?);
    Some(Instance { name: pod.name.clone(), address, target, inputs })
}

/// The instance that a pod's own annotations name.
pub fn instance_of(pod: &PodView) -> Option<Instance> {
    instance(pod, &pod.annotations)
}

/// The Function that a pod's Events are about.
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
