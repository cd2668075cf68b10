//! The way to the executor that is connected now.

use meitner_wire::link::ToExecutor;
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

/// Sends messages to the executor. With none connected they are dropped, as the next one is told the whole state.
#[derive(Default)]
pub(crate) struct Outbox(Mutex<Option<UnboundedSender<ToExecutor>>>);

impl Outbox {
    pub fn send(&self, message: ToExecutor) {
        if let Some(executor) = &*self.0.lock() {
            // A link that has closed is noticed by its reader.
            executor.send(message).ok();
        }
    }

    pub fn is_connected(&self) -> bool {
        self.0.lock().is_some()
    }

    /// Sends a new executor what `greeting` returns, and then everything else.
    ///
    /// A lease that ends while the greeting is put together must be heard of after it, so messages are held meanwhile.
    pub fn connect(&self, executor: UnboundedSender<ToExecutor>, greeting: impl FnOnce() -> Vec<ToExecutor>) {
        let (holder, mut held) = unbounded_channel();
        *self.0.lock() = Some(holder);
        let greeting = greeting();
        let mut current = self.0.lock();
        for message in greeting.into_iter().chain(std::iter::from_fn(|| held.try_recv().ok())) {
            executor.send(message).ok();
        }
        *current = Some(executor);
    }

    pub fn disconnect(&self) {
        *self.0.lock() = None;
    }
}
