//! A running store, and the way from async code to its threads.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use futures::future::BoxFuture;
use meitner_store_protocol::limits::END_WAIT;
use meitner_store_protocol::workers::{Outcome, Settle};
use meitner_store_protocol::{Code, Refusal, Reply, Request, StoreClient, Transport, new_id};
use prometheus_client::registry::Registry;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use crate::clock::StoreClock;
use crate::database::OpenError;
use crate::metrics::Metrics;
use crate::operations::{self, Pending, Thread};
use crate::reader::Reader;
use crate::session::Session;
use crate::waiters::Waiters;
use crate::writer::{Message, Writer};
use crate::{Location, Settings};

/// Longer than a frozen replica holds the lock, and shorter than a client waits.
const TIMEOUT: Duration = Duration::from_secs(8);
/// The memory for the operations that wait for one thread. It also bounds what one commit writes.
const WAITING_BYTES: u32 = 32 << 20;
/// What an operation takes besides its body.
const OPERATION_BYTES: usize = 8 << 10;
/// The writer reads, changes and drops users' JSON by recursion.
const STACK_BYTES: usize = 8 << 20;

/// Where the result of the first try to connect arrives.
type FirstConnection = Receiver<Result<(), OpenError>>;

/// A durable store. It is cheap to clone, and its threads end once it and all its clients are dropped.
#[derive(Clone)]
pub struct Store(Arc<Threads>);

struct Threads {
    writer: Sender<Message>,
    reader: Sender<Pending>,
    lister: Sender<Pending>,
    writer_room: Arc<Semaphore>,
    reader_room: Arc<Semaphore>,
    lister_room: Arc<Semaphore>,
    waiters: Waiters,
    metrics: Metrics,
}

impl Drop for Threads {
    fn drop(&mut self) {
        let _ = self.writer.send(Message::Stop);
    }
}

impl Store {
    /// Opens a store, and makes or migrates its tables. It blocks until that is done.
    pub fn open(location: Location, settings: Settings, registry: &mut Registry) -> Result<Self, OpenError> {
        let (store, connected) = Self::spawn(location, settings, registry)?;
        connected.recv().map_err(|_| OpenError::Database("the store's thread has ended".into()))??;
        Ok(store)
    }

    /// Starts a store without waiting for its database. Until that can be opened, each operation is refused with the cause.
    pub fn start(location: Location, settings: Settings, registry: &mut Registry) -> Result<Self, OpenError> {
        Ok(Self::spawn(location, settings, registry)?.0)
    }

    fn spawn(
        location: Location,
        settings: Settings,
        registry: &mut Registry,
    ) -> Result<(Self, FirstConnection), OpenError> {
        if matches!(location, Location::Postgres(_)) && !cfg!(feature = "postgres") {
            return Err(OpenError::NoPostgres);
        }
        let (clock, metrics) = (StoreClock::new(settings.clock.clone()), Metrics::new(registry));
        let (writer, messages) = mpsc::channel();
        let (reader, lookups) = mpsc::channel();
        let (lister, listings) = mpsc::channel();
        let (report, connected) = mpsc::channel();
        let (replica_id, waiters) = (new_id(), Waiters::default());
        let room = || Arc::new(Semaphore::new(WAITING_BYTES as usize));
        let threads = Threads {
            writer,
            reader,
            lister,
            writer_room: room(),
            reader_room: room(),
            lister_room: room(),
            waiters: waiters.clone(),
            metrics: metrics.clone(),
        };

        #[cfg(feature = "postgres")]
        if let Location::Postgres(dsn) = location.clone() {
            let (writer, own_id, waiters) = (threads.writer.clone(), replica_id.clone(), waiters.clone());
            spawn_thread("store-listener", move || {
                crate::database::postgresql::listen(&dsn, &own_id, &waiters, || writer.send(Message::Wake).is_ok());
            })?;
        }
        for (name, inbox) in [("store-reader", lookups), ("store-lister", listings)] {
            let (location, settings, clock) = (location.clone(), settings.clone(), clock.clone());
            spawn_thread(name, move || Reader::new(location, settings, clock).run(&inbox))?;
        }
        spawn_thread("store-writer", move || {
            let mut session = Session::new(replica_id, location, settings, clock);
            let _ = report.send(session.connect());
            Writer::new(session, metrics, waiters).run(&messages);
        })?;
        Ok((Self(Arc::new(threads)), connected))
    }

