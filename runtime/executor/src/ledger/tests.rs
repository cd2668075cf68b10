use meitner_catalog::LoadedRelease;
use meitner_wire::link::{Refusal, Returned};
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
fn a_lost_routers_slots_go_to_another() {
    let (mut bench, held) = warm();
    bench.routers(&["a", "b"]).hello("b", &[]);
    bench.ledger.disconnected("a", bench.now);
    assert_eq!(bench.demand("b", &held.target, 1).after(SECOND).grants("b"), []);
    assert_eq!(bench.after(5 * SECOND).grants("b"), [held]);
}

#[test]
fn a_router_that_comes_back_with_a_rollout_that_has_ended_is_behind() {
    let report = || {
        ToExecutor::Rollout(meitner_wire::rollout::RolloutUsage {
            release: release("shop-2", json!({})).id.clone(),
            weight: 10,
            platform_failed: false,
            functions: Vec::new(),
        })
    };
    let mut bench = Bench::new();
    bench.serve(&[&shop()], &[]).routers(&["a", "b"]).hello("a", &[]).after(5 * SECOND);
    // `a` has had its link all along, and is only a moment ahead of the executor or behind it.
    bench.receive("a", report()).hello("b", &[]).receive("b", report()).receive("b", report());
    let behind = bench.sent.iter().filter(|(_, message)| *message == ToRouter::Behind);
    assert_eq!(Vec::from_iter(behind.map(|(router, _)| router.as_str())), ["b"]);
}

#[test]
fn a_router_is_told_once_that_it_has_come_back_without_a_release_that_is_served() {
    let serving = |name: &str| ToExecutor::Serving { releases: vec![release(name, json!({})).id.clone()] };
    let behind = |bench: &Bench| {
        Vec::from_iter(bench.sent.iter().filter(|(_, it)| *it == ToRouter::Behind).map(|(to, _)| to.clone()))
    };
    let mut bench = Bench::new();
    bench.serve(&[&shop()], &[]).routers(&["a", "b"]).hello("a", &[]).receive("a", serving("shop-1"));
    assert!(behind(bench.hello("b", &[]).receive("b", serving("shop-0"))).is_empty());
    assert_eq!(behind(bench.routers(&["a"]).after(SECOND)), ["b"]);
    // Neither one that comes back up to date, nor one that is ahead of the executor, is behind.
    bench.hello("b", &[]).receive("b", serving("shop-1")).receive("a", serving("shop-2"));
    assert_eq!(behind(&bench), ["b"]);
}

#[test]
fn an_idle_instance_gives_way_in_its_own_namespace_once_the_pools_have() {
    let (mut bench, held) = warm();
    let recall = ("a".into(), ToRouter::Recall { target: held.target, lease: held.id, keep: 0 });
    for namespace in ["other", "other", "n"] {
        assert!(!bench.after(3 * SECOND).notice(Notice::RoomWanted(namespace.into())).sent.contains(&recall));
    }
    assert!(bench.after(3 * SECOND).notice(Notice::RoomWanted("n".into())).sent.contains(&recall));
}

#[test]
fn a_release_waits_for_room_without_end_and_says_why() {
    let mut bench = Bench::new();
    let error = StartError::no_room("exceeded quota");
    bench.serve(&[], &[&shop()]).notice(Notice::Blocked { target: target(&shop()), error: error.clone() });
    for error in [&error, &error, &StartError::waits("pull QPS exceeded")] {
        assert!(bench.report(&shop()).message.ends_with("Function f waits: exceeded quota"));
        assert_eq!(bench.after(LONG).fail_starts(error).report(&shop()).warmup, Verdict::Loading);
    }
    assert_eq!(bench.after(LONG).finish_starts().report(&shop()).warmup, Verdict::Loaded);
}

#[test]
fn a_rollback_does_not_wait_long_for_the_room_that_the_live_release_holds() {
    let verdict = |error| {
        let old = with_status(&shop(), json!({"activation": 2, "liveSince": "2030-01-01T00:00:00Z"}));
        let mut bench = Bench::new();
        bench.serve(&[], &[&old]).notice(Notice::Blocked { target: target(&old), error });
        [5, 6].map(|seconds| bench.after(seconds * SECOND).report(&old).warmup)
    };
    assert_eq!(verdict(StartError::no_room("exceeded quota")), [Verdict::Loading, Verdict::Loaded]);
    assert_eq!(verdict(StartError::waits("storagesvc is down")), [Verdict::Loading; 2]);
}

#[test]
fn a_missing_secret_still_fails_a_release_in_the_end() {
    let mut bench = Bench::new();
    bench.serve(&[], &[&shop()]).fail_starts(&StartError::unavailable("there is no Secret s"));
    assert_eq!(bench.after(LONG).report(&shop()).warmup, Verdict::Failed);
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
fn a_function_on_standby_has_no_instance_until_it_is_called_however_late() {
    let (mut bench, held) = warm();
    let planned =
        PlannedTarget { target: held.target.clone(), policy: None, inputs: Ok("inputs".into()), is_on_standby: true };
    bench.ledger.follow(Arc::default(), vec![planned], bench.now);
    bench.receive("a", ToExecutor::Return { lease: held.id, keep: 0, why: Returned::Unneeded });
    assert_eq!(bench.after(10 * SECOND).stopped.len(), 1);
    assert_eq!(bench.after(LONG).starting, []);
    assert_eq!(bench.demand("a", &held.target, 1).starting, [held.target]);
}

#[test]
fn a_long_call_keeps_its_instance_when_its_release_goes_on_standby() {
    let (mut bench, held) = warm();
    let planned =
        PlannedTarget { target: held.target.clone(), policy: None, inputs: Ok("inputs".into()), is_on_standby: true };
    bench.ledger.follow(Arc::default(), vec![planned], bench.now);
    assert_eq!(bench.after(3600 * SECOND).stopped, []);
    bench.receive("a", ToExecutor::Return { lease: held.id, keep: 0, why: Returned::Unneeded });
    assert_eq!(bench.after(SECOND).stopped.len(), 1);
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

#[test]
fn a_sweep_forgets_the_group_of_an_instance_only_when_that_has_gone() {
    let (mut bench, held) = warm();
    assert_eq!(bench.after(SECOND).ledger.targets.get(&held.id), Some(&held.target));
    bench.notice(Notice::Died { namespace: "n".into(), name: held.instance, cause: String::new() });
    assert!(bench.after(SECOND).ledger.targets.is_empty());
}
