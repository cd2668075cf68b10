//! Hears from the operating system when files change, so that a save is deployed at once.
//!
//! It is only a hint. The reconciler also polls, which covers file systems that tell nothing.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use notify::{Event, PathOp, RecommendedWatcher, Watcher as _};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;
use tracing::debug;

/// How long to wait after the first event, as one save is often several writes.
const SETTLE_TIME: Duration = Duration::from_millis(30);

pub(crate) struct Watcher {
    /// Absent if the system has no watches left.
    system: Option<Mutex<RecommendedWatcher>>,
    changed: Arc<Notify>,
}

impl Watcher {
    pub fn new() -> Self {
        let changed = Arc::new(Notify::new());
        let notify = changed.clone();
        let system = notify::recommended_watcher(move |event: notify::Result<Event>| {
            // Scanning reads the files, which must not cause another scan.
            if !event.is_ok_and(|event| event.kind.is_access()) {
                notify.notify_one();
            }
        });
        let system = system.inspect_err(|error| debug!(%error, "cannot watch files"));
        Self { system: system.ok().map(Mutex::new), changed }
    }

    /// Waits until something may have changed.
    pub async fn changed(&self) {
        self.changed.notified().await;
        sleep(SETTLE_TIME).await;
    }

    /// Watches the entries of each directory, but not those of its subdirectories.
    pub(super) fn watch_directories(&self, directories: impl IntoIterator<Item = PathBuf>) {
        self.update(directories.into_iter().map(PathOp::watch_non_recursive).collect());
    }

    /// Watches what a push changes.
    pub(super) fn watch_bare_repository(&self, path: &Path) {
        self.update(vec![PathOp::watch_non_recursive(path), PathOp::watch_recursive(path.join("refs"))]);
    }

    fn update(&self, operations: Vec<PathOp>) {
        if let Some(system) = &self.system
            && let Err(error) = system.lock().update_paths(operations)
        {
            debug!(%error, "cannot watch every directory");
        }
    }
}
