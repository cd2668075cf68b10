"""Servers under `meitner dev`."""

import hashlib
import os
import signal
from pathlib import Path

import pytest

from harness import Endpoint, Load, eventually, free_port, write_files
from harness.apps import app, go_app
from harness.manifests import environment, shell_function


def word(response):
    return response.json()["word"]


def test_a_server_sees_the_request_as_it_was_sent_and_keeps_to_loopback(dev, tmp_path):
    write_files(tmp_path / "source", app("web", "node", "node server.js"))
    server = dev(tmp_path / "source", env={"XDG_CACHE_HOME": str(tmp_path / "cache")})
    server.wait_output("Live: ")
    site, body = Endpoint(server.http.url, "shop.test:81"), os.urandom(1 << 20)
    seen = site.post("/web/a%2Fb//c?x=%20", body).json()
    assert (seen["url"], seen["host"], seen["address"]) == ("/web/a%2Fb//c?x=%20", "shop.test:81", "127.0.0.1")
    assert seen["sha256"] == hashlib.sha256(body).hexdigest()
    assert (
        site.get("/web/old", headers={"X-Forwarded-Proto": "https"}).headers["Location"] == "https://shop.test:81/new"
    )
    assert "installing" not in server.output and "runs here on" not in server.output

    assert site.get("/web/exit").status == 502
    assert site.get("/web").json()["pid"] != seen["pid"]


@pytest.mark.parametrize(("language", "command"), [("node", "node server.js"), ("python", "python3 server.py")])
def test_a_server_with_a_fixed_port_is_deployed_again_with_no_failed_request(dev, tmp_path, language, command):
    source, command = tmp_path / "source", f"{command} {free_port()} 127.0.0.1"
    write_files(source, app("web", language, command))
    server = dev(source)
    server.wait_answer("/web", "one")
    with Load(lambda: server.http.post("/web", "order"), pause=0.01) as load:
        write_files(source, app("web", language, command, word="two"))
        server.wait_answer("/web", "two")
    assert load.failures == []
    assert load.sequences(word) == [["one", "two"]] * 2


def test_a_broken_server_fails_its_deploy_and_the_last_one_serves(dev, tmp_path):
    source = tmp_path / "source"
    write_files(source, app("web", "node", "node server.js"))
    server = dev(source)
    server.wait_answer("/web", "one")
    write_files(source, {"functions/web/server.js": "require('no-such-module')"})
    server.wait_output("is still serving")
    assert "Cannot find module 'no-such-module'" in server.output.split("Failed: ")[1]
    assert word(server.http.get("/web")) == "one"


def test_a_server_that_closes_idle_connections_at_once_loses_no_request(dev, tmp_path):
    write_files(tmp_path / "source", app("web", "python", "IDLE=0.05 python3 server.py $PORT 127.0.0.2"))
    server = dev(tmp_path / "source")
    server.wait_answer("/web", "one")
    with Load(lambda: server.http.get("/web"), clients=1, pause=0.048) as load:
        load.wait_more(40)
    assert load.failures == []


def test_no_server_outlives_a_killed_dev_even_in_a_session_of_its_own(dev, tmp_path):
    write_files(tmp_path / "source", app("web", "python", "setsid python3 server.py & sleep 1000"))
    server = dev(tmp_path / "source")
    server.wait_answer("/web", "one")
    process = Path("/proc", str(server.http.get("/web").json()["pid"]), "cwd")
    assert process.is_symlink() and process.exists()
    server.stop(signal.SIGKILL)
    eventually(lambda: not process.exists())


@pytest.mark.long
def test_a_go_module_is_built_and_served(dev, tmp_path):
    write_files(tmp_path / "source", go_app(f"127.0.0.1:{free_port()}"))
    assert dev(tmp_path / "source").wait_answer("/go/a?b", timeout=240) == "one /go/a?b"


def test_it_says_when_it_runs_another_image_than_the_one_named(dev, tmp_path):
    fissions = environment("binary", runtime={"image": "ghcr.io/fission/binary-env"})
    write_files(tmp_path / "source", {**shell_function("a", "echo one"), "specs/env-binary.yaml": fissions})
    dev(tmp_path / "source").wait_output("runs here on Meitner's env-binary, not on ghcr.io/fission/binary-env")
