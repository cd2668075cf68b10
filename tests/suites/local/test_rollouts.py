"""Rollouts, chains of calls and old static files, under `meitner dev`."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from harness import Load, eventually, meitner, write_files
from harness.manifests import environment, function, route
from harness.rollouts import Browser, answering, node_function


def rollout(server, *arguments, **options):
    return meitner("rollout", *arguments, "--dev", server.page.url.rpartition(":")[2], **options)


def start(dev, tmp_path, files, *arguments):
    root = write_files(tmp_path / "app", files)
    server = dev(root, *arguments)
    server.wait_output("Live: local-1")
    return server, root


def test_a_person_steers_a_rollout_and_no_browser_goes_back(dev, tmp_path):
    server, root = start(dev, tmp_path, answering("a", "one"), "--rollout=20,60", "--wait-at=20", "--hold=1h")
    refused = rollout(server, "advance", check=False)
    assert (refused.returncode, refused.stderr) == (1, "error: local has no rollout under way\n")

    with Load([partial(Browser().get, server.http, "/a") for _ in range(4)], clients=4) as browsers:
        write_files(root, answering("a", "two"))
        server.wait_output("Rolling out local-2: 20% of traffic, waiting for `meitner rollout advance`")
        eventually(lambda: server.http.text("/a") == "two")
        assert "local-2: 60% of traffic, held for 1h" in rollout(server, "advance").stdout
        assert "paused by you: lunch" in rollout(server, "pause", "--reason=lunch").stdout
        status = json.loads(rollout(server, "status", "-o", "json").stdout)
        assert status["serving"] == [{"release": "local-2", "weight": 60}, {"release": "local-1", "weight": 40}]
        rollout(server, "advance")
        server.wait_output("Live: local-2")
    assert not browsers.failures and browsers.sequences() == [["one", "two"]] * 4

    write_files(root, answering("a", "three"))
    server.wait_output("Rolling out local-3: 20%")
    rollout(server, "abort", "--reason=no")
    server.wait_output("Failed: aborted by you: no")
    assert rollout(server, "status", check=False).returncode == 3
    # The Release fails before the router has heard of it.
    eventually(lambda: {server.http.text("/a") for _ in range(100)} == {"two"})


def test_a_commit_that_always_fails_is_withdrawn_and_no_client_sees_an_error(dev, tmp_path):
    server, root = start(dev, tmp_path, answering("a", "one"), "--rollout=10", "--hold=1h", "--retry-on-previous")
    with Load(partial(server.http.get, "/a"), clients=4, pause=0.02) as load:
        write_files(root, answering("a", "broken", status=500))
        server.wait_output("local-1 is still serving")
    assert not load.failures and load.texts() == {"one"}
    verdict = re.search(r"Failed: Function a fails 100% of calls, against 0% before; request (\S+)", server.output)
    assert verdict[1] in {response.headers["X-Fission-Request-Id"] for response in load.responses}


def test_with_no_traffic_the_steps_pass_on_time_and_say_that_they_were_not_judged(dev, tmp_path):
    server, root = start(dev, tmp_path, answering("a", "one"), "--rollout=50", "--hold=1s")
    write_files(root, answering("a", "two"))
    server.wait_output("Rollout of local-2 completed: not judged")
    assert "at 50%: not judged, with too few calls of a to compare" in rollout(server, "status").stdout


def chain(version):
    """`first` calls `last` through a function of each form, which no commit changes."""
    forwards = {
        "first": f"async (_, context) => new Response('{version} ' + await (await context.invoke('listener')).text())",
        "listener": "async (req, res) => res.end(await (await req.invoke('lambda')).text())",
        "lambda": "async (event, context) => ({statusCode: 200, body: await (await context.invoke('fission')).text()})",
        "fission": "async (context) => ({status: 200, body: await (await context.invoke('view')).text()})",
    }
    python = {
        "view": "def main(request): return request.invoke('event', json={}).body",
        "event": "def main(event, context): return context.invoke('asgi/x?y').text",
        "asgi": """async def main(scope, receive, send):
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": scope["meitner.invoke"]("last").body})""",
    }
    files = {**answering("last", version), "specs/env-python.yaml": environment("python")}
    for name, code in forwards.items():
        files |= node_function(name, code)
    for name, code in python.items():
        files |= {f"specs/{name}.yaml": function(name, "python", "main.main"), f"functions/{name}/main.py": code}
    return files


def test_a_chain_of_calls_sees_one_commit_during_a_rollout(dev, tmp_path):
    server, root = start(dev, tmp_path, chain("one"), "--rollout=50", "--hold=1h")
    write_files(root, {name: text for name, text in chain("two").items() if chain("one")[name] != text})
    server.wait_output("50% of traffic")
    # The two files may have been read as two commits.
    eventually(lambda: server.http.text("/first") == "two two")
    assert {server.http.text("/first") for _ in range(40)} == {"one one", "two two"}


def test_a_request_that_began_before_an_ordinary_switch_calls_its_own_release(dev, tmp_path):
    waiting = """async (request, context) => {
        console.log("begun");
        while (!require("fs").existsSync("%s")) await new Promise((resolve) => setTimeout(resolve, 20));
        return context.invoke("last");
    }"""
    files = {**node_function("first", waiting % (tmp_path / "go")), **answering("last", "one")}
    server, root = start(dev, tmp_path, files)
    with ThreadPoolExecutor() as pool:
        begun = pool.submit(server.http.text, "/first")
        server.wait_output("begun")
        write_files(root, answering("last", "two"))
        server.wait_output("Live: local-2")
        (tmp_path / "go").touch()
        assert begun.result() == "one"
    assert server.http.text("/first", headers={"baggage": "meitner-release=local-1"}) == "two"


def test_an_open_page_gets_its_scripts_after_later_deploys_and_a_removed_page_is_gone(dev, repo):
    site = function("web", static={}, package={"subpath": "web"})
    del site["spec"]["environment"]
    repo.push({"specs/web.yaml": [site, route("web", prefix="/")], "web/1.js": "one", "web/1.html": "page"})
    server = dev(repo.url)
    server.wait_answer("/1.js", "one")
    for number in [2, 3]:
        page = {"web/1.html": None} if number == 2 else {}
        repo.push({f"web/{number - 1}.js": None, f"web/{number}.js": f"file {number}", **page})
        server.wait_output(f"Live: local-{number}")
    assert [server.http.text(f"/{number}.js") for number in [1, 2, 3]] == ["one", "file 2", "file 3"]
    assert [server.http.get(path).status for path in ["/1.html", "/4.js"]] == [404, 404]
