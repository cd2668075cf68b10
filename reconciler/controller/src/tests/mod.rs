//! The whole reconciler on the in-memory cluster, with a paused clock.
//!
//! Each story is run undisturbed, and then once for each of its writes, with the reconciler killed right after that
//! write. A successor must bring the cluster to the same end, and no commit may go live that should not.

mod cluster;
mod commits;
mod faults;
mod gates;
mod secrets;
mod store;

use meitner_crds::{Phase, RolloutAction};
use serde_json::json;

use self::cluster::{Outcome, TestCluster};
use self::faults::Faults;

/// Runs a story once. Returns how it ends, and whether the reconciler crashed.
fn run_story(faults: Faults, story: impl AsyncFn(&mut TestCluster)) -> (Outcome, bool) {
    // A runtime of its own ends all that a run has spawned.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, async {
        let mut cluster = TestCluster::start(faults, None).await;
        story(&mut cluster).await;
        (cluster.outcome().await, cluster.has_crashed())
    })
}

/// Runs a story with every crash, with fresh reads and with stale ones. Returns how it ends when nothing goes wrong.
fn survives_every_crash(story: impl AsyncFn(&mut TestCluster)) -> Outcome {
    let run = |faults| run_story(faults, &story);
    let (expected, _) = run(Faults::default());
    for stale_reads in [false, true] {
        for writes in 1.. {
            let faults = Faults { crash_after_writes: Some(writes), stale_reads };
            let (outcome, has_crashed) = run(faults);
            assert_eq!(outcome, expected, "{faults:?}");
            if !has_crashed {
                assert!(writes > 3, "the story has hardly any writes");
                break;
            }
        }
    }
    expected
}

#[test]
fn a_deploy_survives_a_crash_after_any_write() {
    let outcome = survives_every_crash(async |cluster| {
        cluster.push("main", "one", &[("kept", "1"), ("changed", "1"), ("removed", "1")]).await;
        cluster.begin_faults();
        cluster.push("main", "two", &[("kept", "1"), ("changed", "2"), ("added", "2")]).await;
    });
    assert_eq!(outcome.switches, ["shop: one", "shop: two"]);
    assert_eq!(outcome.releases, [("shop-1".into(), Phase::Superseded), ("shop-2".into(), Phase::Live)]);
    assert_eq!(outcome.functions, ["added", "changed", "kept"]);
    assert_eq!(outcome.ready, ["Serving: shop-2 at two is serving"]);
}

#[test]
fn a_failed_build_survives_a_crash_after_any_write() {
    let outcome = survives_every_crash(async |cluster| {
        cluster.push("main", "one", &[("a", "1")]).await;
        cluster.begin_faults();
        cluster.push("main", "two", &[("a", "2"), ("unbuildable", "2")]).await;
    });
    assert_eq!(outcome.switches, ["shop: one"]);
    assert_eq!(outcome.releases, [("shop-1".into(), Phase::Live), ("shop-2".into(), Phase::Failed)]);
    assert_eq!(outcome.functions, ["a"]);
    assert!(outcome.ready[0].starts_with("BuildFailed: shop-2 at two: Function unbuildable does not build"));
}

#[test]
fn a_rollback_survives_a_crash_after_any_write_and_needs_no_git() {
    let outcome = survives_every_crash(async |cluster| {
        cluster.push("main", "one", &[("a", "1")]).await;
        cluster.push("main", "two", &[("a", "2"), ("b", "2")]).await;
        cluster.commits.go_down();
        cluster.begin_faults();
        cluster.roll_back().await;
    });
    assert_eq!(outcome.switches, ["shop: one", "shop: two", "shop: one"]);
    assert_eq!(outcome.functions, ["a"]);
    assert_eq!(outcome.ready, ["RolledBack: rolled back to shop-1 at one until the next commit"]);
}

