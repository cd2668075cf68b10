"""A commit goes live whole or not at all, work follows the change, and going back is one write."""

import json

import pytest

from harness import Endpoint, Load, condition, consistently, eventually, meitner
from harness.manifests import built_function, config_map, environment, function, route, shell_function

BUILD_PODS = "meitner.dev/build"


def version(word, host):
    """Three functions, whose answers come from their code, their Environment and a ConfigMap."""
    runtime = {**environment()["spec"]["runtime"], "container": {"env": [{"name": "WORD", "value": word}]}}
    return {
        **shell_function("code", f"echo {word}", host),
        **shell_function("variable", "echo $WORD", host),
        **shell_function("config", "cat /configs/default/words/word", host, configmaps=[{"name": "words"}]),
        "specs/env-binary.yaml": environment(runtime=runtime),
        "specs/words.yaml": config_map("words", word=word),
    }


def test_a_commit_switches_at_once_on_every_router(project, routers):
    project.deploy(version("old", project.host))
    paths = ["/code", "/variable", "/config"]

    def load(router):
        endpoint, calls = Endpoint(router.url, project.host), iter(range(10**9))
        return Load(lambda: endpoint.get(paths[next(calls) % 3]), clients=1, pause=0.01)

    with load(routers[0]) as first, load(routers[1]) as second:
        first.wait_more(6)
        project.deploy(version("new", project.host))
    assert first.failures == second.failures == []
    assert first.sequences() == second.sequences() == [["old", "new"]]
    answers = {Endpoint(routers[n % 2].url, project.host).text(paths[n % 3]) for n in range(1000)}
    assert answers == {"new"}


def test_work_follows_the_change(project):
    kube, host = project.kube, project.host
    many = {"specs/many.yaml": [route("same", f"/{n}", f"route-{n}", host=host) for n in range(200)]}
    source = 'echo "echo {} $(cat /proc/sys/kernel/random/uuid)" > run.sh'
    same = shell_function("same", "hostname", host, idletimeout=900)
    project.deploy({**same, **built_function("built", source.format(1), host), **many})
    pod, first_build = project.router.text("/same"), project.router.text("/built")
    eventually(lambda: all(condition(trigger) for trigger in kube.items("httptriggers")))
    eventually(lambda: kube.get("function", "same")["status"]["activePods"] == 1)
    before = kube.versions("functions,httptriggers,environments,packages,releases")
    for _ in range(10):
        project.sync()
    assert kube.versions("functions,httptriggers,environments,packages,releases") == before

    for edit in [2, 3]:
        project.deploy(built_function("built", source.format(edit), host))
        assert project.router.text("/built").startswith(f"{edit} ")
    project.deploy(built_function("built", source.format(1), host))
    assert project.router.text("/built") == first_build
    assert project.router.text("/same") == pod
    after = kube.versions("functions,httptriggers")
    assert [name for name in after if after[name] != before[name]] == ["Function/built"]


def test_a_commit_that_cannot_serve_says_why_and_changes_nothing(project):
    good = "module.exports = async () => ({status: 200, body: 'good'});"
    specs = [environment("node"), function("a", "node", "index"), route("a", host=project.host)]
    project.deploy({"specs/a.yaml": specs, "functions/a/index.js": good})
    no_image = environment(
        "node", runtime={"image": "meitner.local/absent:1", "container": {"imagePullPolicy": "Never"}}
    )
    bad_label = route("a", host=project.host)
    bad_label["metadata"]["annotations"] = {"big": "x" * 300_000}
    cases = [
        ({"functions/a/index.js": "module.exports = (;"}, "SyntaxError"),
        ({"functions/a/index.js": "module.exports = {other() {}}"}, "it exports: other"),
        ({"functions/a/index.js": "console.error('last words'); process.exit(7)"}, "last words"),
        ({"functions/a/index.js": good, "specs/a.yaml": [no_image, *specs[1:]]}, "meitner.local/absent:1"),
        ({"specs/a.yaml": [*specs[:2], bad_label]}, "annotations"),
        ({"specs/a.yaml": "kind: Function\nmetadata: {name: a}\nspec:\n  concurrency: lots\n"}, "specs/a.yaml:4"),
    ]
    with Load(lambda: project.router.get("/a"), clients=1) as load:
        for files, words in cases:
            assert words in (failure := project.failure(project.push(files)))
        assert meitner("check", project.repo.path, check=False).stdout.split("\n\n")[0] in failure
        assert "specs" in project.failure(project.push({"specs": None}))
    assert load.failures == []
    assert load.sequences() == [["good"]]
    assert project.kube.get("function", "a")


