"""With IPv6 alone. It needs `tests/cluster up --ipv6`."""

import os

import pytest

from harness import eventually, node
from harness.apps import app
from harness.installation import helm
from harness.manifests import built_function, environment, executor, function, route, shell_function
from harness.sites import site
from harness.wasm import wasm_function


@pytest.fixture(autouse=True)
def only_ipv6(platform):
    assert ":" in node.address(), "this test needs `tests/cluster up --ipv6`"
    assert all(":" in it["ip"] for pod in platform.ready_pods() for it in pod["status"]["podIPs"])


def test_the_components_reach_each_other(platform):
    helm("test", "meitner")
    platform("delete", "pod", "meitner-test")


def test_every_kind_of_function_is_built_served_and_previewed(project):
    host = project.host
    project.spec["previews"] = {"enabled": True, "branches": "*"}
    handlers = {
        "node": ("index.js", "index", "module.exports = async () => ({status: 200, body: 'node'});"),
        "python": ("main.py", "main.main", "def main():\n    return 'python'\n"),
    }
    files = {
        **built_function("built", "echo echo built >run.sh", host),
        # Too large to travel in its Package, so it comes from storagesvc.
        "functions/built/data": os.urandom(400_000),
        **shell_function("deployed", "echo deployed", host, **executor("newdeploy")),
        **shell_function("caller", 'wget -qO- "$MEITNER_URL/call/built"', host),
        **app("web", "python", "python3 server.py", host),
        **site("docs", "", host, "/docs"),
        "sites/docs/index.html": "docs",
    }
    for language, (file, entry, code) in handlers.items():
        specs = [environment(language), function(language, language, entry), route(language, host=host)]
        files |= {f"specs/{language}.yaml": specs, f"functions/{language}/{file}": code}
    project.deploy(files)
    for name in ("built", "deployed", "node", "python"):
        assert project.router.text(f"/{name}") == name
    assert [project.router.text("/caller"), project.router.text("/docs/")] == ["built", "docs"]
    assert project.router.get("/web").status == 200
    assert project.meitner("invoke", "python").stdout.strip() == "python"

    commit = project.push_branch("idea", {"functions/built/build.sh": "#!/bin/sh\necho echo idea >run.sh"})
    preview = project.preview("br-idea", commit)
    assert eventually(lambda: preview.text("/caller")) == "idea"


def test_the_webassembly_host_answers(project):
    project.deploy(wasm_function("a", host=project.host, env=[{"name": "GREETING", "value": "six"}]))
    assert project.router.text("/a") == "six"
