"""poolmgr, newdeploy and container functions, for objects made with kubectl."""

import hashlib
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import cycle
from select import select
from urllib.parse import urlsplit

import pytest
from websockets.sync.client import connect

from harness import Endpoint, GitRepo, Load, condition, eventually, in_parallel
from harness.manifests import config_map, environment, executor, fission, image, literal, plain_function, route, zipped

COUNTING = """
let running = 0, most = 0, calls = 0;
module.exports = async ({request: {query}}) => {
  most = Math.max(most, ++running);
  if (query.exit) process.exit(3);
  await new Promise((done) => setTimeout(done, (query.sleep ?? 0) * 1000));
  running--;
  const at = Date.now() / 1000;
  return {status: 200, body: {pod: require("os").hostname(), at, most, calls: ++calls, word: process.env.WORD}};
};
"""
SERVER = """
require("http").createServer((request, response) => {
  const sleep = new URL(request.url, "http://x").searchParams.get("sleep") ?? 0;
  if (request.url.includes("exit")) process.exit(3);
  const answer = () => ({pod: require("os").hostname(), at: Date.now() / 1000, word: process.env.WORD});
  setTimeout(() => response.end(JSON.stringify(answer())), sleep * 1000);
}).listen(9000);
"""
EXECUTORS = ["poolmgr", "newdeploy", "container"]
# The last two share most of their code, so the quick run of a slow test takes one.
TWO_EXECUTORS = ["poolmgr", pytest.param("newdeploy", marks=pytest.mark.long), "container"]


def counting(name, kind, host, strategy=None, **spec):
    """A function that says which pod answered, on any executor."""
    spec |= executor(kind, **({} if kind == "poolmgr" else {"MaxScale": 1, **(strategy or {})}))
    if kind != "container":
        pool = environment("node", poolsize=int(kind == "poolmgr"))
        return [pool, *plain_function(name, COUNTING, host, "node", **spec)]
    container = {
        "name": "own",
        "image": image("env-node"),
        "command": ["node", "-e", SERVER],
        "ports": [{"containerPort": 9000}],
    }
    return [fission("Function", name, podspec={"containers": [container]}, **spec), route(name, host=host)]


def admitted(kube):
    eventually(lambda: all(condition(found).get("status") == "True" for found in kube.items("functions,httptriggers")))


@pytest.fixture
def alternating(site, routers):
    """Calls each router in turn."""
    endpoints = cycle([Endpoint(router.url, site.host) for router in routers])
    return lambda path: next(endpoints).get(path)


def test_concurrency_and_requests_per_pod_hold_across_routers(kube, site, alternating):
    kube.apply(*counting("a", "poolmgr", site.host, concurrency=2, requestsPerPod=5))
    admitted(kube)
    answers = [response.json() for response in in_parallel(100, lambda: alternating("/a?sleep=0.5"))]
    assert len({answer["pod"] for answer in answers}) == 2
    assert max(answer["most"] for answer in answers) == 5


def test_once_only_gives_each_request_a_pod(kube, site, alternating):
    kube.apply(*counting("a", "poolmgr", site.host, concurrency=2, onceOnly=True))
    admitted(kube)
    answers = [response.json() for response in in_parallel(6, lambda: alternating("/a"))]
    assert [answer["calls"] for answer in answers] == [1] * 6
    eventually(lambda: not kube.pods_of("a"))


def test_a_burst_queues_and_reuses_pods_and_overflow_is_refused_at_once(kube, site, routers):
    kube.apply(*counting("a", "poolmgr", site.host), *counting("one", "poolmgr", site.host, concurrency=1))
    admitted(kube)
    assert len({response.json()["pod"] for response in in_parallel(20, lambda: site.get("/a"))}) < 10

    address = urlsplit(routers[0].url)
    waiting = [socket.create_connection((address.hostname, address.port)) for _ in range(220)]
    for connection in waiting:
        connection.sendall(f"GET /one?sleep=50 HTTP/1.1\r\nHost: {site.host}\r\n\r\n".encode())
    eventually(lambda: len(select(waiting, [], [], 0)[0]) >= 19)
    refused = [connection.recv(4096).lower() for connection in select(waiting, [], [], 0)[0]]
    assert len(refused) <= 20
    assert all(head.startswith(b"http/1.1 429") and b"retry-after: 1" in head for head in refused)
    for connection in waiting:
        connection.close()


