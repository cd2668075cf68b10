//! Which triggers get a route, and in what order. The router builds its tables by these rules, and the executor
//! writes the result into each trigger's status.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use meitner_cluster::Key;
use meitner_crds::route::{Precedence, Route};
use meitner_crds::track::TrackId;
use meitner_crds::validate::Validate;
use meitner_wire::api_keys::KeySource;

use crate::catalog::Catalog;
use crate::served::ServedTrigger;

/// A trigger that has a route.
pub struct ServedRoute {
    /// The trigger.
    pub trigger: Arc<ServedTrigger>,
    /// The requests that it matches.
    pub route: Route,
    /// A message that names an older trigger which takes some of those requests first. Only [`Catalog::routes`] sets it.
    pub shadowed: Option<String>,
    /// Why it may let no request pass. [`Catalog::routes`] gives this as an error instead.
    pub closed: Option<NotAdmitted>,
}

impl ServedRoute {
    /// The namespace and name of each function that it leads to.
    pub fn function_keys(&self) -> impl Iterator<Item = Key> {
        let names = self.trigger.trigger.spec.functionref.names().into_iter();
        names.map(|name| (self.trigger.namespace().to_owned(), name.to_owned()))
    }
}

/// Why a trigger has no route, as its status gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NotAdmitted {
    /// The reason of the condition.
    pub reason: &'static str,
    /// Its message.
    pub message: String,
}

/// A trigger's place in the order of routes: the oldest comes first. Within one Repository, whose triggers are all of
/// its age, a literal segment comes before a variable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    // The fields are compared from the first to the last.
    created: Timestamp,
    namespace: String,
    /// Keeps a Repository's triggers together when something else was made in the same second.
    track: Option<TrackId>,
    /// The same for all plain triggers.
    precedence: Precedence,
    name: String,
}

impl ServedTrigger {
    /// Its place in the order in which routes are tried.
    pub fn rank(&self) -> Rank {
        let track = self.release.as_ref().map(|loaded| loaded.release.track());
        let mut precedence = Precedence::default();
        if track.is_some()
            && let Ok(route) = self.trigger.spec.route()
        {
            precedence = route.path.precedence();
        }
        let namespace = self.namespace().to_owned();
        Rank { created: self.created, namespace, track, precedence, name: self.trigger.name_any() }
    }

    /// Its route, if it is valid and each function or Workflow that it names is there.
    ///
    /// A trigger that was meant to keep callers out gets a closed route instead of none, or its requests would go to
    /// whichever wider route is open.
    pub(crate) fn admit(
        self: &Arc<Self>,
        has_function: impl Fn(&str) -> bool,
        has_workflow: impl Fn(&str) -> bool,
    ) -> Result<ServedRoute, NotAdmitted> {
        let fault = self.fault(has_function, has_workflow);
        let keeps_out = || self.trigger.is_restricted() || self.trigger.spec.rate_limit.is_some();
        match (self.trigger.spec.route(), fault) {
            (Ok(_), Some(fault)) if !keeps_out() => Err(fault),
            (Ok(route), closed) => Ok(ServedRoute { trigger: self.clone(), route, shadowed: None, closed }),
            (Err(error), fault) => Err(fault.unwrap_or_else(|| invalid(error.to_string()))),
        }
    }

    fn fault(&self, has_function: impl Fn(&str) -> bool, has_workflow: impl Fn(&str) -> bool) -> Option<NotAdmitted> {
        // The spec reader has validated what is in a Release.
        if self.release.is_none()
            && let Err(violations) = self.trigger.validate()
        {
            return Some(invalid(violations));
        }
        if let Some(name) = self.trigger.spec.functionref.workflow().filter(|name| !has_workflow(name)) {
            return Some(NotAdmitted { reason: "WorkflowNotFound", message: format!("there is no Workflow {name}") });
        }
        let name = self.trigger.spec.functionref.names().into_iter().find(|name| !has_function(name))?;
        Some(NotAdmitted { reason: "FunctionNotFound", message: format!("there is no Function {name}") })
    }

    /// The Secret with its API keys, if it takes any and may have them. A fork's preview gets no Secret.
    pub fn key_source(&self) -> Option<KeySource> {
        let secret = self.trigger.spec.auth.as_ref()?.api_key.as_ref()?.secret.clone();
        let is_forks = self.release.as_ref().and_then(|release| release.sandbox()).is_some_and(|sandbox| sandbox.fork);
        if is_forks { None } else { Some(KeySource { namespace: self.namespace().to_owned(), secret }) }
    }
}

fn invalid(message: String) -> NotAdmitted {
    NotAdmitted { reason: "InvalidRouteTemplate", message }
}

