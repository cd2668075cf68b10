"""Whatever one tenant writes, the others are served."""

import json
import os
from random import Random

import pytest

from harness import Endpoint, Project, condition, consistently, eventually, unique
from harness.extremes import nested, variants
from harness.installation import settled
from harness.kube import api_proxy
from harness.manifests import environment, executor, fission, plain_function, route, shell_function, source

COMPONENTS = ["router", "executor", "reconciler", "triggers", "storagesvc"]
SEED = int(os.environ.get("MEITNER_TEST_SEED", 1))


def sound_objects(host, url):
    """One or more of each kind that work together, as the generator's starting points."""

    def ours(kind, name, **spec):
        return {**fission(kind, name, **spec), "apiVersion": "meitner.dev/v1"}

    package, pooled, trigger = plain_function("f", "echo f", host)
    calls = {"functionref": {"name": "f"}}
    published = {"provider": "gateway", "gateway": {"parentRefs": [{"name": "gateway"}]}}
    weights = {"type": "function-weights", "functionweights": {"f": 1, "g": 0}}
    return [
        environment(builder=True, poolsize=0),
        package,
        source("source", "true"),
        pooled,
        fission("Function", "g", **pooled["spec"], **executor("newdeploy")),
        trigger,
        route("f", "/published", "published", host=host, routeConfig=published),
        route("f", "/weighted", "weighted", host=host, functionref=weights),
        fission("TimeTrigger", "timer", cron="@daily", **calls),
        fission("MessageQueueTrigger", "queue", messageQueueType="redis", mqtkind="keda", topic="t", **calls),
        fission("KubernetesWatchTrigger", "watch", type="job", **calls),
        fission("CanaryConfig", "canary", trigger="weighted", newfunction="g", oldfunction="f"),
        ours("Repository", "repository", url=url, previews={"enabled": True}),
        ours("Preview", "preview", repository="repository", commit="c", host=f"pr-1-{host}"),
        ours("Release", "release", repository="repository", sequence=1, commit="c"),
        ours("ReleasePart", "part", data=""),
    ]


def create(kube, definition, manifest):
    """Returns whether the API server takes the object, and its status if it has one."""
    names = definition["spec"]["names"]
    path = f"/apis/{manifest['apiVersion']}/namespaces/{kube.namespace}/{names['plural']}"
    response = api_proxy().post(path, json=manifest)
    assert response.status in (201, 400, 422), response
    if response.status == 201 and "status" in manifest:
        status, merge = json.dumps({"status": manifest["status"]}), {"Content-Type": "application/merge-patch+json"}
        response = api_proxy().request("PATCH", f"{path}/{manifest['metadata']['name']}/status", status, headers=merge)
    return response.status < 300


def restart(platform):
    platform("rollout", "restart", *(f"deployment/{name}" for name in COMPONENTS))
    for name in COMPONENTS:
        platform("rollout", "status", f"deployment/{name}", "--timeout=180s")
    settled(platform)


def restarts(platform):
    pods = platform.items("pods", "svc")
    return {pod["metadata"]["name"]: pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods}


def logs(platform):
    return [line for pod in restarts(platform) for line in platform("logs", pod).splitlines()]


