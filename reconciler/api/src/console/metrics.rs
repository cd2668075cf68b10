//! Rate, errors and latency over time, added up from what each router has kept.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use meitner_crds::Release;
use meitner_wire::history::{COARSE_STEP, FINE_SECONDS, FINE_STEP, History, KEPT_SECONDS, Period, Selection, regroup};
use serde::Deserialize;

use super::selection::{PREVIEW, REPOSITORY, Selector};
use super::{NO_ROUTER, unix_seconds};
use crate::operation::{JsonResult, Operation, Parameter, json};
use crate::routes::{Routes, in_time};
use crate::types::console::{Deploy, Metrics, MetricsPoint};
use crate::{Problem, Source, objects};

const DEFAULT_MINUTES: u64 = 60;
const MAX_MINUTES: u64 = KEPT_SECONDS / 60;
/// The longest name or route that is passed on to the routers.
const MAX_FILTER_BYTES: usize = 4096;

const FUNCTION: Parameter = Parameter { name: "function", kind: "string", description: "Only this Function's calls." };
const ROUTE: Parameter = Parameter {
    name: "route",
    kind: "string",
    description: "Only the calls through this route, spelled as the inventory has it.",
};
const MINUTES: Parameter =
    Parameter { name: "minutes", kind: "integer", description: "How far back to go, up to 360. Default: 60." };

#[derive(Deserialize)]
struct Options {
    function: Option<String>,
    route: Option<String>,
    minutes: Option<u64>,
}

/// The steps that a plot has. The last one holds `now`.
#[derive(Clone, Copy)]
struct Window {
    since: u64,
    step: u64,
    now: u64,
}

pub(super) fn add<S: Source>(routes: Routes<S>) -> Routes<S> {
    let operation = Operation::new(
        "getMetrics",
        "GET /namespaces/{namespace}/metrics",
        "list releases.meitner.dev",
        "Rate, errors and latency over the last hours, and the deploys in them",
    );
    routes.add(get::<S>, operation.query(&[REPOSITORY, PREVIEW, FUNCTION, ROUTE, MINUTES]).returns(json::<Metrics>()))
}

async fn get<S: Source>(
    State(source): State<Arc<S>>,
    Path(namespace): Path<String>,
    Query(selector): Query<Selector>,
    Query(Options { function, route, minutes }): Query<Options>,
) -> JsonResult<Metrics> {
    let window = Window::new(minutes.unwrap_or(DEFAULT_MINUTES), unix_seconds())?;
    if function.iter().chain(&route).any(|filter| filter.len() > MAX_FILTER_BYTES) {
        return Err(Problem::invalid(format!("a function or a route takes at most {MAX_FILTER_BYTES} bytes")));
    }
    in_time(async {
        let preview = selector.preview_track(&*source, &namespace).await?;
        let selection = Selection {
            namespace: preview.as_ref().map_or(namespace.clone(), |track| track.repository().preview_namespace()),
            preview: preview.as_ref().map(|track| track.id().to_string()),
            repository: selector.repository.clone(),
            function,
            route,
            since: window.since,
            step: window.step,
        };
        let releases: Vec<Release> = objects::list(source.client(), &namespace).await?;
        let histories = source.history(&selection).await;
        Ok(Json(window.metrics(&histories, deploys(&releases, &selection))))
    })
    .await
}

/// The Releases of the selected tracks that last went live in the selected time.
fn deploys(releases: &[Release], selection: &Selection) -> Vec<Deploy> {
    let mut deploys = Vec::new();
    for release in releases {
        let track = release.track();
        let is_selected = match &selection.preview {
            Some(preview) => *preview == release.spec.repository,
            None => track.preview.is_none() && selection.repository.as_ref().is_none_or(|it| *it == track.repository),
        };
        let Some(since) = release.status.as_ref().and_then(|status| status.live_since.as_ref()) else { continue };
        let time = u64::try_from(since.0.as_second()).unwrap_or(0);
        if is_selected && time >= selection.since {
            deploys.push(Deploy {
                time,
                release: release.metadata.name.clone().unwrap_or_default(),
                commit: release.spec.commit.clone(),
                subject: release.spec.subject.clone(),
            });
        }
    }
    deploys.sort_by_key(|deploy| deploy.time);
    deploys
}

