//! Keeps the conditions of each Workflow.

use std::convert::identity;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use meitner_catalog::Key;
use meitner_cluster::{Cache, Watch, key_of, put_status};
use meitner_crds::condition::{self, Health, Statement};
use meitner_crds::validate::Validate;
use meitner_crds::{Workflow, WorkflowStatus};
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::WorkflowController;
use crate::cluster::COMPONENT;
use crate::context::NO_STORE;
use crate::record::Reason;

/// The least time between two passes.
const PAUSE: Duration = Duration::from_millis(250);
/// How soon a write that failed is made again.
const RETRY_DELAY: Duration = Duration::from_secs(30);

/// Runs until it is dropped.
pub(super) async fn run(controller: &WorkflowController) {
    let WorkflowController { client, term, scope, store, .. } = controller;
    let changed = Arc::new(Notify::new());
    let notify = changed.clone();
    let observer = move |_: &Key, _: Option<&Workflow>, _: Option<&Workflow>| notify.notify_one();
    let watch = Watch::<Workflow>::all(client).within(scope).reporting_as(COMPONENT);
    let workflows = Cache::start(watch, identity, observer).await;
    loop {
        for workflow in workflows.all() {
            let new = status(&workflow, store.is_some(), Timestamp::now());
            if workflow.status.as_ref() != Some(&new)
                && term.is_current()
                && let Some(written) = put_status(client, &key_of(&*workflow), "/status", json!(new)).await
            {
                workflows.put(written);
            }
        }
        sleep(PAUSE).await;
        timeout(RETRY_DELAY, changed.notified()).await.ok();
    }
}

fn status(workflow: &Workflow, has_store: bool, now: Timestamp) -> WorkflowStatus {
    let generation = workflow.metadata.generation;
    let mut conditions = workflow.status.as_ref().map(|old| old.conditions.clone()).unwrap_or_default();
    let verdict = workflow.validate();
    let (reason, message) = match &verdict {
        Ok(()) => (WorkflowStatus::GRAPH_VALID, "its states are valid"),
        Err(violations) => (WorkflowStatus::GRAPH_INVALID, violations.as_str()),
    };
    let validated = Statement { kind: WorkflowStatus::VALIDATED, holds: Some(verdict.is_ok()), reason, message };
    condition::set(&mut conditions, validated, generation, now);
    if verdict.is_err() {
        Health::Stalled.state(&mut conditions, reason, message, generation, now);
    } else if has_store {
        Health::Ready.state(&mut conditions, reason, message, generation, now);
    } else {
        Health::Stalled.state(&mut conditions, Reason::NoStore.as_str(), NO_STORE, generation, now);
    }
    WorkflowStatus { observed_generation: generation, conditions }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workflow_is_ready_if_it_is_valid_and_there_is_a_store() {
        let holds = |start: &str, has_store| {
            let spec = json!({"startAt": start, "states": {"done": {"type": "Succeed"}}});
            let workflow = Workflow::new("order", serde_json::from_value(spec).unwrap());
            let conditions = status(&workflow, has_store, Timestamp::UNIX_EPOCH).conditions;
            [WorkflowStatus::VALIDATED, condition::READY].map(|kind| condition::is_true(&conditions, kind))
        };
        assert_eq!(holds("done", true), [true, true]);
        assert_eq!(holds("done", false), [true, false]);
        assert_eq!(holds("absent", true), [false, false]);
    }
}
