//! Connects Workflow and WorkflowRun objects to the durable store, which is what advances a run.
//!
//! | File | Does |
//! |---|---|
//! | `validation` | Says in each Workflow's status whether it is valid |
//! | `runs` | Starts and cancels the run of each WorkflowRun, and copies its progress into the status |
//! | `step`, `status` | Decide what `runs` does and writes |
//! | `retention` | Deletes finished WorkflowRuns |
//! | `deletion` | Deletes the run of a WorkflowRun that is gone |

mod deletion;
mod retention;
mod runs;
mod status;
mod step;
#[cfg(test)]
mod tests;
mod validation;

use std::sync::Arc;

use kube::Client;
use meitner_catalog::Catalog;
use meitner_cluster::{Scope, Term};
use meitner_store_protocol::StoreClient;
use tokio::sync::watch;

/// The controller of Workflows and WorkflowRuns, for one term.
pub struct WorkflowController {
    /// Reads the objects, and writes their status.
    pub client: Client,
    /// Says whether this replica may still act.
    pub term: Term,
    /// The namespaces that are served.
    pub scope: Scope,
    /// The durable store, unless the installation has none.
    pub store: Option<StoreClient>,
    /// What is served.
    pub catalog: watch::Receiver<Arc<Catalog>>,
}

impl WorkflowController {
    /// Runs until it is dropped.
    pub async fn run(self) {
        tokio::join!(validation::run(&self), runs::run(&self));
    }
}
