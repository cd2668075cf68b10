//! Collects the output of functions' pods from their kubelets, which works with any image and adds nothing to a pod.
//!
//! The load on the API server does not grow with the pods: a few are followed, and the others take turns to be read.
//! Each is also read when it ends, and before it is deleted.

mod cursor;
mod reader;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kube::Client;
use meitner_catalog::Catalog;
use meitner_cluster::{Key, PodView};
use meitner_crds::names;
use meitner_logs::LogWriter;
use meitner_wire::link::Target;
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::timeout;

use super::labels;
use crate::{InstanceOutput, OutputSource};

/// Each stream takes one of its node's inotify instances, of which there are 128 by default.
const MAX_STREAMS: usize = 32;
const PARALLEL_URGENT_READS: usize = 16;
/// How long a deletion waits for the pod's last lines.
const LAST_READ_TIMEOUT: Duration = Duration::from_secs(3);

/// The readers of all pods. It is cheap to clone, and does nothing if logs are off.
#[derive(Clone)]
pub struct Collector(Option<Arc<Shared>>);

struct Shared {
    client: Client,
    writer: LogWriter,
    catalog: watch::Receiver<Arc<Catalog>>,
    /// When this executor began to lead, as a line's time.
    began: i64,
    pods: Mutex<HashMap<Key, Handle>>,
    streams: Semaphore,
    urgent_reads: Semaphore,
    /// The queues for a turn: of the pods that had printed at their last read, and of the others.
    busy_turns: tokio::sync::Mutex<()>,
    quiet_turns: tokio::sync::Mutex<()>,
}

/// Dropping it ends the pod's reader.
struct Handle {
    log: Arc<PodLog>,
    /// Asks for a read at once. The reader drops the sender that it gets when it has nothing left to read.
    urge: UnboundedSender<oneshot::Sender<()>>,
}

struct PodLog {
    key: Key,
    container: String,
    /// A WebAssembly host has none, as each of its lines says whose it is. In any other shared pod it is empty.
    function: Option<String>,
    output: Mutex<InstanceOutput>,
    /// Whether the last lines of the container before this one have yet to be read.
    has_restarted: AtomicBool,
}

impl Collector {
    pub fn new(client: Client, writer: Option<LogWriter>, catalog: watch::Receiver<Arc<Catalog>>) -> Self {
        Self(writer.map(|writer| {
            Arc::new(Shared {
                client,
                writer,
                catalog,
                began: meitner_logs::now(),
                pods: Mutex::default(),
                streams: Semaphore::new(MAX_STREAMS),
                urgent_reads: Semaphore::new(PARALLEL_URGENT_READS),
                busy_turns: Default::default(),
                quiet_turns: Default::default(),
            })
        }))
    }

    /// Begins to read a pod that has been given a function, unless it is being read. `preview` is that one's track.
    pub fn collect(&self, pod: &PodView, target: &Target, preview: Option<&str>) {
        let Some(shared) = &self.0 else { return };
        let (key, mut pods) = (key_of(pod), shared.pods.lock());
        if pods.contains_key(&key) || pod.label(labels::EXECUTOR) == labels::STATIC_HOST {
            return;
        }
        let (function, revision) = if labels::is_host(pod) {
            (None, None)
        } else if pod.annotation(labels::SHARED) == "true" {
            (Some(String::new()), None)
        } else {
            (Some(target.name.clone()), Some(target.revision.clone()))
        };
        let preview = preview.map(str::to_owned);
        let source = OutputSource { namespace: pod.namespace.clone(), preview, pod: pod.name.clone(), revision };
        let log = Arc::new(PodLog {
            key: key.clone(),
            container: pod.annotation(labels::MAIN_CONTAINER).to_owned(),
            function,
            output: Mutex::new(InstanceOutput::new(shared.writer.clone(), shared.catalog.clone(), source)),
            has_restarted: AtomicBool::new(pod.restarts > 0),
        });
        let (urge, urged) = unbounded_channel();
        tokio::spawn(reader::run(shared.clone(), log.clone(), urged));
        pods.insert(key, Handle { log, urge });
    }

    /// Does what [`Self::collect`] does, for a pod whose label says which preview it is for.
    pub fn adopt(&self, pod: &PodView, target: &Target) {
        self.collect(pod, target, Some(pod.label(names::SANDBOX)).filter(|track| !track.is_empty()));
    }

    /// Takes each change of the pods that the executor has made.
    pub fn observe(&self, key: &Key, old: Option<&PodView>, new: Option<&PodView>) {
        let Some(shared) = &self.0 else { return };
        let Some(new) = new else {
            shared.pods.lock().remove(key);
            return;
        };
        if !labels::is_pooled(new)
            && let Some(instance) = labels::instance_of(new)
        {
            self.adopt(new, &instance.target);
        }
        let stage = |pod: &PodView| (pod.terminating, pod.has_ended(), pod.restarts);
        if let Some(old) = old
            && stage(old) != stage(new)
            && let Some(handle) = shared.pods.lock().get(key)
        {
            handle.log.has_restarted.fetch_or(new.restarts > old.restarts, Relaxed);
            handle.urge.send(oneshot::channel().0).ok();
        }
    }

    /// Says in a function's log how its pod has died.
    pub fn note_death(&self, pod: &PodView, cause: &str) {
        let log = self.0.as_ref().and_then(|shared| shared.pods.lock().get(&key_of(pod)).map(|it| it.log.clone()));
        if let Some(log) = log
            && let Some(function) = &log.function
        {
            log.output.lock().notice(function, cause);
        }
    }

    /// Returns when the pod can be deleted with no loss of what it has printed.
    pub async fn read_rest(&self, pod: &PodView) {
        let Some(shared) = &self.0 else { return };
        let Some(urge) = shared.pods.lock().get(&key_of(pod)).map(|handle| handle.urge.clone()) else { return };
        let (reading, done) = oneshot::channel();
        urge.send(reading).ok();
        timeout(LAST_READ_TIMEOUT, done).await.ok();
    }
}

fn key_of(pod: &PodView) -> Key {
    (pod.namespace.clone(), pod.name.clone())
}
