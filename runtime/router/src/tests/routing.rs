//! Which Release and route a request gets, and what is kept from one catalog to the next. There are no sockets here.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::Method;
use meitner_catalog::Catalog;
use meitner_crds::names;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};

use super::fixtures::{catalog, function, preview, release, split, trigger};
use crate::backend::Destination;
use crate::error::Error;
use crate::gate::Gates;
use crate::index::{ALL_LOTS, Query};
use crate::leases::Leases;
use crate::metrics::Metrics;
use crate::previews::HostKind;
use crate::route::Route;
use crate::snapshot::Snapshot;

struct Routes {
    snapshot: Snapshot,
    leases: Leases,
    metrics: Metrics,
}

impl Routes {
    fn of(catalog: &Catalog) -> Self {
        let metrics = Metrics::new(&mut Registry::default());
        let mut this = Self { snapshot: Snapshot::default(), leases: Leases::new(1), metrics };
        this.switch_to(catalog);
        this
    }

    fn switch_to(&mut self, catalog: &Catalog) {
        self.snapshot = Snapshot::new(catalog, &self.snapshot, &self.leases, &self.metrics, &Gates::new(None), None);
    }

    fn find(&self, method: &Method, host: &str, path: &str, lot: u32) -> Result<Arc<Route>, Error> {
        let query = Query { host, path, method, preflight: None, lot, preference: Default::default() };
        self.snapshot.production.find(query).map(|entry| entry.route.clone())
    }

    fn get(&self, path: &str) -> Arc<Route> {
        self.find(&Method::GET, "", path, 0).unwrap()
    }

    /// For how many of the lots each Release answers a path.
    fn shares(&self, path: &str) -> Value {
        let mut counts = BTreeMap::<_, u32>::new();
        for lot in ALL_LOTS {
            let found = self.find(&Method::GET, "", path, lot);
            *counts.entry(found.map_or("no route".into(), |route| origin(route.pick().unwrap()))).or_default() += 1;
        }
        json!(counts)
    }
}

/// The Release that an answer would name.
fn origin(destination: &Destination) -> String {
    destination.backend.response_headers.first().map_or("plain", |(_, name)| name.to_str().unwrap()).to_owned()
}

fn at(path: &str) -> Value {
    json!({"relativeurl": path})
}

#[test]
fn two_releases_share_a_track_by_weight_and_each_keeps_its_own_routes() {
    let old = release("shop-1", &[at("/both"), at("/old")]);
    let new = release("shop-2", &[at("/both"), at("/new")]);
    let routes = Routes::of(&split(&[(&old, 90), (&new, 10)]));
    assert_eq!(routes.shares("/both"), json!({"shop-1": 9000, "shop-2": 1000}));
    assert_eq!(routes.shares("/old"), json!({"shop-1": 9000, "no route": 1000}));
    assert_eq!(routes.shares("/new"), json!({"shop-2": 1000, "no route": 9000}));
    assert_eq!(origin(routes.snapshot.function("shop", "f").unwrap()), "shop-1");
}

#[test]
fn releases_that_agree_on_a_function_share_its_slots() {
    let routes = Routes::of(&split(&[(&release("shop-1", &[at("/")]), 50), (&release("shop-2", &[at("/")]), 50)]));
    let slots = |lot| routes.find(&Method::GET, "", "/", lot).unwrap().pick().unwrap().backend.slots.clone();
    assert!(Arc::ptr_eq(&slots(ALL_LOTS.start), &slots(ALL_LOTS.end - 1)));
}

#[test]
fn a_release_with_no_weight_gets_nothing_unless_none_has_any() {
    let old = release("shop-1", &[at("/")]);
    let new = release("shop-2", &[at("/")]);
    assert_eq!(Routes::of(&split(&[(&old, 0), (&new, 100)])).shares("/"), json!({"shop-2": 10_000}));
    assert_eq!(Routes::of(&split(&[(&old, 0), (&new, 0)])).shares("/"), json!({"shop-1": 10_000}));
}

