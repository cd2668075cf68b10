"""Gates in production and in a preview, and promotion from one namespace to another."""

import pytest

from harness import Kubectl, Project, condition, eventually
from harness.installation import leader
from harness.manifests import built_function
from harness.rollouts import answering, gate_functions


def gates(release):
    return [f"{run['function']} {run['state']}" for run in release["status"]["gates"]]


def test_a_failed_check_stops_a_commit_unseen_and_a_preview_runs_only_the_checks(project, gitea):
    def on_forge(commit):
        statuses = gitea.api("GET", f"/repos/{project.remote.owner}/{project.namespace}/statuses/{commit}")
        return [it["description"] for it in statuses if it["status"] == "failure"]

    project.spec["previews"] = {"enabled": True, "domain": "preview.test"}
    good = project.deploy({**answering("a", "one", project.host), **gate_functions()})
    assert gates(project.release(good)) == ["migrate Passed", "smoke Passed"]

    failure = "check smoke answered 500: a says wrong"
    with project.load("/a") as load:
        bad = project.push(answering("a", "wrong", project.host))
        assert failure in project.wait_reason("CheckFailed")
    assert not load.failures and load.texts() == {"one"}
    assert failure in project.meitner("status", check=False).stdout
    assert eventually(lambda: on_forge(bad)) == [failure]

    idea = project.push_branch("idea", answering("a", "two", project.host))
    pulls = f"/repos/{project.remote.owner}/{project.remote.name}/pulls"
    eventually(lambda: gitea.api("POST", pulls, {"head": "idea", "base": "main", "title": "idea"}))
    assert project.preview("pr-1", idea).text("/a") == "two"
    assert gates(project.release(idea)) == ["smoke Passed"]


@pytest.fixture
def follower(project, gitea, tmp_path):
    """A project that follows `project`, and reads the same Git repository."""
    kube = Kubectl.create_namespace()
    try:
        follower = Project(kube, gitea, tmp_path / "follower")
        follower.remote = project.remote
        follow = {"namespace": project.namespace, "repository": project.name, "manual": True}
        follower.spec.update(url=project.remote.url, overlay="production", follow=follow)
        yield follower
    finally:
        kube.delete_namespace()


def test_a_follower_gets_the_very_same_archive_with_its_own_overlay_and_builds_nothing(project, follower):
    # No two builds give the same answer, and the archive is too large to stand in its Package.
    build = 'head -c 400000 /dev/urandom > noise; echo "echo $(cat /proc/sys/kernel/random/uuid)" > run.sh'
    overlay = {"kind": "HTTPTrigger", "metadata": {"name": "a"}, "spec": {"host": follower.host}}
    commit = project.deploy({**built_function("a", build, project.host), "overlays/production/a.yaml": overlay})
    built = project.router.text("/a")

    follower.connect()
    follower.wait_reason("FollowRefused")
    project.connect(followers=[f"{follower.namespace}/{follower.name}"])
    eventually(lambda: f"{commit[:7]} waits for `meitner promote`" in follower.kube("get", "repo"))
    follower.meitner("promote")
    assert follower.router.text("/a") == built
    [original], [copy] = project.kube.items("packages"), follower.kube.items("packages")
    assert "source" not in copy["spec"]
    assert copy["spec"]["deployment"]["checksum"] == original["spec"]["deployment"]["checksum"]
    assert follower.namespace in copy["spec"]["deployment"]["url"]

    other_build = {"kind": "Function", "metadata": {"name": "a"}, "spec": {"package": {"buildcmd": "sh build.sh"}}}
    commit = project.deploy({"overlays/production/build.yaml": other_build})
    eventually(lambda: follower.repository()["status"]["promotion"]["waiting"] == commit)
    assert "Function a needs a build" in follower.meitner("promote", check=False).stderr
    eventually(lambda: condition(follower.repository(), "Stalled")["reason"] == "BuildNeeded")
    assert follower.router.text("/a") == built


@pytest.mark.disruptive
def test_a_migration_that_outlives_the_reconciler_runs_once(project, platform):
    migration = "console.log('migrating'); await new Promise((resolve) => setTimeout(resolve, 8000))"

    def migrations():
        pods = project.kube.items("pods", "functionName=migrate")
        return "".join(project.kube("logs", "--all-containers", it["metadata"]["name"]) for it in pods).count(
            "migrating"
        )

    commit = project.push({**answering("a", "one", project.host), **gate_functions(migration)})
    eventually(migrations)
    platform("delete", "pod", leader(platform, "reconciler"), "--force", "--grace-period=0")
    project.wait_live(commit)
    assert gates(project.release(commit)) == ["migrate Passed", "smoke Passed"]
    assert migrations() == 1