#[test]
fn a_preview_survives_a_crash_after_any_write_and_leaves_production_alone() {
    let outcome = survives_every_crash(async |cluster| {
        cluster.push("main", "one", &[("a", "1"), ("b", "1")]).await;
        cluster.push("gone", "old", &[("a", "0"), ("b", "1")]).await;
        cluster.commits.delete_branch("gone");
        cluster.begin_faults();
        cluster.push("idea", "two", &[("a", "2"), ("b", "1")]).await;
    });
    assert_eq!(outcome.switches, ["shop: one", "shop.br-gone: old", "shop.br-idea: two"]);
    assert_eq!(outcome.releases, [("shop-1".into(), Phase::Live), ("shop.br-idea-1".into(), Phase::Live)]);
    assert_eq!(outcome.changes["shop.br-idea-1"], ["changed Function a"]);
    assert_eq!(outcome.packages.len(), 3);
}

#[test]
fn a_rollout_survives_a_crash_after_any_write_and_takes_each_step_once() {
    let outcome = survives_every_crash(async |cluster| {
        cluster.roll_out(json!({"steps": [10, 50], "waitAt": [10], "hold": "0s"})).await;
        cluster.push("main", "one", &[("a", "1")]).await;
        cluster.begin_faults();
        cluster.push("main", "two", &[("a", "2")]).await;
        cluster.steer(RolloutAction::Pause).await;
        cluster.steer(RolloutAction::Advance).await;
    });
    assert_eq!(outcome.steps, ["shop-2 0", "shop-2 10", "shop-2 50", "shop-2 100", "shop-2 Completed"]);
    assert_eq!(outcome.switches, ["shop: one", "shop: two"]);
    assert_eq!(outcome.ready, ["Serving: shop-2 at two is serving; its rollout was not judged"]);
}

#[test]
fn a_rollout_that_goes_by_time_survives_a_crash_after_any_write_up_to_the_old_releases_expiry() {
    let outcome = survives_every_crash(async |cluster| {
        cluster.roll_out(json!({"steps": [10], "hold": "30m"})).await;
        cluster.push("main", "one", &[("a", "1")]).await;
        cluster.push("main", "two", &[("a", "2")]).await;
        cluster.begin_faults();
        cluster.skip_an_hour().await;
        cluster.skip_an_hour().await;
    });
    assert_eq!(outcome.steps, ["shop-2 0", "shop-2 10", "shop-2 100", "shop-2 Completed"]);
    assert_eq!(outcome.switches, ["shop: one", "shop: two"]);
}

#[test]
fn a_replaced_and_then_withdrawn_rollout_survives_a_crash_after_any_write() {
    let outcome = survives_every_crash(async |cluster| {
        cluster.roll_out(json!({"steps": [10], "waitAt": [10]})).await;
        cluster.push("main", "one", &[("a", "1")]).await;
        cluster.push("main", "two", &[("a", "2")]).await;
        cluster.begin_faults();
        cluster.push("main", "failing", &[("a", "3")]).await;
    });
    assert_eq!(outcome.steps, ["shop-2 0", "shop-2 10", "shop-3 10", "shop-3 Withdrawn"]);
    assert_eq!(Vec::from_iter(outcome.releases.iter().map(|it| it.1)), [Phase::Live, Phase::Cancelled, Phase::Failed]);
    assert_eq!(outcome.ready, ["Withdrawn: shop-3 at failing: Function a fails (shop-1 at one is serving)"]);
}

#[test]
fn an_abort_and_a_rollback_of_a_rollout_survive_a_crash_after_any_write() {
    for (is_abort, end, phase) in
        [(true, "shop-2 Aborted", Phase::Failed), (false, "shop-2 Cancelled", Phase::Cancelled)]
    {
        let outcome = survives_every_crash(async |cluster| {
            cluster.roll_out(json!({"steps": [10], "waitAt": [10]})).await;
            cluster.push("main", "one", &[("a", "1")]).await;
            cluster.push("main", "two", &[("a", "2")]).await;
            cluster.begin_faults();
            cluster.steer(RolloutAction::Pause).await;
            if is_abort { cluster.steer(RolloutAction::Abort).await } else { cluster.roll_back().await }
        });
        assert_eq!(outcome.steps, ["shop-2 0", "shop-2 10", end]);
        assert_eq!(outcome.releases, [("shop-1".into(), Phase::Live), ("shop-2".into(), phase)]);
    }
}
