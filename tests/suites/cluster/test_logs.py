"""Kept logs on the cluster, where output comes from the kubelets."""

import json

from harness import eventually
from harness.manifests import executor, shell_function


def test_output_and_requests_are_found_after_their_pods_are_gone(project):
    def search(*arguments):
        return [json.loads(line) for line in project.meitner("logs", *arguments, "-o", "json").stdout.splitlines()]

    script = "echo out of stock >&2; exit 1"
    pooled = shell_function("pooled", script, project.host, idletimeout=2)
    deployed = shell_function("deployed", script, project.host, **executor("newdeploy", MinScale=1))
    project.deploy({**pooled, **deployed})
    answers = {name: project.router.get(f"/{name}?token=hunter2") for name in ["pooled", "deployed"]}
    project.kube("delete", "pods", "--selector=functionName=deployed", "--wait=false")
    eventually(lambda: len(search("--failed")) == 2 and not project.kube.items("pods", "functionName=pooled"))

    for name, answer in answers.items():
        request = answer.headers["X-Fission-Request-Id"]
        [output, *_] = eventually(lambda request=request: search("--request", request, "--grep", "out of stock"))
        assert (output["function"], output["release"]) == (name, answer.headers["X-Meitner-Release"])
        [line] = search(name, "--repository", project.name, "--kind", "request")
        assert (line["requestId"], line["path"], line["status"]) == (request, f"/{name}", 500)
    assert "hunter2" not in json.dumps(search())
