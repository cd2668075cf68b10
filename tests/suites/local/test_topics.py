"""Topics of the durable store, under `meitner dev`."""

import pytest

from harness import eventually, unique
from harness.manifests import fission
from harness.work import LANGUAGES, Refused, app_files, helpers, running, worker

pytestmark = pytest.mark.xdist_group("topics")


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    directory = tmp_path_factory.mktemp("topics")
    functions = {
        "billing": worker(),
        "audit": worker(topics=["orders"]),
        "sink": worker(topics=["bills", "unbilled"]),
        **helpers(*LANGUAGES),
    }
    in_fissions_form = fission(
        "MessageQueueTrigger",
        "billing",
        functionref={"type": "name", "name": "billing"},
        messageQueueType="statestore",
        mqtkind="fission",
        topic="orders",
        respTopic="bills",
        errorTopic="unbilled",
        maxRetries=1,
    )
    with running(directory, app_files(directory, functions, in_fissions_form)) as app:
        yield app


def bodies(app, function, tag):
    return [call["body"] for call in app.calls(function, tag)]


@pytest.mark.parametrize("language", LANGUAGES)
def test_each_trigger_gets_every_event_in_order(app, language):
    tag = unique()
    events = [{"tag": tag, "number": number} for number in range(20)]
    for event in events:
        app.ask(language, "publish", "orders", event)
    eventually(lambda: len(app.calls(tag=tag)) >= 3 * len(events))
    assert bodies(app, "billing", tag) == bodies(app, "audit", tag) == events
    assert [answer["got"] for answer in bodies(app, "sink", tag)] == events
    assert app.calls("billing", tag)[0]["headers"]["x-fission-mqtrigger-topic"] == "orders"


def test_an_event_waits_until_the_one_before_it_is_done(app, tmp_path):
    tag = unique()
    slow, quick = {"tag": tag, "hold": str(tmp_path / "go")}, {"tag": tag}
    for event in (slow, quick):
        app.ask("node", "publish", "orders", event)
    eventually(lambda: app.calls("billing", tag))
    # Other work goes on meanwhile, so a worker was free for the second event.
    assert app.finished("jobs", app.ask("node", "enqueue", "sink", {}))["status"] == "succeeded"
    assert bodies(app, "billing", tag) == [slow]
    (tmp_path / "go").touch()
    eventually(lambda: bodies(app, "billing", tag) == [slow, quick])


def test_an_event_that_keeps_failing_goes_to_the_error_topic_or_becomes_a_dead_letter(app):
    tag = unique()
    bad, good = {"tag": tag, "status": 500}, {"tag": tag}
    for event in (bad, good):
        app.ask("node", "publish", "orders", event)
    eventually(lambda: good in bodies(app, "billing", tag))
    assert bodies(app, "billing", tag) == [bad, bad, good]
    errors = eventually(lambda: [call for call in app.calls("sink", tag) if call["body"] == bad])
    assert errors[0]["headers"]["x-fission-mqtrigger-topic"] == "unbilled"
    [dead] = eventually(lambda: app.json("jobs", "list", "--function", "audit", "--status", "failed"))
    assert dead["origin"] == "topic orders"


def test_an_event_keeps_its_media_type(app):
    tag = unique()
    app.ask("python", "publish", "orders", f"{tag} é")
    [call] = eventually(lambda: app.calls("audit", tag))
    assert (call["body"], call["headers"]["content-type"]) == (f"{tag} é", "text/plain; charset=utf-8")


@pytest.mark.parametrize(("topic", "size", "status"), [("no spaces", 1, 400), ("orders", (256 << 10) + 1, 413)])
def test_a_bad_name_or_a_large_event_is_refused(app, topic, size, status):
    with pytest.raises(Refused) as refusal:
        app.ask("node", "publish", topic, "x" * size)
    assert refusal.value.status == status