def test_a_newer_commit_cancels_a_build_while_cold_starts_go_on(project):
    kube, host = project.kube, project.host
    project.deploy(built_function("a", "echo 'echo one' > run.sh", host, idletimeout=1))
    slow = project.push({"functions/a/build.sh": "#!/bin/sh\necho begun; sleep 600"})
    eventually(
        lambda: any("begun" in package.get("status", {}).get("buildlog", "") for package in kube.items("packages"))
    )
    eventually(lambda: not kube.pods_of("a"))
    assert project.router.text("/a") == "one"
    project.deploy({"functions/a/build.sh": "#!/bin/sh\necho 'echo three' > run.sh"})
    assert project.router.text("/a") == "three"
    assert project.release(slow)["status"]["phase"] == "Cancelled"
    eventually(lambda: not kube.items("pods", BUILD_PODS))


def test_a_rollback_works_with_git_down_and_holds_until_the_next_commit(project, gitea):
    one = project.deploy(built_function("a", "echo 'echo one' > run.sh", project.host))
    two = project.deploy(shell_function("a", "echo two", project.host))
    owner, name = project.remote.owner, project.remote.name
    gitea.api("DELETE", f"/repos/{owner}/{name}")
    assert "is serving" in project.wait_reason("GitNotFound")
    packages = project.kube.versions("packages")
    with project.load("/a") as load:
        project.meitner("rollback", "--reason", "too slow")
    assert load.failures == []
    assert load.sequences() == [["two", "one"]] * 2
    assert project.kube.versions("packages") == packages
    assert project.repository()["status"]["liveCommit"] == one
    assert "rolled back by admin: too slow" in project.meitner("releases").stdout

    gitea.api("POST", "/user/repos", {"name": name, "default_branch": "main"})
    project.repo.git("push", "origin", "HEAD")
    eventually(lambda: condition(project.repository(), "Fetched")["status"] == "True")
    assert project.repository()["status"]["fetchedCommit"] == two
    assert project.router.text("/a") == "one"
    project.deploy({"functions/a/run.sh": "echo three"})
    assert project.router.text("/a") == "three"


def test_a_pinned_rollback_holds_until_resume(project):
    project.deploy(shell_function("a", "echo one", project.host))
    assert "no earlier Release" in project.meitner("rollback", check=False).stderr
    project.deploy({"functions/a/run.sh": "echo two"})
    project.meitner("rollback", "app-1", "--pin")
    three = project.push({"functions/a/run.sh": "echo three"})
    eventually(lambda: project.repository()["status"]["fetchedCommit"] == three)
    assert project.meitner("wait", "--commit", three, "--timeout", "1s", check=False).returncode == 2
    assert project.router.text("/a") == "one"
    assert "changed Function a" in project.meitner("diff", project.repo.path, check=False).stdout
    project.meitner("resume")
    project.meitner("wait", "--commit", three)
    assert project.router.text("/a") == "three"
    assert project.meitner("diff", project.repo.path).stdout == "no changes\n"


def test_too_many_errors_roll_back_by_themselves(project):
    project.spec["autoRollback"] = {"errorPercent": 50, "minRequests": 10}
    project.deploy(shell_function("a", "echo good", project.host))
    project.deploy({"functions/a/run.sh": "exit 1"})
    with Load(lambda: project.router.get("/a")):
        assert "requests with an error" in project.wait_reason("RolledBack")
    assert project.router.text("/a") == "good"
    consistently(lambda: project.repository()["status"]["liveRelease"] == "app-1")


@pytest.mark.long
def test_ten_releases_are_kept_with_what_they_need(project):
    project.deploy(shell_function("a", "echo 0", project.host))
    for number in range(1, 12):
        project.deploy({"functions/a/run.sh": f"echo {number}"})
    for kind in ["releases", "packages", "releaseparts"]:
        eventually(lambda kind=kind: len(project.kube.items(kind)) == 10)
    oldest = json.loads(project.meitner("releases", "-o", "json").stdout)["items"][0]
    project.meitner("rollback", oldest["metadata"]["name"])
    assert project.router.text("/a") == "2"


@pytest.mark.parametrize(("verify", "phase"), [("All", "Failed"), ("Busy", "Live")])
def test_verify_decides_which_functions_are_proven(project, verify, phase):
    project.spec["verify"] = verify
    commit = project.push(
        {**shell_function("a", "echo a", project.host), **shell_function("b", "if then", project.host)}
    )
    assert project.wait_phase(commit, "Live", "Failed")["status"]["phase"] == phase


def test_a_release_waits_for_a_secret_that_is_not_there_yet(project):
    commit = project.push(
        shell_function("a", "cat /secrets/default/late/key", project.host, secrets=[{"name": "late"}])
    )
    eventually(lambda: "no Secret late" in condition(project.repository())["message"])
    project.kube.secret("late", key="here")
    project.wait_live(commit)
    assert project.router.text("/a") == "here"
