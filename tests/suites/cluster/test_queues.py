"""Queue triggers, against real brokers."""

import base64
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from nats.js.api import ConsumerConfig

from harness import EXAMPLES, condition, consistently, eventually, node, read_files, recorder, unique
from harness.brokers import PASSWORD, Kafka, Nats, RabbitMq, Redis
from harness.manifests import fission, function, route
from harness.sqs import Sqs

pytestmark = pytest.mark.xdist_group("queues")

# These have a password, and keep their messages when they are killed.
DURABLE = [Kafka, Nats, RabbitMq, Redis]
KINDS = [*DURABLE, Sqs]


def at_once(work, items):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(work, items))


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    directory, started = tmp_path_factory.mktemp("brokers"), {}

    def start(kind):
        broker = kind(directory / kind.type)
        broker.start()
        started[kind] = broker
        broker.wait_ready()

    try:
        at_once(start, KINDS)
        yield started
    finally:
        at_once(lambda broker: broker.kill(), started.values())


@pytest.fixture(scope="module")
def app(module_project):
    module_project.deploy(recorder.files(module_project.host))
    return module_project


def trigger(broker, topic, **spec):
    """Named as its topic, with the Secret of that name."""
    defaults = {"mqtkind": "keda", "secret": topic, "contentType": "text/plain", "functionref": {"name": "recorder"}}
    metadata = {"consumerGroup": topic, **spec.pop("metadata", {})}
    return fission(
        "MessageQueueTrigger",
        topic,
        messageQueueType=broker.type,
        topic=topic,
        **{**defaults, "metadata": metadata, **spec},
    )


def subscribe(app, broker, topic, secret=None, **spec):
    app.kube.secret(topic, **{**broker.secret, **(secret or {})})
    app.kube.apply(trigger(broker, topic, **spec))


def wait_reason(app, name, reason):
    def message():
        ready = condition(app.kube.get("messagequeuetrigger", name))
        assert ready["reason"] == reason, ready
        return ready["message"]

    return eventually(message)


def calls_from(app, topic):
    return [call for call in recorder.calls(app.router) if topic in (call.get("headers") or {}).values()]


@pytest.mark.parametrize("kind", KINDS)
def test_answers_and_failures_reach_their_topics(app, brokers, kind):
    broker = brokers[kind]
    source, answers, errors = broker.topics("in", "out", "errors")
    broker.send(source, ["fail", "good"])
    subscribe(app, broker, source, respTopic=answers, errorTopic=errors, maxRetries=2, metadata={"retryDelay": "300ms"})
    [letter] = map(json.loads, eventually(lambda: broker.read(errors)))
    assert (letter["FunctionHTTPRequest"]["Message"], letter["FunctionHTTPResponse"]["StatusCode"]) == ("fail", 500)
    assert eventually(lambda: broker.read(answers)) == ["good"]
    tries = [call for call in calls_from(app, source) if call["body"] == "fail"]
    assert [call["headers"]["x-fission-mqtrigger-attempt"] for call in tries] == ["1", "2", "3"]
    assert tries[2]["at"] - tries[1]["at"] >= 0.6
    assert calls_from(app, source)[0]["headers"]["topic" if kind is Nats else "keda-topic"] == source
    status = eventually(lambda: (it := app.kube.get("messagequeuetrigger", source)["status"])["lastError"] and it)
    assert "500" in status["lastError"] and status["lastRun"]

    subscribe(app, broker, source, respTopic=answers, errorTopic=errors, maxRetries=0)
    broker.send(source, ["later"])
    eventually(lambda: "later" in broker.read(answers))
    assert sorted(broker.read(answers)) == ["good", "later"]


@pytest.mark.parametrize("kind", DURABLE)
def test_a_wrong_password_is_reported_unquoted_and_a_new_one_is_picked_up(app, brokers, kind):
    broker = brokers[kind]
    [source] = broker.topics("in")
    subscribe(app, broker, source, {key: value.replace(PASSWORD, "mistaken") for key, value in broker.secret.items()})
    # A busy broker may let the first try time out before it has looked at the password.
    refusal = eventually(lambda: re.search("(?is).*(auth|login|password).*", wait_reason(app, source, "BrokerFailed")))
    assert "mistaken" not in refusal[0]
    app.kube.secret(source, **broker.secret)
    wait_reason(app, source, "Running")


