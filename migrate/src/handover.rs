//! Carries out the steps that change the two installations.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::{ConfigMap, Endpoints, Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, ObjectMeta, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use meitner_cluster::Namespaced;
use meitner_crds::{Function, owner};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::fission::Fission;
use crate::plan::{Namespaces, Ownership};
use crate::{Error, record};

/// The finalizers that Fission puts on Functions. Meitner's triggers take off that of a WorkflowRun.
const FINALIZERS: [&str; 2] = ["fission.io/function-cleanup", "fission.io/state-cleanup"];
/// The Role, and its binding, by which Meitner's executor keeps [`ALIAS_SLICE`] up to date.
const ALIAS_ROLE: &str = "meitner-router-alias";
/// The EndpointSlice that leads Fission's Service `router` to Meitner's routers.
const ALIAS_SLICE: &str = "router-meitner";
const WAIT_TIMEOUT: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long kube-proxy is given to follow a change of endpoints.
const ENDPOINT_DELAY: Duration = Duration::from_secs(3);

/// What the steps act on.
pub(crate) struct Handover<'a> {
    /// A client whose default namespace is the one that is handed over.
    pub client: &'a Client,
    pub fission: &'a Fission,
    pub meitner_namespace: &'a str,
}

impl Handover<'_> {
    /// Keeps Fission's admission webhooks off exactly these namespaces.
    pub async fn exempt_from_webhooks(&self, namespaces: &Namespaces) -> Result<(), Error> {
        for kind in [
            ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
            ApiResource::erase::<MutatingWebhookConfiguration>(&()),
        ] {
            let api = Api::<DynamicObject>::all_with(self.client.clone(), &kind);
            for configuration in api.list(&ListParams::default()).await? {
                if let Some(patch) = exempting_patch(&configuration.data, &self.fission.namespace, namespaces) {
                    api.patch(&configuration.name_any(), &PatchParams::default(), &Patch::Strategic(patch)).await?;
                }
            }
        }
        Ok(())
    }

    /// Writes the record, after the objects that its settings depend on.
    pub async fn record(&self, ownership: &Ownership) -> Result<(), Error> {
        let namespace = &self.fission.namespace;
        if !ownership.meitner.is_empty() {
            self.grant_alias_role().await?;
        }
        if ownership.is_shared() {
            let spec =
                json!({"selector": {"svc": "router"}, "ports": [{"name": "http", "port": 80, "targetPort": 8888}]});
            self.apply::<Service>(namespace, record::FALLBACK_SERVICE, json!({"spec": spec})).await?;
        }
        let data = record::data(ownership, namespace);
        self.apply::<ConfigMap>(self.meitner_namespace, record::NAME, json!({"data": data})).await
    }

    async fn grant_alias_role(&self) -> Result<(), Error> {
        let namespace = &self.fission.namespace;
        let verbs = ["get", "create", "patch"];
        let rule = |group, resource, name| json!({"apiGroups": [group], "resources": [resource], "resourceNames": [name], "verbs": verbs});
        let rules = [rule("", "services", "router"), rule("discovery.k8s.io", "endpointslices", ALIAS_SLICE)];
        self.apply::<Role>(namespace, ALIAS_ROLE, json!({"rules": rules})).await?;
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": ALIAS_ROLE});
        let subject =
            json!({"kind": "ServiceAccount", "namespace": self.meitner_namespace, "name": "meitner-executor"});
        self.apply::<RoleBinding>(namespace, ALIAS_ROLE, json!({"roleRef": role, "subjects": [subject]})).await
    }

    /// Restarts Deployments of Meitner's, and waits for each before the next.
    pub async fn restart(&self, names: &[&str]) -> Result<(), Error> {
        let annotations = json!({"kubectl.kubernetes.io/restartedAt": Timestamp::now()});
        let patch = json!({"spec": {"template": {"metadata": {"annotations": annotations}}}});
        for name in names {
            self.patch::<Deployment>(self.meitner_namespace, name, &patch).await?;
            self.wait_for_rollout(self.meitner_namespace, name).await?;
        }
        Ok(())
    }

    /// Leaves only Meitner's routers behind Fission's Service `router`.
    ///
    /// The Service keeps its address, and so its load balancer and its Ingresses. It always has some endpoints.
    pub async fn point_router_at_meitner(&self) -> Result<(), Error> {
        let namespace = &self.fission.namespace;
        let slices = self.api::<EndpointSlice>(namespace);
        let has_endpoints = async || Ok(slices.get_opt(ALIAS_SLICE).await?.is_some_and(|it| !it.endpoints.is_empty()));
        wait_until("Meitner's endpoints", has_endpoints).await?;
        self.patch::<Service>(namespace, "router", &json!({"spec": {"selector": null}})).await?;
        meitner_cluster::delete(&self.api::<Endpoints>(namespace), "router", None, None).await?;
        let old = "kubernetes.io/service-name=router,endpointslice.kubernetes.io/managed-by!=meitner-executor";
        slices.delete_collection(&DeleteParams::default(), &ListParams::default().labels(old)).await?;
        sleep(ENDPOINT_DELAY).await;
        Ok(())
    }

    /// Undoes [`Self::point_router_at_meitner`].
    pub async fn point_router_at_fission(&self) -> Result<(), Error> {
        let namespace = &self.fission.namespace;
        self.patch::<Service>(namespace, "router", &json!({"spec": {"selector": {"svc": "router"}}})).await?;
        self.apply::<Role>(namespace, ALIAS_ROLE, json!({"rules": []})).await?;
        sleep(ENDPOINT_DELAY).await;
        meitner_cluster::delete(&self.api::<EndpointSlice>(namespace), ALIAS_SLICE, None, None).await?;
        sleep(ENDPOINT_DELAY).await;
        Ok(())
    }

    /// Restarts Fission for `namespaces` only, and waits until none of its old pods is left.
    pub async fn restrict_fission(&self, namespaces: &Namespaces) -> Result<(), Error> {
        for deployment in &self.fission.deployments {
            let patch = self.fission.restricting_patch(deployment, namespaces);
            self.patch::<Deployment>(&self.fission.namespace, &deployment.name_any(), &patch).await?;
        }
        for deployment in &self.fission.deployments {
            self.wait_for_rollout(&self.fission.namespace, &deployment.name_any()).await?;
        }
        Ok(())
    }

    /// Removes Fission's finalizers, and deletes what it ran in the namespace.
    pub async fn delete_fission_workloads(&self) -> Result<(), Error> {
        let functions = Api::<Function>::default_namespaced(self.client.clone());
        for function in functions.list_metadata(&ListParams::default()).await? {
            // The last goes first, so that the others keep their places.
            let finalizers = function.finalizers().iter().enumerate().rev();
            for (index, name) in Vec::from_iter(finalizers.filter(|(_, name)| FINALIZERS.contains(&name.as_str()))) {
                let path = format!("/metadata/finalizers/{index}");
                let steps = json!([{"op": "test", "path": path, "value": name}, {"op": "remove", "path": path}]);
                let patch: json_patch::Patch = serde_json::from_value(steps).expect("these are two valid steps");
                functions.patch(&function.name_any(), &PatchParams::default(), &Patch::<()>::Json(patch)).await?;
            }
        }
        self.delete_fissions::<HorizontalPodAutoscaler>().await?;
        self.delete_fissions::<Deployment>().await?;
        self.delete_fissions::<Service>().await?;
        self.delete_fissions::<Pod>().await
    }

    async fn delete_fissions<K: Namespaced>(&self) -> Result<(), Error> {
        let api = Api::<K>::default_namespaced(self.client.clone());
        for object in api.list_metadata(&ListParams::default().labels("!meitner.dev/managed-by")).await? {
            if is_made_by_fission(&object.metadata) {
                meitner_cluster::delete(&api, &object.name_any(), object.uid().as_deref(), None).await?;
            }
        }
        Ok(())
    }

    async fn wait_for_rollout(&self, namespace: &str, name: &str) -> Result<(), Error> {
        let is_done = async || Ok(is_rolled_out(self.api(namespace).get(name).await?));
        wait_until(&format!("Deployment {namespace}/{name}"), is_done).await
    }

    fn api<K: Namespaced>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    async fn patch<K: Namespaced>(&self, namespace: &str, name: &str, patch: &Value) -> Result<(), Error> {
        let patched = self.api::<K>(namespace).patch(name, &PatchParams::default(), &Patch::Strategic(patch)).await;
        patched.map(drop).map_err(|error| write_error::<K>("change", namespace, name, error))
    }

    async fn apply<K: Namespaced>(&self, namespace: &str, name: &str, mut object: Value) -> Result<(), Error> {
        object["apiVersion"] = json!(K::api_version(&()));
        object["kind"] = json!(K::kind(&()));
        object["metadata"] = json!({"name": name});
        let options = PatchParams::apply("meitner-migrate").force();
        let applied = self.api::<K>(namespace).patch(name, &options, &Patch::Apply(object)).await;
        applied.map(drop).map_err(|error| write_error::<K>("write", namespace, name, error))
    }
}

