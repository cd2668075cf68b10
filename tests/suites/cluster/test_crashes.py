"""The reconciler is killed after one of its writes. It must end as an undisturbed run does, with no half commit.

The quick run picks some writes with a seed. The long one takes each in turn.
"""

import itertools
import random
import time

import pytest

from harness import PLATFORM, Endpoint, Kubectl, Load, condition, eventually
from harness.installation import scaled
from harness.manifests import environment, route, shell_function
from harness.tripwire import Tripwire

pytestmark = pytest.mark.disruptive
HOW_MANY = [pytest.param(2, id="some"), pytest.param(None, id="each", marks=pytest.mark.long)]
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

    def crash(self, how_many, most, round_trip):
        """`round_trip` arms the wire, acts, and reaches the end. A number past the last write trips nothing."""
        points = random.Random(1).sample(range(1, most), how_many) if how_many else itertools.count(1)
        paths, tripped = itertools.cycle(["/a", "/b"]), 0
        platform = Kubectl(PLATFORM)
        router = Endpoint(platform.pod(platform.ready_pods("svc=router")[0], 8888).url, self.project.host)
        with Load(lambda: router.get(next(paths)), 1, 0.01) as load:
            for number in points:
                if not round_trip(number):
                    break
                tripped += 1
                print(f"killed after write {number}: {self.wire.last_write}")
        assert load.failures == [] and tripped >= (how_many or 1)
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


@pytest.mark.parametrize("how_many", HOW_MANY)
def test_a_deploy(app, how_many):
    pushed = [app.version]

    def round_trip(number):
        app.wire.arm(number)
        app.push()
        pushed.append(app.version)
        return app.end(app.version)

    assert app.crash(how_many, 20, round_trip) == pushed


@pytest.mark.parametrize("how_many", HOW_MANY)
def test_a_rollback(app, how_many):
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

    assert app.crash(how_many, 10, round_trip) == [app.version, *[before, app.version] * len(rounds)]


@pytest.mark.parametrize("how_many", [pytest.param(1, id="some"), HOW_MANY[1]])
def test_a_previews_removal(app, how_many):
    def round_trip(number):
        branch = f"idea{number}-{how_many or 0}"
        commit = app.project.push_branch(branch, {"functions/a/run.sh": f"echo {branch}"})
        preview = app.project.preview(f"br-{branch}", commit)
        eventually(lambda: condition(app.kube.get("preview", f"app-br-{branch}"))["status"] == "True")
        app.wire.arm(number)
        app.project.repo.git("push", "-q", "origin", f":{branch}")
        has_tripped = app.end(app.version)
        eventually(lambda: preview.get("/a").status == 404)
        return has_tripped

    assert app.crash(how_many, 2, round_trip) == [app.version]