@pytest.mark.parametrize("kind", TWO_EXECUTORS)
def test_the_reaper_spares_a_busy_pod_and_counts_from_its_answer(kube, site, kind):
    kube.apply(*counting("a", kind, site.host, idletimeout=3))
    admitted(kube)
    answer = site.get("/a?sleep=8").json()
    # The time is the function's own, as the test may read the answer late.
    pod, answered = answer["pod"], answer["at"]
    eventually(lambda: pod not in kube.pods_of("a"))
    assert time.time() - answered > 2.5
    eventually(lambda: kube.get("function", "a")["status"]["activePods"] == 0)
    assert site.get("/a").json()["pod"] != pod


@pytest.mark.parametrize("kind", TWO_EXECUTORS)
def test_each_function_has_its_own_variables_and_a_change_replaces_only_its_pods(kube, site, kind):
    kube.secret("words", WORD="old")
    kube.apply(
        *counting("a", kind, site.host, envFrom=[{"secretRef": {"name": "words"}}]),
        *counting("b", kind, site.host, env=[{"name": "WORD", "value": "own"}]),
    )
    admitted(kube)
    other = site.get("/b").json()
    with Load(lambda: site.get("/a"), clients=1) as load:
        kube.secret("words", WORD="new")
        eventually(lambda: site.get("/a").json()["word"] == "new")
        eventually(lambda: len(kube.pods_of("a")) <= 2 and load.responses[0].json()["pod"] not in kube.pods_of("a"))
    assert load.failures == []
    assert (load.responses[0].json()["word"], load.responses[-1].json()["word"], other["word"]) == ("old", "new", "own")
    assert site.get("/b").json()["pod"] == other["pod"]


def test_variables_come_with_the_claim_unless_the_pod_must_start_with_them(kube, site):
    # It stands for an image that knows nothing of this: its mark goes where the fetcher does not look.
    other = {**environment()["spec"]["runtime"], "container": {"env": [{"name": "USERFUNCVOL", "value": "/tmp"}]}}
    kube.secret("words", SECOND="2")
    first = {"name": "FIRST", "value": "1"}
    cases = {
        "claimed": ("binary", [first]),
        "early": ("binary", [first, {"name": "LC_ALL", "value": "C"}]),
        "unaware": ("other", [first]),
    }
    kube.apply(environment(poolsize=1), environment(name="other", poolsize=1, runtime=other))
    for name, (runtime, env) in cases.items():
        variables = {"env": env, "envFrom": [{"secretRef": {"name": "words"}}]}
        kube.apply(*plain_function(name, "echo $FIRST $SECOND $(hostname)", site.host, runtime, **variables))
    admitted(kube)
    for name in cases:
        eventually(lambda: len(kube.ready_pods("managed=true")) == 2)
        waiting = [pod["metadata"]["name"] for pod in kube.ready_pods("managed=true")]
        *values, pod = site.text(f"/{name}").split()
        assert (values, pod in waiting) == (["1", "2"], name == "claimed"), name


