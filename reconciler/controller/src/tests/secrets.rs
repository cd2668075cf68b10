//! Stories with a Secret in Git. Their keys protect nothing else.

use super::*;

const KEY: &str = "AGE-SECRET-KEY-1HU6KN7RUHPPQX984FUFEF9PL6S8C5KXZKFQ7Q8F49WFUEQL57NWS005HSQ";
const PREVIEW_KEY: &str = "AGE-SECRET-KEY-1WMRHYUH5L8V47PQ022QJVWTR6PE4W6CM4Z3QUX4VXG8QNLX7N9JSDKZ7G8";

async fn push_secret(cluster: &TestCluster, value: &str) {
    cluster.commits.set_secret("secrets", value, KEY);
    cluster.push("main", value, &[("a", "1")]).await;
}

#[test]
fn a_secret_comes_and_goes_with_its_release_after_a_crash_at_any_write() {
    let outcome = survives_every_crash(async |cluster| {
        cluster.give_key("key", KEY).await;
        push_secret(cluster, "one").await;
        push_secret(cluster, "two").await;
        cluster.begin_faults();
        push_secret(cluster, "three").await;
    });
    assert_eq!(outcome.switches, ["shop: one", "shop: two", "shop: three"]);
    assert_eq!(outcome.secrets, ["shop: three", "shop: two"]);
    assert_eq!(outcome.changes["shop-3"], ["changed Function a", "changed Secret stripe"]);
}

#[test]
fn a_release_waits_for_its_key_and_a_rollback_needs_neither_key_nor_git() {
    let (outcome, _) = run_story(Faults::default(), async |cluster| {
        push_secret(cluster, "one").await;
        let ready = cluster.outcome().await.ready.remove(0);
        assert!(ready.starts_with("DecryptionFailed: cannot decrypt secrets/stripe.sops.yaml: cannot read"), "{ready}");
        cluster.give_key("key", PREVIEW_KEY).await;
        assert!(cluster.outcome().await.ready[0].contains("it is encrypted to age1"));
        cluster.give_key("key", KEY).await;
        push_secret(cluster, "two").await;
        cluster.give_key("key", "lost").await;
        cluster.commits.go_down();
        cluster.roll_back().await;
    });
    assert_eq!(outcome.switches, ["shop: one", "shop: two", "shop: one"]);
}

#[test]
fn a_preview_decrypts_only_with_its_own_key_and_leaves_no_secret() {
    let (outcome, _) = run_story(Faults::default(), async |cluster| {
        cluster.give_key("key", KEY).await;
        cluster.give_key("preview-key", PREVIEW_KEY).await;
        push_secret(cluster, "live").await;
        cluster.commits.set_secret("overlays/preview", "live", KEY);
        cluster.push("idea", "copied", &[("a", "1")]).await;
        assert!(cluster.outcome().await.ready[1].contains("it is encrypted to age1"));
        cluster.give_key("preview-key", &format!("{PREVIEW_KEY}\n{KEY}")).await;
        assert!(cluster.outcome().await.ready[1].contains("the previews' key is also production's"));

        cluster.give_key("preview-key", PREVIEW_KEY).await;
        cluster.commits.set_secret("overlays/preview", "test", PREVIEW_KEY);
        cluster.push("idea", "own", &[("a", "1")]).await;
        assert_eq!(cluster.outcome().await.secrets, ["shop-shop-preview: test", "shop: live"]);
        cluster.commits.delete_branch("idea");
        cluster.push("main", "live", &[("a", "1")]).await;
    });
    assert_eq!(outcome.switches, ["shop: live", "shop.br-idea: own"]);
    assert_eq!(outcome.secrets, ["shop: live"]);
}

#[test]
fn a_preview_that_comes_and_goes_during_a_rollout_leaves_no_secret() {
    let (outcome, _) = run_story(Faults::default(), async |cluster| {
        cluster.give_key("key", KEY).await;
        cluster.give_key("preview-key", PREVIEW_KEY).await;
        cluster.roll_out(json!({"steps": [10, 50], "waitAt": [10], "hold": "0s"})).await;
        push_secret(cluster, "live").await;
        cluster.push("main", "two", &[("a", "2")]).await;
        cluster.commits.set_secret("overlays/preview", "test", PREVIEW_KEY);
        cluster.push("idea", "own", &[("a", "1")]).await;
        assert_eq!(cluster.outcome().await.secrets, ["shop-shop-preview: test", "shop: live"]);
        cluster.commits.delete_branch("idea");
        cluster.push("main", "two", &[("a", "2")]).await;
        cluster.steer(RolloutAction::Advance).await;
    });
    assert_eq!(outcome.secrets, ["shop: live"]);
}
