//! The objects that run a plan's pods. No I/O.
//!
//! What users wrote goes into a Deployment and an autoscaler as JSON, after the typed parts. So the API server judges
//! it, and a field of a later Kubernetes is not dropped on the way.

use std::collections::BTreeMap;

use k8s_openapi::Resource as _;
use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment};
use k8s_openapi::api::autoscaling::v2::{
    ContainerResourceMetricSource, CrossVersionObjectReference, HorizontalPodAutoscaler, HorizontalPodAutoscalerSpec,
    MetricSpec, MetricTarget,
};
use k8s_openapi::api::core::v1::{PodTemplateSpec, Service, ServicePort, ServiceSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::Resource;
use kube::api::ObjectMeta;
use meitner_cluster::admission::allow_eviction;
use meitner_cluster::podspec::PodSpecBuilder;
use meitner_crds::FunctionSpec;
use serde_json::{Value, json};

use super::labels;
use super::plan::{PodPlan, Tenancy};

const DEFAULT_CPU_PERCENT: i32 = 80;

/// The metadata of one pod, which the API server names.
pub fn single_pod(pods: &PodPlan) -> ObjectMeta {
    ObjectMeta { generate_name: Some(format!("{}-", pods.stem)), ..pod_metadata(pods) }
}

/// The metadata of a free pod for a pool.
pub fn pool_pod(pods: &PodPlan) -> ObjectMeta {
    let mut metadata = single_pod(pods);
    let pool_labels = [(labels::POOL.into(), pods.digest.clone()), (labels::FREE.into(), "true".into())];
    metadata.labels.get_or_insert_default().extend(pool_labels);
    if pods.tenancy != Tenancy::Single {
        metadata.annotations.get_or_insert_default().insert(labels::SHARED.into(), "true".into());
    }
    metadata
}

/// A function's Deployment, whose pods have `pod_spec`. `digest` marks it as complete, once its Service and its autoscaler exist.
///
/// It has no `replicas`, which belongs to the autoscaler and to the executor's own scaling.
pub fn deployment(pods: &PodPlan, pod_spec: &PodSpecBuilder, digest: Option<&str>) -> Value {
    let mut metadata = ObjectMeta { name: Some(pods.stem.clone()), ..pod_metadata(pods) };
    if let Some(digest) = digest {
        metadata.annotations.get_or_insert_default().insert(labels::TEMPLATE.into(), digest.into());
    }
    let mut of_pods = pod_metadata(pods);
    allow_eviction(&mut of_pods);
    let rolling_update = RollingUpdateDeployment { max_unavailable: Some(IntOrString::Int(0)), max_surge: None };
    let spec = DeploymentSpec {
        selector: LabelSelector { match_labels: Some(selector(pods)), match_expressions: None },
        revision_history_limit: Some(1),
        strategy: Some(DeploymentStrategy { rolling_update: Some(rolling_update), type_: None }),
        template: PodTemplateSpec { metadata: Some(of_pods), spec: None },
        ..DeploymentSpec::default()
    };
    let mut manifest = json!(Deployment { metadata, spec: Some(spec), status: None });
    manifest["spec"]["template"]["spec"] = pod_spec.as_json().clone();
    manifest
}

pub fn service(pods: &PodPlan, owner: &Deployment) -> Service {
    let target_port = pods.template.annotations.get(labels::PORT).and_then(|port| port.parse().ok());
    let port = ServicePort {
        name: Some("http-env".into()),
        port: 80,
        target_port: target_port.map(IntOrString::Int),
        ..ServicePort::default()
    };
    let spec = ServiceSpec { selector: Some(selector(pods)), ports: Some(vec![port]), ..ServiceSpec::default() };
    Service { metadata: owned_by(owner, pods), spec: Some(spec), status: None }
}

pub fn autoscaler(pods: &PodPlan, function: &FunctionSpec, owner: &Deployment) -> Value {
    let strategy = &function.invoke_strategy.execution_strategy;
    let mut metrics = Vec::new();
    if (1..100).contains(&strategy.target_cpu_percent) {
        metrics.push(json!(cpu_metric(pods, strategy.target_cpu_percent)));
    } else if strategy.hpa_metrics.is_empty() {
        metrics.push(json!(cpu_metric(pods, DEFAULT_CPU_PERCENT)));
    }
    metrics.extend(
        strategy.hpa_metrics.iter().map(|metric| for_container(json!(metric), pods.template.spec.main_container())),
    );

    let (min, max) = function.scale();
    let spec = HorizontalPodAutoscalerSpec {
        scale_target_ref: CrossVersionObjectReference {
            api_version: Some(Deployment::API_VERSION.into()),
            kind: Deployment::KIND.into(),
            name: pods.stem.clone(),
        },
        min_replicas: Some(min.max(1).cast_signed()),
        max_replicas: max.cast_signed(),
        ..HorizontalPodAutoscalerSpec::default()
    };
    let mut manifest =
        json!(HorizontalPodAutoscaler { metadata: owned_by(owner, pods), spec: Some(spec), status: None });
    manifest["spec"]["metrics"] = Value::Array(metrics);
    manifest["spec"]["behavior"] =
        if strategy.hpa_behavior.is_empty() { Value::Null } else { json!(strategy.hpa_behavior) };
    manifest
}

/// The CPU use of the function's own container, so that the sidecar's requests do not count.
fn cpu_metric(pods: &PodPlan, percent: i32) -> MetricSpec {
    let source = ContainerResourceMetricSource {
        name: "cpu".into(),
        container: pods.template.spec.main_container().into(),
        target: MetricTarget { type_: "Utilization".into(), average_utilization: Some(percent), ..Default::default() },
    };
    MetricSpec { type_: "ContainerResource".into(), container_resource: Some(source), ..MetricSpec::default() }
}

/// Turns a metric of the whole pod's CPU or memory into one of a container's. Any other stays as it is.
///
/// The `fission` CLI writes `--targetcpu` as the first kind, which the idle sidecar would dilute.
fn for_container(metric: Value, container: &str) -> Value {
    if metric["type"] != "Resource" || !matches!(metric["resource"]["name"].as_str(), Some("cpu" | "memory")) {
        return metric;
    }
    let mut source = metric["resource"].clone();
    source["container"] = json!(container);
    json!({"type": "ContainerResource", "containerResource": source})
}

fn pod_metadata(pods: &PodPlan) -> ObjectMeta {
    ObjectMeta {
        labels: Some(pods.template.labels.clone()),
        annotations: Some(pods.template.annotations.clone()),
        ..ObjectMeta::default()
    }
}

fn owned_by(owner: &Deployment, pods: &PodPlan) -> ObjectMeta {
    ObjectMeta {
        name: Some(pods.stem.clone()),
        labels: Some(pods.template.labels.clone()),
        owner_references: Some(Vec::from_iter(owner.owner_ref(&()))),
        ..ObjectMeta::default()
    }
}

fn selector(pods: &PodPlan) -> BTreeMap<String, String> {
    [(labels::DEPLOYMENT.into(), pods.stem.clone())].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_metric_of_the_pods_cpu_or_memory_measures_the_functions_container() {
        let target = json!({"type": "Utilization", "averageUtilization": 20});
        for name in ["cpu", "memory"] {
            let of_pod = json!({"type": "Resource", "resource": {"name": name, "target": target}});
            let source = json!({"name": name, "container": "python", "target": target});
            assert_eq!(
                for_container(of_pod, "python"),
                json!({"type": "ContainerResource", "containerResource": source})
            );
        }
    }

    #[test]
    fn other_metrics_and_malformed_ones_are_left_for_the_api_server() {
        for metric in [
            json!({"type": "ContainerResource", "containerResource": {"name": "cpu", "container": "proxy"}}),
            json!({"type": "Pods", "pods": {"metric": {"name": "load"}}}),
            json!({"type": "Resource", "resource": "cpu"}),
        ] {
            assert_eq!(for_container(metric.clone(), "python"), metric);
        }
    }
}