@pytest.mark.parametrize("kind", ["poolmgr", pytest.param("newdeploy", marks=pytest.mark.long)])
def test_a_changed_secret_config_package_or_environment_is_served_with_no_failed_request(kube, site, kind):
    script = f"echo {{}} $(cat /secrets/{kube.namespace}/s/key) $(cat /configs/here/key) $WORD"
    files = {"secrets": [{"name": "s"}], "configmaps": [{"name": "c", "mountPath": "here"}]}
    kube.secret("s", key="1")
    kube.apply(
        environment(poolsize=1),
        config_map("c", key="1"),
        *plain_function("a", script.format(1), site.host, **files, **executor(kind, MaxScale=1)),
    )
    admitted(kube)
    runtime = {"container": {"env": [{"name": "WORD", "value": "2"}]}}
    changes = {
        "1 2 1": lambda: kube.secret("s", key="2"),
        "1 2 2": lambda: kube.apply(config_map("c", key="2")),
        "2 2 2": lambda: kube.patch("package", "a", {"spec": {"deployment": literal(script.format(2))}}),
        "2 2 2 2": lambda: kube.patch("environment", "binary", {"spec": {"runtime": runtime}}),
    }
    with Load(lambda: site.get("/a"), clients=1) as load:
        for answer, change in changes.items():
            change()
            eventually(lambda answer=answer: site.text("/a") == answer)
    assert load.failures == []
    eventually(lambda: len(kube.items("deployments")) <= 1)


def test_a_pool_follows_the_secret_and_the_config_that_its_environment_names(kube, site):
    sources = [{"secretRef": {"name": "s"}}, {"configMapRef": {"name": "c"}}]
    runtime = {**environment()["spec"]["runtime"], "container": {"envFrom": sources}}
    kube.secret("s", FIRST="1")
    kube.apply(
        environment(poolsize=1, runtime=runtime),
        config_map("c", SECOND="1"),
        *plain_function("a", "echo $FIRST $SECOND", site.host),
    )
    admitted(kube)
    assert site.text("/a") == "1 1"
    kube.secret("s", FIRST="2")
    eventually(lambda: site.text("/a") == "2 1")
    kube.apply(config_map("c", SECOND="2"))
    eventually(lambda: site.text("/a") == "2 2")


@pytest.mark.parametrize("kind", EXECUTORS)
def test_a_crashed_pod_is_replaced_and_the_cause_is_named(kube, site, kind):
    kube.apply(*counting("a", kind, site.host))
    admitted(kube)
    site.get("/a")
    eventually(lambda: kube.pods_of("a"))
    assert site.get("/a?exit=1").status == 502
    assert site.get("/a").status == 200
    eventually(lambda: any("exited with status 3" in message for message in kube.events("InstanceDied")))


@pytest.mark.parametrize(
    ("seconds", "cause"),
    [(8, "container node exited with status 3"), pytest.param(600, "takes no connections", marks=pytest.mark.long)],
)
def test_a_pod_that_stops_listening_is_replaced_and_the_cause_is_awaited(kube, site, seconds, cause):
    code = """
module.exports = async ({request}) => {
  if (request.query.exit) request.socket.server.close(), setTimeout(() => process.exit(3), request.query.exit * 1000);
  return {status: 200, headers: {Connection: "close"}, body: require("os").hostname()};
};
"""
    kube.apply(environment("node", poolsize=1), *plain_function("a", code, site.host, "node", requestsPerPod=1))
    admitted(kube)
    dying = site.text(f"/a?exit={seconds}")
    assert site.text("/a") != dying
    [message] = eventually(lambda: kube.events("InstanceDied"))
    assert message.startswith(f"pod {dying}: ") and cause in message
    eventually(lambda: not kube.get("pod", dying))


def test_retained_pods_stay_and_status_tells_of_them(kube, site):
    kube.apply(*counting("a", "poolmgr", site.host, idletimeout=1, retainPods=1, versioning={"retain": 1}))
    admitted(kube)
    in_parallel(2, lambda: site.get("/a?sleep=4"))
    eventually(lambda: len(kube.pods_of("a")) == 1)
    time.sleep(3)
    status = eventually(lambda: (it := kube.get("function", "a")["status"])["activePods"] == 1 and it)
    assert (status["activePods"], status["ignoredFields"], "lastDeployment" in status) == (1, ["versioning"], True)
    assert [site.get("/a").json()["pod"]] == kube.pods_of("a")


