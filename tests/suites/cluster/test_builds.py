"""The build manager, for plain Packages and for those that come from Git."""

import re
from base64 import b64decode
from io import BytesIO
from urllib.parse import parse_qs, urlsplit
from zipfile import ZipFile

import pytest

from harness import PLATFORM, Background, binary, consistently, eventually, meitner
from harness.manifests import built_function, environment, image, plain_function, source
from harness.signing import platform_key, sign

BUILD_PODS = "meitner.dev/build"
UNIQUE = 'echo "echo $(cat word) $(cat /proc/sys/kernel/random/uuid)" > run.sh; rm word build.sh'


def status(kube, name):
    return kube.get("package", name).get("status", {})


def finished(kube, name):
    return eventually(lambda: (now := status(kube, name))["buildstatus"] in ("succeeded", "failed") and now)


def builds_run(kube):
    return len(
        {
            event["involvedObject"]["name"]
            for event in kube.items("events")
            if event["involvedObject"]["name"].startswith("build-")
        }
    )


def download(platform, url):
    target = url.removeprefix(f"http://storagesvc.{PLATFORM}")
    return platform.service("storagesvc").get(target, headers=sign(platform_key(), "storagesvc", "GET", target))


def test_a_changed_source_builds_once_with_its_status_untouched(kube, site):
    _, *served = plain_function("a", "", site.host)
    kube.apply(environment(builder=True), *served)
    for count, word in enumerate(["one", "two", "three"], 1):
        kube.apply(source("a", UNIQUE, word))
        answer = eventually(lambda word=word: (text := site.text("/a")).startswith(word) and text)
        assert builds_run(kube) == count
    for _ in range(10):
        kube.apply(source("a", UNIQUE, "three"))
    seen = {answer}

    def another_build():
        """Pods are replaced one by one, so those of an earlier word may still answer."""
        text = site.text("/a")
        return text if text.startswith("three") and text not in seen else None

    consistently(lambda: not another_build(), 2)
    assert builds_run(kube) == 3

    kube("patch", "package", "a", "--type=json", '--patch=[{"op": "remove", "path": "/spec/deployment"}]')
    seen.add(eventually(another_build))
    assert "built" in meitner("rebuild", "a", "--namespace", kube.namespace).stdout
    eventually(another_build)


def test_fifty_equal_packages_are_one_build(kube):
    kube.apply(environment(builder=True, poolsize=0), *(source(f"p{number}", UNIQUE) for number in range(50)))
    eventually(lambda: all(package["status"]["buildstatus"] == "succeeded" for package in kube.items("packages")))
    assert (
        len({package["spec"]["deployment"]["literal"] for package in kube.items("packages")}) == builds_run(kube) == 1
    )


def test_each_mistake_fails_at_once_and_says_just_that(kube):
    never = {"image": "meitner.local/absent:1", "container": {"imagePullPolicy": "Never"}}
    cases = {
        "has no builder": source("none", ":", environment="plain"),
        "no Environment absent": source("absent", ":", environment="absent"),
        "meitner.local/absent:1": source("image", ":", environment="never"),
        "`compile` is not on the builder's PATH": source("command", ":", buildcmd="compile"),
        "wrote nothing to $DEPLOY_PKG": source("silent", ":", buildcmd="./build.sh"),
        "exited with status 4": source("error", "echo 'line 3: no such type' >&2; exit 4"),
    }
    environments = [
        environment(builder=True, poolsize=0),
        environment(name="plain", poolsize=0),
        environment(name="never", poolsize=0),
    ]
    environments[2]["spec"]["builder"] = never
    kube.apply(*environments, *cases.values())
    for words, package in cases.items():
        assert words in finished(kube, package["metadata"]["name"])["message"]
    assert "line 3: no such type" in status(kube, "error")["buildlog"]
    assert status(kube, "error")["build"]["retries"] == 0
    assert builds_run(kube) == 4


def test_a_plain_language_image_builds_and_the_whole_log_is_kept(kube, platform):
    plain = environment(poolsize=0)
    plain["spec"]["builder"] = {"image": image("env-python")}
    script = "echo first; env; ls /var/run/secrets; seq 20000; python3 -c 'print(6 * 7)' > $DEPLOY_PKG"
    kube.apply(plain, source("a", script, buildcmd="./build.sh"))
    done = finished(kube, "a")
    assert (done["buildstatus"], "20000" in done["buildlog"], "first" in done["buildlog"]) == ("succeeded", True, False)
    log = download(platform, done["logUrl"]).text
    assert "first" in log
    assert "No such file" in log
    assert platform_key().decode() not in log
    assert "grant" not in log


def test_a_running_builds_log_is_followed_in_its_pod_and_seldom_written_to_its_package(kube):
    script = "for n in $(seq 50); do echo line $n; sleep 0.1; done; until [ -e /tmp/go ]; do sleep 0.1; done"
    watch = ["kubectl", "get", "packages", "-n", kube.namespace, "--watch", "-o=jsonpath={.status.logBytes} "]
    with Background(*watch) as written:
        kube.apply(environment(builder=True, poolsize=0), source("a", script))
        eventually(lambda: status(kube, "a")["buildstatus"] == "running")
        with Background(binary(), "logs", "--build", "a", "--follow", "-n", kube.namespace) as following:
            following.wait_output("line 50")
            assert re.findall(r"line (\d+)", following.output) == [str(number) for number in range(1, 51)]
        eventually(lambda: "line 50" in status(kube, "a")["buildlog"])
        assert len(set(written.output.split())) <= 6, written.output