@pytest.mark.disruptive
def test_no_object_that_the_schemas_accept_stops_a_component_or_reaches_anothers_log_line(
    project, kube, platform, gitea, tmp_path
):
    private = unique("private")
    project.deploy(shell_function("a", "echo one", project.host, env=[{"name": "NOTE", "value": private}]))
    tenant = Project(kube, gitea, tmp_path / "tenant", remote=kube.namespace)
    before = restarts(platform)
    # The objects may ask for thousands of pods, and the node has two cores.
    kube("create", "quota", "none", "--hard=pods=0")

    definitions = {it["spec"]["names"]["kind"]: it for it in kube.items("customresourcedefinitions")}
    sound, random, accepted = sound_objects(tenant.host, tenant.remote.url), Random(SEED), []
    kube.apply(*sound)
    for original in sound:
        definition = definitions[original["kind"]]
        schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        for part in [part for part in ["spec", "status"] if part in schema["properties"]]:
            for variant in variants(random, original, schema, part):
                name = variant["metadata"]["name"] = f"v{len(accepted)}"
                users = []
                if variant["kind"] == "Environment":
                    users = plain_function(name, "echo", tenant.host, name)
                elif variant["kind"] == "Function":
                    users = [route(name, host=tenant.host)]
                accepted.append(create(kube, definition, variant))
                assert all(create(kube, definitions[it["kind"]], it) for it in users)
    assert sum(accepted) > 0.7 * len(accepted) > 250

    def others_are_served(version):
        project.deploy({"functions/a/run.sh": f"echo {version}"})
        assert project.router.text("/a") == version
        lines = logs(platform)
        assert [line for line in lines if private in line] == []
        assert [line for line in lines if kube.namespace in line and project.namespace in line] == []
        assert [line for line in lines if '"cannot watch"' in line and "serializ" in line] == []

    others_are_served("two")
    assert restarts(platform) == before
    restart(platform)
    others_are_served("three")
    assert set(restarts(platform).values()) == {0}
    # The next test should not share the node with all of this.
    kube("delete", "namespace", kube.namespace, "--timeout=180s")


def test_the_schemas_refuse_what_is_out_of_range(kube):
    repository = {"apiVersion": "meitner.dev/v1", "kind": "Repository", "metadata": {"name": "app"}}
    cases = [
        (plain_function("f", "", "", idletimeout=9999999999)[1], "spec.idletimeout"),
        (environment(poolsize=100000), "spec.poolsize"),
        ({**repository, "spec": {"url": "x", "interval": "2562047788015215h"}}, "at most 2562047h"),
        ({**repository, "spec": {"url": "x", "builds": {"timeout": "2562047788015215h"}}}, "at most 2562047h"),
    ]
    for manifest, cause in cases:
        assert cause in kube.run("create", "-f", "-", input=json.dumps(manifest), check=False).stderr


def test_an_object_that_cannot_be_read_says_why_and_can_be_mended(kube, site):
    kube.apply(environment(), *plain_function("f", "echo f", site.host, tool=nested(200)))
    ready = eventually(lambda: condition(kube.get("function", "f")))
    assert (ready["status"], ready["reason"]) == ("False", "Unreadable")
    assert "nested more than" in ready["message"]
    eventually(lambda: kube.events("Unreadable"))
    kube.patch("function", "f", {"spec": {"tool": None}})
    eventually(lambda: site.text("/f") == "f" and condition(kube.get("function", "f"))["status"] == "True")


def test_a_deleted_secret_reaches_no_new_pod(kube, site):
    kube.secret("key", value="first")
    script = f"cat /secrets/{kube.namespace}/key/value"
    kube.apply(environment(), *plain_function("f", script, site.host, secrets=[{"name": "key"}], idletimeout=1))
    eventually(lambda: site.text("/f") == "first")
    kube("delete", "secret", "key")
    eventually(lambda: "there is no Secret key" in condition(kube.get("function", "f"))["message"])
    eventually(lambda: kube.get("function", "f")["status"]["activePods"] == 0)
    assert site.get("/f").status == 503
    kube.secret("key", value="second")
    eventually(lambda: site.text("/f") == "second")


def test_clients_that_stall_roll_nothing_back(project, routers):
    project.spec["autoRollback"] = {"minRequests": 2}
    project.deploy(shell_function("a", "cat; hostname", project.host, functionTimeout=3, requestsPerPod=1))
    commit = project.deploy({"functions/a/run.sh": "cat; hostname # changed"})
    router = Endpoint(routers[0].url, project.host)
    pod = router.text("/a")
    stalled = [router.post("/a", "the start", headers={"Content-Length": "100000"}) for _ in range(4)]
    assert [response.status for response in stalled] == [408] * 4
    consistently(lambda: project.repository()["status"]["liveCommit"] == commit)
    assert router.text("/a") == pod
