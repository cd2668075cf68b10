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
    let traffic = RouteTraffic::new(counts, None);
    triggers.iter().map(|trigger| route(trigger, &traffic.through(trigger))).collect()
}

/// Finds what the routers have counted for each route of production, or of one preview.
pub(super) struct RouteTraffic<'a> {
    by_path: HashMap<&'a str, Vec<&'a Traffic>>,
    preview: Option<&'a str>,
}

impl<'a> RouteTraffic<'a> {
    pub fn new(counts: &'a Counts, preview: Option<&'a str>) -> Self {
        let mut by_path = HashMap::<_, Vec<_>>::new();
        for traffic in counts.values().flatten() {
            by_path.entry(traffic.path.as_str()).or_default().push(traffic);
        }
        Self { by_path, preview }
    }

    /// The part of the traffic at a trigger's path that went through it.
    pub fn through(&self, trigger: &HTTPTrigger) -> Vec<&'a Traffic> {
        let route = route_text(trigger);
        let functions = trigger.spec.functionref.names();
        let mut traffic = self.by_path.get(trigger.spec.pattern()).cloned().unwrap_or_default();
        traffic.retain(|it| it.is_through(&route, self.preview));
        traffic.retain(|it| it.function.is_empty() || functions.contains(&it.function.as_str()));
        traffic
    }
}

fn route_text(trigger: &HTTPTrigger) -> String {
    trigger.spec.route().map_or_else(|_| trigger.spec.pattern().to_owned(), |route| route.to_string())
}

/// Describes a trigger, with the traffic that went through it.
pub(super) fn route(trigger: &HTTPTrigger, own: &[&Traffic]) -> Route {
    let spec = &trigger.spec;
    let functions = spec.functionref.names();
    let samples = traffic::sum(own.iter().copied());
    Route {
        name: trigger.name_any(),
        repository: owner::label(&trigger.metadata, names::REPOSITORY).map(str::to_owned),
        route: route_text(trigger),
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
    fn a_route_counts_the_requests_that_became_runs() {
        let spec = json!({"relativeurl": "/x", "methods": ["POST"], "functionref": {"workflow": "order"}});
        let trigger: HTTPTrigger = from_value(json!({"metadata": {"name": "orders"}, "spec": spec})).unwrap();
        let traffic = Traffic {
            path: "/x".into(),
            route: Some(route_text(&trigger)),
            samples: vec![Sample { calls: 5, ..Sample::default() }],
            ..Traffic::default()
        };
        let counts = Counts::from([("one".to_owned(), vec![traffic])]);
        assert_eq!(join(&[trigger], &counts)[0].points.len(), 1);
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
