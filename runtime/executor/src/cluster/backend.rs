//! The [`Backend`] of a cluster, which passes each call on to the pools or the Deployments.

use std::collections::HashSet;
use std::sync::Arc;

use meitner_catalog::ServedFunction;
use meitner_wire::api_keys::{KeySource, KeysOrCause};
use meitner_wire::link::Target;

use super::context::{BackendContext, listens};
use super::deployments::Deployments;
use super::labels;
use super::plan::{Memo, Plan, Planner};
use super::pools::Pools;
use crate::{Backend, Instance, Planned, StartError};

pub struct Cluster {
    pub context: BackendContext,
    pub planner: Planner,
    pub pools: Arc<Pools>,
    pub deployments: Arc<Deployments>,
}

impl Backend for Cluster {
    type Plan = Arc<Plan>;
    type Memo = Memo;

    fn plan(&self, function: &ServedFunction, memo: &mut Memo) -> Result<Planned<Arc<Plan>>, StartError> {
        let plan = self.planner.plan(function, memo)?;
        Ok(Planned { inputs: plan.inputs.clone(), sharing: plan.sharing, plan: Arc::new(plan) })
    }

    fn carry_over(&self, plan: &Arc<Plan>, function: &ServedFunction, packages: &HashSet<String>) -> Option<Arc<Plan>> {
        if !function.runs_as(&plan.function) || plan.uses_any(packages) {
            return None;
        }
        // The plan must not keep an old Release in memory.
        Some(Arc::new(Plan { function: function.clone(), ..(**plan).clone() }))
    }

    async fn prove(&self, plans: Vec<Arc<Plan>>) -> Vec<Target> {
        self.pools.prove(&plans).await
    }

    async fn start(&self, plan: Arc<Plan>, size: u32) -> Result<Instance, StartError> {
        let plan = self.pools.fastest_plan(plan).await;
        if plan.is_pooled() { self.pools.start(&plan).await } else { self.deployments.start(&plan, size).await }
    }

    async fn check(&self, instance: &Instance) -> bool {
        let Some(pod) = self.context.pods.get(&instance.target.namespace, &instance.name) else { return false };
        if !labels::is_pooled(&pod) {
            return self.deployments.answers(&pod, instance).await == Ok(true);
        }
        let answers = listens(instance).await;
        if !answers {
            self.pools.suspect(&pod);
        }
        answers
    }

    fn stop(&self, instance: &Instance) {
        match self.context.pods.get(&instance.target.namespace, &instance.name) {
            Some(pod) if labels::is_pooled(&pod) => self.pools.release(&pod, instance),
            // Otherwise its Deployment decides. A crashed pod is quicker replaced than restarted.
            Some(pod) if pod.terminating || pod.has_ended() || pod.restarts > 0 => self.pools.discard(&pod),
            _ => {}
        }
    }

    fn api_keys(&self, source: &KeySource) -> Option<KeysOrCause> {
        self.planner.api_keys(source)
    }

    fn scale_down(&self, plan: &Arc<Plan>) {
        self.deployments.scale_down(plan);
    }
}
