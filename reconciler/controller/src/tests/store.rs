//! Holds and previews' data, with a stand-in for the store.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use meitner_store_protocol::tracks::Hold;
use meitner_store_protocol::{Code, Refusal, Reply, Request, Scope, StoreClient, Transport};
use parking_lot::Mutex;

use super::cluster::TestCluster;
use super::faults::Faults;

/// Answers the four operations that the reconciler may use. Any other, such as the erasing of state, is a failure.
#[derive(Clone, Default)]
struct FakeStore(Arc<Mutex<Rows>>);

#[derive(Default)]
struct Rows {
    is_down: bool,
    holds: Vec<Hold>,
    previews: Vec<Scope>,
    /// How many calls of `ErasePreview` leave more to erase.
    pieces: u32,
}

impl Transport for FakeStore {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Reply, Refusal>> {
        let mut rows = self.0.lock();
        let reply = match request {
            _ if rows.is_down => Err(Refusal::new(Code::Unavailable, "the store is down")),
            Request::ListHolds(_) => Ok(Reply::ListHolds(rows.holds.clone())),
            Request::ListPreviews(_) => Ok(Reply::ListPreviews(rows.previews.clone())),
            Request::Unpin(unpin) => {
                rows.holds.retain(|hold| hold.scope != unpin.scope || hold.release != unpin.release);
                Ok(Reply::Unpin(1))
            }
            Request::ErasePreview(_) if rows.pieces > 0 => {
                rows.pieces -= 1;
                Ok(Reply::ErasePreview(true))
            }
            Request::ErasePreview(erase) => {
                rows.previews.retain(|scope| *scope != erase.scope);
                Ok(Reply::ErasePreview(false))
            }
            other => panic!("the reconciler asked for {}", other.name()),
        };
        ready(reply).boxed()
    }
}

impl FakeStore {
    fn start_run(&self, track: &str, release: &str) {
        let hold = Hold { scope: Scope::new("shop", Some(track)), release: release.into(), jobs: 0, runs: 1 };
        self.0.lock().holds.push(hold);
    }

    fn pinned(&self) -> Vec<String> {
        self.0.lock().holds.iter().map(|hold| hold.release.clone()).collect()
    }
}

fn with_store(story: impl AsyncFn(&TestCluster, &FakeStore)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, async {
        let store = FakeStore::default();
        let cluster = TestCluster::start(Faults::default(), Some(StoreClient::new(store.clone()))).await;
        story(&cluster, &store).await;
    });
}

async fn releases(cluster: &TestCluster) -> Vec<String> {
    cluster.outcome().await.releases.into_iter().map(|(name, _)| name).collect()
}

#[test]
fn a_run_keeps_its_release_through_deploys_and_an_outage_until_it_ends() {
    with_store(async |cluster, store| {
        cluster.push("main", "one", &[("a", "1")]).await;
        store.start_run("shop", "shop-1");
        for commit in ["two", "three", "four"] {
            cluster.push("main", commit, &[("a", commit)]).await;
        }
        cluster.skip_an_hour().await;
        assert_eq!(releases(cluster).await, ["shop-1", "shop-3", "shop-4"]);
        assert_eq!((cluster.outcome().await.packages.len(), store.pinned().len()), (3, 1));

        *store.0.lock() = Rows { is_down: true, ..Rows::default() };
        cluster.skip_an_hour().await;
        assert_eq!(releases(cluster).await, ["shop-1", "shop-3", "shop-4"]);
        store.0.lock().is_down = false;
        cluster.skip_an_hour().await;
        assert_eq!(releases(cluster).await, ["shop-3", "shop-4"]);
    });
}

#[test]
fn work_is_unpinned_from_a_release_that_is_rolled_back_or_whose_repository_is_gone() {
    with_store(async |cluster, store| {
        cluster.push("main", "one", &[("a", "1")]).await;
        cluster.push("main", "two", &[("a", "2")]).await;
        for (track, release) in [("shop", "shop-1"), ("shop", "shop-2"), ("blog", "blog-7")] {
            store.start_run(track, release);
        }
        cluster.roll_back().await;
        assert_eq!(store.pinned(), ["shop-1"]);
    });
}

#[test]
fn a_previews_rows_go_with_it_and_it_is_not_made_again_before_they_have() {
    with_store(async |cluster, store| {
        cluster.push("main", "one", &[("a", "1")]).await;
        cluster.push("idea", "two", &[("a", "2")]).await;
        let [own, stray] = ["shop.br-idea", "shop.br-old"].map(|track| Scope::new("shop-shop-preview", Some(track)));
        store.0.lock().previews = vec![own.clone(), stray];
        store.0.lock().pieces = 100;
        cluster.skip_an_hour().await;
        assert_eq!(store.0.lock().previews, [own]);

        store.0.lock().is_down = true;
        cluster.commits.delete_branch("idea");
        cluster.skip_an_hour().await;
        cluster.push("idea", "three", &[("a", "3")]).await;
        assert_eq!(cluster.outcome().await.ready.len(), 1);

        store.0.lock().pieces = 100;
        store.0.lock().is_down = false;
        cluster.skip_an_hour().await;
        assert_eq!((cluster.outcome().await.ready.len(), store.0.lock().previews.len()), (2, 0));
    });
}
