//! The whole controller, with an API server in memory and a real store. The Workflows need no worker.

use std::time::Duration;

use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use meitner_crds::{Workflow, WorkflowRun, WorkflowRunPhase, WorkflowRunStatus};
use meitner_memory::MemoryCluster;
use meitner_store::{Location, Settings, Store};
use meitner_store_protocol::runs::ListRuns;
use prometheus_client::registry::Registry;
use serde_json::{Value, from_value, json};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::*;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

struct Fixture {
    client: Client,
    store: Store,
    term: Term,
    objects: Api<WorkflowRun>,
    _directory: TempDir,
}

impl Fixture {
    async fn new() -> Self {
        let client = MemoryCluster::default().client("shop");
        let directory = tempfile::tempdir().unwrap();
        let location = Location::Sqlite(directory.path().join("store.db"));
        let store = Store::open(location, Settings::default(), &mut Registry::default()).unwrap();
        let term = Term::win(client.clone(), "triggers", "test").await;
        Self { objects: Api::default_namespaced(client.clone()), client, store, term, _directory: directory }
    }

    /// Runs a controller until `story` ends.
    async fn lead(&self, story: impl Future<Output = ()>) {
        let controller = WorkflowController {
            client: self.client.clone(),
            term: self.term.clone(),
            scope: Scope::default(),
            store: Some(self.store.client()),
            catalog: meitner_catalog::watch(self.client.clone(), Scope::default()).await,
        };
        tokio::select! {
            () = controller.run() => unreachable!(),
            told = timeout(Duration::from_secs(60), story) => told.unwrap(),
        }
    }

    async fn add_workflow(&self, state: Value) {
        let spec = from_value(json!({"startAt": "only", "states": {"only": state}})).unwrap();
        let api = Api::<Workflow>::default_namespaced(self.client.clone());
        api.create(&PostParams::default(), &Workflow::new("order", spec)).await.unwrap();
    }

    async fn add_object(&self, name: &str) {
        let mut object =
            WorkflowRun::new(name, from_value(json!({"workflowRef": "order", "input": {"n": 1}})).unwrap());
        object.finalizers_mut().push(WorkflowRun::FINALIZER.into());
        self.objects.create(&PostParams::default(), &object).await.unwrap();
    }

    async fn status_in(&self, name: &str, phase: WorkflowRunPhase) -> WorkflowRunStatus {
        loop {
            if let Some(status) = self.objects.get(name).await.unwrap().status.filter(|status| status.phase == phase) {
                return status;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn until_store_has(&self, count: usize) {
        let listing = ListRuns { limit: 10, ..ListRuns::default() };
        while self.store.client().call(listing.clone()).await.unwrap().items.len() != count {
            sleep(POLL_INTERVAL).await;
        }
    }
}

#[tokio::test]
async fn an_object_waits_for_its_workflow_shows_the_result_and_takes_its_run_with_it() {
    let fixture = Fixture::new().await;
    fixture.add_object("a").await;
    let story = async {
        let pending = fixture.status_in("a", WorkflowRunPhase::Pending).await;
        assert_eq!(pending.conditions[0].reason, "WorkflowNotFound");
        fixture.add_workflow(json!({"type": "Succeed"})).await;
        let done = fixture.status_in("a", WorkflowRunPhase::Succeeded).await;
        assert_eq!(done.output, Some(json!({"n": 1})));
        assert_eq!(done.recent_events.last().unwrap().kind, "RunSucceeded");
        fixture.objects.delete("a", &DeleteParams::default()).await.unwrap();
        fixture.until_store_has(0).await;
    };
    fixture.lead(story).await;
}

#[tokio::test]
async fn the_next_leader_cancels_and_deletes_what_was_asked_for_while_there_was_none() {
    let fixture = Fixture::new().await;
    fixture.add_workflow(json!({"type": "Wait", "duration": "1h", "end": true})).await;
    fixture.add_object("cancelled").await;
    fixture.add_object("deleted").await;
    fixture.lead(fixture.until_store_has(2)).await;

    let cancel = Patch::Merge(json!({"metadata": {"annotations": {WorkflowRun::CANCEL_ANNOTATION: "yes"}}}));
    fixture.objects.patch("cancelled", &PatchParams::default(), &cancel).await.unwrap();
    fixture.objects.delete("deleted", &DeleteParams::default()).await.unwrap();
    let story = async {
        fixture.status_in("cancelled", WorkflowRunPhase::Cancelled).await;
        fixture.until_store_has(1).await;
        while !fixture.objects.get("cancelled").await.unwrap().finalizers().is_empty() {
            sleep(POLL_INTERVAL).await;
        }
    };
    fixture.lead(story).await;
}
