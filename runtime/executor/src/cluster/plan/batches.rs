//! Which functions can be proven in the same pod. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Plan, Tenancy};

/// Divides plans by the pool whose pod can prove them, and leaves out any that would have that pod to itself.
///
/// A function whose claim can bring its variables joins its Environment's batch. Such functions come last, as a runtime
/// that takes no variables ends the batch at the first of them.
pub fn batches(plans: &[Arc<Plan>]) -> Vec<Vec<Arc<Plan>>> {
    let as_planned = plans.iter().filter(|plan| plan.waiting_pods.is_none()).cloned();
    let with_variables = plans.iter().filter_map(|plan| plan.in_waiting_pod()).map(Arc::new);
    let mut by_pool = BTreeMap::<String, Vec<Arc<Plan>>>::new();
    for plan in as_planned.chain(with_variables) {
        if plan.is_pooled() && plan.pods.tenancy == Tenancy::Single {
            by_pool.entry(plan.pods.digest.clone()).or_default().push(plan);
        }
    }
    by_pool.into_values().filter(|batch| batch.len() > 1).collect()
}
