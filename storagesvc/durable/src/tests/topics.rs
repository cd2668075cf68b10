use meitner_store_protocol::jobs::{Destination, ListJobs, Status, Work};
use meitner_store_protocol::topics::{PeekTopic, Publish, Subscriber};
use meitner_store_protocol::workers::LeasedJob;
use meitner_store_protocol::{Blob, Code, Payload, new_id};

use super::harness::{SECOND, answered, blob, on_both, scope};

fn subscriber() -> Subscriber {
    Subscriber {
        scope: scope("shop"),
        trigger: "mail".into(),
        to: Destination::Function("f".into()),
        content_type: "text/plain".into(),
        max_retries: 1,
        response_topic: None,
        error_topic: None,
    }
}

pub fn publish(body: &str, subscribers: Vec<Subscriber>) -> Publish {
    let payload = Payload { content_type: String::new(), body: blob(body) };
    Publish { id: new_id(), scope: scope("shop"), topic: "orders".into(), payload, subscribers, trace: None, depth: 0 }
}

fn body_of(job: &LeasedJob) -> Blob {
    match &job.work {
        Work::Call(call) => call.body.clone(),
        Work::Forward { payload, .. } => payload.body.clone(),
    }
}

#[test]
fn a_trigger_gets_each_event_once_and_in_order_even_while_it_retries() {
    on_both(|store| {
        for event in ["1", "2"].map(|body| publish(body, vec![subscriber()])) {
            store.call(event.clone());
            store.call(event);
        }
        let first = store.lease_one();
        let Work::Call(call) = &first.work else { panic!("{first:?}") };
        for (name, value) in [("x-fission-mqtrigger-topic", "orders"), ("content-type", "text/plain")] {
            assert!(call.headers.contains(&(name.to_owned(), value.to_owned())));
        }
        store.settle(&first, answered(400, ""));
        assert!(store.lease(9).is_empty() && store.replica().lease(9).is_empty());
        store.advance(SECOND / 2);
        for (body, status) in [("1", 400), ("2", 200)] {
            let job = store.lease_one();
            assert_eq!(body_of(&job), blob(body));
            store.settle(&job, answered(status, ""));
        }
        assert!(store.lease(9).is_empty());
        assert_eq!(store.counter("deadLetters"), 1);
    });
}

#[test]
fn an_answer_goes_to_the_response_topic_and_a_failed_event_to_the_error_topic() {
    on_both(|store| {
        let (response_topic, error_topic) = (Some("done".to_owned()), Some("failed".to_owned()));
        let trigger = Subscriber { max_retries: 0, response_topic, error_topic, ..subscriber() };
        for (status, topic, body) in [(200, "done", "out"), (500, "failed", "in")] {
            store.call(publish("in", vec![trigger.clone()]));
            store.settle(&store.lease_one(), answered(status, "out"));
            let job = store.lease_one();
            assert!(matches!(&job.work, Work::Forward { to: Destination::Topic(name), .. } if name == topic));
            assert_eq!(body_of(&job), blob(body));
        }
        assert!(store.call(ListJobs { status: Some(Status::Failed), ..ListJobs::default() }).items.is_empty());
    });
}

#[test]
fn a_full_backlog_refuses_new_events_only() {
    on_both(|store| {
        store.call(publish("", vec![subscriber()]));
        store.script(
            "UPDATE counters SET value = 10000 WHERE name LIKE '%backlog%'; UPDATE store SET sequence = sequence + 1",
        );
        assert_eq!(store.try_call(publish("", vec![subscriber()])), Err(Code::Quota));
        store.settle(&store.lease_one(), answered(200, ""));
        store.call(publish("", vec![subscriber()]));
        store.call(Publish { depth: 1, ..publish("", vec![subscriber()]) });
    });
}

#[test]
fn a_peek_shows_the_newest_events_that_its_scope_shares() {
    on_both(|store| {
        for (track, body) in [("shop", "1"), ("", "2"), ("shop", "3"), ("blog", "4"), ("shop.pr-1", "5")] {
            store.call(Publish { scope: scope(track), ..publish(body, Vec::new()) });
        }
        let peek = |track: &str| {
            let tail = store.call(PeekTopic { scope: scope(track), topic: "orders".into(), limit: 2 });
            (tail.head, tail.events.into_iter().map(|event| event.payload.body).collect::<Vec<_>>())
        };
        assert_eq!(peek("shop"), (3, vec![blob("2"), blob("3")]));
        assert_eq!(peek(""), (4, vec![blob("3"), blob("4")]));
        assert_eq!(peek("shop.pr-1"), (1, vec![blob("5")]));
        assert_eq!(store.try_call(Publish { topic: "a b".into(), ..publish("", Vec::new()) }), Err(Code::BadRequest));
    });
}
