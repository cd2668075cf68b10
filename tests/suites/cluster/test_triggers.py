"""Timers, Kubernetes watches and canaries."""

import json
import time
from collections import Counter
from datetime import datetime

import pytest

from harness import Load, condition, consistently, eventually, node, recorder
from harness.installation import leader, scaled
from harness.manifests import environment, fission, function, plain_function, route, shell_function

RECORDER = {"name": "recorder"}


def timer(name, cron="* * * * * *", **spec):
    return fission("TimeTrigger", name, **{"cron": cron, "functionref": RECORDER, **spec})


def test_timers_switch_with_their_release_and_a_slow_one_delays_no_other(project):
    kube, router = project.kube, project.router
    timers = [
        timer("slow", subpath="/slow"),
        timer("quick", method="PUT", subpath="/first?a=1"),
        timer("failing", "@every 2s", subpath="/fail"),
        timer("yearly", "CRON_TZ=Asia/Kolkata @yearly"),
    ]
    project.deploy({**recorder.files(project.host), "specs/timers.yaml": timers})
    eventually(lambda: len(recorder.ticks(router, "quick")) >= 5 and len(recorder.ticks(router, "slow")) >= 5)
    first = recorder.ticks(router, "quick")[0]
    assert (first["method"], first["path"]) == ("PUT", f"/fission-function/{kube.namespace}/recorder/first?a=1")

    def status(name):
        return kube.get("timetrigger", name)["status"]

    assert eventually(lambda: status("yearly")["nextRun"]).endswith("-12-31T18:30:00Z")
    assert eventually(lambda: status("failing")["lastError"]) == "the function answered 500 Internal Server Error"
    assert eventually(lambda: status("quick")["lastRun"]) < status("quick")["nextRun"]
    assert condition(kube.get("timetrigger", "quick"))["status"] == "True"

    broken = project.push({"specs/timers.yaml": timer("quick", "0 0 * * 7")})
    assert '"7" is not a day of the week' in project.failure(broken)
    project.deploy({"specs/timers.yaml": timer("quick", subpath="/second")})
    eventually(lambda: recorder.ticks(router, "quick")[-1]["path"].endswith("/second"))
    failures = len(recorder.ticks(router, "failing"))
    consistently(lambda: len(recorder.ticks(router, "failing")) == failures)
    project.meitner("rollback")
    eventually(lambda: recorder.ticks(router, "quick")[-1]["path"].endswith("/first?a=1"))


def test_a_function_that_answers_as_the_router_runs_once_for_a_tick(project):
    project.deploy({**recorder.files(project.host), "specs/timer.yaml": timer("t", subpath="/impostor")})
    # Only the router's own refusals are repeated, and those are reported as "the router answered".
    error = eventually(lambda: project.kube.get("timetrigger", "t")["status"]["lastError"])
    assert error == "the function answered 503 Service Unavailable"
    eventually(lambda: len(recorder.ticks(project.router, "t")) >= 5)
    calls = len(recorder.ticks(project.router, "t"))
    created = datetime.fromisoformat(project.repository()["metadata"]["creationTimestamp"])
    assert calls <= time.time() - created.timestamp() + 1, "more calls than there have been ticks"


def test_a_plain_trigger_says_why_it_does_not_run(kube):
    watch = fission("KubernetesWatchTrigger", "nosy", type="pod", namespace="kube-system", functionref=RECORDER)
    kube.apply(timer("mistyped", "0 0 * * 7"), timer("orphan", "@daily"), timer("never", "0 0 30 2 *"), watch)
    kube.apply(timer("endless", "@every 2562047h"))
    for kind, name, reason, words in [
        ("timetrigger", "mistyped", "Invalid", "not a day of the week"),
        ("timetrigger", "endless", "Invalid", "ten years"),
        ("timetrigger", "orphan", "FunctionNotFound", "there is no Function recorder"),
        ("timetrigger", "never", "NeverFires", "no day fits"),
        ("kuberneteswatchtrigger", "nosy", "Invalid", "cannot watch kube-system"),
    ]:
        ready = eventually(lambda kind=kind, name=name: condition(kube.get(kind, name)))
        assert (ready["status"], ready["reason"]) == ("False", reason)
        assert words in ready["message"]
    assert eventually(lambda: kube.events("FunctionNotFound"))


def service(name, **labels):
    spec = {"clusterIP": "None"}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "labels": labels}, "spec": spec}


def watched(router):
    events = [call for call in recorder.calls(router) if "x-kubernetes-event-type" in (call.get("headers") or {})]
    objects = [json.loads(call["body"]) for call in events]
    assert {call["headers"]["x-kubernetes-object-type"] for call in events} == {it["kind"] for it in objects}
    pairs = zip(events, objects, strict=True)
    return [f"{call['headers']['x-kubernetes-event-type']} {it['kind']} {it['metadata']['name']}" for call, it in pairs]


