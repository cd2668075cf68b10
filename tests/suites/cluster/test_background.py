"""Jobs, state, topics and workflows in pods, on the default store. Their rules are tested in the local suite."""

import json
import time
from datetime import datetime

import pytest

from harness import condition, consistently, eventually, unique
from harness.manifests import fission
from harness.wasm import wasm_function

pytestmark = pytest.mark.xdist_group("background")

# `relay` passes a request on to the state API as code for Fission does, by two variables and a file.
CODE = """
const { readFileSync } = require("node:fs");
const { env } = process;

exports.echo = (req, res) => {
  res.status(req.body.status ?? 200).json({ version: env.VERSION, url: req.url, params: req.params, got: req.body });
};

exports.ask = async (req, res) => res.json({ result: await req.meitner[req.body.name](...req.body.arguments) });

exports.listen = async (req, res) => res.json(await req.meitner.updateState("heard", (all = []) => [...all, req.body]));

exports.relay = async (req, res) => {
  const { namespace, keyspace, token } = JSON.parse(readFileSync(env.FISSION_STATE_TOKEN_PATH, "utf8"));
  const { method, path, body } = req.body;
  const identity = { "X-Fission-State-Namespace": namespace, "X-Fission-State-Keyspace": keyspace };
  const headers = { Authorization: `Bearer ${token}`, ...identity };
  const answer = await fetch(`${env.FISSION_STATE_URL}/v1/state${path}`, { method, body, headers });
  res.json([answer.status, answer.headers.get("X-Fission-State-Version"), await answer.text()]);
};
"""
TASK = {"type": "Task", "function": {"name": "echo"}}
APPROVAL = {
    "ask": {**TASK, "resultPath": "$.asked", "next": "approve"},
    "approve": {"type": "Wait", "event": "approved", "resultPath": "$.approval", "next": "ship"},
    "ship": {**TASK, "resultPath": "$.shipped", "end": True},
}


def handler(name, **fields):
    return {"path": "code", "runtime": "node", "handler": f"main.{name}", **fields}


def files(host, version="one", echo=None, **others):
    """A POST of /mail/<to> makes a job of `echo`, and one of /approval starts a run that calls it twice."""
    route = {"path": "POST /mail/{to}", "host": host, "async": True}
    functions = {"echo": handler("echo", env={"VERSION": version}, routes=[route], spec=echo or {}), **others}
    start = {"host": host, "relativeurl": "/approval", "methods": ["POST"], "functionref": {"workflow": "approval"}}
    specs = [fission("Workflow", "approval", startAt="ask", states=APPROVAL), fission("HTTPTrigger", "start", **start)]
    return {"meitner.yaml": {"functions": functions}, "specs/approval.yaml": specs, "code/main.js": CODE}


@pytest.fixture(scope="module")
def app(module_project):
    project, host = module_project, module_project.host
    project.spec.update(interval="2s", previews={"enabled": True, "branches": "*"})
    functions = {
        "ask": handler("ask", routes=[{"path": "/ask", "host": host}]),
        "listen": handler("listen", topics=["news"], state={"keyspace": "ask"}),
        "relay": handler("relay", routes=[{"path": "/relay", "host": host}], state={"keyspace": "carts"}),
    }
    modules = {**wasm_function("module", host=host), **wasm_function("neighbour", host=host)}
    project.deploy({**files(host, **functions), **modules})
    return project


def ask(http, name, *arguments):
    """Has the function `ask` call one of its helpers."""
    answer = http.post("/ask", json={"name": name, "arguments": arguments})
    assert answer.status == 200, answer
    return answer.json().get("result")


def start(http, path, body):
    """Returns the id of the job or the run."""
    answer = http.post(path, json=body)
    assert answer.status == 202, answer
    return answer.headers["Location"].rsplit("/", 1)[1]


def look_up(http, kind, work_id):
    return json.loads(http.text(f"/.meitner/{kind}/{work_id}"))


def finished(http, kind, work_id):
    eventually(lambda: look_up(http, kind, work_id)["status"] in ("succeeded", "failed"))
    return look_up(http, kind, work_id)


def waiting_run(http):
    run_id = start(http, "/approval", {})
    eventually(lambda: look_up(http, "runs", run_id)["activeStates"] == ["approve"])
    return run_id


def command(project, *arguments):
    return json.loads(project.meitner(*arguments, "-o", "json").stdout)


