"""Static sites in a namespace's host. What the host answers is tested in the local suite."""

import os

import pytest

from harness import Executable, eventually
from harness.manifests import fission, image
from harness.sites import site


def loaded(kube, host):
    return len(kube("exec", host["metadata"]["name"], "-c", "fetcher", "--", "ls", "/userfunc").split())


def test_sites_share_one_host_through_a_deploy_a_failure_and_a_preview(project):
    kube, router = project.kube, project.router
    project.spec["previews"] = {"enabled": True, "branches": "*"}
    film = os.urandom(1 << 20)
    web = {**site("web", "public", project.host), "sites/web/public/index.html": "one", "sites/web/public/a.mp4": film}
    project.deploy({**web, **site("docs", "", project.host, "/docs"), "sites/docs/index.html": "docs"})
    [host] = kube.items("pods")
    etag = router.get("/a.mp4").headers["ETag"]
    assert (router.get("/docs").headers["Location"], router.text("/docs/")) == ("/docs/", "docs")

    with project.load("/") as load:
        project.deploy({"sites/web/public/index.html": "two"})
        failure = project.failure(project.push(site("web", "dist", project.host)))
        assert "the package has no directory dist; it has public/" in failure
    assert load.failures == [] and load.sequences() == [["one", "two"]] * 2
    assert router.get("/a.mp4", headers={"If-None-Match": etag}).status == 304

    preview = project.preview("br-idea", project.push_branch("idea", {**web, "sites/web/public/index.html": "idea"}))
    assert [preview.text("/"), preview.text("/docs/"), router.text("/")] == ["idea", "docs", "two"]
    assert preview.get("/a.mp4", headers={"Range": "bytes=5-", "If-Range": etag}).body == film[5:]
    eventually(lambda: loaded(kube, host) == 2)
    assert [pod["metadata"]["name"] for pod in kube.items("pods")] == [host["metadata"]["name"]]


@pytest.mark.long
def test_a_built_site_outlives_its_host(project):
    kube = project.kube
    builder = fission("Environment", "tools", builder={"image": image("builder-binary"), "command": "build"})
    script = Executable("#!/bin/sh\nmkdir dist\necho built > dist/index.html")
    specs = {**site("web", "dist", project.host, environment={"name": "tools"}), "specs/tools.yaml": builder}
    project.deploy({**specs, "sites/web/build.sh": script})
    [host] = kube.items("pods", "meitner.dev/managed-by=executor")
    with project.load("/") as load:
        kube("delete", "pod", host["metadata"]["name"], "--wait=false")
        eventually(lambda: not kube.get("pod", host["metadata"]["name"]))
        load.wait_more()
    assert load.failures == [] and load.texts() == {"built"}
