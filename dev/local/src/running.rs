//! Stops a function's process when its background work is done, as the executor does with a pod.

use std::path::{Path, PathBuf};
use std::time::Duration;

use meitner_crds::EnvironmentSpec;
use meitner_wire::fetcher::{BUSY_MARK, DEFAULT_GRACE_SECONDS};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::message::{Message, Output};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A process that serves a function. Dropping it ends the process at once.
pub(crate) struct Running {
    owner: AbortOnDropHandle<()>,
    busy_mark: PathBuf,
    grace: Duration,
}

impl Running {
    /// `owner` is the task that owns the process, and `home` its directory for code.
    pub fn new(owner: JoinHandle<()>, home: &Path, environment: &EnvironmentSpec) -> Self {
        let given = environment.termination_grace_period;
        let seconds = if given > 0 { given } else { DEFAULT_GRACE_SECONDS };
        Self {
            owner: AbortOnDropHandle::new(owner),
            busy_mark: home.join(BUSY_MARK),
            grace: Duration::from_secs(seconds.unsigned_abs()),
        }
    }

    /// Ends the process when it has no background work, or when its grace period is over.
    pub fn stop(self, function: &str, output: &Output) {
        if !self.busy_mark.exists() {
            return;
        }
        let (label, output) = (function.to_owned(), output.clone());
        tokio::spawn(async move {
            let wait = async {
                while self.busy_mark.exists() {
                    sleep(POLL_INTERVAL).await;
                }
            };
            if timeout(self.grace, wait).await.is_err() {
                let line = format!("stopped after {} s, with its background work not done", self.grace.as_secs());
                output(Message::Printed { label, line });
            }
            drop(self.owner);
        });
    }
}
