//! Fetches one track's commit: at its interval, and when signalled.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use meitner_crds::track::Track;
use meitner_crds::{Repository, names, owner};
use meitner_git::Commit;
use meitner_plan::Fetch;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::signals::FetchSignal;
use crate::source::{FetchError, Source};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(30);
const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// The longest wait after a failure, before jitter, however long the interval is.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(256);
/// The least time between two fetches, however often they are signalled.
const MIN_PAUSE: Duration = Duration::from_millis(100);

/// What a fetch found: the part that the planner needs, and the commit with its author and subject.
pub(crate) struct Fetched {
    pub fetch: Fetch,
    pub commit: Commit,
}

pub(crate) type Outcome = Result<Arc<Fetched>, FetchError>;

/// Keeps one fetching task running for a track.
pub(crate) struct Poller {
    source: Arc<dyn Source>,
    signal: Arc<FetchSignal>,
    running: Option<Running>,
    /// The webhook annotation as it was last seen. A standby that gets a webhook passes it on by changing it.
    webhook: Option<String>,
}

struct Running {
    inputs: Inputs,
    outcome: watch::Receiver<Option<Outcome>>,
    _task: AbortOnDropHandle<()>,
}

/// What a task was started for. When it changes, the task's outcome says nothing about the track any more.
#[derive(PartialEq)]
struct Inputs {
    generation: Option<i64>,
    sync: String,
    /// The commit that a follower has taken.
    promoted: Option<String>,
}

impl Inputs {
    fn of(track: &Track) -> Self {
        let sync = owner::annotation(track.metadata(), names::SYNC).unwrap_or_default().to_owned();
        let promoted = track.repository().promoted().map(|promoted| promoted.commit.clone());
        Self { generation: track.metadata().generation, sync, promoted }
    }
}

impl Poller {
    pub fn new(source: Arc<dyn Source>, signal: Arc<FetchSignal>, track: &Track) -> Self {
        Self { source, signal, running: None, webhook: webhook_annotation(track) }
    }

    /// Fetches for the track as it is now. The task starts anew if the track's spec, sync annotation or promoted commit has changed.
    pub fn follow(&mut self, track: &Track) {
        let webhook = webhook_annotation(track);
        if webhook != self.webhook {
            self.webhook = webhook;
            self.signal.send_for_webhook();
        }
        let inputs = Inputs::of(track);
        if self.running.as_ref().is_some_and(|running| running.inputs == inputs) {
            return;
        }
        let (sender, outcome) = watch::channel(None);
        let task = tokio::spawn(poll(self.source.clone(), track.clone(), self.signal.clone(), sender));
        self.running = Some(Running { inputs, outcome, _task: AbortOnDropHandle::new(task) });
    }

    pub fn stop(&mut self) {
        self.running = None;
    }

    /// The last outcome, if it is one for the track as it is now.
    pub fn outcome(&self, track: &Track) -> Option<Outcome> {
        let running = self.running.as_ref().filter(|running| running.inputs == Inputs::of(track))?;
        running.outcome.borrow().clone()
    }

    /// Waits for the next outcome.
    pub async fn fetched(&mut self) {
        if let Some(running) = &mut self.running
            && running.outcome.changed().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}

fn webhook_annotation(track: &Track) -> Option<String> {
    owner::annotation(track.metadata(), names::WEBHOOK).map(str::to_owned)
}

/// How often a Repository is fetched, and its pull requests are listed.
pub(crate) fn interval(repository: &Repository) -> Duration {
    let interval = repository.spec.interval();
    interval.unwrap_or(DEFAULT_INTERVAL).max(MIN_INTERVAL)
}

async fn poll(
    source: Arc<dyn Source>,
    track: Track,
    signal: Arc<FetchSignal>,
    outcome: watch::Sender<Option<Outcome>>,
) {
    let interval = match &track {
        Track::Production(repository) => interval(repository),
        // Its commit is fixed, so only a failure needs another fetch.
        Track::Preview(..) => DEFAULT_INTERVAL,
    };
    let Inputs { sync, .. } = Inputs::of(&track);
    let backoff = ExponentialBuilder::new().with_max_delay(MAX_RETRY_DELAY).with_jitter().without_max_times();
    let mut retry_delays = backoff.build();
    loop {
        let by_webhook = signal.take_webhook();
        let pause = match source.fetch(&track).await {
            Ok(commit) => {
                let fetch = Fetch { commit: commit.id.clone(), sync: sync.clone(), by_webhook };
                outcome.send_replace(Some(Ok(Arc::new(Fetched { fetch, commit }))));
                retry_delays = backoff.build();
                interval
            }
            Err(failure) => {
                tracing::debug!(namespace = track.namespace(), track = %track.id(), error = %failure.error, "cannot fetch");
                outcome.send_replace(Some(Err(failure)));
                retry_delays.next().map_or(interval, |delay| delay.min(interval))
            }
        };
        sleep(MIN_PAUSE).await;
        // Either the signal or the end of the pause is a reason to go on.
        let _ = timeout(pause.saturating_sub(MIN_PAUSE), signal.fetch.notified()).await;
    }
}