#[test]
fn a_releases_table_outlives_other_deploys_plain_objects_and_changes_of_weight() {
    let shop = release("shop-1", &[at("/shop")]);
    let blog = release("blog-1", &[at("/blog")]);
    let mut routes = Routes::of(&catalog(&[&blog, &shop]));
    let shops_route = routes.get("/shop");
    let blogs_route = routes.get("/blog");

    // Each snapshot of a real catalog has its own copy of a Release, which shares the resources.
    let mut next = catalog(&[&release("blog-2", &[at("/blog")]), &Arc::new((*shop).clone())]);
    next.add_function(function("plain"));
    next.add_http_trigger(trigger("plain", at("/plain")));
    routes.switch_to(&next);
    assert!(Arc::ptr_eq(&routes.get("/shop"), &shops_route));
    assert!(!Arc::ptr_eq(&routes.get("/blog"), &blogs_route));

    routes.switch_to(&split(&[(&shop, 90), (&release("shop-2", &[at("/shop")]), 10)]));
    assert!(Arc::ptr_eq(&routes.get("/shop"), &shops_route));
}

#[test]
fn a_snapshot_that_only_adds_a_warming_release_keeps_what_is_served() {
    let mut next = catalog(&[&release("shop-1", &[at("/x")])]);
    let mut routes = Routes::of(&next);
    let before = routes.snapshot.production.clone();
    next.warming.push(release("shop-2", &[at("/x")]));
    routes.switch_to(&next);
    assert!(Arc::ptr_eq(&routes.snapshot.production, &before));
    assert_eq!(origin(routes.snapshot.function("shop", "f").unwrap()), "shop-1");
    assert!(routes.snapshot.release("shop", "shop-2").is_some());
}

#[test]
fn a_previews_deploy_builds_nothing_of_productions() {
    let shop = release("shop-1", &[at("/x")]);
    let mut routes = Routes::of(&catalog(&[&shop]));
    let before = routes.snapshot.production.clone();
    routes.switch_to(&catalog(&[&shop, &Arc::new(preview("shop.pr-1", "pr-1.localhost"))]));
    assert!(Arc::ptr_eq(&routes.snapshot.production, &before));
    assert_eq!(routes.shares("/x"), json!({"shop-1": 10_000}));
}

#[test]
fn detached_objects_displace_those_of_every_release_until_they_are_attached_again() {
    let triggers = [at("/kept"), at("/moved")];
    let attached = split(&[(&release("shop-1", &triggers), 50), (&release("shop-2", &triggers), 50)]);
    let mut routes = Routes::of(&attached);

    let annotations = Some([(names::DETACHED.to_owned(), "true".to_owned())].into());
    let mut detached = attached.clone();
    let mut edited = function("f");
    edited.metadata.annotations.clone_from(&annotations);
    detached.add_function(edited);
    let mut moved = trigger("shop-1", at("/elsewhere"));
    moved.metadata.annotations = annotations;
    detached.add_http_trigger(moved);
    routes.switch_to(&detached);
    assert_eq!(routes.shares("/kept"), json!({"plain": 10_000}));
    assert_eq!(routes.shares("/moved"), json!({"no route": 10_000}));
    assert_eq!(routes.shares("/elsewhere"), json!({"plain": 10_000}));

    routes.switch_to(&attached);
    assert_eq!(routes.shares("/moved"), json!({"shop-1": 5000, "shop-2": 5000}));
}

#[test]
fn a_plain_trigger_follows_its_function_to_the_next_release() {
    let plain = Arc::new(trigger("plain", at("/plain")));
    let mut routes = Routes::of(&Catalog::default());
    for name in ["shop-1", "shop-2"] {
        let mut catalog = catalog(&[&release(name, &[])]);
        catalog.add_http_trigger(plain.clone());
        routes.switch_to(&catalog);
        assert_eq!(origin(routes.get("/plain").pick().unwrap()), name);
    }
}

#[test]
fn a_releases_trigger_has_a_route_once_the_plain_function_that_it_names_exists() {
    let mut catalog = catalog(&[&release("shop-1", &[json!({"relativeurl": "/", "functionref": {"name": "g"}})])]);
    let mut routes = Routes::of(&catalog);
    assert_eq!(routes.shares("/"), json!({"no route": 10_000}));
    catalog.add_function(function("g"));
    routes.switch_to(&catalog);
    assert_eq!(routes.shares("/"), json!({"plain": 10_000}));
}

