//! The namespace in which a Repository's previews run, and the NetworkPolicy that keeps them from production.

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::networking::v1::{
    NetworkPolicy, NetworkPolicyEgressRule, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicyPort,
    NetworkPolicySpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use meitner_crds::{Repository, names};
use meitner_plan::ReconcileError;

use crate::FIELD_MANAGER;

const POLICY: &str = "meitner-previews";
const DNS_PORT: i32 = 53;

/// Makes the namespace and its policy, or returns why previews cannot run there.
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
            let policy = Patch::Apply(policy(client.default_namespace()));
            let policies = Api::<NetworkPolicy>::namespaced(client.clone(), &name);
            policies.patch(POLICY, &PatchParams::apply(FIELD_MANAGER).force(), &policy).await?;
            return Ok(None);
        }
        Some(other) => format!("namespace {name} holds the previews of {other}; rename this Repository"),
        None => format!("namespace {name} exists; to run previews there, annotate it {}={owner}", names::PREVIEWS_OF),
    };
    Ok(Some(ReconcileError::permanent("NamespaceTaken", refusal)))
}

/// Lets previews' pods talk to the components that they need, and to DNS.
fn policy(platform_namespace: &str) -> NetworkPolicy {
    let dns = ["UDP", "TCP"].map(|protocol| NetworkPolicyPort {
        port: Some(IntOrString::Int(DNS_PORT)),
        protocol: Some(protocol.into()),
        end_port: None,
    });
    let from = components(platform_namespace, &["router", "executor"]);
    let to = components(platform_namespace, &["router", "storagesvc"]);
    let spec = NetworkPolicySpec {
        pod_selector: Some(LabelSelector::default()),
        policy_types: Some(vec!["Ingress".into(), "Egress".into()]),
        ingress: Some(vec![NetworkPolicyIngressRule { from: Some(vec![from]), ports: None }]),
        egress: Some(vec![
            NetworkPolicyEgressRule { to: Some(vec![to]), ports: None },
            NetworkPolicyEgressRule { to: None, ports: Some(dns.into()) },
        ]),
    };
    NetworkPolicy { metadata: ObjectMeta { name: Some(POLICY.into()), ..ObjectMeta::default() }, spec: Some(spec) }
}

/// The pods of some of the platform's components.
fn components(namespace: &str, names: &[&str]) -> NetworkPolicyPeer {
    let in_namespace = [("kubernetes.io/metadata.name".to_owned(), namespace.to_owned())];
    let values = names.iter().map(ToString::to_string).collect();
    let is_component = LabelSelectorRequirement { key: "svc".into(), operator: "In".into(), values: Some(values) };
    NetworkPolicyPeer {
        namespace_selector: Some(LabelSelector { match_labels: Some(in_namespace.into()), match_expressions: None }),
        pod_selector: Some(LabelSelector { match_labels: None, match_expressions: Some(vec![is_component]) }),
        ip_block: None,
    }
}
