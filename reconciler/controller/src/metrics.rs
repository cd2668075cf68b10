//! The reconciler's metrics: how deploys end, how long they take, and which Repositories are ready.

use std::fmt;

use jiff::Timestamp;
use kube::ResourceExt;
use meitner_cluster::Cache;
use meitner_crds::condition::{self, READY, STALLED};
use meitner_crds::{Phase, Release, Repository};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

#[derive(Clone)]
pub(crate) struct Metrics {
    outcomes: Family<[(&'static str, String); 2], Counter>,
    seconds: Histogram,
}

impl Metrics {
    pub fn new(registry: &mut Registry, repositories: Cache<Repository>) -> Self {
        let this = Self { outcomes: Family::default(), seconds: Histogram::new(exponential_buckets(0.5, 2.0, 13)) };
        registry.register(
            "meitner_releases",
            "Releases that went live, failed or were cancelled",
            this.outcomes.clone(),
        );
        registry.register(
            "meitner_deploy_seconds",
            "From a Release's making to its first switch",
            this.seconds.clone(),
        );
        registry.register_collector(Box::new(RepositoryConditions(repositories)));
        this
    }

    /// Counts a Release that enters a phase. `release` is as it was before.
    pub fn entered(&self, release: &Release, phase: Phase) {
        let outcome = match phase {
            Phase::Live if release.has_been_live() => "restored",
            Phase::Live => "live",
            Phase::Failed => "failed",
            Phase::Cancelled => "cancelled",
            Phase::Building | Phase::Warming | Phase::Superseded => return,
        };
        let kind = if release.spec.sandbox.is_some() { "preview" } else { "production" };
        self.outcomes.get_or_create(&[("kind", kind.into()), ("outcome", outcome.into())]).inc();
        if phase == Phase::Live
            && !release.has_been_live()
            && let Some(made) = release.creation_timestamp()
        {
            self.seconds.observe(Timestamp::now().duration_since(made.0).as_secs_f64());
        }
    }
}

/// Gauges of each Repository's conditions. They are read from the cache at each scrape, so a Repository's series go with it.
struct RepositoryConditions(Cache<Repository>);

impl fmt::Debug for RepositoryConditions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RepositoryConditions")
    }
}

impl Collector for RepositoryConditions {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, kind) in [("meitner_repository_ready", READY), ("meitner_repository_stalled", STALLED)] {
            let mut family = encoder.encode_descriptor(name, "Whether the condition holds", None, MetricType::Gauge)?;
            for repository in self.0.all() {
                let holds = repository.status.as_ref().is_some_and(|it| condition::is_true(&it.conditions, kind));
                let labels = [
                    ("repository_namespace", repository.namespace().unwrap_or_default()),
                    ("repository", repository.name_any()),
                ];
                ConstGauge::new(i64::from(holds)).encode(family.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }
}
