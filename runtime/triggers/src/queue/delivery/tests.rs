//! Delivery against a broker and a function in memory, on a paused clock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::future::join;
use meitner_wire::auth::Keyring;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::*;
use crate::TriggerContext;
use crate::queue::Settings;
use crate::record::{Record, State};

const SIZE_LIMIT: usize = 10_000;
const HOUR: Duration = Duration::from_secs(3600);

/// How a topic treats what is published to it. A topic with none of these stores it.
#[derive(Clone, Copy)]
enum Fault {
    Missing,
    Silent,
    Disconnects,
}

#[derive(Default)]
struct FakeBroker {
    faults: Mutex<HashMap<&'static str, Fault>>,
    stored: Mutex<Vec<(String, Message)>>,
    acknowledged: AtomicUsize,
}

impl Broker for FakeBroker {
    type Receipt = ();
    const IN_FLIGHT: usize = 1;

    async fn connect(_: &Subscription) -> Result<Self, Error> {
        Ok(Self::default())
    }

    async fn receive(&self) -> Result<(Message, ()), Error> {
        std::future::pending().await
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<(), PublishError> {
        let fault = || self.faults.lock().get(topic).copied();
        while let Some(fault) = fault() {
            match fault {
                Fault::Missing => return Err(PublishError::Refused("no such topic for hunter2".into())),
                Fault::Disconnects => return Err(PublishError::Disconnected("reset".into())),
                Fault::Silent => sleep(Duration::from_secs(1)).await,
            }
        }
        if message.size() > SIZE_LIMIT {
            return Err(PublishError::TooLarge("too large".into()));
        }
        self.stored.lock().push((topic.to_owned(), message.clone()));
        Ok(())
    }

    async fn acknowledge(&self, (): ()) -> Result<(), Error> {
        self.acknowledged.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    async fn close(self) {}
}

/// What a call gets.
#[derive(Clone, Copy)]
enum Reply {
    /// A success, with a body of that many bytes.
    Answer(usize),
    Fail,
    NotRun,
}

/// Gives its replies in turn, and the last one from then on.
struct FakeFunction {
    replies: Mutex<VecDeque<Reply>>,
    began: Instant,
    /// Each call's attempt header, and its time in milliseconds.
    calls: Mutex<Vec<(u32, u128)>>,
}

impl Invoker for FakeFunction {
    async fn invoke(&self, call: &Call) -> Result<Response<Bytes>, CallFailure> {
        let attempt = call.headers[ATTEMPT_HEADER].to_str().unwrap().parse().unwrap();
        self.calls.lock().push((attempt, self.began.elapsed().as_millis()));
        let mut replies = self.replies.lock();
        let reply = if replies.len() > 1 { replies.pop_front().unwrap() } else { replies[0] };
        match reply {
            Reply::Answer(bytes) => Ok(Response::new(vec![b'a'; bytes].into())),
            Reply::Fail => Err(CallFailure::Failed { cause: "the function answered 500".into(), response: None }),
            Reply::NotRun => Err(CallFailure::NotRun("the router answered 503".into())),
        }
    }
}

struct Fixture {
    task: TriggerTask<MessageQueueTrigger>,
    subscription: Subscription,
    broker: FakeBroker,
    function: FakeFunction,
}

impl Fixture {
    fn new(mut spec: Value, replies: &[Reply]) -> Self {
        spec["topic"] = json!("in");
        spec["messageQueueType"] = json!("redis");
        let trigger = MessageQueueTrigger::new("orders", serde_json::from_value(spec).unwrap());
        let mut settings = Settings::of(&trigger.spec);
        settings.add_secret([("password".to_owned(), b"hunter2".to_vec())].into());
        let subscription = Subscription::new(&trigger, settings, FakeBroker::IN_FLIGHT).unwrap();
        let context = TriggerContext::new(
            Keyring::new(b"key", None),
            "http://router".into(),
            &mut Registry::default(),
            |_, _, _| {},
        );
        let task = TriggerTask {
            trigger: Arc::new(trigger),
            context,
            record: Record::default(),
            stop: CancellationToken::new(),
        };
        let replies = Mutex::new(replies.iter().copied().collect());
        let function = FakeFunction { replies, began: Instant::now(), calls: Mutex::default() };
        Self { task, subscription, broker: FakeBroker::default(), function }
    }

    fn deliveries(&self) -> Deliveries<'_, FakeBroker, FakeFunction> {
        Deliveries::new(&self.task, &self.subscription, &self.broker, &self.function)
    }

    /// Delivers one message, which must not take a day.
    async fn deliver(&self, body: &str) -> Result<(), Error> {
        timeout(24 * HOUR, self.deliveries().deliver(&message(body), ())).await.unwrap()
    }

    fn break_topic(&self, topic: &'static str, fault: Fault) {
        self.broker.faults.lock().insert(topic, fault);
    }

    fn mend_topic(&self, topic: &str) {
        self.broker.faults.lock().remove(topic);
    }

    fn calls(&self) -> Vec<(u32, u128)> {
        self.function.calls.lock().clone()
    }

    fn stored(&self) -> Vec<(String, Message)> {
        self.broker.stored.lock().clone()
    }

    fn acknowledged(&self) -> usize {
        self.broker.acknowledged.load(Ordering::Relaxed)
    }

    /// The reason and message of the trigger's `Ready` condition.
    fn state(&self) -> String {
        match &self.task.record.entries().state {
            State::Starting => "Starting".into(),
            State::Running(message) => format!("Running: {message}"),
            State::NotRunning(reason, message) => format!("{}: {message}", reason.as_str()),
        }
    }
}

fn message(body: &str) -> Message {
    Message { body: body.to_owned().into(), headers: Vec::new() }
}

#[tokio::test(start_paused = true)]
async fn a_refused_publish_is_repeated_without_the_function() {
    for (topic, reply) in [("out", Reply::Answer(1)), ("errors", Reply::Fail)] {
        for (fault, cause) in [(Fault::Missing, "no such topic for ***"), (Fault::Silent, "the broker does not answer")]
        {
            let test = Fixture::new(json!({"respTopic": "out", "errorTopic": "errors"}), &[reply]);
            test.break_topic(topic, fault);
            let mend = async {
                sleep(HOUR).await;
                assert_eq!(test.state(), format!("CannotPublish: cannot publish to {topic}: {cause}"));
                assert_eq!(test.acknowledged(), 0);
                test.mend_topic(topic);
            };
            join(test.deliver("order"), mend).await.0.unwrap();
            assert_eq!(test.calls().len(), 1);
            assert_eq!(Vec::from_iter(test.stored().into_iter().map(|(topic, _)| topic)), [topic]);
            assert_eq!(test.acknowledged(), 1);
            assert_eq!(test.state(), "Running: reading in");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_connection_leaves_the_message_with_the_broker() {
    let test = Fixture::new(json!({"respTopic": "out"}), &[Reply::Answer(1)]);
    test.break_topic("out", Fault::Disconnects);
    assert_eq!(test.deliver("order").await.unwrap_err().to_string(), "cannot publish to out: reset");
    assert_eq!(test.acknowledged(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_trigger_that_stops_leaves_the_message_and_names_the_topic_that_it_waited_for() {
    for fault in [Fault::Missing, Fault::Silent] {
        let test = Fixture::new(json!({"errorTopic": "errors"}), &[Reply::Fail]);
        test.break_topic("errors", fault);
        let deliveries = test.deliveries();
        let stop = async {
            sleep(HOUR).await;
            test.task.stop.cancel();
        };
        join(deliveries.deliver(&message("order"), ()), stop).await.0.unwrap();
        assert_eq!(test.acknowledged(), 0);
        assert_eq!(deliveries.refused_topics(), ["errors"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_is_too_large_sends_its_message_to_the_error_topic() {
    let spec = json!({"respTopic": "out", "errorTopic": "errors", "maxRetries": 3});
    let test = Fixture::new(spec, &[Reply::Answer(SIZE_LIMIT + 1)]);
    test.deliver("order").await.unwrap();
    let [(topic, report)] = &test.stored()[..] else { panic!("{:?}", test.stored()) };
    let report: Value = serde_json::from_slice(&report.body).unwrap();
    assert_eq!(topic, "errors");
    assert_eq!(report["FunctionHTTPRequest"]["Message"], "order");
    assert_eq!(report["FunctionHTTPResponse"]["StatusCode"], 200);
    let cause = "cannot publish to out: 10001 bytes are over the size limit (too large)";
    assert_eq!(report["FunctionHTTPResponse"]["ErrorString"], cause);
    assert_eq!(test.calls().len(), 1);
    assert_eq!(test.acknowledged(), 1);
}

#[tokio::test(start_paused = true)]
async fn with_no_error_topic_an_answer_that_is_too_large_waits_and_says_what_to_do() {
    let test = Fixture::new(json!({"respTopic": "out"}), &[Reply::Answer(SIZE_LIMIT + 1)]);
    assert!(timeout(HOUR, test.deliver("order")).await.is_err());
    assert!(test.state().ends_with("raise the broker's limit, or set errorTopic"), "{}", test.state());
    assert_eq!(test.calls().len(), 1);
    assert_eq!(test.acknowledged(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_message_whose_report_is_too_large_goes_to_the_error_topic_as_it_came() {
    let test = Fixture::new(json!({"errorTopic": "errors"}), &[Reply::Fail]);
    let body = "x".repeat(SIZE_LIMIT);
    test.deliver(&body).await.unwrap();
    assert_eq!(test.stored(), [("errors".to_owned(), message(&body))]);
    assert_eq!(test.acknowledged(), 1);
}

#[tokio::test(start_paused = true)]
async fn tries_are_numbered_and_their_pauses_double_within_the_settings() {
    for (metadata, times) in [
        (json!({}), [0, 100, 300, 700]),
        (json!({"retryDelay": "10s", "maxRetryDelay": "25s"}), [0, 10_000, 30_000, 55_000]),
        (json!({"retryDelay": "1m"}), [0, 60_000, 120_000, 180_000]),
    ] {
        let test = Fixture::new(json!({"errorTopic": "errors", "maxRetries": 3, "metadata": metadata}), &[Reply::Fail]);
        test.deliver("order").await.unwrap();
        assert_eq!(test.calls(), Vec::from_iter((1..).zip(times)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_the_platform_turned_away_is_not_a_try() {
    let spec = json!({"errorTopic": "errors", "maxRetries": 1, "metadata": {"retryDelay": "1m"}});
    let test = Fixture::new(spec, &[Reply::NotRun, Reply::NotRun, Reply::Fail, Reply::Answer(1)]);
    test.deliver("order").await.unwrap();
    let [(1, 0), (1, 100..=200), (1, tried @ 300..=600), (2, retried)] = test.calls()[..] else {
        panic!("{:?}", test.calls())
    };
    assert_eq!(retried - tried, 60_000);
    assert!(test.stored().is_empty());
}

#[tokio::test(start_paused = true)]
async fn extreme_retry_counts_neither_overflow_nor_spin() {
    let test = Fixture::new(json!({"errorTopic": "errors", "maxRetries": i32::MIN}), &[Reply::Fail]);
    test.deliver("order").await.unwrap();
    assert_eq!(test.calls().len(), 1);

    let test = Fixture::new(json!({"errorTopic": "errors", "maxRetries": i32::MAX}), &[Reply::Fail]);
    assert!(timeout(HOUR, test.deliver("order")).await.is_err());
    assert!((120..130).contains(&test.calls().len()));
}

#[tokio::test(start_paused = true)]
async fn the_state_stays_with_a_message_that_is_stuck_while_others_pass() {
    let test = Fixture::new(json!({}), &[Reply::Fail, Reply::Answer(1), Reply::Fail, Reply::Answer(1)]);
    let deliveries = test.deliveries();
    let other = async {
        deliveries.deliver(&message("other"), ()).await.unwrap();
        assert!(test.state().starts_with("MessageStuck: the function answered 500"));
    };
    join(deliveries.deliver(&message("stuck"), ()), other).await.0.unwrap();
    assert_eq!(test.state(), "Running: reading in");
}
