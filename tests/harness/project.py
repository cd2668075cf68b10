"""What one team has: a namespace, a repository on Gitea, and the Repository that joins them."""

from functools import cached_property, partial
from pathlib import Path
from typing import Any

from harness.git import Files, GitRepo
from harness.gitea import Gitea
from harness.http import Endpoint
from harness.kube import PLATFORM, Kubectl, condition
from harness.load import Load
from harness.manifests import Object
from harness.process import meitner, unique
from harness.wait import DEADLINE, eventually


class Project:
    """The Repository is created at the first push, from `spec`, which a test may change until then."""

    name = "app"

    def __init__(self, kube: Kubectl, gitea: Gitea, directory: Path, remote: str = "") -> None:
        self.kube = kube
        self.namespace = kube.namespace
        # All tests share the routers. Routes that claim this host cannot clash with another test's.
        self.host = f"{self.namespace}.test"
        self.remote = gitea.create_repo(remote or self.namespace, private=True)
        self.repo = GitRepo(directory, self.remote.push_url)
        self.spec: Object = {
            "url": self.remote.url,
            "interval": "10s",
            "secretRef": {"name": "git"},
            "forge": {"kind": "gitea", "secretRef": {"name": "forge"}},
        }
        self._connected = False
        gitea.add_webhook(self.remote, f"http://reconciler.{PLATFORM}.svc.cluster.local/hooks/{self.namespace}/app")

    @cached_property
    def router(self) -> Endpoint:
        """The routers' Service, called with this project's host."""
        return Endpoint(Kubectl(PLATFORM).service("router").url, self.host)

    def load(self, path: str) -> Load:
        """Each client keeps to one router. Routers switch one by one, so the Service may give old after new."""
        platform = Kubectl(PLATFORM)
        routers = [Endpoint(platform.pod(pod, 8888).url, self.host) for pod in platform.ready_pods("svc=router")]
        return Load([partial(router.get, path) for router in routers])

    def connect(self, **spec: Any) -> None:
        """Creates the Repository and its Secrets, or changes fields of its spec."""
        self.spec.update(spec)
        secrets = {
            "git": {"username": self.remote.owner, "password": self.remote.token},
            "forge": {"token": self.remote.token, "webhookSecret": self.remote.webhook_secret},
        }
        self.kube.apply(
            *(
                {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}
                for name, data in secrets.items()
            ),
            {"apiVersion": "meitner.dev/v1", "kind": "Repository", "metadata": {"name": self.name}, "spec": self.spec},
        )
        self._connected = True

    def push(self, files: Files | None = None, message: str = "Change") -> str:
        commit = self.repo.push(files, message)
        if not self._connected:
            self.connect()
        return commit

    def deploy(self, files: Files | None = None, message: str = "Change") -> str:
        """Pushes, waits until the routers serve the commit, and returns its id."""
        __tracebackhide__ = True
        commit = self.push(files, message)
        self.wait_live(commit)
        return commit

    def repository(self) -> Object:
        return self.kube.get("repositories.meitner.dev", self.name)

    def release(self, commit: str) -> Object:
        """The newest Release of a commit, or an empty dictionary."""
        releases = [found for found in self.kube.items("releases.meitner.dev") if found["spec"]["commit"] == commit]
        return max(releases, key=lambda found: found["spec"]["sequence"], default={})

    def wait_phase(self, commit: str, *phases: str, timeout: float = DEADLINE) -> Object:
        __tracebackhide__ = True

        def reached() -> Object:
            release = self.release(commit)
            assert release["status"]["phase"] in phases, release["status"]
            return release

        return eventually(reached, timeout, f"the Release of {commit} to be {' or '.join(phases)}")

    def wait_live(self, commit: str, timeout: float = 2 * DEADLINE, applying: float = DEADLINE) -> Object:
        """Returns the Repository once it is Ready at the commit. Fails at once if the commit's Release does."""
        __tracebackhide__ = True
        release = self.wait_phase(commit, "Live", "Failed", timeout=timeout)
        assert release["status"]["phase"] == "Live", f"the Release failed: {release['status']}"

        def ready() -> Object:
            repository = self.repository()
            status = repository["status"]
            assert status.get("liveCommit") == commit and condition(repository).get("status") == "True", status
            return repository

        return eventually(ready, applying, f"the Repository to be Ready at {commit}")

    def push_branch(self, branch: str, files: Files) -> str:
        """Adds a commit to the branch, which starts at main if it is new."""
        is_new = not self.repo.git("branch", "--list", branch)
        self.repo.git("checkout", "-q", *(["-b"] if is_new else []), branch)
        commit = self.repo.push(files)
        self.repo.git("checkout", "-q", "main")
        return commit

    def preview(self, name: str, commit: str) -> Endpoint:
        """Waits until the Preview serves the commit, and returns the routers' Service with its host."""
        __tracebackhide__ = True

        def url() -> str:
            status = self.kube.get("preview", f"{self.name}-{name}")["status"]
            assert status.get("liveCommit") == commit, status
            return str(status["url"])

        return Endpoint(self.router.url, eventually(url, 2 * DEADLINE, f"{name} to serve {commit}").split("//")[1])

    def wait_reason(self, reason: str) -> str:
        """Waits until the Repository's Ready condition has that reason, and returns its message."""
        __tracebackhide__ = True

        def message() -> str:
            ready = condition(self.repository())
            assert ready["reason"] == reason, ready
            return str(ready["message"])

        return eventually(message, what=f"the Repository's reason to be {reason}")

    def failure(self, commit: str) -> str:
        """Waits until the commit's Release has failed, and returns why."""
        __tracebackhide__ = True
        release = self.wait_phase(commit, "Failed", "Live")
        assert release["status"]["phase"] == "Failed", release["status"]
        return str(condition(release)["message"])

    def sync(self) -> None:
        """Has the commit fetched and read again, and waits until it has been."""
        token = unique("sync")
        self.kube.patch("repo", self.name, {"metadata": {"annotations": {"meitner.dev/sync": token}}})
        eventually(lambda: self.repository()["status"]["lastHandledSync"] == token)

    def meitner(self, *arguments: object, **options: Any) -> Any:
        """Runs a cluster command of the CLI in this namespace."""
        __tracebackhide__ = True
        return meitner(*arguments, "--namespace", self.namespace, **options)
