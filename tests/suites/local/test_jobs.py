"""Background calls and `meitner jobs`, under `meitner dev`."""

import base64
import json
import signal

import pytest

from harness import consistently, eventually, unique
from harness.manifests import fission
from harness.work import LANGUAGES, App, Refused, app_files, helpers, in_background, running, worker

pytestmark = pytest.mark.xdist_group("jobs")

QUICK = {"maxAttempts": 4, "backoffBase": "20ms", "jitter": False}
KAFKA = {"topic": {"messageQueueType": "kafka", "topic": "exports"}}
MAIL = worker(in_background("/mail/{to}"), invocation={"retry": QUICK})


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    directory = tmp_path_factory.mktemp("jobs")
    destinations = {"onSuccess": {"function": {"name": "sink"}}, "onFailure": {"topic": {"topic": "failures"}}}
    functions = {
        "mail": MAIL,
        "pair": worker(in_background("/pair"), "/pair-now", invocation={"maxConcurrency": 2}),
        "chain": worker(in_background("/chain"), invocation={"retry": QUICK, **destinations}),
        "export": worker(in_background("/export"), invocation={"onSuccess": KAFKA}),
        "sink": worker(topics=["failures"]),
        "ticker": worker(env={"FAIL_TRIES": "1"}, invocation={"retry": QUICK}),
        **helpers(*LANGUAGES),
    }
    timer = fission("TimeTrigger", "tick", cron="@every 1s", invocationMode="async", functionref={"name": "ticker"})
    with running(directory, app_files(directory, functions, timer)) as app:
        yield app


def test_an_async_route_answers_at_once_and_the_function_gets_the_path_and_its_variables(app, tmp_path):
    body = {"tag": unique(), "hold": str(tmp_path / "go")}
    answer = app.http.post("/mail/ada?draft=1", json=body, headers={"X-Shop": "tea"})
    assert answer.status == 202
    job = answer.json()["invocationId"].removeprefix("asyncinv/")
    assert answer.headers["X-Fission-Invocation-Id"] == f"asyncinv/{job}"
    assert answer.headers["Location"] == f"/.meitner/jobs/{job}"

    [call] = eventually(lambda: app.calls(tag=body["tag"]))
    assert (call["url"], call["params"], call["body"], call["attempt"]) == ("/mail/ada?draft=1", {"to": "ada"}, body, 1)
    assert (call["headers"]["x-shop"], call["headers"]["x-fission-invocation-id"]) == ("tea", f"asyncinv/{job}")
    assert app.look_up("jobs", job)["status"] == "running"
    (tmp_path / "go").touch()
    done = app.finished("jobs", job)
    assert (done["status"], done["attempts"], done["result"]["body"]["got"]) == ("succeeded", 1, body)


def test_fissions_header_makes_any_call_of_a_function_with_invocation_async(app):
    assert app.http.post("/pair-now", json={}).status == 200
    job = app.start("/pair-now", {}, headers={"X-Fission-Invoke-Mode": "async"})
    assert app.finished("jobs", job)["status"] == "succeeded"


def test_a_failing_call_is_tried_again_and_a_refused_one_is_not(app):
    tag = unique()
    flaky, hopeless, refused = (
        app.finished("jobs", app.start("/mail/a", body))
        for body in [{"tag": tag, "failTries": 3}, {"failTries": 9}, {"status": 422}]
    )
    assert (flaky["status"], [call["attempt"] for call in app.calls(tag=tag)]) == ("succeeded", [1, 2, 3, 4])
    assert (hopeless["status"], hopeless["attempts"], hopeless["reason"]) == ("failed", 4, "retries exhausted")
    assert (refused["attempts"], refused["reason"], refused["result"]["status"]) == (1, "http_4xx", 422)


def test_a_dedup_key_counts_for_one_function_while_its_job_is_unfinished(app, tmp_path):
    def send(path):
        return app.start(path, {"tag": key, "hold": str(tmp_path / "go")}, headers={"X-Fission-Dedup-Key": key})

    key = unique()
    first, again, other = send("/mail/a"), send("/mail/b"), send("/pair")
    assert first == again != other
    (tmp_path / "go").touch()
    assert [app.finished("jobs", job)["status"] for job in (first, other)] == ["succeeded"] * 2
    assert sorted(call["function"] for call in app.calls(tag=key)) == ["mail", "pair"]
    assert send("/mail/a") != first


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_handler_makes_jobs_with_a_delay_and_looks_them_up(app, language):
    key = unique()
    late = app.ask(language, "enqueue", "mail", {"tag": key}, delay="1h", dedupKey=key)
    assert app.ask(language, "enqueue", "mail", {}, dedupKey=key) == late
    soon = app.ask(language, "enqueue", "mail/7?x=1", {"n": 7}, delay=0.1)
    eventually(lambda: app.ask(language, "getJob", soon)["status"] == "succeeded")
    assert app.ask(language, "getJob", soon)["result"]["body"]["got"] == {"n": 7}
    assert (app.ask(language, "getJob", late)["status"], app.calls(tag=key)) == ("pending", [])

    assert app.json("jobs", "show", late)["release"] == "local-1"
    assert app.command("jobs", "cancel", late).stdout == "Cancelled 1 job\n"
    assert app.ask(language, "getJob", late)["reason"] == "cancelled"
    with pytest.raises(Refused, match="typo") as refusal:
        app.ask(language, "enqueue", "typo", {})
    assert refusal.value.status == 404


