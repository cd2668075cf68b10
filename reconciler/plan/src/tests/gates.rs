//! `before` functions and checks.

use std::time::Duration;

use meitner_crds::Gates;

use super::*;
use crate::feedback::{CommitState, verdict};
use crate::gates::GateOutcome;

impl Bench {
    /// Pushes a commit that has `migrate` before it, and the check `smoke`.
    fn push_gated(&mut self, commit: &str) -> &mut Self {
        let gates = Gates { before: vec!["migrate".into()], checks: vec!["smoke".into()] };
        self.push_bundle(commit, Bundle { gates, ..bundle(&["migrate", "smoke", commit]) })
    }

    fn end_call(&mut self, outcome: GateOutcome) -> &mut Self {
        self.world.gate_call.as_mut().unwrap().outcome = Some(outcome);
        self.settle()
    }

    fn pass(&mut self) -> &mut Self {
        self.end_call(GateOutcome::Answered { status: 200, body: String::new() })
    }

    fn wait(&mut self, seconds: u64) -> &mut Self {
        self.world.now += Duration::from_secs(seconds);
        self.settle()
    }
}

#[test]
fn gates_run_in_order_before_any_traffic_and_a_rollback_runs_none() {
    let mut bench = Bench::new();
    bench.push_gated("one").pass();
    assert_eq!(verdict(&bench.world.releases[0]), (CommitState::Pending, "running check smoke".into()));
    assert!(bench.world.track.serving().is_empty());
    bench.pass().push_gated("two").pass().pass();
    bench.annotate(names::ROLLBACK, Some("")).settle().annotate(names::ROLLBACK, None).settle();
    assert_eq!(bench.switches, ["one", "two", "one", "two"]);
    assert_eq!(bench.calls, ["shop-1 migrate", "shop-1 smoke", "shop-2 migrate", "shop-2 smoke"]);
}

#[test]
fn a_failure_stops_the_commit_before_its_rollout_and_shows_the_output() {
    let mut bench = Bench::new();
    bench.repository().spec.rollout = Some(Default::default());
    bench.push("one", &["a"]).push_gated("two").pass();
    bench.end_call(GateOutcome::Answered { status: 500, body: "2 of 3\nfailed\n".into() });
    let message = "shop-2 at two: check smoke answered 500: 2 of 3 failed (shop-1 at one is serving)";
    assert_eq!(bench.ready(), ("CheckFailed".into(), message.into()));
    assert!(verdict(&bench.world.releases[1]).1.ends_with("\n2 of 3\nfailed"));
    assert_eq!(bench.world.status().rollout, None);
}

#[test]
fn a_newer_commit_waits_for_a_running_migration_and_a_rollback_does_not() {
    let mut bench = Bench::new();
    bench.push("one", &["a"]).push("two", &["a"]).push_gated("three").push_gated("four");
    assert!(bench.ready().1.contains("waiting for `before` function migrate of shop-3 to end"));
    assert_eq!(bench.release("shop-3").phase, Phase::Warming);
    assert_eq!(bench.annotate(names::ROLLBACK, Some("")).settle().switches, ["one", "two", "one"]);
    assert_eq!(bench.annotate(names::ROLLBACK, None).settle().calls, ["shop-3 migrate"]);
    assert_eq!(bench.pass().calls, ["shop-3 migrate", "shop-4 migrate"]);
    assert_eq!(bench.release("shop-3").phase, Phase::Cancelled);
}

#[test]
fn a_newer_commit_does_not_wait_for_a_check() {
    let mut bench = Bench::new();
    bench.push_gated("one").pass().push_gated("two");
    assert_eq!(bench.calls, ["shop-1 migrate", "shop-1 smoke", "shop-2 migrate"]);
}

#[test]
fn the_platforms_trouble_makes_a_gate_wait() {
    let mut bench = Bench::new();
    bench.push_gated("one").end_call(GateOutcome::NotRun("no room".into()));
    assert_eq!(bench.ready().1, "shop-1 at one: `before` function migrate is called again soon: no room");
    assert_eq!(bench.wait(3).pass().pass().switches, ["one"]);
}

#[test]
fn a_migration_whose_answer_is_lost_keeps_all_others_out_until_it_must_have_ended() {
    let mut bench = Bench::new();
    bench.push_gated("one").world.gate_call = None;
    assert!(bench.settle().ready().1.ends_with("the reconciler restarted"));
    assert_eq!(bench.push_gated("two").wait(200).calls, ["shop-1 migrate"]);
    assert_eq!(bench.wait(5).calls, ["shop-1 migrate", "shop-2 migrate"]);
}
