"""Workflows and `meitner runs`, under `meitner dev`."""

import signal

import pytest

from harness import EXAMPLES, eventually, meitner, unique, write_files
from harness.manifests import fission
from harness.work import LANGUAGES, App, Refused, app_files, helpers, running, worker

pytestmark = pytest.mark.xdist_group("workflows")

DONE = {"type": "Succeed"}


def task(**fields):
    """A call of the worker, which ends its run or its branch unless it has a `next`."""
    return {"type": "Task", "function": {"name": "step"}, **({} if "next" in fields else {"end": True}), **fields}


def graph(**states):
    return {"startAt": next(iter(states)), "states": states}


def workflow(name, **states):
    """A Workflow that begins at its first state, and the route /<name> that starts it."""
    start = fission("HTTPTrigger", name, relativeurl=f"/{name}", methods=["POST"], functionref={"workflow": name})
    return [fission("Workflow", name, **graph(**states)), start]


def approval(wait="approve"):
    states = {
        "ask": task(resultPath="$.asked", next=wait),
        wait: {"type": "Wait", "event": "approved", "resultPath": "$.approval", "next": "ship"},
        "ship": task(resultPath="$.shipped"),
    }
    return workflow("approval", **states)


SPECS = [
    *approval(),
    *workflow(
        "order",
        reserve=task(inputPath="$.item", resultPath="$.reserved", next="large"),
        large={
            "type": "Choice",
            "choices": [
                {"variable": "$.total", "numericGreaterThan": 1000, "next": "refuse"},
                {"variable": "$.total", "numericGreaterThan": 100, "next": "pause"},
            ],
            "default": "done",
        },
        pause={"type": "Wait", "duration": "50ms", "next": "both"},
        both={
            "type": "Parallel",
            "branches": [
                graph(pack=task(inputPath="$.item", outputPath="$.got")),
                graph(bill=task(inputPath="$.reserved", outputPath="$.got.version")),
            ],
            "resultPath": "$.both",
            "next": "done",
        },
        refuse={"type": "Fail"},
        done=DONE,
    ),
    *workflow(
        "careful",
        charge=task(
            retry={"maxAttempts": 3, "backoffBase": "20ms"},
            catch=[{"errorType": "Declined", "next": "apologize", "resultPath": "$.error"}],
            next="receipt",
        ),
        receipt=task(),
        apologize=DONE,
    ),
    *workflow(
        "each",
        all={
            "type": "Map",
            "itemsPath": "$",
            "maxConcurrency": 20,
            "branches": [graph(one=task(outputPath="$.got.number"))],
            "end": True,
        },
    ),
    *workflow("impatient", wait={"type": "Wait", "event": "never", "timeout": "50ms", "end": True}),
    fission("Workflow", "triggered", **graph(only=task())),
    fission(
        "MessageQueueTrigger",
        "by-topic",
        messageQueueType="statestore",
        topic="starts",
        functionref={"workflow": "triggered"},
    ),
    fission("Workflow", "timed", **graph(only=DONE)),
    fission("TimeTrigger", "by-timer", cron="@every 1s", functionref={"workflow": "timed"}),
]


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    directory = tmp_path_factory.mktemp("workflows")
    with running(directory, app_files(directory, {"step": worker(), **helpers(*LANGUAGES)}, *SPECS)) as app:
        yield app


def run(app, name, body):
    return app.finished("runs", app.start(f"/{name}", body))


def wait_in(app, run_id, state):
    eventually(lambda: app.look_up("runs", run_id)["activeStates"] == [state])


def test_a_run_goes_through_tasks_choices_waits_and_branches(app):
    item = {"tea": "assam"}
    small, large, huge, odd = (run(app, "order", {"item": item, "total": it}) for it in (5, 500, 5000, "many"))
    assert (small["phase"], small["output"]["reserved"]["got"], "both" in small["output"]) == ("Succeeded", item, False)
    assert large["output"]["both"] == [item, "one"]
    assert (huge["status"], huge["phase"], huge["errorType"]) == ("failed", "Failed", "Fission.Failed")
    assert (odd["phase"], "both" in odd["output"]) == ("Succeeded", False)


