//! Holds the one call of a gate that a track makes at a time. Unlike a job, it goes on when a newer commit comes.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use kube::ResourceExt;
use meitner_crds::{GateRun, Release};
use meitner_plan::World;
use meitner_plan::gates::{GateCall, GateOutcome};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::context::Context;

#[derive(Default)]
pub(super) struct GateRunner(Option<Call>);

struct Call {
    release: String,
    /// Kept until the Release's status has it, however often that write fails.
    outcome: Arc<OnceLock<GateOutcome>>,
    _task: AbortOnDropHandle<()>,
}

impl GateRunner {
    /// Makes the call that a Release's status has just announced. `wake` hears of its end.
    pub fn start(&mut self, context: &Context, world: &World, release: &Release, run: GateRun, wake: Arc<Notify>) {
        let caller = context.settings.gates.clone();
        let namespace = meitner_plan::secrets::namespace(&world.track);
        let name = release.name_any();
        let left = run.until.as_ref().and_then(|until| Duration::try_from(world.now.duration_until(until.0)).ok());
        let outcome = Arc::new(OnceLock::new());
        let result = outcome.clone();
        let task = tokio::spawn(async move {
            let answer = timeout(left.unwrap_or_default(), caller.call(&namespace, &name, &run.function)).await;
            result.get_or_init(|| answer.unwrap_or_else(|_| GateOutcome::Unknown("its answer did not end".into())));
            wake.notify_one();
        });
        self.0 = Some(Call { release: release.name_any(), outcome, _task: AbortOnDropHandle::new(task) });
    }

    /// The call, as the planner sees it.
    pub fn call(&self) -> Option<GateCall> {
        self.0.as_ref().map(|call| GateCall { release: call.release.clone(), outcome: call.outcome.get().cloned() })
    }

    /// Drops the call once its Release no longer waits for it.
    pub fn forget_ended(&mut self, world: &World) {
        self.0.take_if(|call| world.release(&call.release).is_none_or(|release| release.running_gate().is_none()));
    }
}
