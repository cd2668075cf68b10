//! Keeps a request going when its client hangs up while the function runs.
//!
//! The function would run on regardless. Freeing its slot would let in more calls than `requestsPerPod`, and a stuck
//! instance would never be seen to time out.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use tokio::runtime::Handle;

/// Whether a request is with an instance now. One that only waits for a slot ends with its client.
#[derive(Clone, Default)]
pub(crate) struct Running(Arc<AtomicBool>);

impl Running {
    pub fn set(&self, is_running: bool) {
        self.0.store(is_running, Relaxed);
    }

    pub fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// A request's handler, which becomes a task of its own if it is dropped while [`Running`].
pub(crate) struct FinishOnDrop<F: Future<Output: Send> + Send + 'static> {
    /// Absent once it has ended.
    handler: Option<Pin<Box<F>>>,
    running: Running,
}

impl<F: Future<Output: Send> + Send> FinishOnDrop<F> {
    pub fn new(handler: impl FnOnce(Running) -> F) -> Self {
        let running = Running::default();
        Self { handler: Some(Box::pin(handler(running.clone()))), running }
    }
}

impl<F: Future<Output: Send> + Send> Future for FinishOnDrop<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let handler = self.handler.as_mut().expect("a future is not polled after its end");
        let answer = ready!(handler.as_mut().poll(context));
        self.handler = None;
        Poll::Ready(answer)
    }
}

impl<F: Future<Output: Send> + Send> Drop for FinishOnDrop<F> {
    fn drop(&mut self) {
        if let Some(handler) = self.handler.take()
            && self.running.is_set()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(async move { drop(handler.await) });
        }
    }
}
