//! Carries the steps out.

use std::time::Duration;

use anyhow::{Context, bail};
use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::{ConfigMap, Endpoints, Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use meitner_cluster::Namespaced;
use meitner_crds::Function;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::fission::{DEFAULT_NAMESPACE, Fission, NAMESPACES};
use super::plan::{Division, Namespaces};

pub const RECORD: &str = "meitner-migration";
pub const MIGRATED: &str = "MEITNER_MIGRATED_NAMESPACES";
/// Annotation on a Deployment of Fission's that has been scaled to zero.
const REPLICAS: &str = "meitner.dev/replicas";
/// Leads to Fission's routers, whatever `router` does.
const FALLBACK: &str = "router-fission";
const FINALIZER: &str = "fission.io/function-cleanup";
const PATIENCE: Duration = Duration::from_secs(600);
/// For kube-proxy to follow a change of endpoints.
const SETTLING: Duration = Duration::from_secs(3);

pub struct Handover<'a> {
    /// Its namespace is the one that is handed over.
    pub client: &'a Client,
    pub fission: &'a Fission,
    /// Meitner's namespace.
    pub home: &'a str,
}

impl Handover<'_> {
    pub async fn exempt(&self, namespaces: &Namespaces) -> anyhow::Result<()> {
        let others = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": namespaces});
        let selector = json!({"matchExpressions": if namespaces.is_empty() { json!([]) } else { json!([others]) }});
        for kind in [
            ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
            ApiResource::erase::<MutatingWebhookConfiguration>(&()),
        ] {
            let api = Api::<DynamicObject>::all_with(self.client.clone(), &kind);
            for configuration in api.list(&ListParams::default()).await? {
                let all = configuration.data["webhooks"].as_array().into_iter().flatten();
                let is_fissions = |hook: &&Value| {
                    hook["clientConfig"]["service"]["namespace"] == *self.fission.namespace
                        && hook["name"].as_str().is_some_and(|name| name.ends_with(".fission.io"))
                };
                let hooks = Vec::from_iter(
                    all.filter(is_fissions).map(|hook| json!({"name": hook["name"], "namespaceSelector": selector})),
                );
                if !hooks.is_empty() {
                    api.patch(
                        &configuration.name_any(),
                        &PatchParams::default(),
                        &Patch::Strategic(json!({"webhooks": hooks})),
                    )
                    .await?;
                }
            }
        }
        Ok(())
    }

    /// In a ConfigMap that Helm does not own, so that no upgrade undoes a handover.
    pub async fn record(&self, Division { fission, meitner }: &Division) -> anyhow::Result<()> {
        let theirs = &self.fission.namespace;
        let mut data = json!({MIGRATED: Vec::from_iter(meitner.iter().cloned()).join(",")});
        if !meitner.is_empty() {
            data["MEITNER_ROUTER_ALIAS"] = json!(theirs);
            self.admit_executor().await?;
        }
        if !meitner.is_empty() && !fission.is_empty() {
            data["MEITNER_FALLBACK_ROUTER"] = json!(format!("{FALLBACK}.{theirs}:80"));
            let spec =
                json!({"selector": {"svc": "router"}, "ports": [{"name": "http", "port": 80, "targetPort": 8888}]});
            self.apply::<Service>(theirs, FALLBACK, json!({"spec": spec})).await?;
        }
        self.apply::<ConfigMap>(self.home, RECORD, json!({"data": data})).await
    }

    async fn admit_executor(&self) -> anyhow::Result<()> {
        let (theirs, name) = (&self.fission.namespace, "meitner-router-alias");
        let rule = |group, resource, name| json!({"apiGroups": [group], "resources": [resource], "resourceNames": [name], "verbs": ["get", "create", "patch"]});
        let rules = [rule("", "services", "router"), rule("discovery.k8s.io", "endpointslices", "router-meitner")];
        self.apply::<Role>(theirs, name, json!({"rules": rules})).await?;
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name});
        let subject = json!({"kind": "ServiceAccount", "namespace": self.home, "name": "meitner-executor"});
        self.apply::<RoleBinding>(theirs, name, json!({"roleRef": role, "subjects": [subject]})).await
    }

    pub async fn restart(&self, names: &[&str]) -> anyhow::Result<()> {
        let patch = json!({"spec": {"template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": Timestamp::now()}}}}});
        for name in names {
            self.patch::<Deployment>(self.home, name, &patch).await?;
            self.rolled_out(self.home, name).await?;
        }
        Ok(())
    }

    /// The Service keeps its address, and so its load balancer and its Ingresses. It always has some endpoints.
    pub async fn point(&self, at_meitner: bool) -> anyhow::Result<()> {
        let (theirs, slices) = (&self.fission.namespace, self.api::<EndpointSlice>(&self.fission.namespace));
        if !at_meitner {
            self.patch::<Service>(theirs, "router", &json!({"spec": {"selector": {"svc": "router"}}})).await?;
            self.apply::<Role>(theirs, "meitner-router-alias", json!({"rules": []})).await?;
            sleep(SETTLING).await;
            meitner_cluster::delete(&slices, "router-meitner", None, None).await?;
        } else {
            until("Meitner's endpoints", async || {
                Ok(slices.get_opt("router-meitner").await?.is_some_and(|it| !it.endpoints.is_empty()))
            })
            .await?;
            self.patch::<Service>(theirs, "router", &json!({"spec": {"selector": null}})).await?;
            meitner_cluster::delete(&self.api::<Endpoints>(theirs), "router", None, None).await?;
            let old = "kubernetes.io/service-name=router,endpointslice.kubernetes.io/managed-by!=meitner-executor";
            slices.delete_collection(&DeleteParams::default(), &ListParams::default().labels(old)).await?;
        }
        sleep(SETTLING).await;
        Ok(())
    }

    /// Its pruner would take the archives of a namespace that it no longer sees, which the way back needs.
    pub async fn confine(&self, namespaces: &Namespaces) -> anyhow::Result<()> {
        let default =
            self.fission.setting(DEFAULT_NAMESPACE).and_then(|name| namespaces.get(name)).or(namespaces.first());
        let list = Vec::from_iter(namespaces.iter().cloned()).join(",");
        let env = json!([{"name": NAMESPACES, "value": list}, {"name": DEFAULT_NAMESPACE, "value": default}, {"name": "PRUNE_ENABLED", "value": "false"}]);
        for deployment in &self.fission.deployments {
            let spec = deployment.spec.clone().unwrap_or_default();
            let noted = deployment.annotations().get(REPLICAS).and_then(|count| count.parse::<i32>().ok());
            let (replicas, pod) = (noted.or(spec.replicas).unwrap_or(1), spec.template.spec.unwrap_or_default());
            let containers = json!([{"name": pod.containers[0].name, "env": env}]);
            let patch = match namespaces.is_empty() {
                true => json!({"metadata": {"annotations": {REPLICAS: replicas.to_string()}}, "spec": {"replicas": 0}}),
                false => {
                    json!({"metadata": {"annotations": {REPLICAS: null}}, "spec": {"replicas": replicas, "template": {"spec": {"containers": containers}}}})
                }
            };
            self.patch::<Deployment>(&self.fission.namespace, &deployment.name_any(), &patch).await?;
        }
        for deployment in &self.fission.deployments {
            self.rolled_out(&self.fission.namespace, &deployment.name_any()).await?;
        }
        Ok(())
    }

    pub async fn sweep(&self) -> anyhow::Result<()> {
        let functions = Api::<Function>::default_namespaced(self.client.clone());
        for function in functions.list_metadata(&ListParams::default()).await? {
            if let Some(index) = function.finalizers().iter().position(|name| name == FINALIZER) {
                let path = format!("/metadata/finalizers/{index}");
                let patch = json!([{"op": "test", "path": path, "value": FINALIZER}, {"op": "remove", "path": path}]);
                functions
                    .patch(
                        &function.name_any(),
                        &PatchParams::default(),
                        &Patch::<()>::Json(serde_json::from_value(patch)?),
                    )
                    .await?;
            }
        }
        self.sweep_kind::<HorizontalPodAutoscaler>().await?;
        self.sweep_kind::<Deployment>().await?;
        self.sweep_kind::<Service>().await?;
        self.sweep_kind::<Pod>().await
    }

    async fn sweep_kind<K: Namespaced>(&self) -> anyhow::Result<()> {
        let api = Api::<K>::default_namespaced(self.client.clone());
        for object in api.list_metadata(&ListParams::default().labels("!meitner.dev/managed-by")).await? {
            let labels = object.labels();
            let is_labelled =
                labels.contains_key("executorType") || labels.get("owner").is_some_and(|it| it == "buildermgr");
            if is_labelled || object.owner_references().iter().any(|owner| owner.api_version == "fission.io/v1") {
                meitner_cluster::delete(&api, &object.name_any(), object.uid().as_deref(), None).await?;
            }
        }
        Ok(())
    }

    async fn rolled_out(&self, namespace: &str, name: &str) -> anyhow::Result<()> {
        let is_done = async || {
            let Deployment { metadata, spec, status } = self.api(namespace).get(name).await?;
            let (wanted, status) = (spec.and_then(|spec| spec.replicas).unwrap_or(1), status.unwrap_or_default());
            let counts =
                [status.replicas, status.updated_replicas, status.available_replicas].map(Option::unwrap_or_default);
            Ok(status.observed_generation >= metadata.generation && counts == [wanted; 3])
        };
        until(&format!("Deployment {namespace}/{name}"), is_done).await
    }

    fn api<K: Namespaced>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    async fn patch<K: Namespaced>(&self, namespace: &str, name: &str, patch: &Value) -> anyhow::Result<()> {
        let patched = self.api::<K>(namespace).patch(name, &PatchParams::default(), &Patch::Strategic(patch)).await;
        patched.map(drop).with_context(|| format!("cannot change {} {namespace}/{name}", K::kind(&())))
    }

    async fn apply<K: Namespaced>(&self, namespace: &str, name: &str, mut object: Value) -> anyhow::Result<()> {
        (object["apiVersion"], object["kind"], object["metadata"]) =
            (json!(K::api_version(&())), json!(K::kind(&())), json!({"name": name}));
        let applied = self
            .api::<K>(namespace)
            .patch(name, &PatchParams::apply("meitner-migrate").force(), &Patch::Apply(object))
            .await;
        applied.map(drop).with_context(|| format!("cannot write {} {namespace}/{name}", K::kind(&())))
    }
}

async fn until(what: &str, holds: impl AsyncFn() -> anyhow::Result<bool>) -> anyhow::Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await? {
        if Instant::now() > deadline {
            bail!("waited {} minutes for {what}", PATIENCE.as_secs() / 60);
        }
        sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}
