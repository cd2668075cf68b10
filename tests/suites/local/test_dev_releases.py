"""`meitner dev` keeps Releases, rollbacks and previews as a cluster does."""

import random
import shutil
import signal

import pytest

from harness import Endpoint, condition, eventually, write_files
from harness.manifests import built_function, environment, function, route, shell_function

API = "/api/v1/namespaces/default"


def read(server, what):
    return server.page.get(f"{API}/{what}").json()


def releases(server, track="local"):
    return [it for it in read(server, "releases") if it["spec"]["repository"] == track]


def phases(server):
    return {it["metadata"]["name"]: it["status"]["phase"] for it in releases(server)}


def roll_back(server):
    json = {"Content-Type": "application/json"}
    response = server.page.post(f"{API}/repositories/local/rollback", "{}", headers=json)
    assert response.status < 300, response.text
    server.wait_output("Rolled back to")


def preview(server, branch):
    return Endpoint(server.http.url, f"{branch}.localhost")


def push_branch(repo, branch, files):
    repo.git("checkout", "-q", "-B", branch)
    commit = repo.push(files)
    repo.git("checkout", "-q", "main")
    return commit


def gated_build(name, gate):
    return built_function(name, f"echo begun; until [ -e {gate} ]; do sleep 0.1; done; echo 'echo built' > run.sh")


@pytest.fixture
def two_releases(dev, repo):
    repo.push(shell_function("a", "echo one"))
    server = dev(repo.url)
    server.wait_output("Live: local-1")
    repo.push(shell_function("a", "echo two"))
    server.wait_output("Live: local-2")
    return server


def test_a_rollback_during_a_build_holds_until_the_next_commit(two_releases, repo, tmp_path):
    server = two_releases
    repo.push(gated_build("slow", tmp_path / "go"))
    server.wait_output("begun")
    roll_back(server)
    (tmp_path / "go").touch()
    eventually(lambda: phases(server) == {"local-1": "Live", "local-2": "Superseded", "local-3": "Cancelled"})
    assert server.http.text("/a") == "one"
    repo.push(shell_function("a", "echo four"))
    server.wait_answer("/a", "four")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_releases_and_a_rollback_survive_a_restart(two_releases, dev, repo, how):
    roll_back(two_releases)
    two_releases.stop(how)
    server = dev(repo.url)
    server.wait_output("Rolled back to local-1")
    assert server.http.text("/a") == "one"
    assert phases(server) == {"local-1": "Live", "local-2": "Superseded"}
    assert {it["spec"]["author"] for it in read(server, "releases")} == {"Test <test@example.com>"}


def test_files_that_changed_between_two_runs_are_live_when_it_says_so(dev, tmp_path):
    root = write_files(tmp_path / "app", shell_function("a", "echo one"))
    first = dev(root)
    first.wait_output("Live: ")
    first.stop()
    write_files(root, shell_function("a", "echo two"))
    second = dev(root)
    second.wait_output("Live: ")
    assert second.http.text("/a") == "two"


def test_a_failed_build_is_tried_again_at_the_next_start(dev, tmp_path):
    root = write_files(tmp_path / "app", built_function("a", f"cp {tmp_path}/tool run.sh"))
    first = dev(root)
    first.wait_output("Failed: Function a does not build")
    first.stop()
    (tmp_path / "tool").write_text("echo built")
    dev(root).wait_answer("/a", "built")


def test_undoing_a_mistake_says_that_all_is_well_again(dev, tmp_path):
    root = write_files(tmp_path / "app", shell_function("a", "echo one"))
    server = dev(root)
    server.wait_output("Live: ")
    write_files(root, {"specs/bad.yaml": "kind: [Function"})
    server.wait_output("local-1 is still serving")
    write_files(root, {"specs/bad.yaml": None})
    eventually(lambda: server.output.count("Live: local-1") == 2)


def test_removing_every_function_needs_no_approval(dev, tmp_path):
    root = write_files(tmp_path / "app", shell_function("a", "echo one"))
    server = dev(root)
    server.wait_answer("/a", "one")
    write_files(root, {"specs/a.yaml": None})
    server.wait_output("a cluster would wait for approval")
    eventually(lambda: server.http.get("/a").status == 404)


def test_a_large_function_is_built_again_if_its_result_is_deleted(dev, tmp_path):
    files = {**built_function("a", "echo 'wc -c < noise' > run.sh"), "functions/a/noise": random.randbytes(300_000)}
    root = write_files(tmp_path / "app", files)
    first = dev(root)
    first.wait_answer("/a", "300000")
    first.stop()
    shutil.rmtree(first.state / "packages")
    dev(root).wait_answer("/a", "300000")


def test_a_busy_branch_leaves_mains_releases_and_its_build_alone(dev, repo, tmp_path):
    first = repo.push(shell_function("a", "echo one"))
    server = dev(repo.url, "--previews")
    server.wait_output("Live: local-1")
    repo.push(gated_build("slow", tmp_path / "go"))
    server.wait_output("begun")
    for number in range(21):
        # The Repository's own name, which a Release of this branch must not take.
        repo.git("checkout", "-q", "-B", "local", first)
        repo.push(shell_function("a", f"echo push{number}"))
        eventually(lambda: preview(server, "local").text("/a") == f"push{number}")  # noqa: B023
    (tmp_path / "go").touch()
    server.wait_answer("/slow", "built")
    assert server.output.count("Building slow") == 1
    eventually(lambda: phases(server) == {"local-1": "Superseded", "local-2": "Live"})


def test_a_preview_is_listed_as_it_is_and_compared_with_main(dev, repo):
    repo.push({**shell_function("a", "echo main"), **shell_function("b", "echo main")})
    push_branch(repo, "good", {"functions/a/run.sh": "echo good"})
    push_branch(repo, "broken", {"specs/c.yaml": [environment("node"), function("c", "node", "index"), route("c")]})
    server = dev(repo.url, "--previews")

    def ready():
        return {it["spec"]["branch"]: condition(it)["status"] for it in read(server, "previews")}

    eventually(lambda: ready() == {"good": "True", "broken": "False"})
    [release] = releases(server, "local.br-good")
    assert release["status"]["changes"] == ["changed Function a"]

    push_branch(repo, "good", {"specs/a.yaml": "kind: [Function"})
    eventually(lambda: ready() == {"good": "False", "broken": "False"})
    assert preview(server, "good").text("/a") == "good"
