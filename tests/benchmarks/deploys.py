"""From a change to its first answer: by `git push` where there is a Meitner, else by `fission spec apply`."""

import socket
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.machine import milliseconds, settle
from benchmarks.serving import script
from harness import Gitea, Project, eventually, node, run, unique, write_files

CHANGES = 3
POOL = 2
# Meitner keeps a replaced function's pod for a moment, which would flatter a rollback.
UNTIL_OLD_PODS_GO = 6


class Specs:
    """The same specs directory for every installation. Its first function is the one that changes."""

    def __init__(self, it, count, is_built=False, prefix="f", kube=None):
        self.it, self.is_built, self.first = it, is_built, f"{prefix}0"
        self.router, self._scratch = it.router, tempfile.TemporaryDirectory()
        self.path, self.project = Path(self._scratch.name), None
        if it.is_meitner:
            self.project = Project(kube or it.kube, Gitea(), self.path, unique("bench"))
            self.project.spec.update(verify="Busy", interval="10m")
        builder = {"builder": {"image": it.options.builder_image, "command": "build"}} if is_built else {}
        identity = {
            "apiVersion": "fission.io/v1",
            "kind": "DeploymentConfig",
            "name": "bench",
            "uid": str(uuid.uuid4()),
        }
        environment = it.environment("node", it.options.env_image, 0 if kube else POOL, **builder)
        files = {
            "specs/fission-deployment-config.yaml": identity,
            "specs/node.yaml": {**environment, "metadata": it.reference("node")},
        }
        for name in (f"{prefix}{number}" for number in range(count)):
            field = "source" if is_built and name == self.first else "deployment"
            archive = {"kind": "ArchiveUploadSpec", "name": name, "include": [f"functions/{name}/*"]}
            objects = it.function(name, "node", {field: {"type": "url", "url": f"archive://{name}"}}, "index")
            files[f"specs/{name}.yaml"] = [archive, *objects]
            files |= {f"functions/{name}/index.js": script(name), f"functions/{name}/README": name}
        write_files(self.path, files)

    def prepare(self, answer):
        write_files(self.path, {f"functions/{self.first}/index.js": script(answer)})
        return self.project and self.project.repo.commit()

    def send(self):
        if self.project:
            self.project.repo.git("push", "-q", "origin", "HEAD")
            return
        namespaces = {"FISSION_NAMESPACE": self.it.name, "FISSION_DEFAULT_NAMESPACE": self.it.kube.namespace}
        run(self.it.options.fission_cli, "spec", "apply", cwd=self.path, env=namespaces)
        if self.is_built:
            # That version does not build a changed source by itself.
            pending = '{"status": {"buildstatus": "pending"}}'
            self.it.kube("patch", "package", self.first, "--subresource=status", "--type=merge", "--patch", pending)

    def deploy(self):
        commit = self.prepare("first")
        self.send()
        if self.project:
            self.project.connect()
            self.project.wait_live(commit, 3600, 3600)
        eventually(lambda: self.router.text(f"/{self.first}") == "first")

    def time(self, answer, action):
        def until_answered():
            end = time.monotonic() + 120
            while self.router.get(f"/{self.first}").text != answer:
                assert time.monotonic() < end, f"no answer {answer}; {acting.done() and acting.exception()}"
                time.sleep(0.01)

        self.it.wait_pool(POOL)
        with ThreadPoolExecutor(1) as pool:
            acting = pool.submit(action)
            elapsed = milliseconds(until_answered)
            acting.result()
        time.sleep(UNTIL_OLD_PODS_GO)
        return elapsed

    def time_changes(self, record, measure):
        settle(600)
        for number in range(CHANGES):
            self.prepare(f"v{number}")
            record(measure, self.time(f"v{number}", self.send))

    def time_gitea(self, record):
        """How long Meitner cannot know of a push."""
        with socket.create_server((node.address(), 0)) as listener, ThreadPoolExecutor(1) as pool:
            listener.settimeout(60)
            Gitea().add_webhook(self.project.remote, "http://{}:{}/".format(*listener.getsockname()))
            for _ in range(CHANGES):
                self.project.repo.commit()
                settle()
                pushing = pool.submit(self.send)
                record("push to webhook ms", milliseconds(lambda: listener.accept()[0].close()))
                pushing.result()


def small(it, record):
    specs = Specs(it, 10)
    specs.deploy()
    specs.time_changes(record, "deploy ms")
    for number in reversed(range(CHANGES - 1)) if specs.project else []:
        record(
            "rollback ms", specs.time(f"v{number}", lambda n=number: specs.project.meitner("rollback", f"app-{n + 2}"))
        )
    if specs.project:
        specs.time_gitea(record)


def built(it, record):
    specs = Specs(it, 10, is_built=True)
    specs.deploy()
    time.sleep(UNTIL_OLD_PODS_GO)
    specs.time_changes(record, "built deploy ms")


def large(it, record):
    specs = Specs(it, it.options.functions)
    specs.deploy()
    specs.time_changes(record, "large deploy ms")
