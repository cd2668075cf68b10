//! Functions, routes and triggers, each with how it is doing.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use kube::ResourceExt;
use kube::core::ObjectMeta;
use meitner_crds::condition::{Condition, RUNNABLE};
use meitner_crds::track::Track;
use meitner_crds::{Bundle, Function, FunctionReference, HTTPTrigger, RunStatus, names, owner};
use meitner_wire::traffic::{Counts, HISTORY_SECONDS, SAMPLE_SECONDS, Traffic};

use super::selection::{PREVIEW, REPOSITORY, Selector, live_bundle, repositories_in};
use super::traffic::{RouteTraffic, route};
use super::{NO_ROUTER, health, unix_seconds};
use crate::operation::{JsonResult, Operation, json};
use crate::routes::{Routes, in_time, require_lists};
use crate::types::console::{FunctionSummary, Health, HealthState, Inventory, Recent, RouteSummary, TriggerSummary};
use crate::{Problem, Source, User, objects};

/// What an inventory shows, and so what its reader must be allowed to list.
pub(super) const RESOURCES: [&str; 5] = [
    "functions.fission.io",
    "httptriggers.fission.io",
    "timetriggers.fission.io",
    "messagequeuetriggers.fission.io",
    "kuberneteswatchtriggers.fission.io",
];
/// How far back a failed call makes its function and its route failing ones.
const FAILURE_SECONDS: u64 = 60;

/// What is known besides the objects.
#[derive(Default)]
struct Context {
    /// The preview that the objects are of. Absent for production.
    preview: Option<Track>,
    is_dev: bool,
    /// The lines in which `meitner dev` says what it cannot run.
    cannot_run: Vec<String>,
    now: u64,
}

pub(super) fn add<S: Source>(routes: Routes<S>) -> Routes<S> {
    let operation = Operation::new(
        "getInventory",
        "GET /namespaces/{namespace}/inventory",
        "list functions.fission.io",
        "Functions, routes and triggers, with their state. The caller must be allowed to list each kind",
    );
    routes.add(get::<S>, operation.query(&[REPOSITORY, PREVIEW]).returns(json::<Inventory>()))
}

async fn get<S: Source>(
    State(source): State<Arc<S>>,
    Extension(user): Extension<User>,
    Path(namespace): Path<String>,
    Query(selector): Query<Selector>,
) -> JsonResult<Inventory> {
    in_time(async {
        require_lists(&*source, &user, &namespace, &RESOURCES).await?;
        let preview = selector.preview_track(&*source, &namespace).await?;
        let mut inventory = read(&*source, &namespace, preview).await?;
        if selector.repository.is_some() {
            inventory.functions.retain(|it| it.repository == selector.repository);
            inventory.routes.retain(|it| it.route.repository == selector.repository);
            inventory.triggers.retain(|it| it.repository == selector.repository);
        }
        Ok(Json(inventory))
    })
    .await
}

/// Reads the inventory of a preview, or with none, of the namespace's production.
pub(super) async fn read<S: Source>(source: &S, namespace: &str, preview: Option<Track>) -> Result<Inventory, Problem> {
    let client = source.client();
    let mut cannot_run = Vec::new();
    let (bundle, run_namespace) = match &preview {
        Some(track) => (live_bundle(client, track).await?, track.repository().preview_namespace()),
        None => {
            for repository in repositories_in(source, namespace) {
                let conditions = repository.status.as_ref().map_or(&[][..], |status| &status.conditions[..]);
                cannot_run.extend(health::fault(conditions, RUNNABLE).unwrap_or("").lines().map(String::from));
            }
            (applied(client, namespace).await?, namespace.to_owned())
        }
    };
    let counts = source.traffic(&run_namespace).await;
    Ok(Context { preview, is_dev: S::IS_DEV, cannot_run, now: unix_seconds() }.describe(&bundle, &counts))
}

/// Lists a namespace's functions and triggers, with their statuses.
async fn applied(client: &kube::Client, namespace: &str) -> Result<Bundle, Problem> {
    let mut bundle = Bundle {
        functions: objects::list(client, namespace).await?,
        http_triggers: objects::list(client, namespace).await?,
        time_triggers: objects::list(client, namespace).await?,
        message_queue_triggers: objects::list(client, namespace).await?,
        watch_triggers: objects::list(client, namespace).await?,
        ..Bundle::default()
    };
    bundle.sort();
    Ok(bundle)
}

