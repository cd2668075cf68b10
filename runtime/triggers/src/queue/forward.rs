//! The worker for the store's jobs that forward a call's result to the installation's Kafka.
//!
//! A job is settled only once the broker has its message, so a crash between the two publishes the message again.

use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use kube::Client;
use meitner_store_protocol::StoreClient;
use meitner_store_protocol::jobs::{Destination, Work};
use meitner_store_protocol::workers::{LeaseJobs, LeasedJob, Outcome, Settle, WorkerKind};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{Error, Message, PublishError, Queues, Settings};
use crate::backoff::Backoff;

const BATCH: u32 = 32;
/// With [`PUBLISH_TIMEOUT`], it is shorter than a lease, which therefore needs no renewal.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(11);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// A connection to a broker that only publishes.
pub trait Publisher: Sized + Send + Sync {
    /// Begins to connect.
    fn connect(settings: &Settings) -> Result<Self, Error>;

    /// Publishes a message, and returns once the broker has it for good.
    fn publish(&self, topic: &str, message: &Message) -> impl Future<Output = Result<(), PublishError>> + Send;

    /// Ends the connection.
    fn close(self) -> impl Future<Output = ()> + Send;
}

/// A publisher, with the settings whose secrets its errors must not show.
struct Connection<P> {
    publisher: P,
    settings: Settings,
}

/// Does the jobs for Kafka destinations until `shutdown`. It connects when the first one comes.
pub async fn forward_to_kafka<P: Publisher>(
    store: &StoreClient,
    client: &Client,
    queues: &Queues,
    shutdown: &CancellationToken,
) {
    let mut kept: Option<Connection<P>> = None;
    while let Some(jobs) = shutdown.run_until_cancelled(next_jobs(store)).await {
        let connection = match kept.take() {
            Some(connection) => Ok(connection),
            None => connect(client, queues).await,
        };
        let forwarded = join_all(jobs.iter().map(|job| forward_and_settle(job, &connection, store))).await;
        match connection {
            // Only a new connection reads a password that has changed.
            Ok(connection) if forwarded.contains(&false) => connection.publisher.close().await,
            connection => kept = connection.ok(),
        }
    }
}

/// Makes each job for a Kafka destination a dead letter with this cause, until it is dropped.
///
/// It is for a process that has no Kafka client, where such a job would stay pending and hold its Release for ever.
pub async fn refuse_kafka_jobs(store: StoreClient, cause: &str) {
    loop {
        for job in next_jobs(&store).await {
            settle(&store, &job, Outcome::Undeliverable(cause.to_owned())).await;
        }
    }
}

/// Waits until it has leased at least one job.
async fn next_jobs(store: &StoreClient) -> Vec<LeasedJob> {
    let mut pauses = Backoff::up_to(LONGEST_PAUSE);
    loop {
        match store.call(LeaseJobs { kind: WorkerKind::Broker, count: BATCH }).await {
            Ok(jobs) if jobs.is_empty() => pauses = Backoff::up_to(LONGEST_PAUSE),
            Ok(jobs) => return jobs,
            Err(error) => {
                warn!(%error, "cannot ask for the jobs of Kafka destinations");
                sleep(pauses.next_pause()).await;
            }
        }
    }
}

/// Connects, or gives the outcome of every job that needs the connection.
async fn connect<P: Publisher>(client: &Client, queues: &Queues) -> Result<Connection<P>, Outcome> {
    if queues.kafka_brokers.is_none() {
        return Err(Outcome::Undeliverable("a Kafka destination needs kafka.brokers in the chart".into()));
    }
    let mut settings = Settings::default();
    match timeout(CONNECT_TIMEOUT, queues.add_shared_kafka(client, &mut settings)).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => return Err(Outcome::NotRun(error.to_string())),
        Err(_) => return Err(Outcome::NotRun("reading the Secret of the installation's Kafka timed out".into())),
    }
    let publisher = P::connect(&settings).map_err(|error| Outcome::NotRun(settings.redact(error.to_string())))?;
    Ok(Connection { publisher, settings })
}

