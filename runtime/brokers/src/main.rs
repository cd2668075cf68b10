//! `meitner-triggers`: the component that runs timers, queues, watches, canaries and WorkflowRuns.
//!
//! It is a program of its own, so that `meitner` builds without the brokers' clients.

mod kafka;
mod nats;
mod rabbitmq;
mod redis;
mod sqs;

use std::time::Duration;

use clap::Parser;
use futures::FutureExt;
use futures::future::BoxFuture;
use kube::Client;
use meitner_component::{Pod, become_server, block_on, choose_cryptography};
use meitner_store_protocol::StoreClient;
use meitner_triggers::TriggerContext;
use meitner_triggers::cluster::Leader;
use meitner_triggers::queue::{Consumer, Queues, forward_to_kafka};
use meitner_wire::auth::Keyring;
use prometheus_client::registry::Registry;
use tokio::time::timeout;

/// How long the calls of timers may run on after the Lease has been handed over.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(60);

/// Runs timers, message queues, Kubernetes watches and canaries, as the chart does.
#[derive(Parser)]
#[command(version)]
struct Args {
    #[command(flatten)]
    pod: Pod,
    #[arg(long, default_value = "http://router-internal:8889", value_name = "URL")]
    router: String,
    /// For Kafka destinations, and for triggers that name no brokers.
    #[arg(long, default_value = "", value_name = "HOST:PORT,...")]
    kafka_brokers: String,
    /// The Secret with their credentials, in this pod's namespace.
    #[arg(long, default_value = "", value_name = "NAME")]
    kafka_secret: String,
}

fn main() -> anyhow::Result<()> {
    choose_cryptography();
    block_on(run(Args::parse()))
}

async fn run(args: Args) -> anyhow::Result<()> {
    let shutdown = become_server()?;
    let keyring = Keyring::from_env()?;
    let client = Client::try_default().await?;
    let scope = args.pod.namespaces.scope();
    let Some(catalog) = shutdown.run_until_cancelled(meitner_catalog::watch(client.clone(), scope.clone())).await
    else {
        return Ok(());
    };
    let mut registry = Registry::default();
    let context = TriggerContext::new(keyring.clone(), args.router, &mut registry, |kind, (namespace, name), cause| {
        tracing::warn!(kind, namespace, name, cause, "a trigger failed");
    });
    let store = StoreClient::from_env(&keyring);
    let context = context.with_store(store.clone());
    args.pod.serve_metrics(registry).await?;
    let queues =
        Queues { consume, kafka_brokers: non_empty(args.kafka_brokers), kafka_secret: non_empty(args.kafka_secret) };
    let work = async |term| {
        Leader {
            client: client.clone(),
            term,
            scope,
            keyring,
            context: context.clone(),
            catalog,
            shutdown: shutdown.clone(),
        }
        .run(queues.clone())
        .await
    };
    // The store gives each job to one worker, so every replica is one.
    let forward = async {
        if let Some(store) = &store {
            forward_to_kafka::<kafka::Producer>(store, &client, &queues, &shutdown).await;
        }
        anyhow::Ok(())
    };
    tokio::try_join!(args.pod.lead(&client, "meitner-triggers", &shutdown, work), forward)?;
    if timeout(DRAIN_TIMEOUT, context.drained()).await.is_err() {
        tracing::warn!("stopping with calls of timers that have not ended");
    }
    Ok(())
}

/// The chart passes an empty flag for a value that is not set.
fn non_empty(flag: String) -> Option<String> {
    if flag.is_empty() { None } else { Some(flag) }
}

/// Runs a trigger with the client for its kind of broker.
fn consume(consumer: Consumer) -> BoxFuture<'static, ()> {
    match consumer.queue_type() {
        "aws-sqs-queue" => consumer.run::<sqs::Sqs>().boxed(),
        "kafka" => consumer.run::<kafka::Kafka>().boxed(),
        "nats-jetstream" => consumer.run::<nats::Nats>().boxed(),
        "rabbitmq" => consumer.run::<rabbitmq::RabbitMq>().boxed(),
        "redis" => consumer.run::<redis::Redis>().boxed(),
        _ => consumer.refuse().boxed(),
    }
}
