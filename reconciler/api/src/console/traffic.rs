//! Routes, joined with what the routers have counted for them.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use kube::ResourceExt;
use meitner_crds::condition::{self, READY};
use meitner_crds::{HTTPTrigger, names, owner};
use meitner_wire::traffic::{self, Counts, SAMPLE_SECONDS, Sample, Traffic};

use crate::Source;
use crate::operation::{JsonResult, Operation, json};
use crate::routes::Routes;
use crate::types::{Point, Route};

pub(super) fn add<S: Source>(routes: Routes<S>) -> Routes<S> {
    let op = Operation::new;
    routes.add(
        list::<S>,
        op(
            "listRoutes",
            "GET /namespaces/{namespace}/routes",
            "list httptriggers.fission.io",
            "A namespace's routes and their traffic",
        )
        .returns(json::<Vec<Route>>()),
    )
}

async fn list<S: Source>(State(source): State<Arc<S>>, Path(namespace): Path<String>) -> JsonResult<Vec<Route>> {
    let (triggers, counts) = source.routes(&namespace).await?;
    Ok(Json(join(&triggers, &counts)))
}

fn join(triggers: &[HTTPTrigger], counts: &Counts) -> Vec<Route> {
    let mut by_path = HashMap::<_, Vec<_>>::new();
    for traffic in counts.values().flatten() {
        by_path.entry(traffic.path.as_str()).or_default().push(traffic);
    }
    let at_its_path = |trigger: &HTTPTrigger| by_path.get(trigger.spec.pattern()).map_or(&[][..], Vec::as_slice);
    triggers.iter().map(|trigger| route(trigger, at_its_path(trigger))).collect()
}

/// Describes a trigger, with the part of the traffic at its path that went through it.
fn route(trigger: &HTTPTrigger, at_its_path: &[&Traffic]) -> Route {
    let spec = &trigger.spec;
    let functions = spec.functionref.names();
    let own = at_its_path.iter().copied().filter(|traffic| functions.contains(&traffic.function.as_str()));
    Route {
        name: trigger.name_any(),
        repository: owner::label(&trigger.metadata, names::REPOSITORY).map(str::to_owned),
        route: spec.route().map_or_else(|_| spec.pattern().to_owned(), |route| route.to_string()),
        functions: functions.iter().map(ToString::to_string).collect(),
        problem: problem(trigger),
        points: traffic::sum(own).into_iter().map(point).collect(),
    }
}

fn problem(trigger: &HTTPTrigger) -> Option<String> {
    let ready = condition::find(&trigger.status.as_ref()?.conditions, READY)?;
    if ready.status == "False" { Some(ready.message.clone()) } else { None }
}

fn point(sample: Sample) -> Point {
    let rate = |count: u32| count as f32 / SAMPLE_SECONDS as f32;
    Point {
        time: sample.start,
        calls_per_second: rate(sample.calls),
        failures_per_second: rate(sample.failures),
        milliseconds: 1000.0 * sample.seconds / sample.calls.max(1) as f32,
    }
}
