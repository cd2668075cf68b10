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
        if plan.is_pooled() {
            return self.pools.start(&plan).await;
        }
        let instance = self.deployments.start(&plan, size, &self.pools).await?;
        if let Some(pod) = self.context.pods.get(&instance.target.namespace, &instance.name) {
            self.pools.set_unused(&pod, false);
        }
        Ok(instance)
    }

    async fn check(&self, instance: &Instance) -> bool {
        let Some(pod) = self.context.pods.get(&instance.target.namespace, &instance.name) else { return false };
        self.pools.set_unused(&pod, false);
        if listens(instance).await {
            return labels::is_pooled(&pod) || self.deployments.answers(&pod, instance).await == Ok(true);
        }
        if self.pools.is_node_lost(&pod.node).await {
            return false;
        }
        // It may have been this process that was cut off for a moment.
        if labels::is_pooled(&pod) {
            let answers = listens(instance).await;
            if !answers {
                self.pools.suspect(&pod);
            }
            return answers;
        }
        self.deployments.answers(&pod, instance).await == Ok(true)
    }

    fn stop(&self, instance: &Instance) {
        let Some(pod) = self.context.pods.get(&instance.target.namespace, &instance.name) else { return };
        if labels::is_pooled(&pod) {
            self.pools.release(&pod, instance);
        } else if pod.has_ended() || pod.restarts > 0 {
            // A crashed pod is quicker replaced than restarted.
            self.pools.discard(&pod);
        } else {
            // Its Deployment decides when it goes.
            self.pools.set_unused(&pod, true);
        }
    }

    fn api_keys(&self, source: &KeySource) -> Option<KeysOrCause> {
        self.planner.api_keys(source)
    }

    fn scale_down(&self, plan: &Arc<Plan>) {
        self.deployments.scale_down(plan);
    }
}
