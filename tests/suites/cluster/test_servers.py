"""Servers that were not written for Meitner, in pods."""

import hashlib
import os

import pytest

from harness import ROOT, Load, eventually, run
from harness.apps import app, app_environment, go_app
from harness.manifests import executor


def word(response):
    return response.json()["word"]


def test_servers_are_found_wherever_they_listen_and_get_the_clients_request(project):
    host, body = project.host, os.urandom(1 << 20)
    commands = {
        "direct": ("node", "node server.js"),
        "pod": ("node", 'node server.js "$PORT" "$(hostname -i)"'),
        "loopback": ("python", "python3 server.py $PORT 127.0.0.1"),
        # The fetcher's usual port.
        "fixed": ("python", "python3 server.py 8000"),
    }
    files = {}
    for name, (language, command) in commands.items():
        files |= app(name, language, command, host)
    read_only = app_environment("python", securityContext={"readOnlyRootFilesystem": True})
    project.deploy({**files, "specs/env-python-app.yaml": read_only})
    for name in commands:
        seen = project.router.post(f"/{name}/a%2Fb?x=%20", body).json()
        assert (seen["url"], seen["host"]) == (f"/{name}/a%2Fb?x=%20", host)
        assert seen["sha256"] == hashlib.sha256(body).hexdigest()
    redirect = project.router.get("/direct/old", headers={"X-Forwarded-Proto": "https"})
    assert redirect.headers["Location"] == f"https://{host}/new"
    assert project.router.get("/direct").json()["env"]["PORT"] == "8888"

    broken = project.push({"functions/direct/server.js": "throw new Error('no database')"})
    assert "Error: no database" in project.failure(broken)
    assert word(project.router.get("/direct")) == "one"


def test_a_server_scales_to_zero_starts_in_a_waiting_pod_and_has_previews(project, gitea):
    def with_pool(files):
        files["specs/env-node-app.yaml"]["spec"]["poolsize"] = 1
        return files

    project.spec["previews"] = {"enabled": True, "domain": "preview.test"}
    project.deploy(with_pool(app("web", "node", "node server.js 3000 127.0.0.1", project.host, idletimeout=1)))
    first = project.router.get("/web").json()["env"]["HOSTNAME"]
    eventually(lambda: first not in [pod["metadata"]["name"] for pod in project.kube.items("pods")])
    [waiting] = eventually(lambda: project.kube.ready_pods("managed=true"))
    assert project.router.get("/web").json()["env"]["HOSTNAME"] == waiting["metadata"]["name"]

    commit = project.push_branch("idea", with_pool(app("web", "node", "node server.js", project.host, "two")))
    pulls = f"/repos/{project.remote.owner}/{project.remote.name}/pulls"
    eventually(lambda: gitea.api("POST", pulls, {"head": "idea", "base": "main", "title": "Idea"}))
    preview = project.preview("pr-1", commit)
    assert (word(preview.get("/web")), word(project.router.get("/web"))) == ("two", "one")
    assert preview.get("/web/old").headers["Location"] == f"http://{preview.host}/new"


@pytest.mark.long
def test_a_server_in_a_deployment_is_replaced_under_load_and_comes_back_from_a_crash(project):
    def files(word):
        return app("web", "node", "node server.js 8000", project.host, word, **executor("newdeploy", MinScale=1))

    project.deploy(files("one"))
    with project.load("/web") as load:
        project.deploy(files("two"))
    assert load.failures == [] and load.sequences(word) == [["one", "two"]] * 2
    assert project.router.get("/web/exit").status == 502
    eventually(lambda: word(project.router.get("/web")) == "two")


@pytest.mark.long
@pytest.mark.disruptive
def test_a_new_executor_adopts_a_server(project, platform):
    project.deploy(app("web", "node", "node server.js 8000", project.host))
    with Load(lambda: project.router.get("/web")) as load:
        platform("rollout", "restart", "deployment/executor")
        platform("rollout", "status", "deployment/executor")
        project.deploy(app("other", "node", "node server.js", project.host))
    assert load.failures == []
    assert len({response.json()["env"]["HOSTNAME"] for response in load.responses}) == 1


@pytest.mark.long
def test_a_go_module_is_built_and_served(project):
    if "MEITNER_TEST_IMAGE_BUILDER_GO" not in os.environ:
        run(ROOT / "tests/cluster", "go")
    project.wait_live(project.push(go_app(":8080", project.host)), timeout=600)
    assert project.router.text("/go/a?b") == "one /go/a?b"
