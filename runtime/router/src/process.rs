//! A router as a process of its own: its ports, its threads, and the draining at its end.

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use meitner_component::listen;
use tokio::runtime::{Builder, Handle};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::peer::Port;
use crate::router::Router;

/// Where a router listens, and how it stops.
pub struct ServeOptions {
    /// The port for HTTP triggers.
    pub port: u16,
    /// The port for signed calls by name.
    pub internal_port: u16,
    /// How many threads carry requests.
    pub threads: NonZeroUsize,
    /// How long it goes on accepting after the signal to stop, while load balancers learn of it.
    pub drain_delay: Duration,
    /// How long requests, and the tries of jobs, may then take to end.
    pub drain_timeout: Duration,
}

impl Router {
    /// Serves both ports and does the store's jobs until `shutdown`, and then drains.
    pub async fn run(self: &Arc<Self>, options: ServeOptions, shutdown: CancellationToken) -> anyhow::Result<()> {
        let runtime = request_runtime(options.threads)?;
        let stop = CancellationToken::new();
        for (number, port) in [(options.port, Port::Public), (options.internal_port, Port::Internal)] {
            // A socket belongs to the runtime in which it was opened.
            let listener = runtime.spawn(listen(number)).await??;
            runtime.spawn(self.serve(listener, port, stop.clone()));
        }
        let grace = options.drain_delay + options.drain_timeout;
        let worker = runtime.spawn(self.clone().work_with_grace(shutdown.clone(), grace));
        info!(port = options.port, "serving");

        shutdown.cancelled().await;
        self.begin_draining();
        sleep(options.drain_delay).await;
        stop.cancel();
        if timeout(options.drain_timeout, self.drained()).await.is_err() {
            warn!("closing connections that are still in use");
        }
        worker.await?;
        if let Some(logs) = &self.settings.logs {
            logs.flush().await;
        }
        if let Some(traces) = self.settings.traces.clone() {
            traces.flush().await;
        }
        Ok(())
    }
}

/// Starts the threads that carry requests. They do nothing else, so that no request waits while a table is built.
fn request_runtime(threads: NonZeroUsize) -> io::Result<Handle> {
    // The scheduler for one thread runs tasks in turn, so that writes come in bursts and wake the peers less often.
    let mut builder = if threads.get() == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = builder.worker_threads(threads.get()).thread_name("requests").enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("requests".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}
