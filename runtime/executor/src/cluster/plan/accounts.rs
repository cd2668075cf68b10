//! Lets a function's pods run as a service account, if its Repository grants that.
//!
//! The reconciler has checked a Release once. This check also covers a grant that was withdrawn since, and a Function
//! that was made or edited by hand.

use k8s_openapi::api::core::v1::PodSpec;
use meitner_catalog::ServedFunction;
use meitner_cluster::podspec::FETCHER;
use meitner_crds::{Function, Repository, owner};

use super::Planner;
use crate::StartError;
use crate::cluster::template::Template;

/// The label without which Azure's webhook leaves a pod alone. Other clouds ignore it.
const AZURE_LABEL: &str = "azure.workload.identity/use";
/// The annotations that name the containers which get no credentials.
const SKIPPED_CONTAINERS: [&str; 2] = ["eks.amazonaws.com/skip-containers", "azure.workload.identity/skip-containers"];

/// A Repository, as far as service accounts go.
#[derive(PartialEq)]
pub(super) struct AccountGrants {
    uid: Option<String>,
    production: Vec<String>,
    previews: Vec<String>,
}

impl AccountGrants {
    pub(super) fn of(repository: Repository) -> Self {
        let Repository { metadata, spec, .. } = repository;
        Self { uid: metadata.uid, production: spec.service_accounts, previews: spec.previews.service_accounts }
    }
}

impl Planner {
    /// Refuses a function that names a service account which it is not granted.
    pub(super) fn check_account(&self, served: &ServedFunction) -> Result<(), StartError> {
        let account = &served.function.spec.service_account_name;
        if account.is_empty() || self.is_granted(served, account) {
            return Ok(());
        }
        Err(StartError::unavailable(format!("no Repository grants it the service account {account}")))
    }

    fn is_granted(&self, served: &ServedFunction, account: &String) -> bool {
        let Some(release) = &served.release else {
            let owner = owner::repository_uid(&served.function.metadata);
            let all = self.grants.in_namespace(&served.target.namespace);
            return all.iter().any(|grants| grants.uid.as_deref() == owner && grants.production.contains(account));
        };
        let Some(grants) = self.grants.get(&release.id.namespace, &release.release.track().repository) else {
            return false;
        };
        match release.sandbox() {
            Some(sandbox) => !sandbox.fork && grants.previews.contains(account),
            None => grants.production.contains(account),
        }
    }
}

impl Template {
    /// Has the pod run as the function's service account, if it names one.
    ///
    /// The pod still gets no token for Kubernetes. A cloud's webhook adds one for that cloud when the pod is created.
    pub fn run_as_account_of(&mut self, function: &Function) {
        let account = &function.spec.service_account_name;
        if account.is_empty() {
            return;
        }
        let service_account_name = Some(account.clone());
        self.spec.merge(PodSpec { service_account_name, ..Default::default() });
        self.labels.insert(AZURE_LABEL.into(), "true".into());
        self.annotations.extend(SKIPPED_CONTAINERS.map(|key| (key.to_owned(), FETCHER.to_owned())));
    }
}