fn write_error<K: Namespaced>(verb: &str, namespace: &str, name: &str, error: kube::Error) -> Error {
    Error::Object { action: format!("{verb} {} {namespace}/{name}", K::kind(&())), source: error.into() }
}

/// The strategic patch that keeps Fission's webhooks off `namespaces`, if the configuration has any of them.
fn exempting_patch(configuration: &Value, fission_namespace: &str, namespaces: &Namespaces) -> Option<Value> {
    let others = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": namespaces});
    let expressions = if namespaces.is_empty() { json!([]) } else { json!([others]) };
    let mut hooks = Vec::new();
    for hook in configuration["webhooks"].as_array()? {
        let is_fissions = hook["clientConfig"]["service"]["namespace"] == fission_namespace
            && hook["name"].as_str().is_some_and(|name| name.ends_with(".fission.io"));
        if is_fissions {
            hooks.push(json!({"name": hook["name"], "namespaceSelector": {"matchExpressions": expressions}}));
        }
    }
    if hooks.is_empty() { None } else { Some(json!({"webhooks": hooks})) }
}

fn is_made_by_fission(object: &ObjectMeta) -> bool {
    owner::label(object, "executorType").is_some()
        || owner::label(object, "owner") == Some("buildermgr")
        || object.owner_references.iter().flatten().any(|owner| owner.api_version == "fission.io/v1")
}

