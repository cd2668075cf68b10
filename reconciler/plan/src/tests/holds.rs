//! Replaced Releases that work stays on.

use std::time::Duration;

use meitner_crds::RolloutAction;

use super::*;
use crate::holds::{Holds, Unfinished, awaits_listing, must_unpin};

const SECOND: Duration = Duration::from_secs(1);
/// Longer than a replaced Release takes calls with no work on it.
const HOUR: Duration = Duration::from_hours(1);

/// `shop-2` has just replaced `shop-1`, in an installation whose store has not answered yet.
fn replaced() -> Bench {
    let mut bench = Bench::new();
    bench.world.holds = Some(Holds::default());
    bench.push("one", &["a"]).push("two", &["b"]);
    bench
}

impl Bench {
    /// The store answers now, with this many runs on each of these Releases.
    fn list(&mut self, work: &[(&str, u64)]) -> &mut Self {
        let work = work.iter().map(|&(name, runs)| (name.to_owned(), Unfinished { jobs: 0, runs })).collect();
        self.world.holds = Some(Holds { asked_at: Some(self.world.now), work });
        self.settle()
    }

    fn shown_runs(&self, release: &str) -> Option<u64> {
        self.world.track.serving().into_iter().find(|share| share.release == release)?.held.map(|held| held.runs)
    }

    fn unpins(&self, release: &str) -> bool {
        must_unpin(Some(&self.world.track), self.world.release(release).map(Arc::as_ref))
    }
}

#[test]
fn work_keeps_its_release_and_its_packages_for_weeks_and_beyond_every_cap() {
    let mut bench = replaced();
    bench.repository().spec.keep_releases = Some(3);
    for number in 3..=20 {
        bench.push(&number.to_string(), &["b"]).after(24 * HOUR).list(&[("shop-1", 2)]);
    }
    assert_eq!(bench.serving(), "shop-20 100, shop-1 0");
    let kept = Vec::from_iter(bench.world.releases.iter().map(|release| release.name_any()));
    assert_eq!(kept, ["shop-1", "shop-18", "shop-19", "shop-20"]);
    assert!(bench.world.packages.contains_key("a") && !bench.unpins("shop-1"));

    assert_eq!(bench.list(&[]).serving(), "shop-20 100");
    assert!(bench.world.release("shop-1").is_none() && !bench.world.packages.contains_key("a"));
}

#[test]
fn only_a_listing_from_after_its_time_lets_a_release_go() {
    let mut bench = replaced();
    assert_eq!(bench.after(HOUR).serving(), "shop-2 100, shop-1 0");

    let mut bench = replaced();
    let early = bench.list(&[]).world.now;
    assert!(!awaits_listing(&bench.world.track, early, bench.world.now));
    assert_eq!(bench.after(HOUR).serving(), "shop-2 100, shop-1 0");
    assert!(awaits_listing(&bench.world.track, early, bench.world.now));
    assert_eq!(bench.list(&[]).serving(), "shop-2 100");
}

#[test]
fn with_no_work_a_track_ends_as_it_would_with_no_store() {
    let (mut with, mut without) = (Bench::new(), Bench::new());
    with.world.holds = Some(Holds::default());
    for number in 1..=15 {
        with.push(&number.to_string(), &["a"]).after(SECOND).list(&[]);
        without.push(&number.to_string(), &["a"]).after(SECOND);
        assert_eq!(
            (with.world.status(), with.world.releases.len()),
            (without.world.status(), without.world.releases.len())
        );
    }
}

#[test]
fn deploys_go_on_while_the_store_is_down_and_keep_all_that_may_be_held() {
    let mut bench = replaced();
    for number in 3..=15 {
        bench.push(&number.to_string(), &["b"]).after(HOUR);
    }
    assert_eq!((bench.world.track.serving().len(), bench.ready().0.as_str()), (15, "Serving"));
    assert_eq!(bench.list(&[("shop-4", 1)]).serving(), "shop-15 100, shop-4 0");
    assert_eq!(bench.world.releases.len(), 11);
}

#[test]
fn counts_are_shown_at_once_and_then_written_rarely() {
    let mut bench = replaced();
    assert_eq!(bench.list(&[("shop-1", 9), ("shop-2", 5)]).shown_runs("shop-1"), Some(9));
    assert_eq!(bench.shown_runs("shop-2"), None);
    assert_eq!(bench.after(SECOND).list(&[("shop-1", 8)]).shown_runs("shop-1"), Some(9));
    assert_eq!(bench.after(HOUR).list(&[("shop-1", 7)]).shown_runs("shop-1"), Some(7));
    let written = bench.world.status();
    assert_eq!(bench.after(HOUR).list(&[("shop-1", 7)]).world.status(), written);
    // A new leader has not heard from the store.
    bench.world.holds = Some(Holds::default());
    assert_eq!(bench.settle().world.status(), written);
}

#[test]
fn work_is_taken_off_a_release_that_is_rolled_back_failed_lost_or_gone() {
    let mut bench = replaced();
    bench.list(&[("shop-2", 1)]).annotate(names::ROLLBACK, Some("")).settle();
    assert_eq!(bench.serving(), "shop-1 100");
    assert_eq!(["shop-1", "shop-2", "shop-9"].map(|name| bench.unpins(name)), [false, true, true]);
    assert!(must_unpin(None, bench.world.release("shop-1").map(Arc::as_ref)));
    assert!(bench.push("three", &["unloadable"]).unpins("shop-3"));

    let mut bench = replaced();
    bench.world.bundles.insert("shop-1".into(), BundleState::Lost("damaged".into()));
    assert!(bench.after(HOUR).list(&[("shop-1", 1)]).unpins("shop-1"));
}

#[test]
fn work_stays_on_a_warming_release_unless_that_is_withdrawn() {
    let mut bench = Bench::new();
    let gates = meitner_crds::Gates { before: vec!["a".into()], checks: Vec::new() };
    bench.push_bundle("one", Bundle { gates, ..bundle(&["a"]) });
    assert_eq!((bench.calls.len(), bench.unpins("shop-1")), (1, false));

    let mut bench = Bench::new();
    bench.repository().spec.rollout = Some(Default::default());
    assert!(!bench.push("one", &["a"]).push("two", &["a", "b"]).unpins("shop-2"));
    assert!(bench.steer(RolloutAction::Abort).unpins("shop-2"));
}
