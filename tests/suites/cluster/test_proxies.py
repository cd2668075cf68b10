"""Components behind a proxy."""

import pytest

from harness import eventually, unique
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
def test_git_and_the_forge_go_through_the_charts_proxy_and_nothing_else_does(project, gitea):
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
        assert [target for target in targets if not target.startswith(gitea.url)] == []
        assert any("/info/refs" in it for it in targets) and any("/api/v1/" in it for it in targets)
