//! The store's metrics. The gauges are of the whole store, so each replica reports the same.

use std::time::Duration;

use meitner_store_protocol::{Code, Refusal, Reply};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::cache::Cache;
use crate::counters;

#[derive(Clone)]
pub struct Metrics {
    up: Gauge,
    jobs: Gauge,
    running: Gauge,
    runs: Gauge,
    dead_letters: Gauge,
    bytes: Gauge,
    oldest_due: Gauge,
    commits: Counter,
    commit_seconds: Histogram,
    operations: Family<[(&'static str, &'static str); 2], Counter>,
}

impl Metrics {
    pub fn new(registry: &mut Registry) -> Self {
        let registry = registry.sub_registry_with_prefix("meitner_store");
        let commit_seconds = Histogram::new(exponential_buckets(0.0005, 4.0, 8));
        registry.register("commit_seconds", "Time for a batch that wrote, with its commit", commit_seconds.clone());
        Self {
            up: register(registry, "up", "Whether the last batch reached the database"),
            jobs: register(registry, "jobs", "Unfinished jobs, not counting workflows' steps"),
            running: register(registry, "running_jobs", "Jobs and steps that workers have"),
            runs: register(registry, "runs", "Unfinished runs"),
            dead_letters: register(registry, "dead_letters", "Dead letters"),
            bytes: register(registry, "bytes", "Size of what is stored, as the quotas count it"),
            oldest_due: register(registry, "oldest_due_seconds", "Longest that a due job has waited for a worker"),
            commits: register(registry, "commits", "Commits that wrote"),
            operations: register(registry, "operations", "Operations, by result"),
            commit_seconds,
        }
    }

    /// `commit_time` is absent for a batch that wrote nothing.
    pub fn observe_batch(&self, cache: &Cache, now: i64, commit_time: Option<Duration>) {
        self.up.set(1);
        self.jobs.set(cache.counters.total(&counters::Counter::Jobs));
        self.runs.set(cache.counters.total(&counters::Counter::Runs));
        self.dead_letters.set(cache.counters.total(&counters::Counter::DeadLetters));
        self.bytes.set(cache.counters.total(&counters::Counter::Bytes));
        self.running.set(cache.queues.running().into());
        self.oldest_due.set(cache.queues.oldest_due().map_or(0, |due| now.saturating_sub(due).max(0) / 1000));
        if let Some(time) = commit_time {
            self.commits.inc();
            self.commit_seconds.observe(time.as_secs_f64());
        }
    }

    pub fn observe_failure(&self) {
        self.up.set(0);
    }

    pub fn observe_operation(&self, name: &'static str, reply: &Result<Reply, Refusal>) {
        let result = match reply.as_ref().map_err(|refusal| refusal.code) {
            Ok(_) => "ok",
            Err(Code::Quota) => "quota",
            Err(Code::DiskFull) => "disk_full",
            Err(Code::Unavailable) => "unavailable",
            Err(_) => "refused",
        };
        self.operations.get_or_create(&[("operation", name), ("result", result)]).inc();
    }
}

fn register<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}
