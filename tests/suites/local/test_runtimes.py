"""The environments' servers on their own: the variables that a claim brings, and how they move requests and answers."""

import hashlib
import http.client
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from harness import eventually, in_parallel
from harness.node import thawed
from harness.runtime import Runtime

MARK = ".meitner-takes-variables"
# Each answers with $WORD and its time zone, as they were when it was loaded.
READERS = {
    "main.js": "const body = `${process.env.WORD} ${new Date(0).getHours()}`;"
    "exports.main = () => ({status: 200, body});",
    "main.py": "import os, time\nbody = f\"{os.environ['WORD']} {time.localtime(0).tm_hour}\"\ndef main(): return body",
    "main.sh": 'echo "$WORD 3"',
    "app": "exec node -e \"http.createServer((_, it) => it.end(process.env.WORD + ' 3'))"
    ".listen(process.env.PORT, '127.0.0.1')\"",
}
VIEWS = """
import hashlib, pathlib, sqlite3, sys, threading, time
from flask import Response, request, url_for

database, barrier, volume = sqlite3.connect(":memory:"), threading.Barrier(3), pathlib.Path(__file__).parents[1]

def wait_for(name):
    while not (volume / name).exists(): time.sleep(0.01)

def parts():
    yield "first"
    wait_for("go")
    yield "second"

def broken():
    yield "first"
    raise ValueError("halfway")

def endless():
    try:
        while True: yield b"x" * 100_000
    finally:
        (volume / "closed").touch()

def slow():
    (volume / "began").touch()
    wait_for("go")
    return "done"

def main():
    return {
        "sqlite": lambda: str(database.execute("select 1").fetchone()[0]),
        "stream": lambda: Response(iter([threading.current_thread().name])),
        "meet": lambda: str(barrier.wait()),
        "parts": lambda: Response(parts()),
        "broken": lambda: Response(broken()),
        "endless": lambda: Response(endless()),
        "large": lambda: Response(b"%07d" % number * 100 for number in range(20_000)),
        "slow": slow,
        "exit": sys.exit,
        "status": lambda: ("body", int(request.args["is"])),
        "sha": lambda: f"{request.content_length} {hashlib.sha256(request.data).hexdigest()}",
        "header": lambda: request.headers["X-Name"].encode("latin-1"),
        "url": lambda: f"{url_for('invoke', _path='a', _external=True)} {request.view_args} {request.endpoint}",
    }[request.path[1:]]()
"""


@pytest.mark.parametrize("file", READERS)
def test_a_request_to_load_sets_variables_before_the_code_runs(tmp_path, file):
    with Runtime(tmp_path, file, READERS[file], WORD="old") as runtime:
        assert (tmp_path / MARK).exists()
        assert runtime.load(variables={"WORD": "né=w", "TZ": "Etc/GMT-3"}).status < 300
        assert runtime.http.text("/") == "né=w 3"


@pytest.mark.parametrize(("file", "agent"), [("main.js", {"NODE_OPTIONS": "-r os"}), ("main.py", {"PYTHONPATH": "/a"})])
def test_a_server_with_an_agent_takes_no_variables_late(tmp_path, file, agent):
    with Runtime(tmp_path, file, "", **agent):
        assert not (tmp_path / MARK).exists()


def test_node_answers_each_of_a_burst_of_connections_with_its_own_body(tmp_path):
    with (
        Runtime(tmp_path, "main.js", "exports.main = (req, res) => res.end(req.rawBody);") as runtime,
        ExitStack() as stack,
    ):
        runtime.load()
        clients = [stack.enter_context(closing(runtime.http.connect())) for _ in range(100)]
        with thawed([runtime.process.pid]):
            runtime.process.send_signal(signal.SIGSTOP)
            for number, client in enumerate(clients):
                client.request("POST", "/", str(number))
        assert [int(client.getresponse().read()) for client in clients] == list(range(100))


@pytest.fixture
def python(tmp_path):
    with Runtime(tmp_path, "main.py", VIEWS) as runtime:
        assert runtime.load().status == 200
        yield runtime


def test_python_keeps_to_the_main_thread_until_requests_overlap(python):
    with closing(python.http.connect()) as client:
        for path, answer in [("/sqlite", b"1"), ("/stream", b"MainThread")] * 200:
            client.request("GET", path)
            assert client.getresponse().read() == answer
    assert sorted(it.text for it in in_parallel(3, lambda: python.http.get("/meet"))) == ["0", "1", "2"]


def test_python_streams_and_never_passes_a_broken_stream_for_a_whole_one(python, tmp_path):
    with closing(python.http.connect()) as client:
        client.request("GET", "/parts")
        answer = client.getresponse()
        assert answer.read(5) == b"first"
        (tmp_path / "go").touch()
        assert answer.read() == b"second"
    assert python.http.get("/large").body == b"".join(b"%07d" % number * 100 for number in range(20_000))
    with pytest.raises(http.client.IncompleteRead):
        python.http.get("/broken")
    with closing(python.http.connect()) as client:
        client.request("GET", "/endless")
        with client.getresponse() as answer:
            answer.read(1)
    eventually((tmp_path / "closed").exists)


def test_python_gets_requests_whole_or_not_at_all(python, tmp_path):
    body = bytes(range(256)) * 8192
    for sent in (body, iter([body[:7], body[7:]])):
        assert python.http.post("/sha", sent).text == f"{len(body)} {hashlib.sha256(body).hexdigest()}"
    assert python.http.get("/header", headers={"X-Name": "é".encode(), "X_Name": "other"}).text == "é"
    assert python.http.post("/sha", headers={"Content-Length": str(2**30 + 1)}).status == 413
    with socket.create_connection(("127.0.0.1", python.port)) as client:
        client.sendall(b"POST /slow HTTP/1.1\r\nContent-Length: 9\r\n\r\ncut")
        client.shutdown(socket.SHUT_WR)
        assert client.recv(1) == b""
    assert python.stop() == 0
    assert not (tmp_path / "began").exists()


def test_python_sends_any_status_and_outlives_an_exit(python):
    answers = [python.http.get(f"/status?is={status}") for status in (204, 304, 999)]
    assert [(it.status, it.text) for it in answers] == [(204, ""), (304, ""), (999, "body")]
    assert python.http.request("HEAD", "/status?is=200").headers["Content-Length"] == "4"
    assert python.http.get("/exit").status == 500
    assert python.http.text("/url") == f"{python.http.url}/a {{'_path': 'url'}} invoke"


def test_python_answers_the_requests_in_flight_before_it_stops(python, tmp_path):
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(python.http.text, "/slow")
        eventually((tmp_path / "began").exists)
        python.process.send_signal(signal.SIGTERM)

        def refuses():
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", python.port)) != 0

        eventually(refuses)
        (tmp_path / "go").touch()
        assert answer.result() == "done"
    assert python.process.wait(60) == 0
