use serde_json::json;

use super::*;
use crate::fixtures::{Bench, SECOND, functions, preview, release, target, with_status};

/// A ledger that warms the first Release of a function.
fn warming_one() -> (Bench, Arc<LoadedRelease>) {
    let new = release("shop-1", functions(&[("f", "one")]));
    let mut bench = Bench::new();
    bench.serve(&[], &[&new]);
    (bench, new)
}

/// A ledger that warms a change to a function with two busy instances.
fn warming_busy() -> (Bench, Arc<LoadedRelease>) {
    let old = release("shop-1", functions(&[("f", "one")]));
    let new = release("shop-2", functions(&[("f", "two")]));
    let mut bench = Bench::new();
    bench
        .serve(&[&old], &[])
        .hello("a", &[])
        .demand("a", &target(&old), 2)
        .finish_starts()
        .after(SECOND)
        .finish_starts();
    let leases = bench.grants("a").iter().map(|it| meitner_wire::link::GrantUsage { lease: it.id, peak: 1 }).collect();
    bench.after(SECOND).receive("a", meitner_wire::link::ToExecutor::Usage { leases, releases: Vec::new() });
    bench.serve(&[&old], &[&new]);
    (bench, new)
}

#[test]
fn only_content_that_has_never_run_is_loaded_and_that_once() {
    let old = release("shop-1", functions(&[("changed", "one"), ("same", "two")]));
    let new = release("shop-2", functions(&[("changed", "new"), ("copy", "two"), ("same", "two"), ("twin", "new")]));
    let mut bench = Bench::new();
    assert_eq!(bench.serve(&[&old], &[&new]).starting_names(), ["changed"]);
    assert_eq!(bench.report(&new).warmup, Verdict::Loading);
    assert_eq!(bench.finish_starts().report(&new).warmup, Verdict::Loaded);
}

/// A ledger that warms the first Release of many functions, which are named from `1000` on.
fn warming_many(count: usize) -> (Bench, Arc<LoadedRelease>) {
    let names = Vec::from_iter((1000..1000 + count).map(|number| number.to_string()));
    let new = release("shop-1", functions(&Vec::from_iter(names.iter().map(|name| (&**name, &**name)))));
    let mut bench = Bench::new();
    bench.serve(&[], &[&new]);
    (bench, new)
}

#[test]
fn with_no_proofs_functions_load_a_few_at_a_time_and_only_the_first_keep_their_instance() {
    let (mut bench, new) = warming_many(20);
    for at_once in [8, 8, 4] {
        assert_eq!((bench.starting.len(), bench.report(&new).warmup), (at_once, Verdict::Loading));
        bench.finish_starts().finish_proofs(|_| false);
    }
    assert_eq!((bench.report(&new).warmup, bench.stopped.len()), (Verdict::Loaded, 20 - MAX_PARALLEL_LOADS));
}

#[test]
fn two_hundred_functions_take_eight_instances_and_eight_batches() {
    let (mut bench, new) = warming_many(200);
    assert_eq!((bench.starting.len(), bench.proving.len()), (8, 0));
    bench.finish_starts();
    assert_eq!(Vec::from_iter(bench.proving.iter().map(|(_, batch)| batch.len())), [24; 8]);
    assert_eq!(bench.report(&new).warmup, Verdict::Loading);
    assert_eq!(bench.finish_proofs(|_| true).report(&new).warmup, Verdict::Loaded);
    assert_eq!(bench.starting, []);
}

#[test]
fn apps_wait_for_no_batch_as_their_pods_can_prove_none() {
    let names = Vec::from_iter((0..16).map(|number| number.to_string()));
    let mut bundle = functions(&Vec::from_iter(names.iter().map(|name| (&**name, &**name))));
    let runtime = json!({"container": {"command": ["meitner-env-app"]}});
    bundle["environments"] = json!([{"metadata": {"name": "e"}, "spec": {"runtime": runtime}}]);
    let mut bench = Bench::new();
    bench.serve(&[], &[&release("shop-1", bundle)]).finish_starts();
    assert_eq!((bench.starting.len(), bench.proving.len()), (8, 0));
}

