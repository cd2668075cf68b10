//! The NetworkPolicies that keep previews, and the builds of forks, from production. No I/O.

use k8s_openapi::api::networking::v1::{
    IPBlock, NetworkPolicy, NetworkPolicyEgressRule, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicyPort,
    NetworkPolicySpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ObjectMeta;
use meitner_crds::names;

const DNS_PORT: i32 = 53;
/// A policy sees the port of the pod behind a Service, and OpenShift's DNS pods have this one.
const OPENSHIFT_DNS_PORT: i32 = 5353;
/// Where clusters put their pods and nodes, and clouds their metadata services.
const PRIVATE_NETWORKS: [&str; 7] = [
    "10.0.0.0/8",
    "100.64.0.0/10",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "240.0.0.0/4",
];

/// Lets previews' pods talk to the components that they need, and to DNS.
pub(super) fn for_previews(platform_namespace: &str) -> NetworkPolicy {
    let from = components(platform_namespace, &["router", "executor"]);
    let spec = NetworkPolicySpec {
        pod_selector: Some(LabelSelector::default()),
        policy_types: Some(vec!["Ingress".into(), "Egress".into()]),
        ingress: Some(vec![NetworkPolicyIngressRule { from: Some(vec![from]), ports: None }]),
        egress: Some(egress_to(vec![components(platform_namespace, &["router", "storagesvc"])])),
    };
    named("meitner-previews", spec)
}

/// Lets a fork's build, which runs in production's namespace, reach storagesvc, DNS and public package registries.
///
/// It gets no IPv6 network, because pods often have public addresses of that family.
pub(super) fn for_fork_builds(platform_namespace: &str) -> NetworkPolicy {
    let public = IPBlock { cidr: "0.0.0.0/0".into(), except: Some(PRIVATE_NETWORKS.map(str::to_owned).into()) };
    let internet = NetworkPolicyPeer { ip_block: Some(public), ..NetworkPolicyPeer::default() };
    let spec = NetworkPolicySpec {
        pod_selector: Some(labelled(names::FORK, "true")),
        policy_types: Some(vec!["Egress".into()]),
        ingress: None,
        egress: Some(egress_to(vec![components(platform_namespace, &["storagesvc"]), internet])),
    };
    named("meitner-fork-builds", spec)
}

fn named(name: &str, spec: NetworkPolicySpec) -> NetworkPolicy {
    NetworkPolicy { metadata: ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() }, spec: Some(spec) }
}

/// The rules that allow those peers, and DNS.
fn egress_to(peers: Vec<NetworkPolicyPeer>) -> Vec<NetworkPolicyEgressRule> {
    vec![
        NetworkPolicyEgressRule { to: Some(peers), ports: None },
        NetworkPolicyEgressRule { to: None, ports: Some(udp_and_tcp(DNS_PORT)) },
        NetworkPolicyEgressRule {
            to: Some(vec![in_namespace("openshift-dns")]),
            ports: Some(udp_and_tcp(OPENSHIFT_DNS_PORT)),
        },
    ]
}

fn udp_and_tcp(port: i32) -> Vec<NetworkPolicyPort> {
    let over = |protocol: &str| NetworkPolicyPort {
        port: Some(IntOrString::Int(port)),
        protocol: Some(protocol.into()),
        end_port: None,
    };
    vec![over("UDP"), over("TCP")]
}

/// The pods of some of the platform's components.
fn components(namespace: &str, names: &[&str]) -> NetworkPolicyPeer {
    let values = names.iter().map(ToString::to_string).collect();
    let is_component = LabelSelectorRequirement { key: "svc".into(), operator: "In".into(), values: Some(values) };
    NetworkPolicyPeer {
        pod_selector: Some(LabelSelector { match_labels: None, match_expressions: Some(vec![is_component]) }),
        ..in_namespace(namespace)
    }
}

fn in_namespace(name: &str) -> NetworkPolicyPeer {
    let namespace_selector = Some(labelled("kubernetes.io/metadata.name", name));
    NetworkPolicyPeer { namespace_selector, ..NetworkPolicyPeer::default() }
}

fn labelled(key: &str, value: &str) -> LabelSelector {
    LabelSelector { match_labels: Some([(key.to_owned(), value.to_owned())].into()), match_expressions: None }
}
