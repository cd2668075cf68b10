//! Hands one namespace over from Fission to Meitner, or back, and loses no request on the way.
//!
//! [`Migration::plan`] only reads. It surveys the namespace and works out the steps, which
//! [`Migration::execute`] then carries out. Each step can be repeated, so a migration that failed is run again.

#![warn(missing_docs)]

mod archives;
mod error;
mod fission;
mod handover;
mod images;
mod plan;
mod record;
mod survey;

use k8s_openapi::api::apps::v1::Deployment;
use kube::{Api, Client};
use meitner_client::{ConnectOptions, Controller};

pub use crate::archives::Imported;
pub use crate::error::Error;
pub use crate::fission::Fission;
use crate::handover::Handover;
pub use crate::plan::{Namespaces, Ownership, Platform, Step};
use crate::survey::Inventory;
pub use crate::survey::Survey;

/// The handover of one namespace, planned and not yet begun.
pub struct Migration {
    /// What stands in the way, and what will differ afterwards.
    pub survey: Survey,
    /// What will be done, in order.
    pub steps: Vec<Step>,
    client: Client,
    fission: Fission,
    meitner_namespace: String,
    is_meitner_installed: bool,
    inventory: Inventory,
}

/// What [`Migration::execute`] has come to.
pub enum Progress<'a> {
    /// A step begins.
    Step {
        /// Its place among the steps, from 1.
        number: usize,
        /// The step.
        step: &'a Step,
    },
    /// An archive has been copied.
    Imported(Imported),
}

impl Migration {
    /// Plans handing the client's default namespace to `target`. It changes nothing.
    pub async fn plan(client: Client, meitner_namespace: &str, target: Platform) -> Result<Self, Error> {
        let namespace = client.default_namespace();
        let fission = Fission::find(&client).await?.ok_or(Error::NoFission)?;
        let now = Ownership { fission: fission.served(), meitner: record::read(&client, meitner_namespace).await? };
        if !now.fission.contains(namespace) && !now.meitner.contains(namespace) {
            return Err(Error::NotServed { namespace: namespace.to_owned(), served: now.fission });
        }

        let inventory = Inventory::list(&client).await?;
        let router = Api::<Deployment>::namespaced(client.clone(), meitner_namespace).get_opt("router").await?;
        let (survey, steps) = match target {
            Platform::Meitner => {
                let archives = archives::to_import(&inventory.packages).count();
                let steps = plan::to_meitner(&now, namespace, archives, inventory.images_to_pull().len());
                (Survey::to_meitner(&inventory, &fission, router.as_ref()), steps)
            }
            Platform::Fission => {
                let repositories = survey::repository_names(&client).await?;
                (Survey::to_fission(&inventory, &repositories), plan::to_fission(&now, namespace))
            }
        };
        let meitner_namespace = meitner_namespace.to_owned();
        Ok(Self {
            survey,
            steps,
            client,
            fission,
            meitner_namespace,
            is_meitner_installed: router.is_some(),
            inventory,
        })
    }

    /// Carries out every step, whatever gaps the survey found. `options` are those that the client was made from.
    pub async fn execute(&self, options: &ConnectOptions, report: impl Fn(Progress<'_>)) -> Result<(), Error> {
        if !self.is_meitner_installed || self.meitner_namespace == self.fission.namespace {
            return Err(Error::NotInstalled(self.meitner_namespace.clone()));
        }
        for (number, step) in (1..).zip(&self.steps) {
            report(Progress::Step { number, step });
            let result = self.take_step(step, options, |imported| report(Progress::Imported(imported))).await;
            result.map_err(|source| Error::Step { step: step.to_string(), source: Box::new(source) })?;
        }
        Ok(())
    }

    async fn take_step(&self, step: &Step, options: &ConnectOptions, report: impl Fn(Imported)) -> Result<(), Error> {
        let Self { client, fission, meitner_namespace, .. } = self;
        let handover = Handover { client, fission, meitner_namespace };
        match step {
            Step::ImportArchives(_) => {
                let controller = Controller::connect(options, meitner_namespace).await?;
                archives::import(&controller, &fission.namespace, &self.inventory.packages, report).await
            }
            Step::AwaitImages(_) => images::wait_for(client, &self.inventory.images_to_pull()).await,
            Step::ExemptFromWebhooks(namespaces) => handover.exempt_from_webhooks(namespaces).await,
            Step::Record(ownership) => handover.record(ownership).await,
            Step::Restart(names) => handover.restart(names).await,
            Step::PointRouterAt(Platform::Meitner) => handover.point_router_at_meitner().await,
            Step::PointRouterAt(Platform::Fission) => handover.point_router_at_fission().await,
            Step::RestrictFission(namespaces) => handover.restrict_fission(namespaces).await,
            Step::DeleteFissionWorkloads => handover.delete_fission_workloads().await,
        }
    }
}
