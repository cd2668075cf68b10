//! A limit on how long a peer may make no progress.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

/// Fails an operation that stays pending. Its timer exists only while something is pending, so work that never waits pays nothing.
pub(crate) struct Stall {
    limit: Duration,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Stall {
    pub fn new(limit: Duration) -> Self {
        Self { limit, timer: None }
    }

    /// Passes `progress` on, unless it has been pending for the limit, or is pending at `end`.
    pub fn watch_until<T>(
        &mut self,
        progress: Poll<io::Result<T>>,
        end: Option<Instant>,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<T>> {
        if progress.is_ready() {
            self.timer = None;
            return progress;
        }
        let deadline = || end.into_iter().fold(Instant::now() + self.limit, Instant::min);
        ready!(self.timer.get_or_insert_with(|| Box::pin(sleep_until(deadline()))).as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}
