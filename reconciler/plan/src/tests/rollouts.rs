//! Rollouts, and the Releases that stay listed after a switch.

use std::time::Duration;

use meitner_crds::{RolloutAction, RolloutReport, RolloutState, RolloutStatus};

use super::*;
use crate::feedback::{CommitState, verdict};

const HOLD: Duration = Duration::from_secs(61);

/// `shop-1` is live, and `shop-2` has its first step's traffic.
fn rolling_out(policy: Value) -> Bench {
    let mut bench = Bench::new();
    bench.repository().spec.rollout = serde_json::from_value(policy).unwrap();
    bench.push("one", &["a"]).push("two", &["a", "b"]);
    assert_eq!(bench.serving(), "shop-2 0, shop-1 100");
    bench.routed();
    bench
}

/// A bundle whose one function is a static site, with the Package of this name.
fn site(package: &str) -> Bundle {
    let mut site = bundle(&[package]);
    site.functions[0].metadata.name = Some("web".into());
    site.functions[0].spec.site = Some(Default::default());
    site
}

impl Bench {
    pub(super) fn serving(&self) -> String {
        Vec::from_iter(self.world.track.serving().iter().map(|it| format!("{} {}", it.release, it.weight))).join(", ")
    }

    fn rollout(&self) -> RolloutStatus {
        self.world.status().rollout.unwrap()
    }

    /// The executor reports this of the present step, and that every router is at it.
    fn report(&mut self, report: RolloutReport) -> &mut Self {
        let RolloutStatus { release, weight, .. } = self.rollout();
        let runtime = self.release(&release).runtime.get_or_insert_default();
        runtime.rollout = Some(RolloutReport { weight, routed: true, changed: 1, ..report });
        self.settle()
    }

    fn routed(&mut self) -> &mut Self {
        self.report(RolloutReport { not_judged: vec!["b".into()], ..RolloutReport::default() })
    }

    pub(super) fn after(&mut self, time: Duration) -> &mut Self {
        self.world.now += time;
        self.settle()
    }

    pub(super) fn steer(&mut self, action: RolloutAction) -> &mut Self {
        let request = self.repository().steer(action, "ada".into(), "why".into()).unwrap();
        self.annotate(names::ROLLOUT, Some(&json!(request).to_string())).settle()
    }

    fn on_forge(&self, release: &str) -> (CommitState, String) {
        verdict(self.world.release(release).unwrap())
    }
}

#[test]
fn each_step_lasts_its_hold_and_the_switch_waits_for_every_router() {
    let mut bench = rolling_out(json!({}));
    assert_eq!(bench.routed().after(HOLD / 2).serving(), "shop-2 10, shop-1 90");
    assert_eq!(bench.ready().1, "shop-2 at two: 10% of traffic, held for 1m (shop-1 at one is serving)");
    assert_eq!(bench.on_forge("shop-2"), (CommitState::Pending, "rolling out: 10% of traffic, held for 1m".into()));
    assert_eq!(bench.after(HOLD / 2).serving(), "shop-2 50, shop-1 50");
    assert!(bench.rollout().message.ends_with("at 10% it was not judged, with too few calls of b to compare"));
    // With no word from the executor, time alone ends no step.
    assert_eq!(bench.after(10 * HOLD).serving(), "shop-2 50, shop-1 50");
    assert_eq!(bench.report(RolloutReport { judged: 1, ..RolloutReport::default() }).serving(), "shop-2 100, shop-1 0");
    assert_eq!((&*bench.world.status().live_release, bench.world.objects[&Kind::Function].len()), ("shop-1", 1));
    assert_eq!(bench.routed().switches, ["one", "two"]);
    assert_eq!(bench.ready().1, "shop-2 at two is serving; its rollout was judged at 50%");
    assert_eq!(bench.rollout().summary, "shop-2 completed");
}

#[test]
fn a_step_may_wait_for_a_person_whose_word_counts_once() {
    let mut bench = rolling_out(json!({"steps": [10, 50], "waitAt": [0, 10], "hold": "0s"}));
    assert_eq!(bench.routed().after(HOLD).rollout().summary, "shop-2 waiting at 0%");
    assert_eq!(bench.steer(RolloutAction::Advance).routed().after(HOLD).rollout().summary, "shop-2 waiting at 10%");
    assert_eq!(bench.steer(RolloutAction::Advance).routed().routed().switches, ["one", "two"]);
}

#[test]
fn a_pause_and_a_suspension_hold_the_step_and_not_the_verdict() {
    let mut bench = rolling_out(json!({}));
    assert_eq!(
        bench.routed().steer(RolloutAction::Pause).after(HOLD).rollout().message,
        "10% of traffic, paused by ada: why"
    );
    assert_eq!(bench.steer(RolloutAction::Advance).serving(), "shop-2 50, shop-1 50");
    bench.repository().spec.suspend = true;
    assert_eq!(bench.routed().after(HOLD).rollout().summary, "shop-2 paused at 50%");
    bench.report(RolloutReport { failure: "Function b fails".into(), ..RolloutReport::default() });
    assert_eq!(bench.serving(), "shop-1 100");
    assert_eq!(bench.on_forge("shop-2"), (CommitState::Failure, "Function b fails".into()));
}

