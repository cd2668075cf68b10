"""WebAssembly functions in a namespace's host. The sandbox itself is tested in the local suite."""

import gzip

import pytest

from harness import Load, eventually, in_parallel
from harness.installation import settled, upgraded
from harness.manifests import config_map, fission, image
from harness.wasm import module, wasm_function

# Groups start first. At the end these would run alone, on one core.
pytestmark = pytest.mark.xdist_group("wasm")

HOSTS = "executorType=wasm"


def greeting(text):
    return [{"name": "GREETING", "value": text}]


def hosts(kube):
    return sorted(pod["metadata"]["name"] for pod in kube.ready_pods(HOSTS))


def loaded(kube):
    [host] = hosts(kube)
    return len(kube("exec", host, "-c", "fetcher", "--", "ls", "/userfunc").split())


def test_functions_share_one_host_through_deploys_failures_and_a_rollback(project):
    kube, router = project.kube, project.router
    files = {
        **wasm_function("a", host=project.host, env=greeting("one")),
        **wasm_function("b", "command", project.host),
    }
    timer = fission("TimeTrigger", "t", cron="@every 1s", functionref={"name": "b"}, subpath="/log/tick")
    project.deploy({**files, "specs/timer.yaml": timer})
    [host] = kube.items("pods")
    with project.load("/a") as load:
        project.deploy(wasm_function("a", host=project.host, env=greeting("two")))
        assert "main.wasm: it is not WebAssembly" in project.failure(project.push({"functions/b/main.wasm": "text"}))
        project.meitner("rollback", "app-1")
    assert load.failures == [] and load.sequences() == [["one", "two", "one"]] * 2
    eventually(lambda: loaded(kube) == 2)
    assert hosts(kube) == [host["metadata"]["name"]]

    router.text("/a/log/from-a")
    eventually(lambda: "tick" in project.meitner("logs", "b").stdout)
    said = eventually(lambda: project.meitner("logs", "a", "--tail=1").stdout)
    assert "from-a" in said and "tick" not in said
    kube("delete", "pod", host["metadata"]["name"], "--wait=false")
    eventually(lambda: not kube.get("pod", host["metadata"]["name"]))
    assert router.text("/a") == "one"
    assert "from-a" in project.meitner("logs", "a").stdout


def test_a_function_sees_its_own_secrets_and_follows_a_change(project):
    kube, router = project.kube, project.router
    kube.secret("db", password="first")
    variables = {
        "env": [{"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}}],
        "envFrom": [{"configMapRef": {"name": "look"}, "prefix": "LOOK_"}],
    }
    mounts = {"secrets": [{"name": "db"}], "configmaps": [{"name": "look"}]}
    files = wasm_function("a", "command", project.host, **variables, **mounts)
    project.deploy(
        {**files, **wasm_function("b", "command", project.host), "specs/look.yaml": config_map("look", hue="red")}
    )
    secret = f"read/secrets/{project.namespace}/db/password"
    paths = [secret, "env/PASSWORD", "env/LOOK_hue", "read/configs/default/look/hue", "above/secrets"]
    assert [router.text(f"/a/{path}") for path in paths] == ["first", "first", "red", "red", "refused"]
    assert [router.text(f"/b/{path}") for path in paths] == ["refused", "unset", "unset", "refused", "refused"]
    with Load(lambda: router.get("/a/env/PASSWORD"), 1) as load:
        kube.secret("db", password="rotated")
        eventually(lambda: router.text(f"/a/{secret}") == "rotated")
    assert load.failures == [] and "rotated" not in str(kube.items("pods"))


@pytest.mark.long
def test_load_adds_a_host_that_goes_again(project):
    spec = {"requestsPerPod": 2, "concurrency": 2, "idletimeout": 1}
    project.deploy(wasm_function("a", "command", project.host, **spec))
    [first] = hosts(project.kube)
    with Load(lambda: project.router.get("/a/sleep/300"), 8, 0) as load:
        eventually(lambda: project.kube.get("function", "a")["status"]["activePods"] == 2 == len(hosts(project.kube)))
    assert load.failures == []
    eventually(lambda: hosts(project.kube) == [first])
    assert {answer.text for answer in in_parallel(2, lambda: project.router.get("/a"))} == {"hello"}


@pytest.mark.long
def test_a_built_module_and_its_preview(project):
    project.spec["previews"] = {"enabled": True, "branches": "*"}
    builder = fission("Environment", "tools", builder={"image": image("builder-binary"), "command": "build"})
    files = wasm_function("a", "command", project.host, environment="tools")
    del files["functions/a/main.wasm"]
    source = {
        "functions/a/main.wasm.gz": gzip.compress(module("command")),
        "functions/a/build.sh": "#!/bin/sh\ngunzip *.gz",
    }
    project.deploy({**files, **source, "specs/tools.yaml": builder})
    changed = wasm_function("a", "command", project.host, environment="tools", env=greeting("idea"))["specs/a.yaml"]
    preview = project.preview("br-idea", project.push_branch("idea", {"specs/a.yaml": changed}))
    assert (project.router.text("/a"), preview.text("/a")) == ("hello", "idea")
    assert len(project.kube.items("pods", "meitner.dev/managed-by=executor")) == loaded(project.kube) == 1
    assert project.kube.get("environment", "tools")["status"]["conditions"][0]["status"] == "True"


@pytest.mark.disruptive
@pytest.mark.long
def test_a_new_executor_adopts_the_host_and_an_upgrade_replaces_it(project, platform):
    project.deploy(wasm_function("a", "command", project.host))
    first = hosts(project.kube)
    with Load(lambda: project.router.get("/a"), 1) as load:
        platform("delete", "pods", "--selector=svc=executor")
        project.deploy(wasm_function("b", "command", project.host))
        assert hosts(project.kube) == first and loaded(project.kube) == 2
        with upgraded("wasm.resources.requests.cpu=2m"):
            eventually(lambda: len(now := hosts(project.kube)) == 1 and now != first)
            assert loaded(project.kube) == 2
        settled(platform)
    assert load.failures == []
