//! Reads one pod's log for as long as the pod is there.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::{AsyncBufReadExt, AsyncReadExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::LogParams;
use meitner_wire::wasm;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tracing::debug;

use super::cursor::Cursor;
use super::{LAST_READ_TIMEOUT, MAX_STREAMS, PodLog, Shared};

/// The time between two turns in each of the two queues.
const TURN: Duration = Duration::from_millis(200);
/// The least time between two reads of a pod that had printed, and of any other.
const BUSY_PAUSE: Duration = Duration::from_millis(500);
const QUIET_PAUSE: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(20);
/// A stream ends after this much silence, which frees its place and notices a connection that has died.
const SILENCE_LIMIT: Duration = Duration::from_secs(60);
/// How far before its own start an executor reads, besides a round of turns. A search shows a repeated line once.
const HANDOVER: Duration = Duration::from_secs(120);
/// The rest of a longer line is skipped.
const MAX_LINE_BYTES: u64 = 9 << 10;
/// When this much of one answer has been dropped, the rest of it is not fetched. The next begins with the last lines.
const FLOOD_BYTES: usize = 1 << 20;
const LINES_AFTER_FLOOD: i64 = 1000;

struct Reader {
    shared: Arc<Shared>,
    log: Arc<PodLog>,
    /// The time of the last line that has been read.
    position: Option<i64>,
    /// Whether the last read gave a line, and did not end in silence. A new pod counts as busy.
    is_busy: bool,
    is_flooding: bool,
    was_silent: bool,
}

pub(super) async fn run(shared: Arc<Shared>, log: Arc<PodLog>, mut urged: UnboundedReceiver<oneshot::Sender<()>>) {
    let mut reader =
        Reader { shared: shared.clone(), log, position: None, is_busy: true, is_flooding: false, was_silent: false };
    loop {
        let is_crowded = shared.pods.lock().len() > MAX_STREAMS;
        let is_prompt = (reader.is_busy && !reader.is_flooding) || (reader.was_silent && !is_crowded);
        let urgent = tokio::select! {
            biased;
            received = urged.recv() => match received {
                Some(done) => Some(done),
                None => return,
            },
            () = wait_for_turn(&shared, is_prompt) => None,
        };
        // The reads are boxed, as most of ten thousand readers only wait.
        if let Some(_done) = urgent {
            let _permit = shared.urgent_reads.acquire().await;
            timeout(LAST_READ_TIMEOUT, Box::pin(reader.read(false))).await.ok();
        } else if (reader.is_busy || !is_crowded)
            && let Ok(_permit) = shared.streams.try_acquire()
        {
            // A stream has each line up to the container's end, so no deletion need wait for it.
            let pod_is_gone = async {
                while urged.recv().await.is_some() {}
                sleep(LAST_READ_TIMEOUT).await;
            };
            tokio::select! {
                () = Box::pin(reader.read(true)) => {}
                () = pod_is_gone => return,
            }
        } else {
            timeout(READ_TIMEOUT, Box::pin(reader.read(false))).await.ok();
        }
    }
}

async fn wait_for_turn(shared: &Shared, is_prompt: bool) {
    let (pause, queue) = if is_prompt { (BUSY_PAUSE, &shared.busy_turns) } else { (QUIET_PAUSE, &shared.quiet_turns) };
    sleep(pause).await;
    let _turn = queue.lock().await;
    sleep(TURN).await;
}

impl Reader {
    async fn read(&mut self, follow: bool) {
        (self.is_busy, self.was_silent) = (false, false);
        if self.log.has_restarted.swap(false, Relaxed) {
            self.read_container(LogParams { previous: true, ..LogParams::default() }).await;
        }
        self.read_container(LogParams { follow, ..LogParams::default() }).await;
    }

    async fn read_container(&mut self, options: LogParams) {
        let log = self.log.clone();
        let (namespace, name) = &log.key;
        let position = self.position.unwrap_or_else(|| self.first_position());
        self.position = Some(position);
        let options = LogParams {
            container: Some(log.container.clone()),
            since_time: Timestamp::from_nanosecond(position.into()).ok(),
            tail_lines: if self.is_flooding { Some(LINES_AFTER_FLOOD) } else { None },
            timestamps: true,
            ..options
        };
        let api = Api::<Pod>::namespaced(self.shared.client.clone(), namespace);
        let mut answer = match timeout(READ_TIMEOUT, api.log_stream(name, &options)).await {
            Ok(Ok(answer)) => Box::pin(answer),
            // The pod may have gone before its reader began, and then nothing else would end that.
            Ok(Err(kube::Error::Api(status))) if status.is_not_found() => {
                self.shared.pods.lock().remove(&log.key);
                return;
            }
            Ok(Err(error)) => return debug!(namespace, pod = name, %error, "cannot read the log"),
            Err(_) => return debug!(namespace, pod = name, "cannot read the log in time"),
        };

        self.is_flooding = false;
        let (mut cursor, mut piece, mut dropped) = (Cursor::default(), Vec::new(), 0);
        while !self.is_flooding {
            piece.clear();
            let mut limited = (&mut answer).take(MAX_LINE_BYTES);
            match timeout(SILENCE_LIMIT, limited.read_until(b'\n', &mut piece)).await {
                Ok(Ok(1..)) => {}
                Ok(_) => return,
                Err(_) => {
                    (self.is_busy, self.was_silent) = (false, true);
                    return;
                }
            }
            let text = String::from_utf8_lossy(&piece);
            let Some((at, printed)) = cursor.accept(&text, position) else { continue };
            (self.position, self.is_busy) = (Some(at), true);
            if !log.push(at, printed) {
                dropped += piece.len();
            }
            // To skip ahead in a host would lose other functions' lines.
            self.is_flooding = dropped > FLOOD_BYTES && log.function.is_some();
        }
    }

    /// A time before all lines that the last executor may not have read.
    fn first_position(&self) -> i64 {
        let round = TURN * self.shared.pods.lock().len() as u32;
        self.shared.began - (HANDOVER + round).as_nanos() as i64
    }
}

impl PodLog {
    /// Returns whether the line was within its function's rate.
    fn push(&self, at: i64, printed: &str) -> bool {
        let owned = match &self.function {
            Some(function) => Some((function.as_str(), printed)),
            None => wasm::split_line(printed),
        };
        // A host's own lines are no function's.
        owned.is_none_or(|(function, printed)| self.output.lock().push(function, at, printed))
    }
}