impl Window {
    fn new(minutes: u64, now: u64) -> Result<Self, Problem> {
        if minutes == 0 || minutes > MAX_MINUTES {
            return Err(Problem::invalid(format!("minutes must be from 1 to {MAX_MINUTES}")));
        }
        let seconds = minutes * 60;
        let step = if seconds <= FINE_SECONDS { FINE_STEP } else { COARSE_STEP };
        let end = now - now % step + step;
        Ok(Self { since: end.saturating_sub(seconds.next_multiple_of(step)), step, now })
    }

    fn metrics(self, histories: &[History], deploys: Vec<Deploy>) -> Metrics {
        let periods = regroup(histories.iter().flat_map(|history| &history.periods), |_| self.step);
        let mut total = Period::empty(self.since);
        let mut points = Vec::new();
        for start in (self.since..=self.now).step_by(self.step as usize) {
            let period = periods.iter().find(|period| period.start == start).cloned().unwrap_or(Period::empty(start));
            total.add(&period);
            points.push(point(&period, self.step.min(self.now + 1 - start)));
        }
        Metrics {
            step_seconds: self.step,
            points,
            total: point(&total, self.now + 1 - self.since),
            deploys,
            complete_since: histories.iter().map(|history| history.started).max(),
            stale: if histories.is_empty() { vec![NO_ROUTER.into()] } else { Vec::new() },
        }
    }
}

/// Describes a period of which `seconds` have passed.
fn point(period: &Period, seconds: u64) -> MetricsPoint {
    MetricsPoint {
        time: period.start,
        calls: period.calls(),
        failures: period.failures.into(),
        calls_per_second: period.calls() as f32 / seconds as f32,
        failures_per_second: period.failures as f32 / seconds as f32,
        p50: period.percentile(0.5),
        p95: period.percentile(0.95),
        p99: period.percentile(0.99),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use meitner_wire::history::Timeline;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn routers_are_added_up_and_the_last_step_counts_only_as_far_as_it_has_come() {
        let router = |started, has_failed| {
            let mut timeline = Timeline::default();
            for second in (5880..5940).chain(6000..6010) {
                timeline.record(second, has_failed, Duration::from_millis(10));
            }
            History { started, periods: timeline.since(0).to_vec() }
        };
        let metrics = Window::new(3, 6009).unwrap().metrics(&[router(1, false), router(2, true)], Vec::new());
        let rates = metrics.points.iter().map(|it| (it.time, it.calls_per_second, it.failures_per_second));
        assert_eq!(Vec::from_iter(rates), [(5880, 2.0, 1.0), (5940, 0.0, 0.0), (6000, 2.0, 1.0)]);
        assert_eq!((metrics.points[1].p50, metrics.total.calls, metrics.complete_since), (None, 140, Some(2)));
    }

    #[test]
    fn a_window_is_bounded_and_no_answer_is_not_read_as_no_calls() {
        let metrics = |minutes| Window::new(minutes, 1_000_000).map(|window| window.metrics(&[], Vec::new()));
        let longest = metrics(360).unwrap();
        assert_eq!((longest.step_seconds, longest.points.len(), longest.stale.len()), (600, 36, 1));
        assert!(metrics(0).is_err() && metrics(361).is_err() && metrics(u64::MAX).is_err());
    }

    #[test]
    fn a_previews_deploys_are_not_productions() {
        let releases: [Release; 3] = ["shop", "shop.pr-1", "blog"].map(|track| {
            let status = json!({"liveSince": "2026-01-01T00:00:00Z"});
            from_value(json!({"metadata": {"name": track}, "spec": {"repository": track}, "status": status})).unwrap()
        });
        let names = |selection| Vec::from_iter(deploys(&releases, &selection).into_iter().map(|it| it.release));
        assert_eq!(names(Selection::default()), ["shop", "blog"]);
        assert_eq!(names(Selection { repository: Some("shop".into()), ..Selection::default() }), ["shop"]);
        assert_eq!(names(Selection { preview: Some("shop.pr-1".into()), ..Selection::default() }), ["shop.pr-1"]);
        assert!(names(Selection { since: u64::MAX, ..Selection::default() }).is_empty());
    }
}