impl Context {
    fn describe(&self, bundle: &Bundle, counts: &Counts) -> Inventory {
        let preview = self.preview.as_ref().map(|track| track.id().to_string());
        let mut by_function = HashMap::<&str, Vec<&Traffic>>::new();
        for traffic in counts.values().flatten().filter(|traffic| traffic.preview == preview) {
            by_function.entry(traffic.function.as_str()).or_default().push(traffic);
        }
        let by_route = RouteTraffic::new(counts, preview.as_deref());

        let mut inventory = Inventory::default();
        for function in &bundle.functions {
            let traffic = by_function.remove(function.name_any().as_str()).unwrap_or_default();
            inventory.functions.push(self.function(function, &traffic));
        }
        for trigger in &bundle.http_triggers {
            inventory.routes.push(self.route(trigger, &by_route.through(trigger)));
        }
        for timer in &bundle.time_triggers {
            let summary = self.trigger(&timer.metadata, &timer.spec.functionref, timer.status.as_ref(), true);
            inventory.triggers.push(TriggerSummary {
                kind: "TimeTrigger".into(),
                source: timer.spec.cron.clone(),
                ..summary
            });
        }
        for queue in &bundle.message_queue_triggers {
            let spec = &queue.spec;
            let summary = self.trigger(&queue.metadata, &spec.functionref, queue.status.as_ref(), spec.reads_store());
            let source = format!("{} {}", spec.message_queue_type, spec.topic);
            inventory.triggers.push(TriggerSummary { kind: "MessageQueueTrigger".into(), source, ..summary });
        }
        for watch in &bundle.watch_triggers {
            let summary = self.trigger(&watch.metadata, &watch.spec.functionref, watch.status.as_ref(), false);
            let source = watch.spec.kind.clone();
            inventory.triggers.push(TriggerSummary { kind: "KubernetesWatchTrigger".into(), source, ..summary });
        }
        if counts.is_empty() {
            inventory.stale.push(NO_ROUTER.into());
        }
        inventory
    }

    fn function(&self, function: &Function, traffic: &[&Traffic]) -> FunctionSummary {
        let name = function.name_any();
        let status = function.status.as_ref();
        let mut own = self.reported(status.map(|status| &status.conditions[..]));
        // A Function is not ready only if it has failed to start, whether or not that is tried again.
        if matches!(own.state, HealthState::Stalled | HealthState::Working) {
            own.state = HealthState::CannotRun;
        }
        let prefix = format!("Function {name}: ");
        if let Some(why) = self.cannot_run.iter().find_map(|line| line.strip_prefix(prefix.as_str())) {
            own = Health::new(HealthState::CannotRun, why);
        }
        let recent = recent(traffic, self.now);
        FunctionSummary {
            name,
            repository: self.repository(&function.metadata),
            environment: function.spec.environment.name.clone(),
            health: own.unless_ready(health::of_calls(recent)),
            active_pods: status.map(|status| status.active_pods),
            deployed_at: status.and_then(|status| status.last_deployment.clone()),
            recent,
        }
    }

    fn route(&self, trigger: &HTTPTrigger, traffic: &[&Traffic]) -> RouteSummary {
        let own = self.reported(trigger.status.as_ref().map(|status| &status.conditions[..]));
        let recent = recent(traffic, self.now);
        let mut route = route(trigger, traffic);
        route.repository = self.repository(&trigger.metadata);
        RouteSummary { route, health: own.unless_ready(health::of_calls(recent)), recent }
    }

    /// Describes a trigger, but for its kind and its source.
    fn trigger(
        &self,
        metadata: &ObjectMeta,
        reference: &FunctionReference,
        status: Option<&RunStatus>,
        runs_in_dev: bool,
    ) -> TriggerSummary {
        let own = if self.is_dev && !runs_in_dev {
            Health::new(HealthState::CannotRun, "`meitner dev` does not run this kind of trigger")
        } else {
            self.reported(status.map(|status| &status.conditions[..]))
        };
        let status = status.cloned().unwrap_or_default();
        TriggerSummary {
            kind: String::new(),
            name: metadata.name.clone().unwrap_or_default(),
            repository: self.repository(metadata),
            source: String::new(),
            function: reference.names().first().map(|name| (*name).to_owned()),
            workflow: reference.workflow().map(str::to_owned),
            health: own.unless_ready(health::of_last_run(&status)),
            last_run: status.last_run,
            next_run: status.next_run,
            last_error: Some(status.last_error).filter(|error| !error.is_empty()),
            last_error_time: status.last_error_time,
        }
    }