def test_no_more_than_max_concurrency_run_at_once(app, tmp_path):
    tag = unique()
    jobs = [app.start("/pair", {"tag": tag, "hold": str(tmp_path / "go")}) for _ in range(5)]
    eventually(lambda: len(app.calls(tag=tag)) >= 2)
    assert app.finished("jobs", app.start("/mail/a", {}))["status"] == "succeeded"
    consistently(lambda: len(app.calls(tag=tag)) == 2, 0.5)
    (tmp_path / "go").touch()
    assert [app.finished("jobs", job)["status"] for job in jobs] == ["succeeded"] * 5


@pytest.mark.parametrize(
    ("body", "condition", "status"), [({}, "Success", 200), ({"failTries": 9}, "RetriesExhausted", 500)]
)
def test_a_destination_gets_the_record_of_a_call(app, body, condition, status):
    job = app.start("/chain", body)
    [call] = eventually(lambda: app.calls("sink", job))
    record = call["body"]
    assert record["requestContext"]["invocationId"] == f"asyncinv/{job}"
    assert (record["requestContext"]["condition"], record["responseContext"]["statusCode"]) == (condition, status)
    assert json.loads(base64.b64decode(record["requestPayload"])) == body


def test_an_async_timers_ticks_are_tried_again(app):
    jobs = eventually(lambda: app.json("jobs", "list", "--function", "ticker", "--status", "succeeded"))
    assert {(job["target"], job["attempts"]) for job in jobs} == {("ticker", 2)}


def test_bad_input_is_refused_with_its_cause(app):
    assert app.http.post("/mail/a", b"x" * ((256 << 10) + 1)).status == 413
    assert app.http.post("/mail/a", json={}, headers={"X-Meitner-Delay": "soon"}).status == 400
    assert app.http.get(f"/.meitner/jobs/{'0' * 32}").status == 404
    for arguments, words in [
        (["show", "0" * 32], "0" * 32),
        (["show", "../runs"], "is not a job's id"),
        (["retry", "0" * 32], "no dead letter was found for 1 id"),
        (["list", "--preview", "typo"], "there is no Preview typo"),
    ]:
        done = app.command("jobs", *arguments, check=False)
        assert (done.returncode, words in done.stderr) == (1, True), done.stderr


def test_the_api_reaches_only_the_namespace_and_the_repository_that_it_is_asked_for(app):
    job = app.start("/mail/a", {})
    for path, status in [
        (f"default/jobs/{job}", 200),
        (f"default/jobs/{job}?repository=local", 200),
        (f"default/jobs/{job}?repository=other", 404),
        (f"other/jobs/{job}", 404),
        (f"other/jobs/{job}?repository=local", 404),
        ("default/jobs?limit=1001", 400),
    ]:
        assert app.server.page.get(f"/api/v1/namespaces/{path}").status == status, path
    assert app.server.page.get("/api/v1/namespaces/other/jobs").json()["items"] == []


def test_a_dead_letter_is_read_and_retried_on_the_commit_that_fixes_it(dev, repo, tmp_path):
    repo.push(app_files(tmp_path, {"mail": MAIL}))
    app = App(dev(repo.url), tmp_path)
    jobs = [app.start(f"/mail/{to}", {"failIn": "one"}) for to in ("ada", "bob", "eve")]
    assert [app.finished("jobs", job)["status"] for job in jobs] == ["failed"] * 3
    assert {job["id"] for job in app.json("jobs", "list", "--status", "failed")} == set(jobs)
    listed = app.command("jobs", "list", "--limit", 2)
    assert (listed.stdout.count("retries exhausted"), "raise --limit" in listed.stderr) == (2, True)
    shown = app.command("jobs", "show", f"asyncinv/{jobs[0]}").stdout
    assert all(words in shown for words in ["POST /mail/ada", '{"failIn": "one"}', "Answer: 500"]), shown

    repo.push(app_files(tmp_path, {"mail": MAIL}, version="two"))
    app.server.wait_output("Live: local-2")
    assert app.json("jobs", "retry", jobs[0]) == {"count": 1}
    assert app.json("jobs", "retry", "--all") == {"count": 2}
    results = [app.finished("jobs", job) for job in jobs]
    assert [(it["status"], it["result"]["body"]["version"]) for it in results] == [("succeeded", "two")] * 3


def test_an_accepted_job_survives_a_crash(dev, repo, tmp_path):
    repo.push(app_files(tmp_path, {"mail": MAIL}))
    first = App(dev(repo.url), tmp_path)
    job = first.start("/mail/ada", {}, headers={"X-Meitner-Delay": "2s"})
    first.server.stop(signal.SIGKILL)
    assert App(dev(repo.url), tmp_path).finished("jobs", job)["status"] == "succeeded"


def test_a_kafka_destination_becomes_a_dead_letter_that_says_why(app):
    assert app.finished("jobs", app.start("/export", {}))["status"] == "succeeded"
    eventually(lambda: "`meitner dev` has no Kafka" in json.dumps(app.json("jobs", "list", "--status", "failed")))
