//! The namespace in which a Repository's previews run.

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use meitner_crds::{Repository, names};
use meitner_plan::ReconcileError;

use super::policies;
use crate::FIELD_MANAGER;

/// Makes the namespace and the policies, or returns why previews cannot run there.
///
/// A namespace of that name that is someone else's is never used: previews would get its Secrets.
pub(super) async fn prepare(client: &Client, repository: &Repository) -> kube::Result<Option<ReconcileError>> {
    let name = repository.preview_namespace();
    let owner = format!("{}/{}", repository.namespace().unwrap_or_default(), repository.name_any());
    let namespaces = Api::<Namespace>::all(client.clone());
    let namespace = match namespaces.get_opt(&name).await? {
        Some(namespace) => namespace,
        None => {
            let annotations = Some([(names::PREVIEWS_OF.into(), owner.clone())].into());
            let metadata = ObjectMeta { name: Some(name.clone()), annotations, ..ObjectMeta::default() };
            namespaces.create(&PostParams::default(), &Namespace { metadata, ..Namespace::default() }).await?
        }
    };
    let refusal = match namespace.annotations().get(names::PREVIEWS_OF) {
        Some(marked) if *marked == owner => {
            let platform = client.default_namespace();
            apply(client, &name, policies::for_previews(platform)).await?;
            if repository.spec.previews.forks {
                let production = repository.namespace().unwrap_or_default();
                apply(client, &production, policies::for_fork_builds(platform)).await?;
            }
            return Ok(None);
        }
        Some(other) => format!("namespace {name} holds the previews of {other}; rename this Repository"),
        None => format!("namespace {name} exists; to run previews there, annotate it {}={owner}", names::PREVIEWS_OF),
    };
    Ok(Some(ReconcileError::permanent("NamespaceTaken", refusal)))
}

async fn apply(client: &Client, namespace: &str, policy: NetworkPolicy) -> kube::Result<()> {
    let policies = Api::<NetworkPolicy>::namespaced(client.clone(), namespace);
    let options = PatchParams::apply(FIELD_MANAGER).force();
    policies.patch(&policy.name_any(), &options, &Patch::Apply(policy)).await.map(drop)
}
