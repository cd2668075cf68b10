//! How the executor and the build manager ask each other for room in a namespace. They meet only through pods.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::time::Instant;

/// Selects the pods that the executor has made.
pub const EXECUTORS_PODS: &str = "meitner.dev/managed-by=executor";
/// Label on a builder's pod that waits for a build.
pub const SPARE_BUILDER: &str = "meitner.dev/spare";
/// Annotation on one of the executor's pods: each new value asks that idle pods of its namespace give way.
pub const WANTED: &str = "meitner.dev/room-wanted";

/// The time between two requests for room, in which a deleted pod stops counting.
pub const INTERVAL: Duration = Duration::from_secs(3);
/// Room is asked for during this long, and then not again until [`CYCLE`] is over. A pod that fits nowhere should not
/// keep its whole namespace cold.
const ASKING: Duration = Duration::from_secs(30);
const CYCLE: Duration = Duration::from_secs(120);

/// Paces one pod's requests for room.
#[derive(Default)]
pub struct Requests {
    /// When it first asked, and when last.
    asked: Option<(Instant, Instant)>,
}

impl Requests {
    /// Whether to ask now, given that the pod has no room.
    pub fn is_due(&mut self, now: Instant) -> bool {
        let first = match self.asked {
            Some((first, _)) if now - first >= CYCLE => now,
            Some((first, last)) if now - first > ASKING || now - last < INTERVAL => return false,
            Some((first, _)) => first,
            None => now,
        };
        self.asked = Some((first, now));
        true
    }
}

/// Deletes the spare builders of a namespace.
pub async fn delete_spare_builders(client: &Client, namespace: &str) -> kube::Result<()> {
    let api = Api::<Pod>::namespaced(client.clone(), namespace);
    for spare in api.list_metadata(&ListParams::default().labels(SPARE_BUILDER)).await? {
        crate::delete(&api, &spare.name_any(), spare.metadata.uid.as_deref(), None).await?;
    }
    Ok(())
}

/// Asks the executor to stop idle pods in a namespace.
pub async fn ask_executor(client: &Client, namespace: &str) -> kube::Result<()> {
    let api = Api::<Pod>::namespaced(client.clone(), namespace);
    let pods = api.list_metadata(&ListParams::default().labels(EXECUTORS_PODS).limit(1)).await?;
    if let Some(pod) = pods.items.first() {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {WANTED: Timestamp::now().to_string()}}}));
        api.patch_metadata(&pod.name_any(), &PatchParams::default(), &patch).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_is_asked_for_in_short_spells() {
        let (mut requests, began) = (Requests::default(), Instant::now());
        let due = (0..125).filter(|second| requests.is_due(began + Duration::from_secs(*second)));
        assert_eq!(Vec::from_iter(due), [0, 3, 6, 9, 12, 15, 18, 21, 24, 27, 30, 120, 123]);
    }
}
