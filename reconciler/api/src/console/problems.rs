//! What is failing among a namespace's functions and triggers. In a large namespace, viewers share one reading of them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::Problem;
use crate::types::console::{Inventory, Trouble};

/// How long after its start a reading is shared. The page counts an answer as known for as long.
const MAX_AGE: Duration = Duration::from_secs(5);
/// Fewer objects than this are cheap enough to read for each call.
const MANY_OBJECTS: usize = 200;

/// What one reading of an inventory has found.
#[derive(Clone)]
pub(super) struct Problems {
    pub found: Vec<Trouble>,
    /// Why they may be out of date.
    pub stale: Vec<String>,
    /// When the reading began.
    pub read_at: Timestamp,
}

struct Kept {
    problems: Problems,
    version: String,
    until: Instant,
}

/// A namespace's last reading. It is locked while the next is made, so that there is one at a time.
type Slot = Arc<Mutex<Option<Kept>>>;

/// The last reading of each namespace that is being viewed.
#[derive(Default)]
pub(super) struct ProblemCache(Mutex<HashMap<String, Slot>>);

impl ProblemCache {
    /// Gives a recent reading that was made at the same `version` of the Repositories, or else awaits `read`.
    ///
    /// So a new commit is never judged by the objects of the one before. A failure is not kept, nor hidden by an old reading.
    pub async fn get(
        &self,
        namespace: &str,
        version: String,
        read: impl Future<Output = Result<Inventory, Problem>>,
    ) -> Result<Problems, Problem> {
        let asked = Instant::now();
        let slot = self.slot(namespace).await;
        let mut kept = slot.lock().await;
        if let Some(kept) = kept.as_ref().filter(|kept| kept.version == version && asked < kept.until) {
            return Ok(kept.problems.clone());
        }
        *kept = None;
        let (until, read_at) = (Instant::now() + MAX_AGE, Timestamp::now());
        let inventory = read.await?;
        let is_large = inventory.functions.len() + inventory.routes.len() + inventory.triggers.len() >= MANY_OBJECTS;
        let problems = Problems { stale: inventory.stale.clone(), found: troubles(inventory), read_at };
        if is_large {
            *kept = Some(Kept { problems: problems.clone(), version, until });
        }
        Ok(problems)
    }

    /// Finds a namespace's slot, and drops those that are of no more use.
    async fn slot(&self, namespace: &str) -> Slot {
        let mut slots = self.0.lock().await;
        let is_recent = |kept: &Kept| Instant::now() < kept.until;
        slots.retain(|_, slot| {
            Arc::strong_count(slot) > 1 || slot.try_lock().is_ok_and(|kept| kept.as_ref().is_some_and(is_recent))
        });
        slots.entry(namespace.to_owned()).or_default().clone()
    }
}

fn troubles(inventory: Inventory) -> Vec<Trouble> {
    let trouble = |kind: &str, name, repository, route, health| Trouble {
        kind: kind.to_owned(),
        name,
        repository,
        route,
        health,
    };
    let mut all = Vec::new();
    for function in inventory.functions {
        all.push(trouble("Function", function.name, function.repository, None, function.health));
    }
    for summary in inventory.routes {
        let route = summary.route;
        all.push(trouble("HTTPTrigger", route.name, route.repository, Some(route.route), summary.health));
    }
    for trigger in inventory.triggers {
        all.push(trouble(&trigger.kind, trigger.name, trigger.repository, None, trigger.health));
    }
    all.retain(|it| it.health.is_trouble());
    all
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use tokio::time::sleep;

    use super::*;
    use crate::types::console::{Health, HealthState, TriggerSummary};

    /// A namespace that counts how often it is read. That takes a second.
    #[derive(Default)]
    struct Namespace {
        objects: usize,
        cache: ProblemCache,
        reads: Cell<u32>,
    }

    impl Namespace {
        /// Views it, and gives the number of readings so far.
        async fn view(&self, version: &str) -> u32 {
            let read = async {
                self.reads.set(self.reads.get() + 1);
                sleep(Duration::from_secs(1)).await;
                Ok(Inventory {
                    triggers: (0..self.objects).map(|_| failing_trigger()).collect(),
                    ..Inventory::default()
                })
            };
            assert_eq!(self.cache.get("shop", version.into(), read).await.unwrap().found.len(), self.objects);
            self.reads.get()
        }
    }

    fn failing_trigger() -> TriggerSummary {
        TriggerSummary {
            kind: Default::default(),
            name: Default::default(),
            repository: Default::default(),
            source: Default::default(),
            function: Default::default(),
            workflow: Default::default(),
            health: Health::new(HealthState::Failing, ""),
            last_run: Default::default(),
            next_run: Default::default(),
            last_error: Default::default(),
            last_error_time: Default::default(),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn viewers_of_a_large_namespace_share_a_reading_until_it_is_old_or_a_repository_changes() {
        let namespace = Namespace { objects: MANY_OBJECTS, ..Namespace::default() };
        assert_eq!(tokio::join!(namespace.view("1"), namespace.view("1")), (1, 1));
        assert_eq!(namespace.view("1").await, 1);
        assert_eq!(namespace.view("2").await, 2);
        sleep(MAX_AGE).await;
        let failure = async { Err(Problem::unavailable("the API server is down")) };
        assert!(namespace.cache.get("shop", "2".into(), failure).await.is_err());
        assert_eq!(namespace.view("2").await, 3);
    }

    #[tokio::test(start_paused = true)]
    async fn a_small_namespace_is_read_for_each_call() {
        let namespace = Namespace { objects: 1, ..Namespace::default() };
        assert_eq!([namespace.view("1").await, namespace.view("1").await], [1, 2]);
    }
}
