"""A rollout across two routers, with a queue and the forge."""

import re
from collections import Counter
from functools import partial
from itertools import cycle

import pytest

from harness import CommandFailed, Endpoint, Load, eventually
from harness.brokers import Redis
from harness.manifests import fission
from harness.rollouts import Browser, answering


@pytest.fixture
def redis(tmp_path_factory):
    broker = Redis(tmp_path_factory.mktemp("broker") / "redis")
    broker.start()
    try:
        broker.wait_ready()
        yield broker
    finally:
        broker.kill()


def test_a_good_commit_goes_step_by_step_and_a_bad_one_is_withdrawn_unseen(project, gitea, routers, redis):
    def on_forge(commit):
        statuses = gitea.api("GET", f"/repos/{project.remote.owner}/{project.namespace}/statuses/{commit}")
        assert statuses
        newest = max(statuses, key=lambda it: it["id"])
        return f"{newest['status']}: {newest['description']}"

    def from_each_router_in_turn(browser, turns):
        return browser.get(next(turns), "/a")

    def report(commit):
        return project.release(commit)["status"]["runtime"]["rollout"]

    assert len(routers) == 2
    endpoints = [Endpoint(router.url, project.host) for router in routers]
    project.kube.secret("redis", **redis.secret)
    queue = {"messageQueueType": "redis", "mqtkind": "keda", "secret": "redis", "topic": "in", "respTopic": "out"}
    consumer = fission("MessageQueueTrigger", "a", functionref={"name": "a"}, contentType="text/plain", **queue)
    project.spec["rollout"] = {"steps": [50], "waitAt": [50], "retryOnPrevious": True}
    project.deploy({**answering("a", "one", project.host), "specs/queue.yaml": consumer})

    visits = [partial(from_each_router_in_turn, Browser(), cycle(endpoints)) for _ in range(4)]
    with Load(visits, clients=4) as browsers:
        good = project.push(answering("a", "two", project.host))
        eventually(lambda: on_forge(good).startswith("pending: rolling out: 50% of traffic, waiting for"))
        assert "app-2 waiting at 50%" in project.kube("get", "repo")
        assert "50% of traffic" in project.meitner("status", check=False).stdout
        # The status names a step before the routers have its weights.
        eventually(lambda: (it := report(good))["weight"] == 50 and it["routed"])
        redis.send("in", map(str, range(100)))
        eventually(lambda: redis.count("out") == 100)
        shares = Counter(redis.read("out"))
        assert set(shares) == {"one", "two"} and min(shares.values()) >= 25, shares
        eventually(lambda: report(good)["judged"] == 1)
        project.meitner("rollout", "advance")
        project.wait_live(good)
    assert not browsers.failures and browsers.sequences() == [["one", "two"]] * 4
    assert project.wait_reason("Serving").endswith("its rollout was judged at 50%")

    with project.load("/a") as load:
        bad = project.push(answering("a", "broken", project.host, status=500))
        project.wait_reason("Withdrawn")
    assert not load.failures and load.texts() == {"two"}
    verdict = r"failure: Function a fails 100% of calls, against 0% before; request (\S+)"
    request = eventually(lambda: re.match(verdict, on_forge(bad)))[1]
    assert request in {response.headers["X-Fission-Request-Id"] for response in load.responses}


@pytest.mark.parametrize("policy", [{"steps": [50, 10]}, {"steps": [100]}, {"waitAt": [-1]}, {"hold": "soon"}])
def test_the_api_server_refuses_steps_that_make_no_sense(kube, policy):
    spec = {"url": "https://git.invalid/a.git", "suspend": True, "rollout": policy}
    with pytest.raises(CommandFailed, match="rollout"):
        kube.apply({"apiVersion": "meitner.dev/v1", "kind": "Repository", "metadata": {"name": "a"}, "spec": spec})