def test_a_client_that_prefers_to_wait_gets_the_end_of_a_run_or_else_the_usual_answer(app):
    long, short = {"Prefer": "wait=30"}, {"Prefer": "wait=1"}
    ended = app.http.post("/order", json={"item": "tea", "total": 500}, headers=long)
    assert (ended.status, ended.json()["output"]["both"]) == (200, ["tea", "one"])
    assert app.http.get(ended.headers["Location"]).json() == ended.json()
    failed = app.http.post("/impatient", json={}, headers=long)
    assert (failed.status, failed.json()["status"], "cause" in failed.json()) == (200, "failed", False)

    run_id = app.start("/approval", {}, headers=short)
    assert app.http.get(f"/.meitner/runs/{run_id}", headers=short).json()["status"] == "running"
    assert app.http.get(f"/.meitner/runs/{'0' * 32}", headers=long).status == 404
    app.ask("node", "cancelRun", run_id)

    for language in LANGUAGES:
        run_id = app.start("/order", {"item": "tea", "total": 500})
        assert app.ask(language, "getRun", run_id, wait=30)["status"] == "succeeded"
        job = app.ask(language, "enqueue", "step", {}, delay="200ms")
        assert app.ask(language, "getJob", job, wait=30)["status"] == "succeeded"


def test_all_tries_of_a_step_have_one_idempotency_key_and_the_next_step_has_another(app):
    tag = unique()
    run_id = app.start("/careful", {"tag": tag, "failTries": 2})
    assert app.finished("runs", run_id)["phase"] == "Succeeded"
    headers = [call["headers"] for call in app.calls(tag=tag)]
    assert [(it["x-meitner-workflow-state"], it["x-fission-workflow-attempt"]) for it in headers] == [
        ("charge", "1"),
        ("charge", "2"),
        ("charge", "3"),
        ("receipt", "1"),
    ]
    assert {it["x-fission-workflow-run"] for it in headers} == {run_id}
    keys = [it["idempotency-key"] for it in headers]
    assert keys[0] == keys[1] == keys[2] != keys[3]


def test_an_error_is_caught_by_its_type_or_ends_the_run(app):
    error = {"errorType": "Declined", "cause": "no funds"}
    caught = run(app, "careful", {"status": 402, "answer": error})
    assert (caught["phase"], caught["output"]["error"]) == ("Succeeded", error)
    assert run(app, "careful", {"status": 400})["errorType"] == "Fission.PermanentError"
    assert run(app, "careful", {"failTries": 9})["errorType"] == "Fission.FunctionError"
    assert run(app, "impatient", {})["errorType"] == "Fission.Timeout"


@pytest.mark.parametrize("count", [0, 150, pytest.param(10_000, marks=pytest.mark.long)])
def test_a_map_calls_once_for_each_item_and_keeps_their_order(app, count):
    run_id = app.start("/each", [{"number": number} for number in range(count)])
    assert app.finished("runs", run_id)["output"] == list(range(count))
    assert sum(call["headers"].get("x-fission-workflow-run") == run_id for call in app.calls()) == count


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_handler_starts_looks_up_signals_and_cancels_runs(app, language):
    key = unique()
    run_id = app.ask(language, "startRun", "approval", {"order": 7}, dedupKey=key)
    assert app.ask(language, "startRun", "approval", {}, dedupKey=key) == run_id
    eventually(lambda: app.ask(language, "getRun", run_id)["activeStates"] == ["approve"])
    app.ask(language, "signalRun", run_id, "approved", {"by": "ada"})
    output = app.finished("runs", run_id)["output"]
    assert (output["order"], output["shipped"]["got"]["approval"]) == (7, {"by": "ada"})

    unwanted = app.ask(language, "startRun", "approval")
    app.ask(language, "cancelRun", unwanted)
    assert app.ask(language, "getRun", unwanted)["phase"] == "Cancelled"
    for call, status in [(("signalRun", unwanted, "approved"), 409), (("startRun", "typo"), 404)]:
        with pytest.raises(Refused) as refusal:
            app.ask(language, *call)
        assert refusal.value.status == status


def test_an_event_that_comes_early_is_kept(app, tmp_path):
    run_id = app.start("/approval", {"hold": str(tmp_path / "go")})
    assert app.json("runs", "signal", run_id, "approved", "-d", '"early"')["activeStates"] == ["ask"]
    (tmp_path / "go").touch()
    assert app.finished("runs", run_id)["output"]["approval"] == "early"


def test_a_topic_and_a_timer_start_runs(app):
    event = {"tag": unique()}
    app.ask("node", "publish", "starts", event)
    [started] = eventually(lambda: app.json("runs", "list", "--workflow", "triggered", "--phase", "Succeeded"))
    assert app.json("runs", "show", started["id"])["output"]["got"] == event
    eventually(lambda: app.json("runs", "list", "--workflow", "timed", "--phase", "Succeeded"))


