//! A client that fails as a reconciler's does: its process dies, or its watches lag.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use http::{Method, Request};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use kube::Client;
use meitner_memory::MemoryCluster;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

/// What goes wrong in one run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// The reconciler dies once this many of its writes have reached the cluster, and never hears of the last.
    pub crash_after_writes: Option<usize>,
    /// Its watches deliver each change late, and by a different time for each kind.
    pub stale_reads: bool,
}

/// The connection of one reconciler process.
#[derive(Default)]
pub struct Connection {
    pub faults: Mutex<Faults>,
    /// How many writes have gone through since the faults began.
    pub writes: Mutex<usize>,
    pub crashed: CancellationToken,
}

impl Connection {
    pub fn client(self: &Arc<Self>, cluster: &MemoryCluster) -> Client {
        let connection = self.clone();
        let cluster = cluster.clone();
        let service = tower::service_fn(move |request: Request<kube::client::Body>| {
            let connection = connection.clone();
            let cluster = cluster.clone();
            async move {
                connection.hang_if_crashed().await;
                let counts = is_write(&request);
                let lag = Duration::from_millis(300 + 400 * (request.uri().path().len() as u64 % 4));
                let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
                let response = cluster.handle(request).await;
                if counts {
                    connection.count_write();
                }
                connection.hang_if_crashed().await;
                Ok::<_, Infallible>(response.map(|body| {
                    let frames = BodyStream::new(body).then(move |frame| {
                        let is_late = is_watch && connection.faults.lock().stale_reads;
                        async move {
                            if is_late {
                                sleep(lag).await;
                            }
                            frame
                        }
                    });
                    StreamBody::new(frames).boxed_unsync()
                }))
            }
        });
        Client::new(service, "meitner")
    }

    fn count_write(&self) {
        let mut writes = self.writes.lock();
        *writes += 1;
        if self.faults.lock().crash_after_writes == Some(*writes) {
            self.crashed.cancel();
        }
    }

    async fn hang_if_crashed(&self) {
        if self.crashed.is_cancelled() {
            std::future::pending::<()>().await;
        }
    }
}

/// Whether a request can change what a successor finds.
fn is_write<B>(request: &Request<B>) -> bool {
    let uri = request.uri().to_string();
    request.method() != Method::GET && !["/leases", "/events", "dryRun"].iter().any(|part| uri.contains(part))
}
