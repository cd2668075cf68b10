//! Lists a track's dead letters again and again, beside the receiver's other work.

use std::future::pending;
use std::time::Duration;

use meitner_crds::FailedJob;
use meitner_plan::notifications::Tally;
use meitner_store_protocol::jobs::{ListJobs, Status, reason};
use meitner_store_protocol::limits::MAX_PAGE;
use meitner_store_protocol::{Refusal, Scope, StoreClient};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

const INTERVAL: Duration = Duration::from_secs(5);
/// The pause after a listing that has found any, which makes a flood one notification a minute.
const INTERVAL_AFTER_NEWS: Duration = Duration::from_secs(60);
/// The pause between two pages, which bounds what a long list costs the store.
const PAGE_SPACING: Duration = Duration::from_millis(500);

pub(super) struct Lister {
    store: Option<StoreClient>,
    scope: Scope,
    running: Option<AbortOnDropHandle<Result<Tally, Refusal>>>,
    next_listing: Instant,
    /// The newest failure that a listing has seen, up to which the next one counts.
    newest: i64,
}

impl Lister {
    pub fn new(store: Option<StoreClient>, scope: Scope) -> Self {
        Self { store, scope, running: None, next_listing: Instant::now(), newest: 0 }
    }

    /// Keeps a listing under way that counts the failures after a time, or with none, ends it.
    pub fn follow(&mut self, after: Option<i64>) {
        let (Some(store), Some(after)) = (&self.store, after) else {
            self.running = None;
            return;
        };
        if self.running.is_none() {
            let listing = list(store.clone(), self.scope.clone(), Tally::new(after, self.newest), self.next_listing);
            self.running = Some(AbortOnDropHandle::new(tokio::spawn(listing)));
        }
    }

    /// Waits for the end of the listing that is under way. It may be cancelled and called again.
    pub async fn ended(&mut self) -> Result<Tally, String> {
        let Some(running) = &mut self.running else { return pending().await };
        let ended = running.await;
        self.running = None;
        self.next_listing = Instant::now() + INTERVAL;
        let tally = ended.map_err(|error| error.to_string())?.map_err(|refusal| refusal.to_string())?;
        self.newest = tally.newest;
        if tally.count > 0 {
            self.next_listing = Instant::now() + INTERVAL_AFTER_NEWS;
        }
        Ok(tally)
    }
}

/// It reads every page, as jobs are listed by when they were accepted, and an old one may have failed just now.
async fn list(store: StoreClient, scope: Scope, mut tally: Tally, start: Instant) -> Result<Tally, Refusal> {
    sleep_until(start).await;
    let mut request =
        ListJobs { scope: Some(scope), status: Some(Status::Failed), limit: MAX_PAGE, ..ListJobs::default() };
    loop {
        let page = store.call(request.clone()).await?;
        for job in page.items {
            let why = job.reason.unwrap_or_default();
            if let Some(failed_at) = job.finished_at.filter(|_| why != reason::CANCELLED) {
                tally.add(failed_at, FailedJob { id: job.id, target: job.target, reason: why });
            }
        }
        if page.cursor.is_none() {
            return Ok(tally);
        }
        request.cursor = page.cursor;
        sleep(PAGE_SPACING).await;
    }
}