def test_provisioned_pods_come_with_no_request_and_go_with_the_field(kube, site):
    def labelled():
        return sorted(pod["metadata"]["name"] for pod in kube.ready_pods("fission.io/provisioned=true"))

    windows = [
        {"name": "always", "start": "* * * * *", "duration": "1h", "target": 2},
        {"name": "broken", "start": "at nine", "duration": "1h", "target": 9},
    ]
    provisioned = {"target": 1, "windows": windows}
    kube.apply(*counting("a", "poolmgr", site.host, idletimeout=1, provisionedConcurrency=provisioned))
    eventually(lambda: condition(kube.get("function", "a"), "Provisioned")["reason"] == "ProvisionedSatisfied")
    status = kube.get("function", "a")["status"]
    assert (status["provisionedReady"], status["provisionedTarget"]) == (2, 2)
    assert status["ignoredFields"] == ["provisionedConcurrency.windows"]
    pods = eventually(lambda: len(names := labelled()) == 2 and names)
    assert site.get("/a").json()["pod"] in pods
    kube.patch("function", "a", {"spec": {"provisionedConcurrency": None}})
    eventually(lambda: not labelled() and "provisionedTarget" not in kube.get("function", "a")["status"])


def test_the_fission_cli_can_find_a_functions_pod_before_it_has_loaded(kube, site):
    objects = plain_function("a", "import time\ntime.sleep(600)", site.host, "python")
    objects[1]["spec"]["package"]["packageref"]["resourceversion"] = "1"
    kube.apply(environment("python"), *objects)
    admitted(kube)
    uid = kube.get("function", "a")["metadata"]["uid"]
    selector = f"functionUid={uid},environmentName=python,environmentNamespace={kube.namespace}"
    with closing(site.connect()) as waiting:
        waiting.request("GET", "/a", headers={"Host": site.host})
        eventually(lambda: kube.items("pods", selector))


def test_an_infinite_environment_loads_every_function_into_one_pod(kube, site):
    code = "import socket\ndef main(): return socket.gethostname()"
    functions = [found for name in "ab" for found in plain_function(name, code, site.host, "python", idletimeout=1)]
    kube.apply(environment("python", allowedFunctionsPerContainer="infinite"), *functions)
    admitted(kube)
    assert [site.text("/a")] == [site.text("/b")] == [pod["metadata"]["name"] for pod in kube.items("pods")]


def test_newdeploy_makes_a_deployment_a_service_and_an_autoscaler(kube, site):
    strategy = {"MinScale": 2, "MaxScale": 3, "TargetCPUPercent": 60}
    objects = counting(
        "a", "newdeploy", site.host, strategy, idletimeout=1, resources={"limits": {"memory": "200Mi", "cpu": "0"}}
    )
    objects[0]["spec"]["resources"] = {"limits": {"memory": "100Mi", "cpu": "1"}, "requests": {"cpu": "1m"}}
    objects[0]["spec"]["runtime"]["podspec"] = {
        "tolerations": [{"key": "a", "operator": "Exists"}],
        "nodeSelector": {"kubernetes.io/os": "linux"},
    }
    kube.apply(*objects)
    eventually(lambda: kube.get("function", "a")["status"]["activePods"] == 2)
    [deployment], [service], [autoscaler] = (kube.items(kind) for kind in ["deployments", "services", "hpa"])
    pod = deployment["spec"]["template"]["spec"]
    assert (pod["containers"][0]["name"], pod["containers"][0]["resources"]["limits"]) == (
        "node",
        {"memory": "200Mi", "cpu": "1"},
    )
    assert (pod["tolerations"][0]["key"], pod["nodeSelector"]) == ("a", {"kubernetes.io/os": "linux"})
    assert "-specialize-on-startup" in pod["containers"][1]["args"]
    assert (autoscaler["spec"]["minReplicas"], autoscaler["spec"]["maxReplicas"]) == (2, 3)
    assert autoscaler["spec"]["metrics"][0]["containerResource"]["target"]["averageUtilization"] == 60
    assert {site.get("/a").json()["pod"] for _ in range(20)} == set(kube.pods_of("a"))
    eventually(lambda: kube.service(service["metadata"]["name"]).get("/").status == 200)

    kube("scale", "deployment", "--all", "--replicas=3")
    eventually(lambda: site.get("/a") and kube.items("deployments")[0]["spec"]["replicas"] == 2)
    with ThreadPoolExecutor() as pool:
        slow = [pool.submit(site.get, "/a?sleep=3") for _ in range(4)]
        kube("delete", "pod", kube.pods_of("a")[0], "--wait=false")
    assert [call.result().status for call in slow] == [200] * 4
    kube("delete", "function", "a")
    eventually(lambda: not kube.items("deployments,services,hpa"))