def test_with_no_error_topic_a_message_waits_and_keeps_its_place(app, brokers):
    redis = brokers[Redis]
    source, answers = redis.topics("in", "out")
    redis.send(source, ["held", "next"])
    subscribe(app, redis, source, respTopic=answers)
    assert "tried until it succeeds" in wait_reason(app, source, "MessageStuck")
    app.kube("delete", "messagequeuetrigger", source)
    eventually(lambda: redis.read(source) == ["held", "next"])
    subscribe(app, redis, source, respTopic=answers)
    app.router.text("/recorder/release")
    eventually(lambda: redis.read(answers) == ["held", "next"])
    wait_reason(app, source, "Running")


@pytest.mark.parametrize("kind", KINDS)
def test_a_refused_publish_is_reported_and_repeated_without_the_function(app, brokers, kind):
    broker = brokers[kind]
    [source] = broker.topics("in")
    answers = broker.unusable_topic("out")
    broker.send(source, ["good"])
    subscribe(app, broker, source, respTopic=answers)
    causes = {Kafka: "Unknown topic", Nats: "no stream", RabbitMq: "no such queue", Redis: "WRONGTYPE"}
    cause = {**causes, Sqs: "QueueDoesNotExist"}[kind]
    message = wait_reason(app, source, "CannotPublish")
    assert f"cannot publish to {answers}" in message and cause in message
    broker.mend(answers)
    wait_reason(app, source, "Running")
    assert broker.read(answers) == ["good"]
    assert len(calls_from(app, source)) == 1


def test_a_missing_error_queue_does_not_use_up_a_quorum_queues_deliveries(app, brokers):
    rabbit = brokers[RabbitMq]
    source, errors = unique("in"), rabbit.unusable_topic("errors")
    rabbit.create([source], {"x-queue-type": "quorum", "x-delivery-limit": 2})
    rabbit.send(source, ["fail"])
    subscribe(app, rabbit, source, errorTopic=errors)
    wait_reason(app, source, "CannotPublish")
    # As its timeout for acknowledgements does after half an hour.
    rabbit.close_connections()
    eventually(lambda: "no such queue" in wait_reason(app, source, "BrokerFailed"))
    assert len(calls_from(app, source)) == 1
    rabbit.mend(errors)
    assert eventually(lambda: rabbit.count(errors)) == 1


@pytest.mark.parametrize("kind", [Kafka, Nats, RabbitMq, Sqs])
def test_an_answer_that_is_too_large_sends_its_message_to_the_error_topic(app, brokers, kind):
    broker = brokers[kind]
    source, answers, errors = broker.topics("in", "out", "errors")
    broker.send(source, ["large", "next"])
    subscribe(app, broker, source, respTopic=answers, errorTopic=errors, maxRetries=2)
    [report] = map(json.loads, eventually(lambda: broker.read(errors)))
    assert report["FunctionHTTPRequest"]["Message"] == "large"
    assert "bytes are over the size limit" in report["FunctionHTTPResponse"]["ErrorString"]
    assert eventually(lambda: broker.read(answers)) == ["next"]
    assert sorted(call["body"] for call in calls_from(app, source)) == ["large", "next"]


def test_a_message_whose_report_is_too_large_goes_to_the_error_topic_as_it_came(app, brokers):
    nats = brokers[Nats]
    [source] = nats.topics("in")
    errors = unique("errors")
    nats.jetstream(lambda streams: streams.add_stream(name=errors, subjects=[errors], max_msg_size=100))
    nats.send(source, ["fail"])
    subscribe(app, nats, source, errorTopic=errors)
    assert eventually(lambda: nats.read(errors)) == ["fail"]


def test_a_function_that_answers_as_the_router_has_failed_and_is_not_called_again(app, brokers):
    redis = brokers[Redis]
    source, errors = redis.topics("in", "errors")
    redis.send(source, ["impostor"])
    subscribe(app, redis, source, errorTopic=errors, maxRetries=1)
    [report] = map(json.loads, eventually(lambda: redis.read(errors)))
    assert report["FunctionHTTPResponse"]["ErrorString"] == "the function answered 503 Service Unavailable"
    assert len(calls_from(app, source)) == 2


def test_what_a_client_library_cannot_take_stops_no_other_trigger(app, brokers, platform):
    def restarts():
        return [pod["status"]["containerStatuses"][0]["restartCount"] for pod in platform.items("pods", "svc=triggers")]

    before = restarts()
    rabbit, kafka = brokers[RabbitMq], brokers[Kafka]
    [queue] = rabbit.topics("in")
    subscribe(app, rabbit, queue, metadata={"vhostName": "v" * 256})
    assert "at most 255 bytes" in wait_reason(app, queue, "BrokerFailed")

    source, answers = kafka.topics("in", "out")
    kafka.send(source, ["good"], headers=[(b"caf\xe9", b"1"), ("empty", None)])
    subscribe(app, kafka, source, respTopic=answers)
    assert eventually(lambda: kafka.read(answers)) == ["good"]
    assert restarts() == before


