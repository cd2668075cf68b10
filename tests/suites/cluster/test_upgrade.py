"""From the last release to this checkout, and back. `tests/cluster released` builds that release and loads it."""

import os
from functools import partial

import pytest

from harness import Load, condition, eventually, run
from harness.installation import CHART, helm, released_installed, settled
from harness.manifests import built_function, environment, fission, plain_function, shell_function, source

pytestmark = [pytest.mark.disruptive, pytest.mark.long]

# The function answers with a word and a number that each run of its build draws anew.
BUILD = 'echo "echo $(cat word) $(cat /proc/sys/kernel/random/uuid)" > run.sh; rm word build.sh'
# Too large to stay inside its Package, so that a cold start reads what storagesvc has stored.
DATA_BYTES = 300_000
COUNT_TICKS = '[ "$REQUEST_METHOD" = GET ] || echo >> /tmp/ticks; cat /tmp/ticks | wc -l'
LOADED_PATHS = ["/hello", "/built", "/plain"]


def released_environment(name, **spec):
    """An upgrade does not change the images that users' Environments name."""
    return environment(name=name, runtime={"image": "meitner.local/env-binary:released"}, **spec)


def deploy_first_commit(project):
    builder = {"image": "meitner.local/builder-binary:released", "command": "build"}
    with_builder = released_environment("built")
    with_builder["spec"]["builder"] = builder
    project.deploy(
        {
            **shell_function("hello", "echo one", project.host),
            **shell_function("cold", "wc -c < data", project.host, idletimeout=1),
            **shell_function("ticks", COUNT_TICKS, project.host, concurrency=1),
            **built_function("built", BUILD, project.host),
            "functions/built/word": "one",
            "functions/cold/data": os.urandom(DATA_BYTES),
            "specs/timer.yaml": fission("TimeTrigger", "tick", cron="@every 1s", functionref={"name": "ticks"}),
            "specs/env-binary.yaml": released_environment("binary"),
            "specs/env-built.yaml": with_builder,
        }
    )
    _, *served = plain_function("plain", "", project.host, "built")
    project.kube.apply(source("plain", BUILD, "plain", "built"), *served)
    eventually(lambda: project.router.text("/plain"))


def deploy_word(project, word):
    """Deploys a commit that changes one function with a build and one without, and returns what is then served."""
    project.deploy({"functions/hello/run.sh": f"echo {word}", "functions/built/word": word})
    served = answers(project)
    assert served["/hello"] == word and served["/built"].startswith(f"{word} ")
    return served


def answers(project):
    return {path: project.router.text(path) for path in LOADED_PATHS}


def builds(project):
    """Each Package's identity, its result, and the pod that built it."""
    return {
        package["metadata"]["uid"]: (package["spec"]["deployment"], package["status"].get("build"))
        for package in project.kube.items("packages")
    }


def live_release(project):
    return project.repository()["status"]["liveRelease"]


def image_tags(platform):
    """Those of the platform's pods, once none is on its way out."""
    settled(platform)
    return {pod["spec"]["containers"][0]["image"].split(":")[1] for pod in platform.items("pods", "svc")}


def assert_takes_over(project, change_version):
    """Asserts that the next version serves what the last one left, with no new build, Release or pod for it."""

    def state():
        pods = {path: set(project.kube.pods_of(path[1:])) for path in LOADED_PATHS}
        return pods, (answers(project), builds(project), live_release(project))

    pods_before, before = state()
    change_version()
    eventually(lambda: condition(project.repository())["status"] == "True")
    eventually(lambda: not project.kube.pods_of("cold"))
    assert project.router.text("/cold") == str(DATA_BYTES)
    ticks = int(project.router.text("/ticks"))
    eventually(lambda: int(project.router.text("/ticks")) > ticks)
    pods_after, after = state()
    assert after == before
    for path in LOADED_PATHS:
        assert pods_before[path] & pods_after[path], f"no warm pod of {path} was kept"


def test_an_upgrade_from_the_last_release_and_the_way_back_lose_no_request_and_build_nothing(
    project, platform, tmp_path
):
    with released_installed(tmp_path) as released:
        assert image_tags(platform) == {"released"}
        deploy_first_commit(project)
        first_release = live_release(project)
        first_answers = answers(project)
        second_answers = deploy_word(project, "two")

        def upgrade():
            helm("upgrade", "meitner", CHART, "--wait", f"--values={released.checkout_values}")
            assert image_tags(platform) == {"dev"}
            project.sync()

        def go_back():
            helm("rollback", "meitner", "1", "--wait")
            assert image_tags(platform) == {"released"}

        with Load([partial(project.router.get, path) for path in LOADED_PATHS], clients=3, pause=0.1) as load:
            assert_takes_over(project, upgrade)
            # A commit that the new version has read by itself finds the old version's builds.
            built_before = builds(project)
            project.deploy({"functions/hello/run.sh": "echo between"})
            assert answers(project) == {**second_answers, "/hello": "between"}
            assert builds(project).items() >= built_before.items()
            third_answers = deploy_word(project, "three")
            third_release = live_release(project)
            project.meitner("rollback", first_release)
            assert answers(project) == first_answers
            assert load.failures == []

            assert_takes_over(project, go_back)
            run(released.cli, "rollback", third_release, "--namespace", project.namespace)
            assert answers(project) == third_answers
            deploy_word(project, "four")
        assert load.failures == []
        assert {text for text in load.texts() if text.startswith("plain")} == {first_answers["/plain"]}
        print(f"{len(load.responses)} requests, of which none failed")
    assert image_tags(platform) == {"dev"}
