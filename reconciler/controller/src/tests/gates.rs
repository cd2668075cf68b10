//! Gates and promotion, with a crash after each write.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use serde_json::json;

use super::survives_every_crash;
use crate::{Gate, GateCaller, GateOutcome};

/// Stands in for the routers, which finish a call whose caller has crashed. A function named `failing` fails.
#[derive(Default)]
pub struct Calls {
    /// The namespace, the Release and the function of each call that has finished.
    pub finished: Arc<Mutex<Vec<String>>>,
    receipts: Mutex<HashMap<String, Shared<BoxFuture<'static, GateOutcome>>>>,
}

impl GateCaller for Calls {
    fn call<'a>(&'a self, gate: &'a Gate) -> BoxFuture<'a, GateOutcome> {
        let Gate { namespace, release, function, id } = gate.clone();
        let finished = self.finished.clone();
        let call = async move {
            tokio::time::sleep(Duration::from_secs(4)).await;
            finished.lock().push(format!("{namespace} {release} {function}"));
            GateOutcome::Answered { status: if function == "failing" { 500 } else { 200 }, body: "words".into() }
        };
        let call = call.boxed().shared();
        tokio::spawn(call.clone());
        self.receipts.lock().insert(id, call.clone());
        call.boxed()
    }

    fn find_outcome<'a>(&'a self, gate: &'a Gate) -> BoxFuture<'a, Option<GateOutcome>> {
        let call = self.receipts.lock().get(&gate.id).cloned();
        Box::pin(async move { Some(call?.await) })
    }
}

#[test]
fn gates_survive_a_crash_after_any_write_and_none_that_finished_runs_again() {
    for (check, ready) in [
        ("smoke", "Serving: shop-1 at one is serving"),
        ("failing", "CheckFailed: shop-1 at one: check failing answered 500: words"),
    ] {
        let outcome = survives_every_crash(async |cluster| {
            cluster.commits.set_file("meitner.yaml", &format!("before: [migrate]\nchecks: [{check}]"));
            cluster.begin_faults();
            cluster.push("main", "one", &[("migrate", "1"), (check, "1")]).await;
            cluster.skip_an_hour().await;
        });
        assert_eq!(outcome.calls, ["shop shop-1 migrate".to_owned(), format!("shop shop-1 {check}")]);
        assert_eq!(outcome.ready, [ready]);
    }
}

#[test]
fn a_previews_checks_survive_a_crash_after_any_write_and_it_runs_no_migration() {
    let outcome = survives_every_crash(async |cluster| {
        cluster.push("main", "one", &[("a", "1"), ("b", "1")]).await;
        cluster.commits.set_file("meitner.yaml", "before: [a]\nchecks: [b]");
        cluster.begin_faults();
        cluster.push("idea", "two", &[("a", "1"), ("b", "1")]).await;
        cluster.skip_an_hour().await;
    });
    assert_eq!(outcome.calls, ["shop-shop-preview shop.br-idea-1 b"]);
    assert_eq!(outcome.switches, ["shop: one", "shop.br-idea: two"]);
}

#[test]
fn a_promotion_survives_a_crash_after_any_write_and_builds_nothing() {
    let outcome = survives_every_crash(async |cluster| {
        cluster.follow_staging().await;
        cluster.push("main", "one", &[("a", "1")]).await;
        cluster.begin_faults();
        cluster.patch(json!({"metadata": {"annotations": {"meitner.dev/promote": "one"}}})).await;
    });
    assert_eq!(outcome.switches, ["staging: one", "shop: one"]);
    assert_eq!((outcome.packages.len(), outcome.builds), (1, 1));
}

#[test]
fn an_overlay_that_needs_another_build_stalls_whatever_crashes() {
    let outcome = survives_every_crash(async |cluster| {
        cluster.follow_staging().await;
        let overlay = "kind: Package\nmetadata: {name: a}\nspec: {buildcmd: other}";
        cluster.commits.set_file("overlays/live/a.yaml", overlay);
        cluster.push("main", "one", &[("a", "1")]).await;
        cluster.begin_faults();
        let promote = json!({"annotations": {"meitner.dev/promote": "one"}});
        cluster.patch(json!({"metadata": promote, "spec": {"overlay": "live"}})).await;
    });
    assert!(outcome.ready[0].starts_with("BuildNeeded: shop-1 at one: Function a needs a build that staging/staging"));
    assert_eq!(outcome.builds, 1);
}