/// Whether all the pods of a Deployment are of its newest template, and available.
fn is_rolled_out(Deployment { metadata, spec, status }: Deployment) -> bool {
    let wanted = spec.and_then(|spec| spec.replicas).unwrap_or(1);
    let status = status.unwrap_or_default();
    let counts = [status.replicas, status.updated_replicas, status.available_replicas].map(Option::unwrap_or_default);
    status.observed_generation >= metadata.generation && counts == [wanted; 3]
}

async fn wait_until(what: &str, holds: impl AsyncFn() -> Result<bool, Error>) -> Result<(), Error> {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    while !holds().await? {
        if Instant::now() > deadline {
            return Err(Error::TimedOut { what: what.to_owned(), waited: WAIT_TIMEOUT });
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    #[test]
    fn only_fissions_own_webhooks_are_changed() {
        let hook = |name, namespace| json!({"name": name, "clientConfig": {"service": {"namespace": namespace}}});
        let others = [hook("policy.example.com", "fission"), hook("vfunction.fission.io", "elsewhere")];
        assert_eq!(exempting_patch(&json!({"webhooks": others}), "fission", &["a".into()].into()), None);

        let configuration = json!({"webhooks": [others[0], hook("vfunction.fission.io", "fission")]});
        let patched = |namespaces| exempting_patch(&configuration, "fission", &namespaces).unwrap()["webhooks"].take();
        let expected = |expressions| json!([{"name": "vfunction.fission.io", "namespaceSelector": {"matchExpressions": expressions}}]);
        let not_a = json!([{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["a"]}]);
        assert_eq!(patched(["a".into()].into()), expected(not_a));
        assert_eq!(patched(Namespaces::new()), expected(json!([])));
    }

    #[test]
    fn a_users_own_workloads_are_not_deleted() {
        let is_deleted = |metadata| is_made_by_fission(&from_value(metadata).unwrap());
        let owned_by =
            |version| json!({"ownerReferences": [{"apiVersion": version, "kind": "K", "name": "a", "uid": "u"}]});
        assert!(is_deleted(json!({"labels": {"executorType": "poolmgr"}})));
        assert!(is_deleted(json!({"labels": {"owner": "buildermgr"}})));
        assert!(is_deleted(owned_by("fission.io/v1")));
        assert!(!is_deleted(json!({"labels": {"owner": "payments"}})));
        assert!(!is_deleted(owned_by("apps/v1")));
    }

    #[test]
    fn a_rollout_is_not_done_while_its_status_is_stale_or_an_old_pod_runs() {
        let is_done = |observed, pods| {
            let status =
                json!({"observedGeneration": observed, "replicas": pods, "updatedReplicas": 1, "availableReplicas": 1});
            is_rolled_out(from_value(json!({"metadata": {"generation": 2}, "status": status})).unwrap())
        };
        assert_eq!([is_done(1, 1), is_done(2, 2), is_done(2, 1)], [false, false, true]);
    }
}
