"""What the console reads and does, under `meitner dev` and with no browser."""

import base64
import json
from urllib.parse import urlencode

from harness import Endpoint, eventually, write_files
from harness.manifests import built_function, environment, fission, function, route, shell_function

API = "/api/v1/namespaces/default"


def read(server, path, **query):
    response = server.page.get(f"{API}/{path}?{urlencode(query)}")
    assert response.status == 200, response.text
    return response.json()


def post(server, path, **body):
    return server.page.post(f"{API}/{path}", json=body)


def overview(server):
    [repository] = read(server, "overview")["repositories"]
    return repository


def state(server):
    return overview(server)["health"]["state"]


def push_branch(repo, branch, files):
    repo.git("checkout", "-q", "-B", branch)
    commit = repo.push(files)
    repo.git("checkout", "-q", "main")
    return commit


def test_the_overview_says_that_a_rollback_holds_until_it_is_ended(dev, repo):
    repo.push(shell_function("a", "echo one"))
    server = dev(repo.url)
    server.wait_output("Live: local-1")
    commit = repo.push(shell_function("a", "echo two"))
    server.wait_output("Live: local-2")
    eventually(lambda: state(server) == "Ready")
    repository = overview(server)
    assert (repository["live"]["commit"], repository["live"]["author"]) == (commit, "Test <test@example.com>")
    assert (repository["live"]["changes"], repository["rollbackTarget"]) == (["changed Function a"], "local-1")
    assert [it["release"] for it in read(server, "metrics")["deploys"]] == ["local-1", "local-2"]
    user = server.page.get("/api/v1/user?namespace=default").json()
    assert user["dev"] and all(user["rights"].values())

    assert post(server, "repositories/local/rollback", pin=True).status == 200
    eventually(lambda: state(server) == "RolledBack")
    # A form on another site can send only this kind of body.
    form = server.page.post(f"{API}/repositories/local/resume", "{}", headers={"Content-Type": "text/plain"})
    assert form.status == 415
    assert post(server, "repositories/local/resume").json() == {"resumed": True}
    eventually(lambda: state(server) == "Ready" and server.http.text("/a") == "two")
    assert "follows no other Repository" in post(server, "repositories/local/promote").json()["message"]


def test_calls_are_counted_by_route_and_apart_from_a_previews(dev, repo):
    routes = [route("a", "/x", method.lower(), methods=[method]) for method in ("GET", "POST")]
    script = '[ "$REQUEST_METHOD" = GET ] && echo main'
    repo.push({**shell_function("a", script), "specs/a.yaml": [function("a"), *routes]})
    push_branch(repo, "idea", {"functions/a/run.sh": "echo idea"})
    server = dev(repo.url, "--previews")
    server.wait_output("Live: local-1")
    [preview] = eventually(lambda: [it["name"] for it in overview(server)["previews"] if it["url"]])
    idea = Endpoint(server.http.url, "idea.localhost")
    eventually(lambda: idea.text("/x") == "idea")
    assert [server.http.get("/x").status for _ in range(3)] == [200] * 3
    assert [server.http.post("/x").status for _ in range(2)] == [500] * 2

    def counts(**query):
        total = read(server, "metrics", **query)["total"]
        return total["calls"], total["failures"]

    get, failing = read(server, "inventory")["routes"]
    assert (get["health"]["state"], failing["health"]["state"]) == ("Ready", "Failing")
    assert (counts(route=get["route"]), counts(route=failing["route"])) == ((3, 0), (2, 2))
    assert counts(function="a") == counts(repository="local", minutes=360) == (5, 2)
    assert counts(preview=preview) == (1, 0)
    assert [it["recent"]["calls"] for it in read(server, "inventory", preview=preview)["routes"]] == [1, 0]
    metrics = read(server, "metrics")
    assert len(metrics["points"]) == 60 and 0 < metrics["total"]["p50"] <= metrics["total"]["p99"]
    assert [it["name"] for it in read(server, "overview")["problems"]] == ["a", "post"]
    assert state(server) == "Failing"
    assert server.page.get(f"{API}/metrics?minutes=361").status == 400
    assert server.page.get(f"{API}/metrics?preview=typo").status == 404

    for query, text in [("", b"main\n"), (f"?preview={preview}", b"idea\n")]:
        assert base64.b64decode(post(server, f"functions/a/invoke{query}").json()["body"]) == text
        assert post(server, f"functions/typo/invoke{query}").status == 404


def test_a_preview_that_never_built_is_listed_with_its_commit_and_its_failure(dev, repo):
    repo.push(shell_function("a", "echo main"))
    broken = {"specs/c.yaml": [environment("node"), function("c", "node", "index"), route("c")]}
    commit = push_branch(repo, "broken", broken)
    server = dev(repo.url, "--previews")
    server.wait_output("Live: local-1")
    [preview] = eventually(lambda: [it for it in overview(server)["previews"] if it["health"]["state"] == "Stalled"])
    assert (preview["commit"], preview["url"], preview["live"]) == (commit, None, None)
    assert preview["newest"]["phase"] == "Failed" and preview["newest"]["message"]
    eventually(lambda: state(server) == "Ready")


def test_a_builds_log_is_whole_while_it_runs_and_after_a_restart(dev, tmp_path):
    script = f"seq 20000; until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo done; echo 'echo built' > run.sh"
    root = write_files(tmp_path / "app", built_function("a", script))
    server = dev(root)
    server.wait_output("20000")
    [build] = eventually(lambda: read(server, "releases/local-1/builds"))

    def log(server):
        lines = server.page.text(f"{API}/packages/{build['package']}/log").splitlines()
        return "\n".join(json.loads(line)["text"] for line in lines)

    numbers = "\n".join(map(str, range(1, 20001)))
    assert numbers in log(server)
    (tmp_path / "go").touch()
    server.wait_output("Live: local-1")
    server.stop()
    server = dev(root)
    server.wait_output("Live: ")
    assert f"{numbers}\ndone" in log(server)


def test_a_timer_shows_its_next_tick_and_its_failure(dev, tmp_path):
    timers = [
        fission("TimeTrigger", "often", cron="@every 1s", functionref={"name": "a"}),
        fission("TimeTrigger", "seldom", cron="@every 24h", functionref={"name": "a"}),
    ]
    server = dev(write_files(tmp_path / "app", {**shell_function("a", "exit 1"), "specs/timers.yaml": timers}))
    server.wait_output("Live: local-1")
    often, seldom = eventually(lambda: (it := read(server, "inventory")["triggers"])[0]["lastError"] and it)
    assert "answered 500" in often["lastError"] and often["lastRun"]
    assert (seldom["source"], seldom["function"], seldom["health"]["state"]) == ("@every 24h", "a", "Ready")
    assert seldom["nextRun"] and not seldom["lastRun"]


def test_a_workflow_is_given_as_a_release_has_it(dev, tmp_path):
    def workflow(start):
        states = {start: {"type": "Succeed"}}
        return {"specs/flow.yaml": fission("Workflow", "flow", startAt=start, states=states)}

    root = write_files(tmp_path / "app", {**shell_function("a", "echo one"), **workflow("old")})
    server = dev(root)
    server.wait_output("Live: local-1")
    write_files(root, workflow("new"))
    eventually(lambda: read(server, "workflows/flow")["spec"]["startAt"] == "new")
    assert read(server, "workflows/flow", release="local-1")["spec"]["startAt"] == "old"
    assert server.page.get(f"{API}/workflows/typo").status == 404