def test_no_more_messages_are_in_flight_than_allowed(project, brokers):
    rabbit = brokers[RabbitMq]
    source, answers = rabbit.topics("in", "out")
    rabbit.send(source, [f"nap:{number}" for number in range(30)])
    project.kube.secret(source, **rabbit.secret)
    queue = trigger(rabbit, source, respTopic=answers, metadata={"concurrent": "3"})
    project.deploy({**recorder.files(project.host), "specs/queue.yaml": queue})
    eventually(lambda: rabbit.count(answers) == 30)
    assert project.router.get("/recorder/calls").json()["peak"] == 3


def test_a_classic_kafka_trigger_uses_the_charts_brokers_and_starts_at_the_end(app, brokers):
    kafka = brokers[Kafka]
    source, answers, errors = kafka.topics("in", "out", "errors")
    kafka.send(source, ["before"])
    classic = trigger(kafka, source, mqtkind="fission", secret="", respTopic=answers, errorTopic=errors, maxRetries=2)
    del classic["spec"]["metadata"]
    app.kube.apply(classic)
    wait_reason(app, source, "Running")
    kafka.send(source, ["flaky", "fail"], headers={"Trace": "7"})
    [answer], [error] = eventually(lambda: kafka.records(answers)), eventually(lambda: kafka.records(errors))
    assert (answer.value(), dict(answer.headers())["Content-Type"][:10]) == (b"flaky", b"text/plain")
    expected = {"Trace": b"7", "MessageSource": source.encode(), "RecycleCounter": b"1", "OriginalMessage": b"fail"}
    assert dict(error.headers()) == expected
    calls = calls_from(app, source)
    assert {call["body"] for call in calls} == {"flaky", "fail"}
    assert (calls[0]["headers"]["trace"], calls[0]["headers"]["x-fission-mqtrigger-resptopic"]) == ("7", answers)


def test_the_record_of_a_background_call_reaches_its_kafka_destination(app, brokers):
    kafka = brokers[Kafka]
    [records] = kafka.topics("records")
    invocation = {"onSuccess": {"topic": {"messageQueueType": "kafka", "topic": records}}}
    package = {"subpath": "functions/recorder", "functionName": "index"}
    mail = function("mail", "node", package=package, invocation=invocation)
    app.deploy({"specs/mail.yaml": [mail, route("mail", host=app.host, invocationMode="async")]})
    accepted = app.router.post("/mail", "good", headers={"Content-Type": "text/plain"})
    assert accepted.status == 202, accepted
    [record] = map(json.loads, eventually(lambda: kafka.read(records)))
    context = record["requestContext"]
    assert (context["invocationId"], context["condition"]) == (accepted.json()["invocationId"], "Success")
    assert base64.b64decode(record["responsePayload"]) == b"good"


def test_a_stuck_partition_holds_up_no_other(app, brokers):
    kafka = brokers[Kafka]
    source, answers = kafka.topics("in", "out")
    # Enough behind the stuck message to pause its partition.
    kafka.send(source, ["fail", *[f"fail:{'x' * 50_000}"] * 30])
    subscribe(app, kafka, source, {"sasl": "plaintext"}, respTopic=answers)
    wait_reason(app, source, "MessageStuck")
    kafka.send(source, [f"{key}:free" for key in range(16)])
    eventually(lambda: kafka.count(answers) >= 8)
    consistently(lambda: not any(body.startswith("fail") for body in kafka.read(answers)), 1)
    subscribe(app, kafka, source, respTopic=answers, errorTopic=kafka.topics("errors")[0])
    eventually(lambda: kafka.count(answers) >= 46)


def test_the_push_consumer_that_a_connector_left_is_used(app, brokers):
    nats = brokers[Nats]
    source, answers = nats.topics("in", "out")
    config = ConsumerConfig(durable_name="left", deliver_subject=f"inbox.{source}", deliver_policy="new")
    nats.send(source, ["done before"])
    nats.jetstream(lambda streams: streams.add_consumer(source, config))
    nats.send(source, ["waiting"])
    subscribe(app, nats, source, respTopic=answers, metadata={"stream": source, "consumer": "left"})
    assert eventually(lambda: nats.read(answers)) == ["waiting"]


def test_sqs_takes_its_keys_from_the_secret_alone_and_picks_up_new_ones(app, brokers):
    sqs = brokers[Sqs]
    [source] = sqs.topics("in")
    app.kube.apply(trigger(sqs, source, secret="", metadata=sqs.secret))
    assert "awsAccessKeyID must be in the trigger's Secret" in wait_reason(app, source, "BrokerFailed")
    subscribe(app, sqs, source, {"awsSecretAccessKey": "mistaken"})
    eventually(lambda: "403 Forbidden" in wait_reason(app, source, "BrokerFailed"))
    app.kube.secret(source, **sqs.secret)
    wait_reason(app, source, "Running")


