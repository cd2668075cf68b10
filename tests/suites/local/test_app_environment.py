"""`meitner-env-app` by itself, as a pod's fetcher drives it."""

import errno
import os
import signal
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import Background, Endpoint, binary, eventually, free_port, write_files
from harness.apps import NODE_SERVER, PYTHON_SERVER


class Pod(Background):
    def __init__(self, directory, env):
        self.directory, self.port = directory, free_port()
        settings = {"RUNTIME_HOST": "127.0.0.1", "RUNTIME_PORT": str(self.port), **env}
        super().__init__(binary("meitner-env-app"), env=settings)
        self.http = Endpoint(f"http://127.0.0.1:{self.port}")
        eventually(lambda: self.http.get("/").text == "no app is loaded")

    def load(self, command, seconds=130):
        body = {"filepath": str(self.directory), "functionName": command}
        return self.http.post("/v2/specialize", json=body, headers={"X-Meitner-Timeout": str(seconds)})

    def serve(self, command):
        loaded = self.load(command)
        assert loaded.status == 200, loaded.text
        return self.http.get("/").json()


@pytest.fixture
def pod(tmp_path):
    write_files(tmp_path, {"server.js": NODE_SERVER, "server.py": PYTHON_SERVER})
    with ExitStack() as running:
        yield lambda **env: running.enter_context(Pod(tmp_path, env))


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")")[-1].split()[0] != "Z"
    except OSError:
        return False


def test_a_server_gets_the_port_itself_and_its_variables(pod):
    running = pod(HOME="/nowhere", PORT="3000")
    env = running.serve('node server.js "$PORT" "$HOST"')["env"]
    assert (env["PORT"], env["HOST"], env["NODE_ENV"]) == (str(running.port), "127.0.0.1", "production")
    assert os.access(env["HOME"], os.W_OK) and "RUNTIME_PORT" not in env
    assert "and not 3000" in running.output and "relayed" not in running.output
    assert pod(NODE_ENV="test").serve('node server.js "$PORT" "$HOST"')["env"]["NODE_ENV"] == "test"


@pytest.mark.parametrize(("port", "host"), [("$PORT", "::1"), ("$PORT", "127.0.0.2"), ("$FIXED", "127.0.0.1")])
def test_a_server_that_listens_elsewhere_is_found(pod, port, host):
    assert pod(FIXED=str(free_port())).serve(f"node server.js {port} {host}")["address"] == host


def test_a_port_that_opens_first_is_not_taken_for_the_app(pod, tmp_path):
    # One process opens both, as a second could take longer to start than the environment waits.
    first = f"require('node:http').createServer((_, it) => it.end()).listen({free_port()}, '127.0.0.2');"
    write_files(tmp_path, {"server.js": f"{first} setTimeout(() => {{ {NODE_SERVER} }}, 500);"})
    assert pod().serve("node server.js $PORT $HOST")["address"] == "127.0.0.1"


def test_a_server_without_reuseaddr_serves_too(pod, tmp_path):
    (tmp_path / "server.py").write_text(
        PYTHON_SERVER.replace("http.server.ThreadingHTTPServer", "__import__('socketserver').ThreadingTCPServer")
    )
    assert pod().serve("python3 server.py")["url"] == "/"


LISTENS_AND_FAILS = """python3 -c '
import os, socket, time
listener = socket.create_server((os.environ["HOST"], int(os.environ["PORT"])))
time.sleep(0.5)
exit("the worker failed to boot")'"""


@pytest.mark.parametrize(
    ("command", "seconds", "words"),
    [
        ("seq 100000; echo no database >&2; exit 3", 130, ["exited with status 3", "no database"]),
        ("nosuchprogram", 130, ["status 127", "nosuchprogram: "]),
        ("true", 130, ["status 0", "printed nothing"]),
        ("echo migrating; sleep 100", 10, ["took no connection in 5 s", "migrating"]),
        (LISTENS_AND_FAILS, 130, ["status 1", ":\nthe worker failed to boot"]),
    ],
)
def test_a_server_that_does_not_start_fails_the_load_with_its_last_words(pod, command, seconds, words):
    running = pod()
    failed = running.load(command, seconds)
    assert failed.status == 500 and len(failed.body) < 8000
    assert all(it in failed.text for it in words), failed.text
    assert running.process.wait(30) == 1


def test_a_load_with_no_command_is_refused_and_leaves_the_pod_free(pod):
    running = pod()
    assert "`functionName` is empty" in running.load(" ").text
    assert "version: 2" in running.http.post("/specialize").text
    running.serve("python3 server.py")


def test_it_ends_with_its_server_and_with_its_status(pod):
    running = pod()
    running.serve("node server.js $PORT $HOST")
    with pytest.raises(OSError):
        running.http.get("/exit")
    assert running.process.wait(30) == 7


def test_sigterm_reaches_a_server_under_a_shell_and_is_waited_for(pod, tmp_path):
    slow_exit = 'process.on("SIGTERM", () => setTimeout(() => { console.log("drained"); process.exit() }, 300));'
    (tmp_path / "server.js").write_text(NODE_SERVER + slow_exit)
    running = pod()
    running.serve("node server.js $PORT $HOST; echo the shell went on")
    assert running.stop() == 0
    assert running.output == "drained\n"


def test_orphans_are_reaped(pod, tmp_path):
    pod().serve("(sleep 0.2 & echo $! >orphan); python3 server.py")
    eventually(lambda: not Path("/proc", (tmp_path / "orphan").read_text().strip()).exists())


def test_no_server_outlives_sigkill(pod):
    running = pod()
    pid = running.serve("python3 server.py; true")["pid"]
    running.stop(signal.SIGKILL)
    eventually(lambda: not is_running(pid))

    def is_refused():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", running.port)) == errno.ECONNREFUSED

    # A process's last thread, which closes its sockets, may end after its first.
    eventually(is_refused)