#[test]
fn a_canarys_step_takes_effect_on_a_table_that_was_built_before() {
    let reference = json!({"type": "function-weights", "functionweights": {"f": 100, "g": 0}});
    let mut catalog = catalog(&[&release("shop-1", &[json!({"relativeurl": "/", "functionref": reference})])]);
    catalog.add_function(function("g"));
    let mut routes = Routes::of(&catalog);
    assert_eq!(routes.get("/").pick().unwrap().backend.target().name, "f");
    let served = catalog.http_triggers.values_mut().next().unwrap();
    Arc::make_mut(served).canary_weights = [("f".into(), 0), ("g".into(), 100)].into();
    routes.switch_to(&catalog);
    assert_eq!(routes.get("/").pick().unwrap().backend.target().name, "g");
}

#[test]
fn across_repositories_a_host_comes_first_then_an_exact_path_then_age() {
    let mut later =
        (*release("a-1", &[at("/users/me"), at("/docs"), json!({"prefix": "/", "host": "a.test"})])).clone();
    later.created = "2026-01-01T00:00:00Z".parse().unwrap();
    let older = release("b-1", &[at("/users/{id}"), json!({"prefix": "/"})]);
    let routes = Routes::of(&catalog(&[&Arc::new(later), &older]));
    let pattern =
        |host, path| routes.find(&Method::GET, host, path, 0).unwrap().pick().unwrap().calls.pattern().to_owned();
    assert_eq!(pattern("", "/users/me"), "/users/{id}");
    assert_eq!(pattern("", "/docs"), "/docs");
    assert_eq!(pattern("A.test", "/docs"), "/");
}

#[test]
fn a_wrong_method_is_told_those_of_its_own_release() {
    let old = release("shop-1", &[at("/x"), json!({"relativeurl": "/x", "method": "PUT"})]);
    let new = release("shop-2", &[json!({"relativeurl": "/x", "method": "DELETE"})]);
    let routes = Routes::of(&split(&[(&old, 50), (&new, 50)]));
    let found = routes.find(&Method::POST, "", "/x", 0);
    assert!(matches!(found, Err(Error::Method(allowed)) if allowed == [Method::GET, Method::PUT]));
}

#[test]
fn variables_become_headers_with_or_without_an_expression() {
    let routes = Routes::of(&catalog(&[&release("shop-1", &[at("/a/{x}/{y}"), at("/b/{x:(a|b)+}-{y:.*}")])]));
    for (path, expected) in
        [("/a/1/é &", ["1", "é &", "x=1&y=%C3%A9+%26"]), ("/b/ab-c/d", ["ab", "c/d", "x=ab&y=c%2Fd"])]
    {
        let parameters = routes.get(path).parameters(path);
        assert_eq!(
            Vec::from_iter(parameters.iter().map(|(name, _)| name)),
            ["x-fission-params-x", "x-fission-params-y", "x-meitner-params"]
        );
        assert_eq!(Vec::from_iter(parameters.iter().map(|(_, value)| value)), expected);
    }
}

#[test]
fn a_preview_host_that_two_repositories_come_to_is_the_older_ones() {
    let mut later = preview("a.pr-1", "pr-1.localhost");
    later.created = "2026-01-01T00:00:00Z".parse().unwrap();
    let routes = Routes::of(&catalog(&[&Arc::new(later), &Arc::new(preview("b.pr-1", "pr-1.localhost"))]));
    let HostKind::Preview(found) = routes.snapshot.previews.classify("PR-1.localhost.:80") else {
        panic!("no preview")
    };
    let route = found
        .routes
        .find(Query {
            host: "",
            path: "/x",
            method: &Method::GET,
            preflight: None,
            lot: 0,
            preference: Default::default(),
        })
        .unwrap();
    assert_eq!(origin(route.route.pick().unwrap()), "b.pr-1");
}