def test_an_sqs_message_stays_hidden_while_it_is_tried_and_is_handed_back_after(app, brokers):
    sqs = brokers[Sqs]
    [source] = sqs.topics("in")
    sqs.send(source, ["fail"], MessageAttributes={"Trace": {"DataType": "String", "StringValue": "7"}})
    subscribe(app, sqs, source, metadata={"retryDelay": "1m"})
    wait_reason(app, source, "MessageStuck")
    # Longer than its `visibilityTimeout`.
    consistently(lambda: len(calls_from(app, source)) == 1, 12)
    headers = calls_from(app, source)[0]["headers"]
    assert headers["trace"] == "7" and headers["messageid"]
    app.kube("delete", "messagequeuetrigger", source)
    assert eventually(lambda: sqs.read(source)) == ["fail"]


def test_a_fifo_queue_keeps_each_groups_order_and_a_stuck_group_holds_up_no_other(app, brokers):
    sqs = brokers[Sqs]
    source, answers = (f"{unique(role)}.fifo" for role in ["in", "out"])
    sqs.create([source, answers])
    sqs.send(source, ["fail", "behind"], group="stuck")
    # The first takes longest, and the equal ones must not be taken for one.
    sqs.send(source, ["nap", "same", "same", "last"], group="free")
    subscribe(app, sqs, source, respTopic=answers)
    eventually(lambda: sqs.count(source) == 2)
    assert sqs.read(answers) == ["nap", "same", "same", "last"]
    calls = {(call["body"], call["headers"]["messagegroupid"]) for call in calls_from(app, source)}
    assert calls == {("fail", "stuck"), ("nap", "free"), ("same", "free"), ("last", "free")}


def test_the_examples_queue_works_and_another_type_does_not_stop_the_commit(project, brokers):
    redis = brokers[Redis]
    project.kube.secret("redis", address=f"{redis.host}:{redis.port}", password=PASSWORD)
    project.spec["overlay"] = "queue"
    foreign = fission(
        "MessageQueueTrigger", "pubsub", messageQueueType="gcp-pubsub", topic="a", functionref={"name": "words"}
    )
    needed = ("specs/environments", "specs/words", "functions/words", "overlays/queue")
    files = {name: text for name, text in read_files(EXAMPLES).items() if name.startswith(needed)}
    route = "  relativeurl:"
    files["specs/words.yaml"] = files["specs/words.yaml"].replace(route, f"  host: {project.host}\n{route}")
    project.deploy({**files, "specs/pubsub.yaml": foreign})
    redis.send("texts", ["The cat and the cat"])
    assert json.loads(eventually(lambda: redis.read("counts"))[0]) == {"cat": 2}
    message = wait_reason(project, "pubsub", "UnsupportedQueue")
    assert "gcp-pubsub" in message and "kafka, nats-jetstream, rabbitmq, redis" in message


@pytest.mark.disruptive
@pytest.mark.long
def test_of_10000_messages_none_is_lost_when_consumer_and_broker_are_killed(app, brokers):
    def bodies(broker):
        return [f"{broker.type}-{number % 50}:{number}" for number in range(10_000)]

    def begin(broker):
        source, answers = broker.topics("in", "out")
        broker.send(source, bodies(broker))
        subscribe(app, broker, source, respTopic=answers, metadata={"concurrent": "8"})
        return broker, answers

    def restart_midway(stream):
        broker, answers = stream
        begun = broker.count(answers)
        assert eventually(lambda: (count := broker.count(answers)) > begun and count) < 10_000
        broker.kill()
        broker.start()
        broker.wait_ready()
        eventually(lambda: broker.count(answers) >= 10_000 and set(broker.read(answers)) == set(bodies(broker)), 400)

    app.kube("delete", "messagequeuetriggers", "--all")
    streams = at_once(begin, [brokers[kind] for kind in DURABLE])
    eventually(lambda: all(broker.count(answers) for broker, answers in streams))
    node.kill("meitner-triggers")
    assert all(broker.count(answers) < 10_000 for broker, answers in streams)
    at_once(restart_midway, streams)

    # A message may come twice, and none before its predecessor in the partition.
    first_seen = list(dict.fromkeys(call["body"] for call in recorder.calls(app.router)))
    for key in range(50):
        numbers = [int(body.split(":")[1]) for body in first_seen if body.startswith(f"kafka-{key}:")]
        assert numbers == list(range(key, 10_000, 50))
