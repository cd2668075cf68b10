"""Kept logs and `meitner logs`, under `meitner dev` and in a storagesvc of the test's own."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest
from google.protobuf.json_format import Parse
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from harness import Background, binary, eventually, meitner, unique
from harness.manifests import shell_function
from harness.storage import LOGS, Storage, log_line
from harness.work import in_background, running

pytestmark = pytest.mark.xdist_group("logs")

HANDLERS = """
exports.talk = async (req, res) => {
  console.log(`talking of ${req.body.word}`);
  res.status(req.body.status ?? 200).json({});
};
exports.flood = async (req, res) => {
  for (let line = 0; line < 1500; line++) console.log("x".repeat(5000));
  res.json({});
};
exports.crash = async () => {
  console.error("last words");
  setTimeout(() => process.exit(3), 50);
  await new Promise(() => {});
};
"""
RETRY = {"retry": {"maxAttempts": 2, "backoffBase": "20ms"}}


def described(handler, *routes, **fields):
    return {"path": "node", "runtime": "node", "handler": f"main.{handler}", "routes": list(routes), **fields}


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    functions = {
        "talk": described("talk", "/talk", "/pin/{code}"),
        "later": described("talk", in_background("/later"), invocation=RETRY),
        "flood": described("flood", "/flood"),
        "crash": described("crash", "/crash"),
    }
    files = {"node/main.js": HANDLERS, "meitner.yaml": {"functions": functions}}
    with running(tmp_path_factory.mktemp("logs"), files) as app:
        yield app


def dev_flag(server):
    return f"--dev={urlsplit(server.page.url).port}"


def search(server, *arguments):
    output = meitner("logs", *arguments, "-o", "json", dev_flag(server)).stdout
    return [json.loads(line) for line in output.splitlines()]


def wait_lines(server, count, *arguments):
    eventually(lambda: len(search(server, *arguments)) == count)
    return search(server, *arguments)


def test_a_failed_request_leads_to_its_output_and_keeps_no_secret(app):
    word = unique()
    answer = app.http.post("/pin/8642?token=hunter2", json={"word": word, "status": 500})
    request, release = answer.headers["X-Fission-Request-Id"], answer.headers["X-Meitner-Release"]
    lines = {it["kind"]: it for it in wait_lines(app.server, 2, "--request", request)}
    assert {(it["function"], it["release"]) for it in lines.values()} == {("talk", release)}
    assert lines["output"]["text"] == f"talking of {word}"
    assert (lines["request"]["status"], lines["request"]["path"]) == (500, "/pin/{code}")
    assert "hunter2" not in json.dumps(lines)

    assert search(app.server, "--failed", "--route", lines["request"]["route"]) == [lines["request"]]
    assert search(app.server, "talk", "--grep", word.upper(), "--since", "1d") == [lines["output"]]
    for other in [["later"], ["--until", "1h"], ["--release", "none"]]:
        assert search(app.server, *other, "--request", request) == []
    assert "since must be a time" in app.command("logs", "--since", "yesterday", check=False).stderr


def test_each_try_of_a_job_has_a_line_and_following_shows_them(app):
    word = unique()
    with Background(binary(), "logs", "later", "--follow", dev_flag(app.server)) as following:
        job = app.start("/later", {"word": word, "status": 503})
        eventually(lambda: following.output.count(f"job={job}") == 2 == following.output.count(word))
    tries = search(app.server, "--request", job)
    assert [it["status"] for it in tries] == [503, 503]
    requests = search(app.server, "--request", tries[0]["requestId"], "--kind", "request")
    assert sorted(it["status"] for it in requests) == [202, 503, 503]


def test_a_flood_loses_only_its_own_lines_and_a_crash_keeps_its_last_words(app):
    def drops_lines():
        if search(app.server, "flood", "--grep", "meitner: lines are being dropped"):
            return True
        # On a busy machine, a flood can be too slow to pass the limit.
        app.http.post("/flood")
        return False

    word = unique()
    assert app.http.post("/flood").status == app.http.post("/talk", json={"word": word}).status == 200
    eventually(drops_lines)
    wait_lines(app.server, 1, "--grep", word)
    assert app.http.post("/crash").status >= 500
    for words in ["last words", "its process ended"]:
        eventually(lambda words=words: search(app.server, "crash", "--kind", "output", "--grep", words))


def test_a_previews_lines_are_apart_and_lines_outlive_a_restart(dev, repo):
    def speakers(*arguments):
        return {it["text"] for it in search(server, "--grep", "speaks", *arguments)}

    repo.push(shell_function("a", "echo production speaks >&2"))
    repo.git("checkout", "-b", "idea")
    repo.push(shell_function("a", "echo preview speaks >&2"))
    server = dev(repo.url, "--previews")
    server.wait_answer("/a")
    eventually(lambda: server.http.get("/a", headers={"Host": "idea.localhost"}).status == 200)
    eventually(lambda: speakers("--preview", "idea") == {"preview speaks"} and speakers() == {"production speaks"})
    server.stop()
    server = dev(repo.url, "--previews")
    eventually(lambda: speakers() == {"production speaks"})


def test_only_the_platform_reaches_the_logs_and_they_are_no_archives(tmp_path):
    line = log_line("team", "cart", time.time_ns(), "r1", "kept")
    with Storage("--directory", tmp_path).ready() as store:
        assert store.http.post(LOGS, line).status == store.post_logs(LOGS, line, namespace="team").status == 401
        assert store.post_logs(LOGS, line).status == 200
    with Storage("--directory", tmp_path).ready() as store:
        assert (store.search_logs("team", request="r1"), store.search_logs("other")) == (["kept"], [])
        assert store.call("GET").json() == []


def test_with_a_collector_lines_go_there_and_wait_while_it_is_busy(tmp_path):
    statuses, received = [503, 200], []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received.append((self.path, Parse(body, ExportLogsServiceRequest())))
            self.send_response(statuses.pop(0))
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        endpoint = f"--logs-otlp-endpoint=http://127.0.0.1:{collector.server_port}"
        with Storage("--directory", tmp_path, endpoint, env={"no_proxy": "*"}).ready() as store:
            line = log_line("team", "cart", 7, "r1", "sent")
            assert [store.post_logs(LOGS, line).status for _ in range(2)] == [503, 200]
            assert "keeps none" in store.post_logs(f"{LOGS}/search", b"{}").text
        collector.shutdown()
    path, export = received[-1]
    [resource] = export.resource_logs
    [record] = resource.scope_logs[0].log_records
    named = {it.key: it.value.string_value for it in [*resource.resource.attributes, *record.attributes]}
    assert (path, record.time_unix_nano, record.body.string_value) == ("/v1/logs", 7, "sent")
    assert (named["service.name"], named["meitner.request.id"]) == ("cart", "r1")
