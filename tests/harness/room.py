"""Commits that have no room for their pods, until a test makes some."""

import json
import time
from contextlib import ExitStack

from harness.kube import Kubectl, condition
from harness.manifests import Object, built_function, executor, shell_function
from harness.project import Project
from harness.wait import eventually

SHORTAGES = ("quota", "nodes")
# The first pod that the commit needs.
PODS = ("builder", "poolmgr", "newdeploy")


def set_quota(kube: Kubectl, pods: int) -> None:
    """Returns once the quota is enforced."""
    hard = {"pods": str(pods)}
    kube.apply({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "room"}, "spec": {"hard": hard}})
    eventually(lambda: kube.get("resourcequota", "room")["status"]["hard"] == hard)


class WaitingCommit:
    """Pushes a project's first commit, whose function at /a answers "live".

    For a shortage of nodes, its pods ask for a resource of their own that no node has, so other tests notice nothing.
    """

    def __init__(self, project: Project, shortage: str, pod: str, cleanup: ExitStack) -> None:
        self.name = f"{pod} by {shortage}"
        self._project, self._shortage, self._cleanup = project, shortage, cleanup
        self._resource = f"example.com/{project.namespace}"
        if pod == "builder":
            files = built_function("a", "echo 'echo live' >run.sh", project.host)
        else:
            files = shell_function("a", "echo live", project.host, **executor(pod, MaxScale=1))
        needs = {"limits": {self._resource: "1"}}
        if shortage == "quota":
            set_quota(project.kube, 0)
        elif pod == "builder":
            project.spec["builds"] = {"resources": needs}
        else:
            files["specs/env-binary.yaml"]["spec"]["resources"] = needs
        self._commit = project.push(files)
        self.pushed = time.monotonic()

    def says_why(self) -> str:
        """Waits until the Release names the shortage, and returns its message. It must not have failed or gone live."""
        words = "exceeded quota" if self._shortage == "quota" else f"Insufficient {self._resource}"

        def settled() -> Object:
            release = self._project.release(self._commit)
            has_ended = release["status"]["phase"] in ("Failed", "Live")
            assert has_ended or words in condition(release)["message"], release["status"]
            return release

        release = eventually(settled, what=f"{self.name} to say {words!r}")
        assert release["status"]["phase"] in ("Building", "Warming"), f"{self.name}: {release['status']}"
        return str(condition(release)["message"])

    def make_room(self) -> None:
        if self._shortage == "quota":
            set_quota(self._project.kube, 10)
        else:
            self._cleanup.callback(self._set_capacity, None)
            self._set_capacity("10")

    def goes_live(self) -> None:
        self._project.wait_live(self._commit)
        assert self._project.router.text("/a") == "live"
        assert len(self._project.kube.items("releases.meitner.dev")) == 1

    def _set_capacity(self, amount: str | None) -> None:
        kube = self._project.kube
        patch = json.dumps({"status": {field: {self._resource: amount} for field in ("capacity", "allocatable")}})
        for node in kube.items("nodes"):
            kube("patch", "node", node["metadata"]["name"], "--subresource=status", "--type=merge", "--patch", patch)