    /// What an object's conditions say. In a preview and under `meitner dev` most have none, and went live with their Release.
    fn reported(&self, conditions: Option<&[Condition]>) -> Health {
        let conditions = conditions.unwrap_or_default();
        if conditions.is_empty() && (self.is_dev || self.preview.is_some()) {
            return Health::new(HealthState::Ready, "");
        }
        health::of_conditions(conditions)
    }

    fn repository(&self, metadata: &ObjectMeta) -> Option<String> {
        match &self.preview {
            Some(track) => Some(track.repository().name_any()),
            None => owner::label(metadata, names::REPOSITORY).map(str::to_owned),
        }
    }
}

/// Adds up the last ten minutes. A router keeps older samples of a route that has had no call since.
fn recent(traffic: &[&Traffic], now: u64) -> Recent {
    let mut recent = Recent::default();
    let mut seconds = 0.0_f32;
    for sample in traffic.iter().flat_map(|it| &it.samples).filter(|sample| sample.start + HISTORY_SECONDS > now) {
        recent.calls += u64::from(sample.calls);
        recent.failures += u64::from(sample.failures);
        seconds += sample.seconds;
        if sample.start + SAMPLE_SECONDS + FAILURE_SECONDS > now {
            recent.failures_last_minute += u64::from(sample.failures);
        }
    }
    recent.mean_milliseconds = 1000.0 * seconds / recent.calls.max(1) as f32;
    recent
}

#[cfg(test)]
mod tests {
    use meitner_wire::traffic::Sample;
    use serde_json::{from_value, json};

    use super::*;

    fn bundle() -> Bundle {
        let route = |method: &str| {
            let spec = json!({"relativeurl": "/x", "methods": [method], "functionref": {"name": "f"}});
            json!({"metadata": {"name": method}, "spec": spec})
        };
        let function = |name: &str| json!({"metadata": {"name": name}, "spec": {}});
        from_value(json!({"functions": [function("f"), function("g")], "httpTriggers": [route("GET"), route("POST")]}))
            .unwrap()
    }

    fn states(inventory: &Inventory) -> Vec<HealthState> {
        let functions = inventory.functions.iter().map(|it| it.health.state);
        functions.chain(inventory.routes.iter().map(|it| it.health.state)).collect()
    }

    #[test]
    fn only_the_route_and_the_function_that_failed_in_the_last_minute_are_failing() {
        let bundle = bundle();
        let failure = |route: usize, preview: Option<&str>, start| Traffic {
            path: "/x".into(),
            function: "f".into(),
            route: Some(bundle.http_triggers[route].spec.route().unwrap().to_string()),
            preview: preview.map(str::to_owned),
            samples: vec![Sample { start, calls: 1, failures: 1, seconds: 0.0 }],
            ..Traffic::default()
        };
        let traffic =
            vec![failure(1, None, 990), failure(0, None, 900), failure(0, None, 0), failure(0, Some("a.b"), 990)];
        let context = Context { is_dev: true, now: 1000, ..Context::default() };
        let inventory = context.describe(&bundle, &Counts::from([("router".to_owned(), traffic)]));
        let (failing, ready) = (HealthState::Failing, HealthState::Ready);
        assert_eq!(states(&inventory), [failing, ready, ready, failing]);
        assert_eq!((inventory.functions[0].recent.failures, inventory.stale.len()), (2, 0));
    }

    #[test]
    fn what_nothing_has_reported_on_is_not_ready_on_a_cluster() {
        let inventory = Context::default().describe(&bundle(), &Counts::new());
        assert_eq!(states(&inventory), [HealthState::Unknown; 4]);
        assert_eq!(inventory.stale, [NO_ROUTER]);
    }

    #[test]
    fn dev_names_the_function_that_it_cannot_run() {
        let context = Context { is_dev: true, cannot_run: vec!["Function g: no node".into()], ..Context::default() };
        let functions = context.describe(&bundle(), &Counts::new()).functions;
        assert_eq!(functions[0].health.state, HealthState::Ready);
        assert_eq!(functions[1].health, Health::new(HealthState::CannotRun, "no node"));
    }
}
