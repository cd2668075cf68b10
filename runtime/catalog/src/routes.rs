//! Which triggers get a route. The router builds its table from this, and the executor writes it into status.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use meitner_crds::route::{Precedence, Route};
use meitner_crds::validate::Validate;

use crate::{Catalog, Key, ServedTrigger};

pub struct ServedRoute {
    pub trigger: Arc<ServedTrigger>,
    pub route: Route,
    /// The methods that an older trigger takes first, and that trigger.
    pub shadowed: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NotAdmitted {
    pub reason: &'static str,
    pub message: String,
}

/// A trigger's place in the order of routes. The fields are compared from the first to the last, and no two triggers
/// are equal in all of them.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank<'a> {
    created: Timestamp,
    namespace: &'a str,
    /// Keeps a Repository's triggers together when something else was made in the same second.
    repository: Option<&'a str>,
    /// The same for all plain triggers.
    precedence: Precedence,
    name: &'a str,
}

impl<'a> Rank<'a> {
    fn of((namespace, name): &'a Key, served: &'a ServedTrigger) -> Self {
        let repository = served.release.as_ref().map(|loaded| loaded.release.spec.repository.as_str());
        let mut precedence = Precedence::default();
        if repository.is_some()
            && let Ok(route) = served.trigger.spec.route()
        {
            precedence = route.path.precedence();
        }
        Self { created: served.created, namespace, repository, precedence, name }
    }
}

impl Catalog {
    /// Every trigger, in the order in which routes are tried: the oldest first, and within one Repository, whose
    /// triggers are all of its age, a literal segment before a variable.
    pub fn routes(&self) -> Vec<(&Key, Result<ServedRoute, NotAdmitted>)> {
        let mut triggers = Vec::from_iter(&self.http_triggers);
        triggers.sort_by_cached_key(|&(key, served)| Rank::of(key, served));
        let mut claims = HashMap::new();
        triggers.into_iter().map(|(key, served)| (key, self.admit(key, served, &mut claims))).collect()
    }

    fn admit<'a>(
        &self,
        key: &'a Key,
        served: &Arc<ServedTrigger>,
        claims: &mut HashMap<String, &'a Key>,
    ) -> Result<ServedRoute, NotAdmitted> {
        let invalid = |message| NotAdmitted { reason: "InvalidRouteTemplate", message };
        // The spec reader has validated what is in a Release.
        if served.release.is_none() {
            served.trigger.validate().map_err(invalid)?;
        }
        let spec = &served.trigger.spec;
        let route = spec.route().map_err(|error| invalid(error.to_string()))?;
        if let Some(name) = spec.functionref.names().into_iter().find(|name| self.function(&key.0, name).is_none()) {
            return Err(NotAdmitted { reason: "FunctionNotFound", message: format!("there is no Function {name}") });
        }
        let taken = route.claims().filter_map(|claim| {
            let (namespace, name) = *claims.entry(claim.clone()).or_insert(key);
            ((namespace, name) != (&key.0, &key.1))
                .then(|| format!("{claim} belongs to the older HTTPTrigger {namespace}/{name}"))
        });
        let shadowed = taken.last();
        Ok(ServedRoute { trigger: served.clone(), route, shadowed })
    }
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
    fn repositories_of_one_age_do_not_mingle() {
        let one = repository("one", 1, &[("b", "/{x}"), ("d", "/d")]);
        let two = repository("two", 1, &[("a", "/a/{x}"), ("c", "/a/c")]);
        let mut catalog = Catalog::of_releases(vec![two, one], Vec::new());
        catalog.add_http_trigger(trigger("plain", "/{x}/{y}", 1));
        assert_eq!(order(&catalog), ["plain", "d", "b", "c", "a"]);
    }
}
