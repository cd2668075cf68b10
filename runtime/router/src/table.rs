//! The routes and backends of one Release. A table is built once, and lives for as long as its Release is served.
//!
//! Plain triggers and functions have one table among them. A detached object or a canary's step changes what a Release
//! serves, and only these have its table built again.

use std::collections::HashMap;
use std::sync::Arc;

use meitner_catalog::{Key, RouteSet, ServedRoute};
use meitner_crds::route::RoutePath;
use regex::Regex;
use tracing::warn;

use crate::backend::{Backend, Destination};
use crate::gate::{Gate, Gates, Lookalikes};
use crate::leases::Leases;
use crate::metrics::Metrics;
use crate::route::Route;
use crate::tasks::RouteWork;

/// Expressions that older tables have compiled. Compiling them is most of the work of a table.
pub(crate) type Expressions<'a> = HashMap<&'a RoutePath, &'a Regex>;

/// What one [`RouteSet`] serves.
pub(crate) struct Table {
    source: RouteSet,
    /// Sorted by rank.
    pub routes: Vec<Arc<Route>>,
    /// Each function as a call by name reaches it.
    pub functions: HashMap<Key, Destination>,
}

impl Table {
    pub fn new(
        source: RouteSet,
        compiled: &Expressions<'_>,
        leases: &Leases,
        metrics: &Metrics,
        gates: &Gates,
    ) -> Self {
        let mut functions = HashMap::with_capacity(source.functions.len());
        for (key, served) in &source.functions {
            let backend = Arc::new(Backend::new(served, leases));
            functions.insert(key.clone(), Destination { backend, calls: metrics.calls(served, None) });
        }
        let gated = Vec::from_iter(source.routes().map(|served| (gates.gate_for(&served), served)));
        let lookalikes = Lookalikes::by_function(&gated);
        let build_route = |(gate, served): (Option<Gate>, ServedRoute)| {
            let expression = match compiled.get(&served.route.path) {
                Some(expression) => Some((*expression).clone()),
                None => match served.route.path.expression() {
                    Ok(expression) => expression,
                    Err(error) => {
                        warn!(route = %served.route, %error, "leaving out a route whose expression does not compile");
                        return None;
                    }
                },
            };
            let destination_of = |name: &str| {
                let key = (served.trigger.namespace().to_owned(), name.to_owned());
                let calls = metrics.calls(source.functions.get(&key)?, Some(&served));
                Some(Destination { backend: functions.get(&key)?.backend.clone(), calls })
            };
            let lookalikes = served.function_keys().filter_map(|key| lookalikes.get(&key).cloned()).collect();
            let work = RouteWork::of(&served.trigger, &source);
            let work_requests = work.as_ref().map(|_| metrics.work_requests(&served));
            Some(Arc::new(Route::new(&served, expression, gate, lookalikes, work, work_requests, destination_of)))
        };
        let mut routes: Vec<_> = gated.into_iter().filter_map(build_route).collect();
        routes.sort_by(|a, b| a.rank.cmp(&b.rank));
        Self { source, routes, functions }
    }

    /// Whether it serves exactly this set.
    pub fn is_built_from(&self, set: &RouteSet) -> bool {
        self.source.is_same_as(set)
    }

    /// Its compiled expressions, for the next table to take.
    pub fn expressions(&self) -> impl Iterator<Item = (&RoutePath, &Regex)> {
        self.routes.iter().filter_map(|route| Some((&route.path, route.expression.as_ref()?)))
    }
}
