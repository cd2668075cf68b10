//! Routes, joined with what the routers have counted for them.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use kube::ResourceExt;
use meitner_crds::condition::{self, READY};
use meitner_crds::{HTTPTrigger, names, owner};
use meitner_wire::traffic::{self, Counts, SAMPLE_SECONDS, Sample, Traffic};

use crate::operation::{JsonResult, Operation, json};
use crate::routes::Routes;
use crate::types::{Point, Route};
use crate::{Source, objects};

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
    let triggers: Vec<HTTPTrigger> = objects::list(source.client(), &namespace).await?;
    let counts = source.traffic(&namespace).await;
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

/// Describes a trigger, with the part of the traffic at its path that went through it in production.
fn route(trigger: &HTTPTrigger, at_its_path: &[&Traffic]) -> Route {
    let spec = &trigger.spec;
    let functions = spec.functionref.names();
    let route = spec.route().map_or_else(|_| spec.pattern().to_owned(), |route| route.to_string());
    let is_own =
        |traffic: &&Traffic| traffic.is_through(&route, None) && functions.contains(&traffic.function.as_str());
    let samples = traffic::sum(at_its_path.iter().copied().filter(is_own));
    Route {
        name: trigger.name_any(),
        repository: owner::label(&trigger.metadata, names::REPOSITORY).map(str::to_owned),
        route,
        functions: functions.iter().map(ToString::to_string).collect(),
        workflow: spec.functionref.workflow().map(str::to_owned),
        problem: problem(trigger),
        points: samples.into_iter().map(point).collect(),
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

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn trigger(method: &str) -> HTTPTrigger {
        let spec = json!({"relativeurl": "/x", "methods": [method], "functionref": {"name": "f"}});
        from_value(json!({"metadata": {"name": method}, "spec": spec})).unwrap()
    }

    #[test]
    fn a_route_counts_neither_another_methods_calls_nor_a_previews() {
        let triggers = ["GET", "POST", "PUT"].map(trigger);
        let traffic = |trigger: &HTTPTrigger, preview: Option<&str>, calls| Traffic {
            path: "/x".into(),
            function: "f".into(),
            route: Some(trigger.spec.route().unwrap().to_string()),
            preview: preview.map(str::to_owned),
            samples: vec![Sample { calls, ..Sample::default() }],
            ..Traffic::default()
        };
        let [get, post, _] = &triggers;
        let counts = Counts::from([
            ("one".into(), vec![traffic(get, None, 5), traffic(post, None, 50), traffic(get, Some("shop.pr-1"), 500)]),
            ("two".into(), vec![traffic(get, None, 10)]),
        ]);
        let rates = |route: &Route| Vec::from_iter(route.points.iter().map(|point| point.calls_per_second));
        assert_eq!(Vec::from_iter(join(&triggers, &counts).iter().map(rates)), [vec![3.0], vec![10.0], vec![]]);
    }

    #[test]
    fn a_route_that_routers_refuse_says_why() {
        let problem_when = |health: condition::Health| {
            let mut trigger = trigger("GET");
            let conditions = &mut trigger.status.get_or_insert_default().conditions;
            health.state(conditions, "Because", "its words", None, jiff::Timestamp::UNIX_EPOCH);
            problem(&trigger)
        };
        assert_eq!(problem_when(condition::Health::Stalled).unwrap(), "its words");
        assert_eq!((problem_when(condition::Health::Ready), problem(&trigger("GET"))), (None, None));
    }
}
