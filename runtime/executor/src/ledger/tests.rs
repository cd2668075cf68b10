use meitner_catalog::LoadedRelease;
use meitner_wire::link::Refusal;
use serde_json::json;

use super::*;
use crate::fixtures::{Bench, SECOND, functions, release, target, with_status};

const LONG: Duration = Duration::from_secs(3600);

fn shop() -> Arc<LoadedRelease> {
    release("shop-1", functions(&[("f", "one")]))
}

/// A ledger in which the router `a` holds the one instance of [`shop`], and has no request for it.
fn warm() -> (Bench, SlotGrant) {
    let mut bench = Bench::new();
    let target = target(&shop());
    bench.serve(&[&shop()], &[]).routers(&["a"]).hello("a", &[]);
    bench.demand("a", &target, 1).finish_starts().demand("a", &target, 0);
    let grant = bench.grants("a").remove(0);
    (bench, grant)
}

/// The successor of [`warm`]'s executor. It has found the instance, and no router has spoken yet.
fn successor(routers: &[&str]) -> Bench {
    let mut bench = Bench::new();
    let instance = bench.instance(&target(&shop()));
    bench.routers(routers).serve(&[&shop()], &[]).notice(Notice::Found(instance)).finish_checks(true);
    bench
}

#[test]
fn a_new_executor_leases_nothing_twice() {
    let (_, held) = warm();
    let mut bench = successor(&["a", "b"]);
    bench.hello("b", &[]).demand("b", &held.target, 1);
    assert!(bench.grants("b").is_empty() && bench.ledger.has_waiting_requests());

    bench.hello("a", std::slice::from_ref(&held));
    assert_eq!(bench.grants("b"), []);
    assert!(bench.sent.contains(&("a".into(), ToRouter::Recall { target: held.target, lease: held.id, keep: 0 })));
}

#[test]
fn a_router_that_stays_silent_delays_leases_briefly_and_stops_for_as_long_as_it_exists() {
    let mut bench = successor(&["silent", "b"]);
    bench.hello("b", &[]).demand("b", &target(&shop()), 1).after(HELLO_TIMEOUT + SECOND);
    assert_eq!(bench.grants("b").len(), 1);

    let mut bench = successor(&["silent"]);
    assert_eq!(bench.after(LONG).stopped, []);
    assert_eq!(bench.routers(&[]).after(SECOND).stopped.len(), 1);
}

#[test]
fn a_lease_on_an_unknown_instance_is_recalled_and_not_revoked() {
    let (_, held) = warm();
    let mut bench = Bench::new();
    bench.serve(&[&shop()], &[]).hello("a", std::slice::from_ref(&held));
    assert_eq!(bench.sent, [("a".into(), ToRouter::Recall { target: held.target, lease: held.id, keep: 0 })]);
}

#[test]
fn a_lease_outlives_its_connection_until_the_router_is_gone() {
    let (mut bench, _) = warm();
    bench.ledger.disconnected("a", bench.now);
    assert_eq!(bench.after(LONG).stopped, []);
    assert_eq!(bench.routers(&[]).after(SECOND).stopped.len(), 1);
}

#[test]
fn a_death_revokes_the_leases_of_that_namespaces_instance_alone() {
    let (mut bench, held) = warm();
    let died = |namespace: &str| Notice::Died { namespace: namespace.into(), name: "1".into(), cause: "OOM".into() };
    assert_eq!(bench.notice(died("other")).stopped, []);
    assert_eq!(bench.notice(died("n")).stopped.len(), 1);
    let revoke = ToRouter::Revoke { target: held.target, lease: held.id, cause: "OOM".into() };
    assert!(bench.sent.contains(&("a".into(), revoke)));
}

#[test]
fn an_instance_that_was_found_and_does_not_answer_is_never_leased() {
    let mut bench = Bench::new();
    let target = target(&shop());
    let instance = bench.instance(&target);
    bench.serve(&[&shop()], &[]).hello("a", &[]).notice(Notice::Found(instance.clone())).demand("a", &target, 1);
    assert_eq!(bench.starting, []);
    bench.finish_checks(false);
    assert_eq!((bench.grants("a"), bench.stopped, bench.starting), (vec![], vec![instance], vec![target]));
}

#[test]
fn a_function_that_only_a_router_knows_is_refused_after_a_pause() {
    let mut bench = Bench::new();
    assert_eq!(bench.hello("a", &[]).demand("a", &target(&shop()), 1).after(SECOND).sent, []);
    assert!(matches!(bench.after(5 * SECOND).sent[..], [(_, ToRouter::Refuse { why: Refusal::Unavailable, .. })]));
    assert!(!bench.ledger.has_waiting_requests());
}

#[test]
fn a_function_that_has_left_the_catalog_starts_for_a_router_that_lags_and_is_then_forgotten() {
    let mut bench = Bench::new();
    let target = target(&shop());
    bench.serve(&[&shop()], &[]).serve(&[], &[]).after(DEPARTED_TTL / 2).hello("a", &[]).demand("a", &target, 1);
    assert!(!bench.snapshot().functions[&target].is_wanted);
    assert_eq!(bench.finish_starts().grants("a").len(), 1);
    bench.demand("a", &target, 0).hello("a", &[]).after(SECOND).after(DEPARTED_TTL);
    assert!(bench.stopped.len() == 1 && !bench.ledger.knows(&target));
}

#[test]
fn a_release_is_served_once_every_ready_router_has_it() {
    let mut bench = Bench::new();
    let serving = || ToExecutor::Serving { releases: vec![shop().id.clone()] };
    assert!(!bench.serve(&[&shop()], &[]).report(&shop()).served);
    bench.routers(&["a", "b"]).hello("a", &[]).hello("b", &[]);
    assert!(!bench.receive("a", serving()).report(&shop()).served);
    assert!(bench.receive("b", serving()).report(&shop()).served);
    assert!(bench.routers(&["a", "b", "new"]).report(&shop()).served);
}

#[test]
fn requests_count_on_from_the_last_executor_while_the_release_is_watched() {
    let counted = |activation: u32, watch_until: &str| {
        let earlier = json!({"activation": 1, "requests": 100, "errors": 10});
        let live =
            with_status(&shop(), json!({"activation": activation, "watchUntil": watch_until, "runtime": earlier}));
        let usage = ReleaseUsage { release: live.id.clone(), requests: 5, errors: 1 };
        let mut bench = Bench::new();
        bench.serve(&[&live], &[]).receive("a", ToExecutor::Usage { leases: Vec::new(), releases: vec![usage] });
        let report = bench.serve(&[&live], &[]).report(&live);
        (report.requests, report.errors)
    };
    assert_eq!(counted(1, "1970-01-01T00:01:00Z"), (105, 11));
    assert_eq!(counted(1, "1970-01-01T00:00:00Z"), (100, 10));
    assert_eq!(counted(2, "1970-01-01T00:01:00Z"), (5, 1));
}