impl Catalog {
    /// Every trigger in the order of its [`Rank`], with its route or the reason why it has none.
    pub fn routes(&self) -> Vec<(&Key, Result<ServedRoute, NotAdmitted>)> {
        let mut triggers = Vec::from_iter(&self.http_triggers);
        triggers.sort_by_cached_key(|(_, served)| served.rank());
        let mut owners = HashMap::new();
        let mut routes = Vec::with_capacity(triggers.len());
        for (key, served) in triggers {
            let has_function = |name: &str| self.function(served.namespace(), name).is_some();
            let has_workflow = |name: &str| self.workflow(served.namespace(), name).is_some();
            let mut verdict = served.admit(has_function, has_workflow);
            if let Ok(admitted) = &mut verdict {
                admitted.shadowed = claim(&admitted.route, key, &mut owners);
                if let Some(NotAdmitted { reason, message }) = admitted.closed.take() {
                    verdict = Err(NotAdmitted { reason, message: format!("{message}; the route is closed") });
                }
            }
            routes.push((key, verdict));
        }
        routes
    }
}

/// Gives a trigger what is still free of its route. Returns a message if an older trigger has any of it.
fn claim<'a>(route: &Route, trigger: &'a Key, owners: &mut HashMap<String, &'a Key>) -> Option<String> {
    let mut shadowed = None;
    for claim in route.claims() {
        let owner = *owners.entry(claim.clone()).or_insert(trigger);
        if owner != trigger {
            let (namespace, name) = owner;
            shadowed = Some(format!("{claim} belongs to the older HTTPTrigger {namespace}/{name}"));
        }
    }
    shadowed
}

#[cfg(test)]
mod tests {
    use meitner_crds::{Bundle, HTTPTrigger, Release};
    use serde_json::{from_value, json};

    use super::*;
    use crate::LoadedRelease;

    fn trigger(name: &str, path: &str, second: i64) -> HTTPTrigger {
        let created = Timestamp::from_second(second).unwrap().to_string();
        let metadata = json!({"name": name, "namespace": "shop", "creationTimestamp": created});
        from_value(json!({"metadata": metadata, "spec": {"relativeurl": path, "method": "GET"}})).unwrap()
    }

    fn repository(name: &str, second: i64, routes: &[(&str, &str)]) -> Arc<LoadedRelease> {
        let release = json!({"metadata": {"name": name, "namespace": "shop"}, "spec": {"repository": name}});
        let http_triggers = routes.iter().map(|(name, path)| trigger(name, path, 0)).collect();
        let bundle = Bundle { http_triggers, ..Bundle::default() };
        let mut loaded = LoadedRelease::new(from_value::<Release>(release).unwrap(), bundle);
        loaded.created = Timestamp::from_second(second).unwrap();
        Arc::new(loaded)
    }

    fn order(catalog: &Catalog) -> Vec<&str> {
        catalog.routes().into_iter().map(|((_, name), _)| name.as_str()).collect()
    }

    #[test]
    fn within_a_repository_a_literal_comes_before_a_variable() {
        let shop = repository("shop", 1, &[("by-id", "/users/{id}"), ("me", "/users/me")]);
        assert_eq!(order(&Catalog::of_releases(vec![shop], Vec::new())), ["me", "by-id"]);
    }

    #[test]
    fn between_owners_and_among_plain_triggers_age_decides() {
        let live = vec![repository("new", 4, &[("a", "/users/me")]), repository("old", 1, &[("e", "/users/{id}")])];
        let mut catalog = Catalog::of_releases(live, Vec::new());
        catalog.add_http_trigger(trigger("d", "/orders/{id}", 2));
        catalog.add_http_trigger(trigger("b", "/{kind}/last", 3));
        catalog.add_http_trigger(trigger("c", "/orders/last", 3));
        assert_eq!(order(&catalog), ["e", "d", "b", "c", "a"]);
    }

    #[test]
    fn a_route_to_a_workflow_is_admitted_once_the_workflow_is_there() {
        let mut route = trigger("orders", "/orders", 1);
        route.spec.functionref.workflow = "order".into();
        let mut catalog = Catalog::default();
        catalog.add_http_trigger(route);
        assert_eq!(catalog.routes()[0].1.as_ref().err().unwrap().reason, "WorkflowNotFound");
        let without = catalog.plain_route_set();

        let mut workflow = meitner_crds::Workflow::new("order", Default::default());
        workflow.metadata.namespace = Some("shop".into());
        catalog.add_workflow(workflow);
        let with = catalog.plain_route_set();
        assert!(catalog.routes()[0].1.is_ok() && !with.is_same_as(&without));
        assert_eq!((without.routes().count(), with.routes().count()), (0, 1));
    }

    #[test]
    fn repositories_of_one_age_do_not_mingle() {
        let one = repository("one", 1, &[("b", "/{x}"), ("d", "/d")]);
        let two = repository("two", 1, &[("a", "/a/{x}"), ("c", "/a/c")]);
        let mut catalog = Catalog::of_releases(vec![two, one], Vec::new());
        catalog.add_http_trigger(trigger("plain", "/{x}/{y}", 1));
        assert_eq!(order(&catalog), ["plain", "d", "b", "c", "a"]);
    }
}