def test_an_async_route_and_a_function_make_jobs_whose_results_can_be_looked_up(app):
    job = finished(app.router, "jobs", start(app.router, "/mail/ada?draft=1", {"tea": 2}))
    expected = {"version": "one", "url": "/mail/ada?draft=1", "params": {"to": "ada"}, "got": {"tea": 2}}
    assert (job["status"], job["attempts"], job["result"]["body"]) == ("succeeded", 1, expected)
    job = finished(app.router, "jobs", ask(app.router, "enqueue", "echo", {"from": "a pod"}))
    assert job["result"]["body"]["got"] == {"from": "a pod"}


def test_code_for_fission_uses_state_by_its_variables_and_its_token_file(app):
    def send(method, path, body=None):
        return app.router.post("/relay", json={"method": method, "path": path, "body": body}).json()

    swap = '{"expectVersion": 1, "value": "dHdv"}'
    assert send("PUT", "/cart", "one")[:2] == [204, "1"]
    assert [send("POST", "/cart/cas", swap)[0] for _ in range(2)] == [204, 412]
    app.kube("delete", "pods", "--selector=functionName=relay", "--grace-period=1")
    assert eventually(lambda: (answer := send("GET", "/cart"))[0] == 200 and answer) == [200, "2", "two"]
    assert app.meitner("state", "get", "carts", "cart").stdout == "two"
    assert ask(app.router, "getState", "cart") is None


def test_a_topic_gives_its_function_each_event_in_order(app):
    events = [{"number": number} for number in range(5)]
    for event in events:
        ask(app.router, "publish", "news", event)
    eventually(lambda: (ask(app.router, "getState", "heard") or {})["version"] >= len(events))
    assert ask(app.router, "getState", "heard")["value"] == events
    eventually(lambda: condition(app.kube.get("messagequeuetrigger", "listen.news"))["status"] == "True")


def test_a_workflow_from_git_is_run_and_cancelled_by_kubectl(app):
    def status(name):
        return app.kube.get("workflowrun", name)["status"]

    eventually(lambda: condition(app.kube.get("workflow", "approval"), "Validated")["status"] == "True")
    names = ("wanted", "unwanted")
    app.kube.apply(*(fission("WorkflowRun", name, workflowRef="approval", input={"order": 7}) for name in names))
    wanted, unwanted = (app.kube.get("workflowrun", name)["metadata"]["uid"] for name in names)
    eventually(lambda: [status(name)["phase"] for name in names] == ["Running"] * 2)
    assert condition(app.kube.get("workflowrun", "wanted"), "Accepted")["status"] == "True"

    app.meitner("runs", "signal", wanted, "approved", "-d", '{"by": "ada"}')
    app.kube("annotate", "workflowrun", "unwanted", "fission.io/cancel-requested=true")
    eventually(lambda: [status(name)["phase"] for name in names] == ["Succeeded", "Cancelled"])
    output = status("wanted")["output"]
    assert (output["order"], output["shipped"]["got"]["approval"]) == (7, {"by": "ada"})
    assert status("wanted")["recentEvents"][-1]["type"] == "RunSucceeded"
    assert "Succeeded" in app.kube("get", "wfr", "wanted")
    assert command(app, "runs", "show", unwanted)["phase"] == "Cancelled"

    app.kube("delete", "workflowrun", "unwanted")
    eventually(lambda: unwanted not in [run["id"] for run in command(app, "runs", "list")])
    # Thousands of runs must put no load on etcd.
    waiting_run(app.router)
    assert [it["metadata"]["name"] for it in app.kube.items("workflowruns")] == ["wanted"]


