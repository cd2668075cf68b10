//! Fission's executor metrics.

use std::collections::HashMap;
use std::time::Instant;

use meitner_wire::link::{GrantId, Target};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::Instance;

type Labels = [(&'static str, String); 2];

pub(crate) struct Metrics {
    cold_starts: Family<Labels, Counter>,
    cold_start_errors: Family<Labels, Counter>,
    lifetimes: Family<Labels, Histogram>,
    started: HashMap<GrantId, Instant>,
}

impl Metrics {
    pub fn new(registry: &mut Registry) -> Self {
        let cold_starts = Family::default();
        let cold_start_errors = Family::default();
        let lifetimes = Family::<_, _>::new_with_constructor(|| Histogram::new(exponential_buckets(1.0, 10.0, 6)));
        registry.register("fission_function_cold_starts", "Instances started", cold_starts.clone());
        registry.register(
            "fission_function_cold_start_errors",
            "Instances that failed to start",
            cold_start_errors.clone(),
        );
        registry.register("fission_function_running_seconds", "How long an instance ran", lifetimes.clone());
        Self { cold_starts, cold_start_errors, lifetimes, started: HashMap::new() }
    }

    pub fn started(&mut self, instance: &Instance) {
        self.cold_starts.get_or_create(&labels(&instance.target)).inc();
        self.started.insert(instance.id(), Instant::now());
    }

    pub fn failed_to_start(&self, target: &Target) {
        self.cold_start_errors.get_or_create(&labels(target)).inc();
    }

    pub fn stopped(&mut self, instance: &Instance) {
        if let Some(since) = self.started.remove(&instance.id()) {
            self.lifetimes.get_or_create(&labels(&instance.target)).observe(since.elapsed().as_secs_f64());
        }
    }

    /// Drops a function's series, once no revision of it is left.
    pub fn forget(&self, target: &Target) {
        self.cold_starts.remove(&labels(target));
        self.cold_start_errors.remove(&labels(target));
        self.lifetimes.remove(&labels(target));
    }
}

fn labels(target: &Target) -> Labels {
    [("function_namespace", target.namespace.clone()), ("function_name", target.name.clone())]
}
