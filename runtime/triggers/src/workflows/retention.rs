//! Deletes the finished WorkflowRuns that their Workflow's `historyRetention` does not keep.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use meitner_catalog::Catalog;
use meitner_cluster::{Cache, delete, key_of};
use meitner_crds::{WorkflowRun, owner};
use serde_json::json;
use tokio::time::timeout;
use tracing::warn;

use super::WorkflowController;

/// New runs wait while objects are deleted, so the rest is left for the next time.
const TIME_LIMIT: Duration = Duration::from_secs(2);

/// Deletes what has expired, and takes Fission's finalizer off the objects that have it.
///
/// Nothing else would once Meitner is uninstalled, and their namespace could then never be deleted.
pub(super) async fn apply(controller: &WorkflowController, objects: &Cache<WorkflowRun>) {
    let all = objects.all();
    let catalog = controller.catalog.borrow().clone();
    let api = |namespace: &str| Api::<WorkflowRun>::namespaced(controller.client.clone(), namespace);
    let writes = async {
        for object in all.iter().filter(|object| object.finalizers().iter().any(|it| it == WorkflowRun::FINALIZER)) {
            let (namespace, name) = key_of(&**object);
            let others = Vec::from_iter(object.finalizers().iter().filter(|it| *it != WorkflowRun::FINALIZER));
            let metadata = json!({"resourceVersion": object.metadata.resource_version, "finalizers": others});
            let patch = Patch::Merge(json!({"metadata": metadata}));
            if let Err(error) = api(&namespace).patch(&name, &PatchParams::default(), &patch).await {
                warn!(namespace, name, %error, "cannot remove a WorkflowRun's finalizer");
            }
        }
        for object in expired(&all, &catalog, Timestamp::now()) {
            let (namespace, name) = key_of(object);
            if let Err(error) = delete(&api(&namespace), &name, object.metadata.uid.as_deref(), None).await {
                warn!(namespace, name, %error, "cannot delete a finished WorkflowRun");
            }
        }
    };
    timeout(TIME_LIMIT, writes).await.ok();
}

fn expired<'a>(all: &'a [Arc<WorkflowRun>], catalog: &Catalog, now: Timestamp) -> Vec<&'a WorkflowRun> {
    let mut by_workflow = BTreeMap::<(String, &str), Vec<(Timestamp, &WorkflowRun)>>::new();
    for object in all {
        // One from Git would be applied again, and so run again.
        if object.metadata.deletion_timestamp.is_none()
            && owner::repository_uid(&object.metadata).is_none()
            && let Some(status) = object.status.as_ref().filter(|status| status.phase.is_finished())
            && let Some(finished) = &status.finished_at
        {
            let workflow = (object.namespace().unwrap_or_default(), object.spec.workflow_ref.as_str());
            by_workflow.entry(workflow).or_default().push((finished.0, &**object));
        }
    }
    let mut expired = Vec::new();
    for ((namespace, name), mut finished) in by_workflow {
        let Some(served) = catalog.workflow(&namespace, name) else { continue };
        let Some(retention) = &served.workflow.spec.history_retention else { continue };
        finished.sort_by_key(|(at, _)| Reverse(*at));
        for (newer, (at, object)) in finished.into_iter().enumerate() {
            let age = Duration::try_from(now.duration_since(at)).unwrap_or_default();
            let is_too_old = retention.max_age().is_some_and(|most| age > most);
            if is_too_old || retention.max_count().is_some_and(|most| newer >= most as usize) {
                expired.push(object);
            }
        }
    }
    expired
}

#[cfg(test)]
mod tests {
    use meitner_crds::Workflow;
    use serde_json::{Value, from_value};

    use super::*;

    #[test]
    fn only_finished_objects_past_the_count_or_the_age_expire() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let objects =
            [("old", "Failed", 10), ("new", "Succeeded", 90), ("middle", "Cancelled", 50), ("busy", "Running", 0)];
        let objects = objects.map(|(name, phase, finished)| {
            let status = json!({"phase": phase, "finishedAt": at(finished)});
            let object = json!({"metadata": {"name": name}, "spec": {"workflowRef": "order"}, "status": status});
            Arc::new(from_value::<WorkflowRun>(object).unwrap())
        });
        let names = |retention: Value| {
            let mut catalog = Catalog::default();
            catalog.add_workflow(Workflow::new("order", from_value(json!({"historyRetention": retention})).unwrap()));
            Vec::from_iter(expired(&objects, &catalog, at(100)).into_iter().map(ResourceExt::name_any))
        };
        assert!(names(Value::Null).is_empty());
        assert_eq!(names(json!({"maxCount": 0})), ["new", "middle", "old"]);
        assert_eq!(names(json!({"maxCount": 1})), ["middle", "old"]);
        assert_eq!(names(json!({"maxAge": "1m"})), ["old"]);
    }
}