def test_the_commands_read_and_edit_only_with_the_rights_to(app):
    kube, key = app.kube, unique()
    rules = [{"apiGroups": ["fission.io"], "resources": ["functions/jobs", "functions/state", "workflows/runs"]}]
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "read-work"}}
    kube.apply({**role, "rules": [{**rule, "verbs": ["get"]} for rule in rules]})
    users = {"viewer": "meitner-view", "reader": "meitner-view", "operator": "meitner-operate"}
    for user, cluster_role in users.items():
        kube("create", "serviceaccount", user)
        kube("create", "rolebinding", user, f"--clusterrole={cluster_role}", f"--serviceaccount={app.namespace}:{user}")
    kube("create", "rolebinding", "read-work", "--role=read-work", f"--serviceaccount={app.namespace}:reader")
    viewer, reader, operator = (["--token", kube("create", "token", user).strip()] for user in users)

    def assert_refused(*arguments):
        done = app.meitner(*arguments, check=False)
        assert (done.returncode, "may not" in done.stderr) == (1, True), done

    dead, run_id = start(app.router, "/mail/bob", {"status": 422}), waiting_run(app.router)
    assert finished(app.router, "jobs", dead)["reason"] == "http_4xx"
    app.meitner("state", "set", "ask", key, "1", *operator)
    for read, words in [
        (["jobs", "list", "--status", "failed"], dead),
        (["jobs", "show", dead], "POST /mail/bob"),
        (["state", "list", "ask"], key),
        (["runs", "show", run_id], "StepSucceeded"),
    ]:
        assert words in app.meitner(*read, *reader).stdout
        assert_refused(*read, *viewer)
    for edit in [
        ["jobs", "retry", dead],
        ["jobs", "cancel", dead],
        ["state", "set", "ask", key, "2"],
        ["state", "rm", "ask", key],
        ["state", "erase", "ask", "--yes"],
        ["runs", "start", "approval"],
        ["runs", "signal", run_id, "approved"],
        ["runs", "cancel", run_id],
        ["runs", "move", run_id],
    ]:
        assert_refused(*edit, *reader)
    assert ask(app.router, "getState", key) == {"value": 1, "version": 1}
    assert look_up(app.router, "runs", run_id)["activeStates"] == ["approve"]

    assert command(app, "jobs", "retry", dead, *operator) == {"count": 1}
    app.meitner("runs", "cancel", run_id, *operator)
    assert look_up(app.router, "runs", run_id)["phase"] == "Cancelled"


def test_a_webassembly_function_reads_its_own_state_and_not_its_neighbours(app):
    def status_of_read(function):
        url = app.router.text(f"/{function}/env/MEITNER_URL").removeprefix("http://")
        return app.router.text(f"/{function}/fetch/{url}/state/seen")

    assert status_of_read("module") == "404"
    app.meitner("state", "set", "module", "seen", "yes")
    assert [status_of_read("module"), status_of_read("neighbour")] == ["200", "404"]


def test_a_previews_store_starts_empty_and_goes_with_it(app):
    def listings():
        return [command(app, kind, "list", "--preview", "br-idea") for kind in ("jobs", "state", "runs")]

    ask(app.router, "setState", "who", "production")
    commit = app.push_branch("idea", {})
    preview = app.preview("br-idea", commit)
    assert (ask(preview, "getState", "who"), listings()) == (None, [[], [], []])
    ask(preview, "setState", "who", "preview")
    job, run_id = start(preview, "/mail/eve", {}), waiting_run(preview)
    assert finished(preview, "jobs", job)["status"] == "succeeded"
    assert [len(listing) for listing in listings()] == [1, 1, 1]
    assert job not in [it["id"] for it in command(app, "jobs", "list")]

    app.repo.git("push", "-q", "origin", "--delete", "idea")
    for location in (f"/.meitner/jobs/{job}", f"/.meitner/runs/{run_id}"):
        eventually(lambda location=location: app.router.get(location).status == 404)
    app.preview("br-idea", app.push_branch("idea", {}))
    assert listings() == [[], [], []]
    assert ask(app.router, "getState", "who") == {"value": "production", "version": 1}


def test_a_waiting_run_holds_its_release_with_no_pod_and_finishes_on_it(project):
    def deploy(version):
        project.deploy(files(project.host, version, {"idletimeout": 2}))

    def share():
        return next((it for it in project.repository()["status"]["serving"] if it["release"] == "app-1"), {})

    # With so few kept, the third deploy ends the time for which the first Release would take calls anyway.
    project.spec["keepReleases"] = 2
    deploy("one")
    run_id = waiting_run(project.router)
    deploy("two")
    deploy("three")
    eventually(lambda: share()["held"]["runs"] == 1 and not project.kube.pods_of("echo"))
    assert datetime.fromisoformat(share()["callsUntil"]).timestamp() <= time.time()
    consistently(lambda: share() and project.kube.get("releases.meitner.dev", "app-1"))
    assert "held by 1 run" in project.meitner("status").stdout

    project.meitner("runs", "signal", run_id, "approved")
    output = finished(project.router, "runs", run_id)["output"]
    assert (output["asked"]["version"], output["shipped"]["version"]) == ("one", "one")
    assert (
        finished(project.router, "jobs", start(project.router, "/mail/a", {}))["result"]["body"]["version"] == "three"
    )
    eventually(lambda: not share())
