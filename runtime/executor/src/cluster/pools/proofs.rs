//! Proves that several functions of one Release load, in one pod that is then thrown away.
//!
//! The pod's environment starts a fresh server for each. [`meitner_wire::fetcher::CHILDREN_MARK`] describes how.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use meitner_wire::claim::{Claim, Work};
use meitner_wire::fetcher::Fault;
use meitner_wire::link::Target;
use tokio::time::Instant;
use tracing::{debug, info};

use super::Pools;
use crate::cluster::labels;
use crate::cluster::plan::{Plan, batches};
use crate::{Effect, StartError};

/// A function that takes longer gets a pod to itself, with its own time limit, and holds up no batch.
const MAX_LOAD_SECONDS: u64 = 20;
/// The id of every such claim. A pod that holds it takes no function to serve, and a new executor deletes it.
pub(super) const CLAIM_ID: &str = "proofs";
/// How long a batch waits for a pod while there is no room.
const MAX_WAIT_FOR_ROOM: Duration = Duration::from_secs(10);

impl Pools {
    /// Returns the functions that have loaded. All of `plans` must be of one Release.
    pub async fn prove(self: &Arc<Self>, plans: &[Arc<Plan>]) -> Vec<Target> {
        let mut proven = Vec::new();
        for plans in batches(plans) {
            let count = self.prove_in_one_pod(&plans).await;
            proven.extend(plans[..count].iter().map(|plan| plan.function.target.clone()));
        }
        proven
    }

    /// Loads functions of one pool in turn, until one fails. Returns how many have loaded.
    async fn prove_in_one_pod(&self, plans: &[Arc<Plan>]) -> usize {
        let first = &plans[0];
        let deadline = Instant::now() + first.function.function.spec.start_timeout();
        let Ok(taken) = self.take(first, CLAIM_ID, deadline).await else { return 0 };
        if let Some(preview) = labels::preview_of(&first.function)
            && self.assign(&taken.pod, preview).await.is_err()
        {
            self.discard(&taken.pod);
            return 0;
        }
        let mut count = 0;
        for claim in plans.iter().map_while(|plan| claim_to_prove(plan)) {
            match self.send_claim(&taken, &claim).await {
                Ok(()) => count += 1,
                Err(error) if error.fault == Fault::Unsupported && count == 0 => {
                    // It has taken nothing, so it is as free as it was.
                    self.state.lock().claimed.remove(&taken.pod.uid);
                    self.context.pods_changed.send_replace(());
                    return 0;
                }
                Err(error) if error.fault == Fault::Taken && count == 0 => {
                    // An earlier leader has claimed it, so it may be serving a function.
                    self.adopt_pod(taken.pod.clone()).await;
                    return 0;
                }
                Err(error) => {
                    debug!(function = %plans[count].function.target, fault = ?error.fault, "a batch has ended early");
                    break;
                }
            }
        }
        info!(pod = taken.pod.name, count, "proved that functions load");
        self.discard(&taken.pod);
        count
    }
}

/// Whether a batch that has `waited` for a pod should leave its functions to starts of their own.
///
/// Only a start shows in the Release's status that there is no room, and lets a rollback go on without any.
pub(super) fn gives_up(cause: &StartError, waited: Duration) -> bool {
    cause.effect == Effect::NoRoom && waited > MAX_WAIT_FOR_ROOM
}

/// The claim that would load the function to serve, changed to load it only as a proof.
fn claim_to_prove(plan: &Plan) -> Option<Claim> {
    let claim = plan.payload.as_ref()?.claim(&plan.function, &plan.inputs, plan.pods.tenancy);
    let Work::Function(mut function) = claim.work else { return None };
    function.timeout_seconds = function.timeout_seconds.min(MAX_LOAD_SECONDS);
    Some(Claim { id: CLAIM_ID.into(), labels: BTreeMap::new(), work: Work::Proof(function) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_waits_for_a_slow_pod_but_not_long_for_room() {
        let no_room = StartError::no_room("quota");
        assert!(!gives_up(&no_room, MAX_WAIT_FOR_ROOM / 2));
        assert!(gives_up(&no_room, MAX_WAIT_FOR_ROOM * 2));
        assert!(!gives_up(&StartError::waits("its image is being pulled"), MAX_WAIT_FOR_ROOM * 2));
    }
}
