use std::sync::Arc;

use meitner_crds::{FunctionSpec, Warmup as Verdict};
use serde_json::{Value, json};

use super::*;
use crate::fixtures::{Bench, SECOND, functions, preview, release, target};
use crate::{Notice, StartError};

const IDLE: Duration = Duration::from_secs(121);

fn at(time: &str) -> Timestamp {
    format!("2027-03-01T{time}Z").parse().unwrap()
}

fn window(start: &str, duration: &str, target: u32) -> Value {
    json!({"name": start, "start": format!("CRON_TZ=UTC {start}"), "duration": duration, "target": target})
}

fn timetable(provisioned: Value) -> Timetable {
    let spec: FunctionSpec = serde_json::from_value(json!({"provisionedConcurrency": provisioned})).unwrap();
    Timetable::new(spec.provisioned_settings().unwrap())
}

/// The resources of a Release with one function, whose code is in this Package.
fn bundle(package: &str, provisioned: Value) -> Value {
    let mut bundle = functions(&[("f", package)]);
    bundle["functions"][0]["spec"]["provisionedConcurrency"] = provisioned;
    bundle
}

/// A ledger that serves one function at 08:00, and has begun its first starts.
fn serving(provisioned: Value) -> (Bench, Arc<LoadedRelease>) {
    let live = release("shop-1", bundle("one", provisioned));
    let mut bench = Bench::new();
    bench.ledger.set_clock(at("08:00"));
    bench.serve(&[&live], &[]);
    (bench, live)
}

/// What the function asks for, what it is allowed, and how many of those are ready.
fn numbers(bench: &mut Bench, release: &Arc<LoadedRelease>) -> Option<(u32, u32, usize)> {
    let provisioned = bench.snapshot().functions[&target(release)].provisioned.as_ref()?;
    Some((provisioned.asked, provisioned.target, provisioned.ready.len()))
}

#[test]
fn open_windows_take_the_place_of_the_base_and_the_largest_wins() {
    let windows = [window("0 9 * * *", "8h", 5), window("0 12 * * *", "1h", 9), window("0 22 * * *", "8h", 0)];
    let timetable = timetable(json!({"target": 2, "windows": windows}));
    let times = ["05:59:59", "06:00", "08:59:59", "09:00", "12:30", "13:00", "17:00", "22:00"];
    assert_eq!(times.map(|time| timetable.asked_at(at(time))), [0, 2, 2, 5, 9, 5, 2, 0]);
}

#[test]
fn a_window_counts_in_its_own_zone_and_may_be_open_always_or_never() {
    let asked_at_eight = |window: Value| timetable(json!({"target": 1, "windows": [window]})).asked_at(at("08:00"));
    let berlin = json!({"name": "a", "start": "CRON_TZ=Europe/Berlin 0 9 * * *", "duration": "1m", "target": 7});
    assert_eq!(asked_at_eight(berlin), 7);
    assert_eq!(asked_at_eight(window("* * * * * *", "2562047h", 7)), 7);
    assert_eq!(asked_at_eight(window("0 0 30 2 *", "2562047h", 7)), 1);
}

#[test]
fn instances_start_a_few_at_a_time_and_stay_however_idle() {
    let (mut bench, live) = serving(json!({"target": 6}));
    assert_eq!(bench.starting.len(), 4);
    assert_eq!(bench.finish_starts().starting.len(), 2);
    assert!(bench.finish_starts().after(IDLE).after(SECOND).stopped.is_empty());
    assert_eq!(numbers(&mut bench, &live), Some((6, 6, 6)));
}

#[test]
fn one_that_dies_is_replaced_and_none_gives_way_for_room() {
    let (mut bench, _) = serving(json!({"target": 2}));
    bench.finish_starts().after(10 * SECOND);
    for _ in 0..3 {
        bench.notice(Notice::RoomWanted("n".into())).after(meitner_cluster::room::INTERVAL);
    }
    assert!(bench.stopped.is_empty());
    bench.notice(Notice::Died { namespace: "n".into(), name: "1".into(), cause: "it crashed".into() });
    assert_eq!(bench.starting.len(), 1);
}

#[test]
fn after_a_failed_start_only_one_is_tried() {
    let (mut bench, _) = serving(json!({"target": 6}));
    assert!(bench.fail_starts(&StartError::broken("it does not load")).starting.is_empty());
    assert_eq!(bench.after(60 * SECOND).starting.len(), 1);
}

#[test]
fn instances_come_when_a_window_opens_and_go_once_it_has_closed() {
    let (mut bench, live) = serving(json!({"target": 0, "windows": [window("0 9 * * *", "1h", 2)]}));
    assert!(bench.starting.is_empty());
    bench.ledger.set_clock(at("09:00"));
    assert_eq!(bench.after(SECOND).starting.len(), 2);
    bench.finish_starts().after(IDLE).ledger.set_clock(at("10:00"));
    assert_eq!(bench.after(SECOND).after(SECOND).stopped.len(), 2);
    assert_eq!(numbers(&mut bench, &live), Some((0, 0, 0)));
}

#[test]
fn the_installation_and_the_functions_concurrency_limit_the_target() {
    let (mut bench, live) = serving(json!({"target": 50}));
    assert_eq!(numbers(&mut bench, &live), Some((50, 20, 0)));
    let mut small = bundle("one", json!({"target": 50}));
    small["functions"][0]["spec"]["concurrency"] = json!(3);
    let small = release("shop-2", small);
    assert_eq!(numbers(bench.serve(&[&small], &[]), &small), Some((50, 3, 0)));
}

#[test]
fn a_new_revision_has_its_target_before_the_switch_and_the_old_one_none_after() {
    let (mut bench, old) = serving(json!({"target": 2}));
    let new = release("shop-2", bundle("two", json!({"target": 6})));
    bench.finish_starts().serve(&[&old], &[&new]).finish_starts().after(40 * SECOND);
    assert_eq!(bench.report(&new).warmup, Verdict::Loading);
    assert_eq!(bench.finish_starts().report(&new).warmup, Verdict::Loaded);

    bench.serve(&[&new], &[]).after(10 * SECOND).after(SECOND);
    assert_eq!(Vec::from_iter(bench.stopped.iter().map(|it| it.target.clone())), [target(&old), target(&old)]);
    assert_eq!((numbers(&mut bench, &old), numbers(&mut bench, &new)), (None, Some((6, 6, 6))));
}

#[test]
fn a_release_with_no_room_for_its_target_goes_live_with_less() {
    let new = release("shop-1", bundle("one", json!({"target": 6})));
    let mut bench = Bench::new();
    bench.serve(&[], &[&new]).finish_starts().fail_starts(&StartError::no_room("the quota is full"));
    assert_eq!(bench.report(&new).warmup, Verdict::Loading);
    assert_eq!(bench.after(40 * SECOND).report(&new).warmup, Verdict::Loaded);
}

#[test]
fn a_preview_gets_only_the_instance_that_proves_it() {
    let new = preview("shop-pr-1", bundle("one", json!({"target": 6})));
    let mut bench = Bench::new();
    assert_eq!(bench.serve(&[], &[&new]).starting.len(), 1);
    assert_eq!(numbers(&mut bench, &new), None);
}
