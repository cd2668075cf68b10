"""What a Release and a rollout add to a router's CPU on the warm path."""

import tempfile
from pathlib import Path

from benchmarks.machine import load, settle
from benchmarks.serving import ANSWERING, nginx, start_instant_function
from harness import Gitea, Project, eventually, unique
from harness.manifests import function, route
from harness.node import of_pod


def files(it, version):
    """A function like `start_instant_function`'s, at /released."""
    environment = it.environment("released", it.options.nginx_image, 1, nginx(ANSWERING))
    specs = [environment, function("released", "released", concurrency=1, requestsPerPod=64), route("released")]
    return {"specs/all.yaml": specs, "functions/released/run.sh": version}


def measure(it, record):
    """A plain function's requests have none of a Release's work, so they stand for the path without pins."""

    def cpu(name, path, *headers):
        settle()
        _, spent, failures = load([*headers, f"{it.router.url}{path}"], it.options.seconds, 16, of_pod(it.router_pod))
        assert failures == 0, f"{failures} requests failed"
        record(name, spent)

    def cookie():
        response = it.router.get("/released")
        assert response.headers["X-Meitner-Release"] == "app-2"
        return response.headers["Set-Cookie"].partition(";")[0]

    start_instant_function(it)
    with tempfile.TemporaryDirectory() as directory:
        project = Project(it.kube, Gitea(), Path(directory), unique("bench"))
        project.spec["rollout"] = {"steps": [99], "waitAt": [99], "retryOnPrevious": True}
        project.deploy(files(it, "one"))
        for _ in range(2):
            cpu("plain function's CPU us", "/instant")
            cpu("Release's CPU us", "/released")
        # Nearly all requests go to one pod, as they do outside a rollout, and all take the longer way of the new side.
        project.push(files(it, "two"))
        held = eventually(cookie)
        for _ in range(2):
            cpu("rollout's CPU us", "/released")
            cpu("rollout's CPU with a cookie us", "/released", "-H", f"Cookie: {held}")
