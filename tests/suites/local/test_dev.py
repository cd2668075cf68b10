"""`meitner dev`, from a directory and from Git."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from harness import EXAMPLES, Endpoint, Load, binary, eventually, recorder, run, unique, write_files
from harness.examples import check_examples
from harness.manifests import built_function, environment, fission, function, route, shell_function


def processes_with(marker):
    """The processes that have inherited a variable."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [path.parent.name] if marker.encode() in path.read_bytes() else []
        except OSError:
            continue
    return found


def test_it_serves_the_examples_and_reuses_its_builds(dev):
    first = dev(EXAMPLES)
    first.wait_output("Live: ")
    check_examples(first.http)
    for expected in [
        "/greet/{name}",
        "Building primes",
        "words (build) | prepared 5 stop words",
        "greet | greeting Ada",
    ]:
        first.wait_output(expected)
    assert first.stop() == 0

    second = dev(EXAMPLES)
    second.wait_output("Live: ")
    check_examples(second.http)
    assert "Building" not in second.output


def test_it_follows_pushes_with_no_failed_request(dev, repo):
    first = repo.push(shell_function("a", "echo one"))
    server = dev(repo.url)
    server.wait_answer("/a", "one")
    with Load(lambda: server.http.get("/a"), pause=0.005) as load:
        second = repo.push({"functions/a/run.sh": "echo two"})
        server.wait_answer("/a", "two")
    assert load.failures == []
    assert load.sequences(lambda response: response.headers["X-Meitner-Commit"]) == [[first, second]] * 2


def test_it_waits_for_the_first_push(dev, repo):
    server = dev(repo.url)
    server.wait_output("Cannot read")
    repo.push(shell_function("a", "echo one"))
    server.wait_answer("/a", "one")


def test_it_follows_saved_files_less_those_that_git_ignores(dev, tmp_path):
    root = write_files(
        tmp_path / "app", {**shell_function("a", "ls"), ".gitignore": "*.log\n", "functions/a/x.log": ""}
    )
    server = dev(root, state=root / "state")
    assert server.wait_answer("/a") == "run.sh"
    write_files(root, {"functions/a/new.txt": ""})
    server.wait_answer("/a", "new.txt")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"specs/bad.yaml": "kind: Function\nmetadata: {name: b\n"}, "specs/bad.yaml"),
        ({"functions/a/build.sh": "#!/bin/sh\necho no compiler >&2; exit 3"}, "no compiler"),
        ({"functions/a/build.sh": "#!/bin/sh\necho 'if then' > run.sh"}, "does not load"),
    ],
)
def test_a_broken_change_leaves_the_old_code_serving(dev, tmp_path, change, words):
    root = write_files(tmp_path / "app", built_function("a", "echo 'echo good' > run.sh"))
    server = dev(root)
    server.wait_answer("/a", "good")
    write_files(root, change)
    server.wait_output("is still serving")
    assert words in server.output
    assert server.http.text("/a") == "good"


def test_a_newer_change_cancels_a_slow_build(dev, tmp_path):
    root = write_files(tmp_path / "app", built_function("a", "echo begun; sleep 600"))
    server = dev(root)
    server.wait_output("begun")
    write_files(root, built_function("a", "echo 'echo quick' > run.sh"))
    server.wait_answer("/a", "quick")


def test_a_missing_interpreter_is_named_and_the_rest_runs(dev, tmp_path):
    tools = tmp_path / "bin"
    tools.mkdir()
    for name in ["sh", "cp"]:
        (tools / name).symlink_to(shutil.which(name))
    server = dev(EXAMPLES, env={"PATH": str(tools)})
    server.wait_answer("/hello", "Hello")
    server.wait_output("Cannot run greet: `node` is not on the PATH; install Node.js")
    assert "install Python" in server.http.get("/primes/1").json()["message"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_it_leaves_no_process_behind(dev, tmp_path, how):
    marker = unique("marker")
    script = 'require("child_process").spawn("sleep", ["600"]); module.exports = async () => ({status: 200});'
    files = {
        "specs/n.yaml": [environment("node"), function("n", "node", "index"), route("n")],
        "functions/n/index.js": script,
    }
    root = write_files(tmp_path / "app", files)
    server = dev(root, env={"MARKER": marker})
    server.wait_answer("/n")
    write_files(root, built_function("a", "echo begun; sleep 600"))
    server.wait_output("begun")
    assert len(processes_with(marker)) > 4
    server.stop(how)
    eventually(lambda: not processes_with(marker), what="every process to end")


def test_it_and_its_functions_listen_on_loopback_only(dev):
    marker = unique("marker")
    server = dev(EXAMPLES, env={"MARKER": marker})
    server.wait_output("Live: ")

    def listening():
        sockets = {os.readlink(path) for pid in processes_with(marker) for path in Path(f"/proc/{pid}/fd").iterdir()}
        tables = [Path("/proc/net", name) for name in ["tcp", "tcp6"]]
        rows = [line.split() for table in tables if table.exists() for line in table.read_text().splitlines()[1:]]
        return [row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]

    # A descriptor can close while it is read, which means another try.
    addresses = eventually(listening)
    assert set(addresses) == {"0100007F"}
    # The router's two, the console's, and those of the functions that are loaded or are warming themselves.
    assert len(addresses) >= 10
    assert "127.0.0.1:8888" in run(binary(), "dev", "--help").stdout


def test_a_state_directory_with_other_files_is_left_alone(dev, tmp_path):
    state = write_files(tmp_path / "mine", {"scratch/notes": "keep"})
    dev(EXAMPLES, state=state).wait_output("it holds other files")
    assert (state / "scratch/notes").exists()


def test_previews_serve_each_other_branch_at_its_own_host(dev, repo):
    repo.push({**shell_function("a", "echo main"), **shell_function("old", "echo old")})
    repo.git("checkout", "-b", "idea")
    repo.push({"functions/a/run.sh": "echo idea", "specs/old.yaml": None})
    server = dev(repo.url, "--previews")
    idea = Endpoint(server.http.url, "idea.localhost:8888")
    eventually(lambda: idea.text("/a") == "idea")
    assert (server.http.text("/a"), server.http.text("/old"), idea.get("/old").status) == ("main", "old", 404)
    repo.git("push", "origin", "--delete", "idea")
    eventually(lambda: idea.get("/a").status == 404)


def test_timers_run_and_their_failures_are_printed(dev, tmp_path):
    timer = fission("TimeTrigger", "tick", cron="@every 1s", subpath="/fail", functionref={"name": "recorder"})
    running = dev(write_files(tmp_path / "site", {**recorder.files(), "specs/timer.yaml": timer}))
    running.wait_output("TimeTrigger tick: the function answered 500")
    eventually(lambda: len(recorder.ticks(running.http, "tick")) >= 2)