    /// A client in this process.
    pub fn client(&self) -> StoreClient {
        StoreClient::new(self.clone())
    }

    /// Does one operation, in bounded time. If the future is dropped before its batch begins, it is not done.
    pub async fn handle(&self, request: Request) -> Result<Reply, Refusal> {
        let name = request.name();
        let reply = timeout(TIMEOUT, self.ask_or_wait(request)).await;
        let reply = reply.unwrap_or_else(|_| Err(unavailable("its database does not answer")));
        self.0.metrics.observe_operation(name, &reply);
        reply
    }

    /// An operation that waits for an end is read again whenever it is woken, and holds no thread meanwhile.
    async fn ask_or_wait(&self, request: Request) -> Result<Reply, Refusal> {
        // The waiter is added before the first read, so that no end can fall between the two.
        let waiter = match &request {
            Request::WaitForJob(wait) => self.0.waiters.add(&wait.0.id)?,
            Request::WaitForRun(wait) => self.0.waiters.add(&wait.0.id)?,
            _ => return self.ask(request).await,
        };
        let deadline = Instant::now() + END_WAIT;
        loop {
            let reply = self.ask(request.clone()).await?;
            let has_ended = !matches!(reply, Reply::WaitForJob(None) | Reply::WaitForRun(None));
            if has_ended || timeout_at(deadline, waiter.woken()).await.is_err() {
                return Ok(reply);
            }
        }
    }

    async fn ask(&self, request: Request) -> Result<Reply, Refusal> {
        let stopped = || unavailable("it has stopped");
        let thread = operations::thread_for(&request);
        let room = match thread {
            Thread::Writer => &self.0.writer_room,
            Thread::Reader => &self.0.reader_room,
            Thread::Lister => &self.0.lister_room,
        };
        let bytes = u32::try_from(OPERATION_BYTES + body_bytes(&request)).unwrap_or(u32::MAX).min(WAITING_BYTES);
        let permit = room.clone().acquire_many_owned(bytes).await.map_err(|_| stopped())?;
        let (responder, reply) = oneshot::channel();
        let pending = Pending { request: Box::new(request), responder, _permit: permit };
        match thread {
            Thread::Writer => self.0.writer.send(Message::Operation(pending)).map_err(|_| stopped())?,
            Thread::Reader => self.0.reader.send(pending).map_err(|_| stopped())?,
            Thread::Lister => self.0.lister.send(pending).map_err(|_| stopped())?,
        }
        reply.await.map_err(|_| stopped())?
    }
}

impl Transport for Store {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Reply, Refusal>> {
        Box::pin(self.handle(request))
    }
}

fn body_bytes(request: &Request) -> usize {
    match request {
        Request::Enqueue(enqueue) => enqueue.call.body.0.len(),
        Request::Publish(publish) => publish.payload.body.0.len().saturating_mul(publish.subscribers.len() + 1),
        Request::PublishToKafka(publish) => publish.payload.body.0.len(),
        Request::PutKey(put) => put.value.0.len(),
        Request::Settle(Settle { outcome: Outcome::Answered(answer), .. }) => answer.payload.body.0.len(),
        _ => 0,
    }
}

fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), OpenError> {
    let spawned = std::thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES).spawn(work);
    spawned.map(drop).map_err(|error| OpenError::Database(format!("cannot start the thread {name}: {error}")))
}

fn unavailable(cause: &str) -> Refusal {
    Refusal::new(Code::Unavailable, format!("the durable store is not available: {cause}"))
}