def test_the_commands_start_show_and_cancel_runs(app):
    done = app.json("runs", "start", "careful", "-d", '{"n": 1}', "--wait")
    assert (done["phase"], done["release"]) == ("Succeeded", "local-1")
    history = app.json("runs", "show", done["id"], "--data")["history"]
    assert (history[0]["type"], history[0]["input"], history[-1]["type"]) == ("RunStarted", {"n": 1}, "RunSucceeded")
    assert [event["state"] for event in history if event["type"] == "StepSucceeded"] == ["charge", "receipt"]
    assert "StepSucceeded" in app.command("runs", "show", done["id"]).stdout
    assert app.command("runs", "start", "impatient", "--wait", check=False).returncode == 3

    run_id = app.command("runs", "start", "approval").stdout.strip()
    assert run_id in app.command("runs", "list", "--phase", "Running").stdout
    assert app.command("runs", "cancel", run_id).stdout == f"Run {run_id} is Cancelled\n"
    assert "no Workflow typo" in app.command("runs", "start", "typo", check=False).stderr
    assert "--data is not JSON" in app.command("runs", "start", "order", "-d", "{", check=False).stderr


def test_check_names_the_file_and_the_line_of_a_broken_graph(tmp_path):
    broken = workflow("order", first=task(next="secnod"), second=task())
    root = write_files(tmp_path / "app", app_files(tmp_path, {"step": worker()}, *broken))
    lines = (root / "specs/all.yaml").read_text().splitlines()
    [line] = [number for number, text in enumerate(lines, 1) if "secnod" in text]
    done = meitner("check", root, check=False)
    assert done.returncode == 1
    assert "there is no state secnod" in done.stdout and f"specs/all.yaml:{line}:" in done.stdout


def test_a_run_stays_on_its_commit_through_a_crash_until_it_is_moved(dev, repo, tmp_path):
    def commit(version, *specs):
        repo.push(app_files(tmp_path, {"step": worker()}, *specs, version=version))

    def shipped_by(run_id):
        app.command("runs", "signal", run_id, "approved")
        output = app.finished("runs", run_id)["output"]
        return output["asked"]["version"], output["shipped"]["version"]

    def held():
        status = app.server.page.get("/api/v1/namespaces/default/repositories/local").json()["status"]
        return {share["release"]: share["held"]["runs"] for share in status["serving"] if "held" in share}

    commit("one", *approval())
    app = App(dev(repo.url), tmp_path)
    kept, moved, stuck = (app.start("/approval", {}) for _ in range(3))
    for run_id in (kept, moved, stuck):
        wait_in(app, run_id, "approve")
    commit("two", *approval())
    app.server.wait_output("Live: local-2")
    app.server.stop(signal.SIGKILL)

    app = App(dev(repo.url), tmp_path)
    eventually(lambda: held() == {"local-1": 3})
    assert shipped_by(kept) == ("one", "one")
    assert app.json("runs", "move", moved) == {"moved": [moved], "refused": []}
    assert shipped_by(moved) == ("one", "two")

    commit("three", *approval(wait="renamed"))
    app.server.wait_output("Live: local-3")
    done = app.command("runs", "move", check=False)
    assert (done.returncode, f"Cannot move {stuck}" in done.stdout, "approve" in done.stdout) == (3, True, True)
    assert shipped_by(stuck) == ("one", "one")


def test_a_failed_run_goes_on_from_its_failed_step_on_the_commit_that_fixes_it(dev, repo, tmp_path):
    specs = workflow("order", first=task(inputPath="$.first", resultPath="$.first", next="second"), second=task())
    repo.push(app_files(tmp_path, {"step": worker()}, *specs))
    app = App(dev(repo.url), tmp_path)
    run_id = app.start("/order", {"first": {}, "failIn": "one"})
    assert app.finished("runs", run_id)["phase"] == "Failed"
    repo.push(app_files(tmp_path, {"step": worker()}, *specs, version="two"))
    app.server.wait_output("Live: local-2")
    app.command("runs", "retry", run_id)
    assert app.finished("runs", run_id)["phase"] == "Succeeded"
    steps = [(call["headers"]["x-meitner-workflow-state"], call["version"]) for call in app.calls()]
    assert steps == [("first", "one"), ("second", "one"), ("second", "two")]


def test_the_examples_order_gets_a_number_and_waits_for_its_payment(dev, tmp_path):
    app = App(dev(EXAMPLES), tmp_path)
    order = app.start("/orders", {"assam": 2})
    wait_in(app, order, "payment")
    assert app.finished("jobs", app.start(f"/orders/{order}/paid", {"cents": 2400}))["status"] == "succeeded"
    assert app.finished("runs", order)["output"] == {"number": 1, "basket": {"assam": 2}, "paid": {"cents": 2400}}
