//! A Fission installation, as its Deployments tell of it.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

pub const NAMESPACES: &str = "FISSION_RESOURCE_NAMESPACES";
pub const DEFAULT_NAMESPACE: &str = "FISSION_DEFAULT_NAMESPACE";

pub struct Fission {
    pub namespace: String,
    /// Those that have a list of namespaces.
    pub deployments: Vec<Deployment>,
}

impl Fission {
    pub async fn find(client: &Client) -> anyhow::Result<Option<Self>> {
        let listing = Api::<Deployment>::all(client.clone()).list(&ListParams::default().labels("svc")).await;
        let mut deployments = listing.context("cannot look for Fission")?.items;
        deployments.retain(|deployment| variable(deployment, NAMESPACES).is_some());
        let mut homes = BTreeSet::from_iter(deployments.iter().filter_map(ResourceExt::namespace));
        ensure!(homes.len() <= 1, "the cluster has several Fissions, in {}", Vec::from_iter(homes).join(", "));
        Ok(homes.pop_first().map(|namespace| Self { namespace, deployments }))
    }

    /// By any component that runs.
    pub fn served(&self) -> BTreeSet<String> {
        let running =
            self.deployments.iter().filter(|it| it.spec.as_ref().is_some_and(|spec| spec.replicas != Some(0)));
        let lists = running.flat_map(|it| [NAMESPACES, DEFAULT_NAMESPACE].map(|name| variable(it, name))).flatten();
        lists.flat_map(|list| list.split(',')).filter(|name| !name.is_empty()).map(str::to_owned).collect()
    }

    pub fn setting(&self, name: &str) -> Option<&str> {
        self.deployments.iter().find_map(|deployment| variable(deployment, name))
    }
}

pub fn variable<'a>(deployment: &'a Deployment, name: &str) -> Option<&'a str> {
    let container = deployment.spec.as_ref()?.template.spec.as_ref()?.containers.first()?;
    Some(container.env.iter().flatten().find(|it| it.name == name)?.value.as_deref().unwrap_or_default())
}