def test_a_websocket_outlives_timeouts_and_a_deploy(kube, site):
    code = "module.exports = (socket) => socket.on('message', (text) => socket.send(`%s ${text}`));"
    kube.apply(
        environment("node"), *plain_function("a", code % "old", site.host, "node", idletimeout=1, functionTimeout=3)
    )
    admitted(kube)

    def open_socket():
        address = urlsplit(site.url)
        connection = socket.create_connection((address.hostname, address.port))
        # The first one waits for the pool's pod to start.
        return connect(f"ws://{site.host}/a", sock=connection, open_timeout=120)

    def echo(connection):
        connection.send("hi")
        return connection.recv(30)

    def echo_once():
        with open_socket() as connection:
            return echo(connection)

    with open_socket() as first:
        time.sleep(5)
        assert echo(first) == "old hi"
        [pod] = kube.pods_of("a")
        kube.patch("package", "a", {"spec": {"deployment": literal(code % "new")}})
        eventually(lambda: echo_once() == "new hi")
        assert echo(first) == "old hi"
    eventually(lambda: pod not in kube.pods_of("a"))


def test_what_cannot_run_says_why(kube, site):
    wrong_sum = plain_function("damaged", "echo never", site.host)
    wrong_sum[0]["spec"]["deployment"]["checksum"] = {"type": "sha256", "sum": "0" * 64}
    privileged = {"containers": [{"securityContext": {"privileged": True}}]}
    kube.apply(
        environment(),
        *wrong_sum,
        *plain_function("lonely", ":", site.host, "absent"),
        *plain_function("greedy", ":", site.host, podspec=privileged, **executor("newdeploy", MaxScale=1)),
    )
    eventually(lambda: all(condition(found) for found in kube.items("httptriggers")))
    for name, status, words in [
        ("damaged", 502, "SHA-256"),
        ("lonely", 503, "no Environment absent"),
        ("greedy", 502, "privileged"),
    ]:
        assert site.get(f"/{name}").status == status
        eventually(lambda name=name, words=words: words in condition(kube.get("function", name))["message"])


def test_an_archive_comes_from_any_url(kube, site, gitea, tmp_path):
    remote, archive = (
        gitea.create_repo(kube.namespace),
        zipped({"run.sh": "./helper", "helper": "#!/bin/sh\necho fetched"}),
    )
    GitRepo(tmp_path, remote.push_url).push({"code.zip": archive})
    package, function, trigger = plain_function("a", "", site.host)
    url, checksum = remote.url.replace(".git", "/raw/branch/main/code.zip"), hashlib.sha256(archive).hexdigest()
    package["spec"]["deployment"] = {"url": url, "checksum": {"type": "sha256", "sum": checksum}}
    function["spec"]["package"]["functionName"] = "run.sh"
    kube.apply(environment(), package, function, trigger)
    admitted(kube)
    assert site.text("/a") == "fetched"