/// Returns whether the broker took the job's message.
async fn forward_and_settle<P: Publisher>(
    job: &LeasedJob,
    connection: &Result<Connection<P>, Outcome>,
    store: &StoreClient,
) -> bool {
    let outcome = match connection {
        Ok(connection) => forward(job, connection).await,
        Err(outcome) => outcome.clone(),
    };
    let is_forwarded = outcome == Outcome::Forwarded;
    settle(store, job, outcome).await;
    is_forwarded
}

async fn settle(store: &StoreClient, job: &LeasedJob, outcome: Outcome) {
    if let Err(error) = store.call(Settle { lease: job.lease.clone(), outcome }).await {
        warn!(job = job.lease.job, %error, "cannot settle a job, so it will be done again");
    }
}

async fn forward<P: Publisher>(job: &LeasedJob, connection: &Connection<P>) -> Outcome {
    let Work::Forward { to: Destination::Kafka(topic), payload } = &job.work else {
        return Outcome::Undeliverable("the job has no Kafka destination".into());
    };
    if job.scope.is_preview() {
        return Outcome::Undeliverable("a preview cannot publish to Kafka, whose topics are production's".into());
    }
    let mut message = Message { body: payload.body.0.clone(), headers: Vec::new() };
    if !payload.content_type.is_empty() {
        message.headers.push(("Content-Type".into(), Bytes::from(payload.content_type.clone())));
    }
    if let Some(trace) = &job.trace {
        message.headers.push(("traceparent".into(), Bytes::from(trace.clone())));
    }
    let describe = |error: Error| connection.settings.redact(format!("cannot publish to {topic}: {error}"));
    match timeout(PUBLISH_TIMEOUT, connection.publisher.publish(topic, &message)).await {
        Ok(Ok(())) => Outcome::Forwarded,
        Ok(Err(PublishError::TooLarge(error))) => Outcome::Undeliverable(describe(error)),
        Ok(Err(PublishError::Refused(error))) => Outcome::Failed(describe(error)),
        // An outage of the broker uses up none of a job's tries.
        Ok(Err(PublishError::Disconnected(error))) => Outcome::NotRun(describe(error)),
        Err(_) => Outcome::NotRun(describe("the broker does not answer".into())),
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use meitner_store_protocol::jobs::Origin;
    use meitner_store_protocol::workers::Lease;
    use meitner_store_protocol::{Payload, Scope};

    use super::*;

    /// Treats a message as the name of its topic says.
    struct ByTopic;

    impl Publisher for ByTopic {
        fn connect(_: &Settings) -> Result<Self, Error> {
            Ok(Self)
        }

        async fn publish(&self, topic: &str, _: &Message) -> Result<(), PublishError> {
            match topic {
                "small" => Err(PublishError::TooLarge("too large".into())),
                "missing" => Err(PublishError::Refused("no such topic".into())),
                "down" => Err(PublishError::Disconnected("timed out".into())),
                "silent" => std::future::pending().await,
                _ => Ok(()),
            }
        }

        async fn close(self) {}
    }

    async fn outcome(track: &str, topic: &str) -> Outcome {
        let job = LeasedJob {
            lease: Lease { job: "a".into(), token: 1 },
            scope: Scope::new("shop", Some(track)),
            release: None,
            origin: Origin::Destination,
            work: Work::Forward { to: Destination::Kafka(topic.into()), payload: Payload::default() },
            attempt: 1,
            depth: 1,
            timeout: None,
            trace: None,
            enqueued_at: Timestamp::UNIX_EPOCH,
        };
        forward(&job, &Connection { publisher: ByTopic, settings: Settings::default() }).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_counts_as_a_try_and_an_outage_does_not() {
        assert_eq!(outcome("shop", "results").await, Outcome::Forwarded);
        assert!(matches!(outcome("shop", "small").await, Outcome::Undeliverable(_)));
        assert!(matches!(outcome("shop", "missing").await, Outcome::Failed(_)));
        assert!(matches!(outcome("shop", "down").await, Outcome::NotRun(_)));
        assert!(matches!(outcome("shop", "silent").await, Outcome::NotRun(_)));
    }

    #[tokio::test]
    async fn a_preview_publishes_nothing() {
        assert!(matches!(outcome("shop.pr-7", "results").await, Outcome::Undeliverable(_)));
    }
}