@pytest.mark.long
def test_a_killed_builder_is_replaced_and_its_log_streams(kube):
    kube.apply(environment(builder=True, poolsize=0), source("a", "echo begun; sleep 8"))
    eventually(lambda: "begun" in status(kube, "a")["buildlog"])
    [pod] = kube.items("pods", BUILD_PODS)
    assert (pod["spec"]["containers"][0]["resources"]["limits"]["memory"], status(kube, "a")["buildstatus"]) == (
        "4Gi",
        "running",
    )
    kube("delete", "pod", pod["metadata"]["name"], "--wait=false")
    done = finished(kube, "a")
    assert (done["buildstatus"], done["build"]["retries"]) == ("succeeded", 1)


def test_a_retried_build_keeps_its_source_when_its_first_package_has_changed(kube):
    # It waits for the test, and then ships its word.
    script = "echo begun; until [ -e /tmp/go ]; do sleep 0.2; done"

    def builder_of(name, retries):
        now = status(kube, name)
        assert "begun" in now["buildlog"] and now["build"]["retries"] == retries
        return now["build"]["pod"]

    kube.apply(environment(builder=True, poolsize=0), source("first", script, "old"))
    pod = eventually(lambda: builder_of("first", 0))
    kube.apply(source("second", script, "old"))
    assert eventually(lambda: builder_of("second", 0)) == pod
    kube.apply(source("first", ":", "new"))
    kube("delete", "pod", pod, "--grace-period=1", "--wait=false")

    def result(name):
        archive = b64decode(kube.get("package", name)["spec"]["deployment"]["literal"])
        return ZipFile(BytesIO(archive)).read("word")

    def let_it_finish():
        if status(kube, "second")["buildstatus"] == "succeeded":
            return True
        kube("exec", builder_of("second", 1), "--container=builder", "--", "touch", "/tmp/go")
        return False

    eventually(let_it_finish)
    assert result("second") == b"old"
    assert eventually(lambda: result("first")) == b"new"


def test_grants_reach_the_build_and_secrets_are_masked(project):
    kube = project.kube
    kube.secret("registry", TOKEN="very-secret-token")
    kube.secret("authority", **{"ca.crt": "a certificate"})
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    kube.apply({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "cache"}, "spec": claim})
    grants = {"secrets": [{"name": "registry"}], "env": {"HTTPS_PROXY": "proxy"}, "caSecretRef": {"name": "authority"}}
    project.spec["builds"] = {**grants, "cacheClaim": "cache"}
    script = """
        echo "token $TOKEN"
        echo {} >> $XDG_CACHE_HOME/seen
        echo echo ${{#TOKEN}} $HTTPS_PROXY $(cat $SSL_CERT_FILE) $(cat /cache/seen) > run.sh
    """
    for number in [1, 2]:
        project.deploy(built_function("a", script.format(number), project.host))
    assert project.router.text("/a") == "17 proxy a certificate 1 2"
    logs = [package["status"]["buildlog"] for package in kube.items("packages")]
    assert all("token " in log and "very-secret" not in log for log in logs)
    project.connect(builds={**project.spec["builds"], "timeout": "5s"})
    assert "did not finish in 5 s" in project.failure(project.push(built_function("a", "sleep 600", project.host)))


def test_a_failure_is_not_cached(project):
    project.kube.secret("switch", OUTCOME="false")
    project.spec["builds"] = {"secrets": [{"name": "switch"}]}
    commit = project.push(built_function("a", "$OUTCOME; echo 'echo built' > run.sh", project.host))
    project.failure(commit)
    project.kube.secret("switch", OUTCOME="true")
    project.meitner("rebuild", project.kube.items("packages")[0]["metadata"]["name"])
    project.wait_phase(commit, "Live")


@pytest.mark.parametrize("built", [pytest.param(True, marks=pytest.mark.long), False])
def test_a_damaged_archive_never_runs_and_is_made_again(project, platform, built):
    noise = "".join(f"{number * 2654435761 % 2**32:x}" for number in range(150_000))
    files = built_function("a", "echo 'echo whole' > run.sh", project.host, idletimeout=1)
    if not built:
        files |= {"specs/env-built.yaml": environment(name="built", poolsize=1), "functions/a/run.sh": "echo whole"}
    project.deploy({**files, "functions/a/noise": noise})
    [package] = project.kube.items("packages")
    [stored] = parse_qs(urlsplit(package["spec"]["deployment"]["url"]).query)["id"]
    eventually(lambda: not project.kube.pods_of("a"))
    damage = f"printf damage | dd of=/fission/fission-functions/{stored} bs=1 seek=1000 conv=notrunc"
    platform("exec", "deployment/storagesvc", "--", "sh", "-c", damage)
    assert project.router.get("/a").status == 503
    eventually(lambda: project.router.text("/a") == "whole")


@pytest.mark.long
def test_a_spare_builder_takes_the_next_build_and_no_other(project):
    def spare():
        return eventually(lambda: project.kube.ready_pods("meitner.dev/spare"))[0]["metadata"]["name"]

    def built_in(number):
        project.deploy(built_function("a", f'echo "echo $(hostname)" > run.sh # {number}', project.host))
        return project.router.text("/a")

    first, waiting = built_in(1), spare()
    assert built_in(2) == waiting != first
    assert spare() != waiting
