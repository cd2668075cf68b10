"""Components behind a proxy."""

from urllib.parse import urlsplit

import pytest

from harness import PLATFORM, eventually, unique
from harness.installation import upgraded
from harness.manifests import shell_function
from harness.proxy import ForwardProxy
from harness.storage import Minio, Storage


def test_s3_is_reached_through_the_proxy(tmp_path):
    with Minio(tmp_path) as minio, ForwardProxy(f"http://{minio.address}") as proxy:
        env = {**minio.settings(unique("bucket")), "HTTP_PROXY": proxy.url, "NO_PROXY": ""}
        with Storage("--storage-type=s3", env=env) as storage:
            assert storage.call("GET", storage.ready().put(b"content")).text == "content"
        assert any(request.startswith(f"PUT http://{minio.address}/") for request in proxy.requests)


@pytest.mark.long
@pytest.mark.disruptive
def test_git_and_the_forge_go_through_the_charts_proxy_and_calls_between_components_do_not(project, gitea, platform):
    root = f"/repos/{project.remote.owner}/{project.remote.name}"
    with ForwardProxy(gitea.url) as proxy, upgraded(f"proxy.httpProxy={proxy.url}", f"proxy.httpsProxy={proxy.url}"):
        project.spec["previews"] = {"enabled": True}
        project.deploy({**shell_function("a", "echo a", project.host), **shell_function("b", "echo b", project.host)})
        assert project.router.text("/a") == "a"
        project.push_branch("idea", {"specs/a.yaml": None})
        eventually(lambda: gitea.api("POST", f"{root}/pulls", {"head": "idea", "base": "main", "title": "idea"}))
        # The count comes from the routers' metrics, which the reconciler reads over plain HTTP.
        eventually(lambda: "/a: 1 requests" in gitea.api("GET", f"{root}/issues/1/comments")[0]["body"])
        targets = [request.split()[1] for request in proxy.requests]
        assert any(it.startswith(f"{project.remote.url}/info/refs") for it in targets)
        assert any(it.startswith(f"{gitea.url}/api/v1{root}/") for it in targets)
        # Other tests' Repositories use the proxy too, so not every target is Gitea.
        ours = {pod["status"].get("podIP") for pod in platform.items("pods")}
        for service in platform.items("services"):
            name = service["metadata"]["name"]
            ours |= {service["spec"]["clusterIP"], name, f"{name}.{PLATFORM}"}
        assert not ours & {urlsplit("//" + it.removeprefix("http://")).hostname for it in targets}