#[test]
fn a_function_that_its_batch_has_not_proven_is_judged_by_an_instance_of_its_own() {
    let (mut bench, new) = warming_many(20);
    assert_eq!(bench.finish_starts().finish_proofs(|name| name != "1011").starting_names(), ["1011"]);
    let report = bench.fail_starts(&StartError::broken("SyntaxError")).report(&new);
    assert_eq!((report.warmup, &*report.message), (Verdict::Failed, "Function 1011 does not load: SyntaxError"));

    let (mut bench, new) = warming_many(20);
    bench.finish_starts().finish_proofs(|name| name != "1011").finish_starts();
    assert_eq!(bench.report(&new).warmup, Verdict::Loaded);
}

#[test]
fn a_finished_start_and_a_sweep_look_at_few_groups_however_many_functions_there_are() {
    let (mut bench, new) = warming_many(1000);
    bench.finish_starts().finish_proofs(|_| false).snapshot();
    bench.starting.truncate(1);
    assert_eq!(bench.finish_starts().ledger.take_changes().len(), MAX_PARALLEL_LOADS + 1);
    assert_eq!(bench.after(SECOND).ledger.take_changes().len(), 2 * MAX_PARALLEL_LOADS);
    assert_eq!(bench.serve(&[], &[&new]).ledger.take_changes().len(), MAX_PARALLEL_LOADS);
}

#[test]
fn a_function_that_does_not_load_fails_this_activation_and_not_the_next() {
    let (mut bench, new) = warming_one();
    let report = bench.fail_starts(&StartError::broken("SyntaxError")).report(&new);
    assert_eq!((report.warmup, &*report.message), (Verdict::Failed, "Function f does not load: SyntaxError"));
    assert_eq!(bench.after(SECOND / 10).after(60 * SECOND).starting, []);

    let again = with_status(&new, json!({"activation": 2}));
    assert_eq!(bench.serve(&[], &[&again]).finish_starts().report(&again).warmup, Verdict::Loaded);
}

#[test]
fn a_platform_that_cannot_start_a_pod_makes_the_release_wait() {
    let (mut bench, new) = warming_one();
    let report = bench.fail_starts(&StartError::unavailable("quota")).report(&new);
    assert_eq!((report.warmup, &*report.message), (Verdict::Loading, "0 of 1 loaded; Function f waits: quota"));
    assert_eq!(bench.after(2 * SECOND).finish_starts().report(&new).warmup, Verdict::Loaded);
}

#[test]
fn a_function_that_the_backend_cannot_run_holds_nothing_up() {
    let (mut bench, new) = warming_one();
    assert_eq!(bench.fail_starts(&StartError::unsupported("an image")).report(&new).warmup, Verdict::Loaded);
    assert_eq!(bench.after(60 * SECOND).starting, []);
}

#[test]
fn a_busy_function_is_warmed_to_its_present_size() {
    let (mut bench, new) = warming_busy();
    assert_eq!(bench.starting, [target(&new), target(&new)]);
    assert_eq!(bench.finish_starts().report(&new).warmup, Verdict::Loaded);
}

#[test]
fn one_instance_of_a_busy_function_is_enough_in_the_end() {
    let (mut bench, new) = warming_busy();
    bench.starting.pop();
    assert_eq!(bench.finish_starts().after(FULL_SIZE_TIMEOUT / 2).report(&new).warmup, Verdict::Loading);
    assert_eq!(bench.after(FULL_SIZE_TIMEOUT).report(&new).warmup, Verdict::Loaded);
}

#[test]
fn an_instance_is_kept_until_its_release_is_live_and_then_idles_as_any_other() {
    let (mut bench, new) = warming_one();
    assert_eq!(bench.finish_starts().after(3600 * SECOND).stopped, []);
    assert_eq!(bench.serve(&[&new], &[]).stopped.len(), 1);
}

#[test]
fn a_preview_proves_only_what_differs_from_production_and_keeps_no_instance() {
    let production = release("shop-1", functions(&[("changed", "one"), ("same", "two")]));
    let preview = preview("shop.pr-7-1", functions(&[("changed", "new"), ("same", "two")]));
    let mut bench = Bench::new();
    assert_eq!(bench.serve(&[&production], &[&preview]).starting, [target(&preview)]);
    assert_eq!(bench.finish_starts().report(&preview).warmup, Verdict::Loaded);
    assert_eq!(bench.stopped.len(), 1);
}
