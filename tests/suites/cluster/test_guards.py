"""What a careless or untrusted repository would try. Every address here is a mock on the test cluster's own node."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from harness import PLATFORM, condition, eventually, node, run, unique
from harness.manifests import built_function, environment, fission, function, shell_function
from harness.signing import platform_key

pytestmark = pytest.mark.xdist_group("guards")
LINK_LOCAL = "169.254.77.7"


@pytest.fixture(scope="module")
def app(module_project):
    module_project.deploy(shell_function("a", "echo a", module_project.host))
    return module_project


@pytest.fixture
def link_local():
    """A server that notes who asks, at an address like a metadata service's."""
    node.address()
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    run("ip", "address", "add", f"{LINK_LOCAL}/32", "dev", "lan")
    with HTTPServer((LINK_LOCAL, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{LINK_LOCAL}:{server.server_port}", asked
        server.shutdown()
    run("ip", "address", "delete", f"{LINK_LOCAL}/32", "dev", "lan")


def refusal(app, attempt):
    cause = app.failure(app.push({"specs/attempt.yaml": attempt}))
    assert app.router.text("/a") == "a"
    return cause


def test_sources_cannot_name_the_reconcilers_disk_or_a_link_local_address(app, link_local):
    url, asked = link_local

    def from_git(url):
        return function("b", package={"type": "git", "url": url, "subpath": "/"})

    def from_archive(url):
        package = fission("Package", "b", environment={"name": "binary"}, deployment={"url": url})
        return [package, function("b", package={"packageref": {"name": "b"}})]

    assert "link-local" in refusal(app, from_git(f"{url}/a.git"))
    assert "link-local" in refusal(app, from_archive(f"{url}/a.zip"))
    assert "local" in refusal(app, from_git("file:///cache/git"))
    assert "must begin with" in refusal(app, from_archive("file:///etc/passwd"))
    assert asked == []


def test_pods_cannot_reach_the_node_and_archives_cannot_leave_the_repository(app):
    def with_pod(**podspec):
        return environment(name="b", runtime={"image": "a", "podspec": podspec})

    for attempt, cause in [
        (with_pod(containers=[{"name": "b", "securityContext": {"privileged": True}}]), "privileged"),
        (with_pod(volumes=[{"name": "b", "hostPath": {"path": "/"}}]), "hostPath"),
        (function("b", package={"subpath": "../../etc"}), "outside the repository"),
    ]:
        assert cause in refusal(app, attempt)
    (app.repo.path / "functions/a/link").symlink_to("/var/run/secrets")
    assert "outside the repository" in refusal(app, [])
    (app.repo.path / "functions/a/link").unlink()


def test_a_reference_whose_name_is_not_text_is_passed_over(app):
    app.repo.git("push", "-q", "origin", os.fsdecode(b"HEAD:refs/tags/caf\xe9"))
    app.deploy({"specs/attempt.yaml": []})


def test_huge_and_deep_specs_are_refused_in_bounded_memory(app, platform):
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
    for attempt in [bomb, "[" * 1_000_000, "#" * (17 << 20)]:
        assert "specs/attempt.yaml" in refusal(app, attempt)
    [pod] = platform.ready_pods("svc=reconciler")
    assert node.mebibytes(node.of_pod(pod), "VmHWM") < 512


def test_a_function_gets_no_token_no_archive_of_anothers_and_no_internal_route(app, project):
    project.deploy({**shell_function("theirs", "echo", project.host), "functions/theirs/data": os.urandom(300_000)})
    url = project.kube.items("packages")[0]["spec"]["deployment"]["url"]
    internal = f"http://router-internal.{PLATFORM}:8889/fission-function/{project.namespace}/theirs"
    tries = [f"wget -qO- '{it}' 2>&1" for it in (url, internal)]
    script = "\n".join([*tries, "ls /var/run/secrets 2>&1", "env | grep -ci -e secret -e token", "true"])
    app.deploy({"specs/attempt.yaml": [], **shell_function("curious", script, app.host)})
    archive, route, token, variables = app.router.text("/curious").splitlines()
    assert "401" in archive and "401" in route and "No such file" in token and variables == "0"

    package = fission("Package", "b", environment={"name": "binary"}, deployment={"url": url})
    assert "namespace" in refusal(app, [package, function("b", package={"packageref": {"name": "b"}})])


def test_no_secret_appears_in_a_log_a_status_an_event_or_a_comment(project, platform, gitea):
    value, kube, remote = unique("hush"), project.kube, project.remote
    kube.secret("hush", PASSWORD=value)
    project.spec.update(builds={"secrets": [{"name": "hush"}]}, previews={"enabled": True})
    project.deploy(shell_function("a", "echo a", project.host, secrets=[{"name": "hush"}]))
    commit = project.push_branch("idea", built_function("b", "echo using $PASSWORD; exit 1", project.host))
    api = f"/repos/{remote.owner}/{remote.name}"
    eventually(lambda: gitea.api("POST", f"{api}/pulls", {"head": "idea", "base": "main", "title": "An idea"}))
    comments = eventually(lambda: "does not build" in str(it := gitea.api("GET", f"{api}/issues/1/comments")) and it)
    stray = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": {"password": value}}
    project.failure(
        project.push({"specs/secret.yaml": stray, "specs/b.yaml": function("b", package={"url": remote.push_url})})
    )
    kube.secret("git", username=remote.owner, password=value)
    kube("annotate", "repo", "app", "meitner.dev/sync=now")
    eventually(lambda: "Auth" in condition(project.repository())["reason"])

    logs = [platform("logs", pod["metadata"]["name"]) for pod in platform.ready_pods("svc")]
    seen = json.dumps([logs, comments, gitea.api("GET", f"{api}/statuses/{commit}"), kube.items("meitner,events,pods")])
    assert "using" in seen
    for secret in (value, remote.token, remote.webhook_secret, platform_key().decode()):
        assert secret not in seen
