//! Holds the one call of a gate that a track makes at a time. Unlike a job, it goes on when a newer commit comes.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use kube::ResourceExt;
use meitner_crds::{GateRun, Release};
use meitner_plan::World;
use meitner_plan::gates::{GateCall, GateOutcome, time_left_of};
use meitner_wire::digest::sha256_of_json;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::context::Context;
use crate::gates::Gate;

/// How long a new leader has to find out what came of a call whose own time is up.
const SEARCH_TIME: Duration = Duration::from_secs(15);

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
    pub fn start(&mut self, context: &Context, world: &World, release: &Release, run: &GateRun, wake: Arc<Notify>) {
        let (caller, gate) = (context.settings.gates.clone(), gate_of(world, release, run));
        self.hold(
            release,
            time_left_of(run, world.now).unwrap_or_default(),
            wake,
            async move { caller.call(&gate).await },
        );
    }

    /// Waits for the call that an earlier leader has left running, if there is one.
    pub fn resume(&mut self, context: &Context, world: &World, wake: Arc<Notify>) {
        let running = world.releases.iter().find_map(|release| Some((release, release.running_gate()?)));
        let (None, Some((release, run))) = (&self.0, running) else { return };
        let (caller, gate) = (context.settings.gates.clone(), gate_of(world, release, run));
        self.hold(release, time_left_of(run, world.now).unwrap_or_default() + SEARCH_TIME, wake, async move {
            caller.find_outcome(&gate).await.unwrap_or_else(|| GateOutcome::Unknown("the reconciler restarted".into()))
        });
    }

    fn hold(
        &mut self,
        release: &Release,
        limit: Duration,
        wake: Arc<Notify>,
        call: impl Future<Output = GateOutcome> + Send + 'static,
    ) {
        let outcome = Arc::new(OnceLock::new());
        let result = outcome.clone();
        let task = tokio::spawn(async move {
            let answer = timeout(limit, call).await;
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

fn gate_of(world: &World, release: &Release, run: &GateRun) -> Gate {
    Gate {
        namespace: meitner_plan::secrets::namespace(&world.track),
        release: release.name_any(),
        function: run.function.clone(),
        id: sha256_of_json(&(release.uid(), run.stage, &run.function, &run.until)),
    }
}