#[test]
fn an_aborted_commit_stays_failed_and_the_next_begins_afresh() {
    let mut bench = rolling_out(json!({}));
    let id = bench.rollout().id;
    assert_eq!(bench.steer(RolloutAction::Abort).after(HOLD).serving(), "shop-1 100");
    assert_eq!(
        bench.ready(),
        ("Aborted".into(), "shop-2 at two: aborted by ada: why (shop-1 at one is serving)".into())
    );
    assert_eq!(bench.push("three", &["a", "c"]).routed().serving(), "shop-3 10, shop-1 90");
    assert_ne!(bench.rollout().id, id);
}

#[test]
fn a_newer_commit_takes_an_unfinished_rollout_over_with_its_browsers() {
    let mut bench = rolling_out(json!({}));
    let id = bench.routed().after(HOLD).rollout().id;
    assert_eq!(bench.push("three", &["a", "c"]).serving(), "shop-3 10, shop-1 90, shop-2 0");
    assert_eq!((bench.rollout().id, bench.release("shop-2").phase), (id, Phase::Cancelled));
    assert_eq!(bench.push("four", &["a", "unbuildable"]).after(2 * HOLD).serving(), "shop-1 100");
    assert_eq!(bench.on_forge("shop-3"), (CommitState::Cancelled, "a newer commit took its place".into()));
}

#[test]
fn a_rollback_during_a_rollout_goes_back_to_the_live_release_and_one_after_it_takes_no_steps() {
    let mut bench = rolling_out(json!({"steps": [10], "hold": "0s"}));
    assert_eq!(bench.annotate(names::ROLLBACK, Some(r#"{"by": "ada"}"#)).settle().serving(), "shop-1 100");
    assert_eq!(bench.on_forge("shop-2"), (CommitState::Cancelled, "rolled back by ada".into()));
    assert_eq!(bench.annotate(names::ROLLBACK, None).settle().routed().routed().routed().switches, ["one", "two"]);
    assert_eq!(bench.annotate(names::ROLLBACK, Some("")).settle().serving(), "shop-1 100");
}

#[test]
fn retention_goes_on_while_a_rollout_waits_and_spares_both_sides() {
    let mut bench = rolling_out(json!({"waitAt": [10]}));
    bench.repository().spec.keep_releases = Some(2);
    bench.push("three", &["a", "c"]).after(HOLD).push("four", &["a", "d"]).after(10 * HOLD);
    assert!(!retention::awaits_deploy(&bench.world));
    assert_eq!(Vec::from_iter(bench.world.releases.iter().map(|release| release.name_any())), ["shop-1", "shop-4"]);
}

#[test]
fn a_commit_that_changes_no_resource_takes_no_steps() {
    let mut bench = rolling_out(json!({}));
    assert_eq!(bench.push("three", &["a"]).switches, ["one", "three"]);
    assert_eq!(bench.rollout().state, RolloutState::Cancelled);
}

#[test]
fn a_route_that_another_takes_meanwhile_ends_the_rollout() {
    let mut bench = rolling_out(json!({}));
    let same = ClaimingTrigger::of(&bundle(&["b"]).http_triggers[0]).unwrap();
    bench.rivals.push(ClaimingTrigger { namespace: "other".into(), name: "theirs".into(), ..same });
    assert_eq!(bench.routed().after(HOLD).serving(), "shop-1 100");
    assert!(bench.ready().1.contains("belongs to HTTPTrigger other/theirs"));
}

#[test]
fn an_annotation_that_cannot_be_read_is_named() {
    let mut bench = rolling_out(json!({}));
    assert!(
        bench.annotate(names::ROLLOUT, Some("pause")).settle().ready().1.contains("meitner.dev/rollout is ignored")
    );
}

#[test]
fn a_replaced_release_takes_calls_for_minutes_and_serves_its_files_for_an_hour() {
    let mut bench = Bench::new();
    bench.push_bundle("one", site("a")).push_bundle("two", site("b"));
    for commit in ["three", "four", "five"] {
        bench.push_bundle(commit, site("b"));
    }
    assert_eq!(bench.serving(), "shop-5 100, shop-4 0, shop-3 0, shop-1 0");
    assert_eq!(bench.after(2 * HOLD).serving(), "shop-5 100, shop-1 0");
    assert_eq!(bench.status().serving[1].calls_until, None);
    assert_eq!(bench.after(Duration::from_hours(1)).serving(), "shop-5 100");
}

#[test]
fn a_release_that_is_rolled_back_takes_no_calls() {
    let mut bench = Bench::new();
    bench.push_bundle("one", site("a")).push_bundle("two", site("b")).annotate(names::ROLLBACK, Some("")).settle();
    assert_eq!(bench.serving(), "shop-1 100, shop-2 0");
    assert_eq!(bench.status().serving[1].calls_until, None);
}
