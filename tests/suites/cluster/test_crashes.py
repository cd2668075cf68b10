"""The reconciler is killed after one of its writes. It must end as an undisturbed run does, with no half commit.

Every run does this in memory, in the reconciler's own tests. Here it is done against a real API server, and under load.
"""

import itertools
import time

import pytest

from harness import PLATFORM, Endpoint, Kubectl, Load, condition, eventually
from harness.installation import scaled
from harness.manifests import environment, route, shell_function
from harness.tripwire import Tripwire

pytestmark = [pytest.mark.disruptive, pytest.mark.long]
VERSIONS = ["red", "green", "blue"]


class App:
    """Its commits go round three versions, and two Releases are kept. So each deploy makes and deletes some of all."""

    def __init__(self, project, wire):
        self.project, self.kube, self.wire = project, project.kube, wire
        self.versions, self.commits, self.expected = itertools.cycle(VERSIONS), {}, {}

    def push(self):
        self.version, host = next(self.versions), self.project.host
        files = {"specs/own.yaml": route("a", f"/{self.version}", self.version, host=host)}
        for name in "ab":
            files |= shell_function(name, f"echo {self.version}", host, requestsPerPod=10)
        self.commit = self.project.repo.commit({**files, "specs/env-binary.yaml": environment(poolsize=2)})
        self.commits[self.commit] = self.version
        self.project.repo.git("push", "-q", "origin", "HEAD")

    def state(self):
        repository, releases = self.project.repository(), self.kube.items("releases")
        releases.sort(key=lambda it: it["spec"]["sequence"])
        return {
            "objects": {
                (it["kind"], it["metadata"]["name"]): it["spec"]
                for it in self.kube.items("functions,httptriggers,environments")
            },
            "stored": sorted(it["metadata"]["name"] for it in self.kube.items("packages,releaseparts,previews")),
            "releases": [
                (it["status"]["phase"], it["spec"]["contents"], it["status"].get("changes")) for it in releases
            ],
            "repository": [condition(repository)[key] for key in ("status", "reason")],
            "serving": self.commits[repository["status"]["liveCommit"]],
            "fetched": repository["status"]["fetchedCommit"] == self.commit,
        }

    def learn(self, name, serving):
        """Notes the state in which an undisturbed run ends."""

        def steady():
            state = self.state()
            assert (state["repository"][0], state["serving"], state["fetched"]) == ("True", serving, True), state
            assert len(state["releases"]) == 2 and len(state["stored"]) == 4, state
            time.sleep(0.5)
            return state == self.state() and state

        self.expected[name] = eventually(steady)

    def reach(self, name):
        def is_there():
            self.wire.revive()
            assert self.state() == self.expected[name], f"after {self.wire.last_write}"
            return True

        eventually(is_there)

    def crash(self, round_trip):
        """`round_trip` arms the wire, acts, and reaches the end. A number past the last write trips nothing."""
        paths, tripped = itertools.cycle(["/a", "/b"]), 0
        platform = Kubectl(PLATFORM)
        router = Endpoint(platform.pod(platform.ready_pods("svc=router")[0], 8888).url, self.project.host)
        with Load(lambda: router.get(next(paths)), 1, 0.01) as load:
            for number in itertools.count(1):
                if not round_trip(number):
                    break
                tripped += 1
                print(f"killed after write {number}: {self.wire.last_write}")
        assert load.failures == [] and tripped >= 1
        assert all(it.text.strip() == self.commits[it.headers["X-Meitner-Commit"]] for it in load.responses)
        return load.sequences()[0]

    def end(self, name):
        """Returns whether the reconciler was killed on the way."""
        self.reach(name)
        time.sleep(0.3)
        has_tripped = self.wire.has_tripped
        if not has_tripped:
            self.wire.arm(0)
        self.reach(name)
        return has_tripped


@pytest.fixture(scope="module")
def app(module_project, platform, tmp_path_factory):
    with scaled(platform, reconciler=0):
        app = App(module_project, Tripwire(platform, tmp_path_factory.mktemp("tripwire")))
        try:
            app.push()
            module_project.connect(interval="1s", keepReleases=2, previews={"enabled": True, "branches": "idea*"})
            module_project.wait_live(app.commit)
            # The first state still has the first Release, which is like no later one.
            for _ in range(len(VERSIONS) + 1):
                app.push()
                app.learn(app.version, app.version)
            yield app
        finally:
            app.wire.close()


def test_a_deploy(app):
    pushed = [app.version]

    def round_trip(number):
        app.wire.arm(number)
        app.push()
        pushed.append(app.version)
        return app.end(app.version)

    assert app.crash(round_trip) == pushed


def test_a_rollback(app):
    before = VERSIONS[VERSIONS.index(app.version) - 1]
    app.project.meitner("rollback")
    app.learn("back", before)
    app.project.meitner("resume")
    app.reach(app.version)
    rounds = []

    def round_trip(number):
        app.wire.arm(number)
        earlier = min(app.kube.items("releases"), key=lambda it: it["spec"]["sequence"])["metadata"]["name"]
        app.kube("annotate", "repo", "app", f"meitner.dev/rollback={earlier}")
        rounds.append(app.end("back"))
        app.project.meitner("resume")
        app.reach(app.version)
        return rounds[-1]

    assert app.crash(round_trip) == [app.version, *[before, app.version] * len(rounds)]


def test_a_previews_removal(app):
    def round_trip(number):
        branch = f"idea{number}"
        commit = app.project.push_branch(branch, {"functions/a/run.sh": f"echo {branch}"})
        preview = app.project.preview(f"br-{branch}", commit)
        eventually(lambda: condition(app.kube.get("preview", f"app-br-{branch}"))["status"] == "True")
        app.wire.arm(number)
        app.project.repo.git("push", "-q", "origin", f":{branch}")
        has_tripped = app.end(app.version)
        eventually(lambda: preview.get("/a").status == 404)
        return has_tripped

    assert app.crash(round_trip) == [app.version]