def deploy_watch(project):
    spec = {"type": "service", "namespace": "default", "labelselector": {"team": "a"}, "functionref": RECORDER}
    project.deploy({**recorder.files(project.host), "specs/watch.yaml": fission("KubernetesWatchTrigger", "w", **spec)})


def test_a_watch_sends_what_its_selector_and_namespace_hold(project, kube):
    project.kube.apply(service("early", team="a"), service("other", team="b"))
    deploy_watch(project)
    eventually(lambda: watched(project.router))
    kube.apply(service("foreign", team="a"))
    project.kube.apply(service("early", team="a", changed="yes"))
    project.kube("delete", "service", "other", "early")
    eventually(lambda: len(watched(project.router)) >= 3)
    assert watched(project.router) == ["ADDED Service early", "MODIFIED Service early", "DELETED Service early"]


def canary(host, **spec):
    weights = {"type": "function-weights", "functionweights": {"old": 100, "new": 0}}
    settings = {"weightincrement": 40, "duration": "2s", "failurethreshold": 10, **spec}
    return [
        route("app", host=host, functionref=weights),
        fission("CanaryConfig", "app", trigger="app", newfunction="new", oldfunction="old", **settings),
    ]


@pytest.mark.long
def test_a_canary_from_git_rolls_back_then_succeeds_and_is_not_healed(project):
    kube, router = project.kube, project.router

    def status():
        return kube.get("canaryconfig", "app")["status"]

    files = {
        **shell_function("old", "echo old", project.host),
        "specs/new.yaml": function("new"),
        "functions/new/run.sh": "exit 1",
        "specs/canary.yaml": canary(project.host),
    }
    project.deploy(files)
    assert eventually(lambda: status()["weights"]) == {"new": 40, "old": 60}
    eventually(lambda: "waits for calls" in condition(kube.get("canaryconfig", "app"))["message"])
    with Load(lambda: router.get("/app")):
        eventually(lambda: status()["status"] == "failed")
    assert status()["weights"] == {"new": 0, "old": 100}
    assert "calls of new failed" in eventually(lambda: kube.events("RolledBack"))[0]
    eventually(lambda: {router.get("/app").text for _ in range(30)} == {"old\n"})

    with Load(lambda: router.get("/app")) as load:
        project.deploy({"functions/new/run.sh": "echo new"})
        eventually(lambda: status()["status"] == "succeeded")
    assert load.failures == []
    assert Counter(response.text for response in load.responses).keys() == {"old\n", "new\n"}
    project.deploy({"README.md": "Nothing that the canary tries."})
    assert {router.text("/app") for _ in range(30)} == {"new"}
    assert kube.events("Healed") == []


def test_a_plain_canary_moves_its_triggers_weights(kube, site):
    functions = [it for name in ("old", "new") for it in plain_function(name, f"echo {name}", site.host)]
    kube.apply(environment(), *functions, *canary(site.host, weightincrement=50))
    eventually(lambda: site.text("/app"))
    with Load(lambda: site.get("/app")):
        eventually(lambda: kube.get("canaryconfig", "app")["status"]["status"] == "succeeded")
    assert kube.get("httptrigger", "app")["spec"]["functionref"]["functionweights"] == {"new": 100, "old": 0}


@pytest.mark.disruptive
def test_a_tick_fires_at_most_once_across_failovers(project, platform):
    project.deploy({**recorder.files(project.host), "specs/timer.yaml": timer("even", "*/2 * * * * *")})

    def periods():
        return [int(call["at"]) // 2 for call in recorder.ticks(project.router, "even")]

    def wait_ticks():
        goal = len(periods()) + 2
        eventually(lambda: len(periods()) >= goal)

    with scaled(platform, triggers=2):
        wait_ticks()
        frozen = leader(platform, "triggers")
        with node.frozen("meitner-triggers", f"POD_NAME={frozen}"):
            eventually(lambda: leader(platform, "triggers") != frozen)
            wait_ticks()
        wait_ticks()
        platform("delete", "pod", leader(platform, "triggers"), "--wait=false")
        wait_ticks()
    fired = periods()
    assert len(fired) == len(set(fired))


@pytest.mark.disruptive
def test_a_watch_catches_up_after_its_version_has_expired(project, platform):
    project.kube.apply(*(service(name, team="a") for name in ("edited", "gone", "same")))
    deploy_watch(project)
    eventually(lambda: len(watched(project.router)) == 3)
    # An API server that starts has no history.
    with node.frozen("meitner-triggers"):
        node.kill("kube-apiserver")
        eventually(
            lambda: project.kube.apply(service("edited", team="a", changed="yes"), service("new", team="a")) or 1
        )
        project.kube("delete", "service", "gone")
        node.kill("kube-apiserver")
        eventually(lambda: platform("get", "--raw", "/readyz"))
    eventually(lambda: len(watched(project.router)) >= 6)
    assert watched(project.router)[3:] == ["MODIFIED Service edited", "ADDED Service new", "DELETED Service gone"]
