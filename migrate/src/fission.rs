//! A Fission installation, as its Deployments describe it.

use k8s_openapi::api::apps::v1::Deployment;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use crate::Error;
use crate::plan::{Namespaces, join, split};

const NAMESPACES: &str = "FISSION_RESOURCE_NAMESPACES";
const DEFAULT_NAMESPACE: &str = "FISSION_DEFAULT_NAMESPACE";
/// Annotation on a Deployment that has been scaled to zero: how many replicas it had.
const REPLICAS: &str = "meitner.dev/replicas";

/// The installation of Fission in a cluster.
#[derive(Debug)]
pub struct Fission {
    /// The namespace that it is installed in.
    pub namespace: String,
    /// Those of its Deployments that have a list of namespaces.
    pub(crate) deployments: Vec<Deployment>,
}

impl Fission {
    /// Looks for Fission in every namespace.
    pub async fn find(client: &Client) -> Result<Option<Self>, Error> {
        let listing = Api::<Deployment>::all(client.clone()).list(&ListParams::default().labels("svc")).await;
        Self::among(listing.map_err(|error| Error::Search(Box::new(error)))?.items)
    }

    fn among(mut deployments: Vec<Deployment>) -> Result<Option<Self>, Error> {
        deployments.retain(|deployment| variable(deployment, NAMESPACES).is_some());
        let mut namespaces = Namespaces::from_iter(deployments.iter().filter_map(ResourceExt::namespace));
        if namespaces.len() > 1 {
            return Err(Error::SeveralFissions(namespaces));
        }
        Ok(namespaces.pop_first().map(|namespace| Self { namespace, deployments }))
    }

    /// The namespaces that any of its running components serves.
    pub fn served(&self) -> Namespaces {
        let mut served = Namespaces::new();
        for deployment in &self.deployments {
            if deployment.spec.as_ref().is_some_and(|spec| spec.replicas != Some(0)) {
                for name in [NAMESPACES, DEFAULT_NAMESPACE] {
                    served.extend(split(variable(deployment, name).unwrap_or_default()));
                }
            }
        }
        served
    }

    /// The value of a variable, in the first of its components that has it.
    pub(crate) fn setting(&self, name: &str) -> Option<&str> {
        self.deployments.iter().find_map(|deployment| variable(deployment, name))
    }

    /// The strategic patch that makes one of its Deployments serve only `namespaces`, or stop if there are none.
    ///
    /// It also turns the pruner off. That would delete the archives of a namespace that Fission no longer sees, which
    /// the way back needs.
    pub(crate) fn restricting_patch(&self, deployment: &Deployment, namespaces: &Namespaces) -> Value {
        let spec = deployment.spec.clone().unwrap_or_default();
        let noted = deployment.annotations().get(REPLICAS).and_then(|count| count.parse::<i32>().ok());
        let replicas = noted.or(spec.replicas).unwrap_or(1);
        if namespaces.is_empty() {
            return json!({"metadata": {"annotations": {REPLICAS: replicas.to_string()}}, "spec": {"replicas": 0}});
        }
        let default = self.setting(DEFAULT_NAMESPACE).and_then(|name| namespaces.get(name)).or(namespaces.first());
        let env = json!([
            {"name": NAMESPACES, "value": join(namespaces, ",")},
            {"name": DEFAULT_NAMESPACE, "value": default},
            {"name": "PRUNE_ENABLED", "value": "false"},
        ]);
        let pod = spec.template.spec.unwrap_or_default();
        let containers = json!([{"name": pod.containers[0].name, "env": env}]);
        json!({
            "metadata": {"annotations": {REPLICAS: null}},
            "spec": {"replicas": replicas, "template": {"spec": {"containers": containers}}},
        })
    }
}

/// The value of a variable of a Deployment's first container. One that comes from a Secret is empty.
pub(crate) fn variable<'a>(deployment: &'a Deployment, name: &str) -> Option<&'a str> {
    let container = deployment.spec.as_ref()?.template.spec.as_ref()?.containers.first()?;
    Some(container.env.iter().flatten().find(|it| it.name == name)?.value.as_deref().unwrap_or_default())
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn deployment(namespace: &str, replicas: i32, variables: &[(&str, &str)]) -> Deployment {
        let env = Vec::from_iter(variables.iter().map(|(name, value)| json!({"name": name, "value": value})));
        let template = json!({"spec": {"containers": [{"name": "main", "env": env}]}});
        let spec = json!({"replicas": replicas, "selector": {}, "template": template});
        serde_json::from_value(json!({"metadata": {"namespace": namespace}, "spec": spec})).unwrap()
    }

    #[test]
    fn only_running_components_serve() {
        let deployments = vec![
            deployment("fission", 1, &[(NAMESPACES, "a,b"), (DEFAULT_NAMESPACE, "default")]),
            deployment("fission", 0, &[(NAMESPACES, "stopped")]),
            deployment("shop", 1, &[]),
        ];
        let fission = Fission::among(deployments).unwrap().unwrap();
        assert_eq!(fission.namespace, "fission");
        assert_eq!(join(&fission.served(), ","), "a,b,default");
    }

    #[test]
    fn two_installations_are_refused() {
        let deployments = ["one", "two"].map(|namespace| deployment(namespace, 1, &[(NAMESPACES, "")]));
        let error = Fission::among(deployments.into()).unwrap_err();
        assert_eq!(error.to_string(), "the cluster has several Fissions, in one, two");
    }

    #[test]
    fn a_stopped_component_comes_back_at_its_size_and_with_a_default_that_it_serves() {
        let mut router = deployment("fission", 3, &[(NAMESPACES, "a,b"), (DEFAULT_NAMESPACE, "a")]);
        let fission = Fission::among(vec![router.clone()]).unwrap().unwrap();
        for _ in 0..2 {
            let mut stopped = json!(router);
            json_patch::merge(&mut stopped, &fission.restricting_patch(&router, &Namespaces::new()));
            assert_eq!(stopped["spec"]["replicas"], 0);
            router = serde_json::from_value(stopped).unwrap();
        }

        let patch = fission.restricting_patch(&router, &split("b").collect());
        assert_eq!(patch["spec"]["replicas"], 3);
        let env = &patch["spec"]["template"]["spec"]["containers"][0]["env"];
        assert_eq!([0, 1, 2].map(|index| env[index]["value"].as_str().unwrap()), ["b", "b", "false"]);
    }
}
