//! Gets function and build pods past the API server's admission, and says what a refusal means.

use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, Resource};
use tracing::debug;

use crate::describe;
use crate::podspec::PodSpecBuilder;

/// Annotation: the cluster autoscaler may remove the pod's node, though the pod has `emptyDir` volumes.
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// Admission answers 403 for many reasons, and only its words tell them apart. These are Pod Security's.
const POD_SECURITY: &str = "violates PodSecurity";
/// The words of a ResourceQuota that is used up.
const QUOTA: &str = "exceeded quota";
/// The words of the refusals that waiting will not end.
const FINAL: [&str; 7] = [
    POD_SECURITY,
    // A LimitRange's.
    " usage per ",
    " limit to request ratio per ",
    "no PriorityClass with name",
    "pod rejected: RuntimeClass",
    // An admission webhook's, and a ValidatingAdmissionPolicy's.
    "denied the request",
    "denied request",
];

/// Why an object was not created, sorted by what happens next.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Rejection {
    /// The object or a policy needs an edit.
    Invalid,
    /// The namespace's quota is used up. Other pods may give way.
    NoRoom,
    /// Anything else, such as an outage. It is worth another try.
    Other,
}

impl Rejection {
    /// What an error of a write means.
    pub fn of(error: &kube::Error) -> Self {
        match error {
            kube::Error::SerdeError(_) => Self::Invalid,
            kube::Error::Api(status) if status.message.contains(QUOTA) => Self::NoRoom,
            kube::Error::Api(status) if matches!(status.code, 400 | 422) => Self::Invalid,
            kube::Error::Api(status) if FINAL.iter().any(|words| status.message.contains(words)) => Self::Invalid,
            _ => Self::Other,
        }
    }
}

/// The API server's words, less the name that it made up for a pod. That differs at each try, and a status should not.
pub fn cause(error: &kube::Error) -> String {
    let message = describe(error);
    match message.split_once(" is forbidden: ") {
        Some((subject, cause)) if subject.starts_with("pods ") => cause.to_owned(),
        _ => message,
    }
}

/// Creates a pod that a drain or the cluster autoscaler may evict.
pub async fn create_pod(
    client: &Client,
    namespace: &str,
    mut metadata: ObjectMeta,
    mut spec: PodSpecBuilder,
) -> kube::Result<Pod> {
    allow_eviction(&mut metadata);
    set_controller(client, namespace, &mut metadata).await;
    submit(client, namespace, &metadata, &mut spec, &PostParams::default()).await
}

/// Asks whether such a pod could be created now, and changes `spec` as [`create_pod`] would.
pub async fn try_pod(
    client: &Client,
    namespace: &str,
    metadata: &ObjectMeta,
    spec: &mut PodSpecBuilder,
) -> kube::Result<()> {
    submit(client, namespace, metadata, spec, &PostParams { dry_run: true, field_manager: None }).await.map(drop)
}

/// Tells the cluster autoscaler that it may evict the pod, unless a user's annotation says otherwise.
pub fn allow_eviction(metadata: &mut ObjectMeta) {
    metadata.annotations.get_or_insert_default().entry(SAFE_TO_EVICT.into()).or_insert_with(|| "true".into());
}

/// Names the pod's Namespace as its controller, because `kubectl drain` refuses a pod that has none.
///
/// Any other owner could be absent or deleted while the pod is needed, and would take the pod with it. A pod with no
/// owner still serves, so a failure is only logged: `helm rollback` takes the right away before it stops this process.
pub async fn set_controller(client: &Client, namespace: &str, metadata: &mut ObjectMeta) {
    match Api::<Namespace>::all(client.clone()).get(namespace).await {
        Ok(owner) => metadata.owner_references = owner.controller_owner_ref(&()).map(|reference| vec![reference]),
        Err(error) => debug!(namespace, %error, "cannot read the Namespace"),
    }
}

/// Sends the pod as it is, and once more with no privileges if Pod Security refuses it.
///
/// An image that needs root so keeps it wherever that is allowed. The namespace's labels would not tell, as a cluster
/// can have a default level.
async fn submit(
    client: &Client,
    namespace: &str,
    metadata: &ObjectMeta,
    spec: &mut PodSpecBuilder,
    options: &PostParams,
) -> kube::Result<Pod> {
    match post(client, namespace, metadata, spec, options).await {
        Err(kube::Error::Api(status)) if status.message.contains(POD_SECURITY) => {
            spec.restrict();
            post(client, namespace, metadata, spec, options).await
        }
        result => result,
    }
}

async fn post(
    client: &Client,
    namespace: &str,
    metadata: &ObjectMeta,
    spec: &PodSpecBuilder,
    options: &PostParams,
) -> kube::Result<Pod> {
    let spec = spec.build().map_err(kube::Error::SerdeError)?;
    let pod = Pod { metadata: metadata.clone(), spec: Some(spec), status: None };
    Api::namespaced(client.clone(), namespace).create(options, &pod).await
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    fn of(code: u16, message: &str) -> Rejection {
        Rejection::of(&kube::Error::Api(Status::failure(message, "").with_code(code).boxed()))
    }

    #[test]
    fn a_full_quota_and_an_outage_are_waited_out() {
        let full = "pods \"a\" is forbidden: exceeded quota: q, requested: pods=1, used: pods=4, limited: pods=4";
        assert_eq!(of(403, full), Rejection::NoRoom);
        assert_eq!(of(403, "pods \"a\" is forbidden: status unknown for quota: q, resources: pods"), Rejection::Other);
        assert_eq!(of(500, "failed calling webhook \"policy\": context deadline exceeded"), Rejection::Other);
    }

    #[test]
    fn what_a_policy_forbids_is_not() {
        for message in [
            "pods \"a\" is forbidden: maximum memory usage per Container is 1Gi, but limit is 4Gi",
            "pods \"a\" is forbidden: violates PodSecurity \"restricted:latest\": runAsUser=0",
            "admission webhook \"policy\" denied the request: no images from there",
        ] {
            assert_eq!(of(403, message), Rejection::Invalid, "{message}");
        }
        assert_eq!(of(422, "Pod \"a\" is invalid"), Rejection::Invalid);
    }
}
