"""A repository with `meitner.yaml` and no specs, on the chart's runtimes."""

from harness import eventually, meitner

DESCRIPTION = """
functions:
  web:
    static: public
    routes: [{path: "/*", host: HOST}]
  api:
    path: api
    run: node server.js
    build: cat /proc/sys/kernel/random/uuid > stamp
    include: [lib]
    env: {COLOUR: green}
    secrets: [stripe]
    routes: [{path: "/api/*", host: HOST}]
  hook:
    path: hooks
    handler: hook.sh
    routes: [{path: "POST /hooks/{id}", host: HOST}]
"""
SERVER = """
const { COLOUR, KEY } = process.env;
const stamp = require("fs").readFileSync("stamp", "utf8");
const answer = (request) => JSON.stringify({ url: request.url, shared: require("../lib"), COLOUR, KEY, stamp });
require("http").createServer((request, response) => response.end(answer(request))).listen(process.env.PORT);
"""


def secret(value):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "stripe"}, "stringData": {"KEY": value}}


def test_it_goes_live_with_a_preview_and_its_deletion_waits(project, gitea):
    project.spec["previews"] = {"enabled": True, "domain": "preview.test"}
    project.kube.apply(secret("live"))
    description = DESCRIPTION.replace("HOST", project.host)
    files = {"api/server.js": SERVER, "lib/index.js": "module.exports = 1", "hooks/hook.sh": "#!/bin/sh\ncat"}
    project.deploy({**files, "public/index.html": "<h1>one</h1>", "meitner.yaml": description})
    router = project.router
    live = router.get("/api/a?b").json()
    assert live == {"url": "/api/a?b", "shared": 1, "COLOUR": "green", "KEY": "live", "stamp": live["stamp"]}
    assert (router.text("/"), router.post("/hooks/7", "paid").text) == ("<h1>one</h1>", "paid")
    assert meitner("diff", "-n", project.namespace, project.repo.path).stdout == "no changes\n"

    # A preview never has production's Secrets.
    edited = description.replace("green", "blue").replace("secrets: [stripe]", "")
    commit = project.push_branch("idea", {"public/index.html": "<h1>two</h1>", "meitner.yaml": edited})
    pull = {"head": "idea", "base": "main", "title": "Idea"}
    eventually(lambda: gitea.api("POST", f"/repos/{project.remote.owner}/{project.remote.name}/pulls", pull))
    preview = project.preview("pr-1", commit)
    assert preview.get("/api").json() == {"url": "/api", "shared": 1, "COLOUR": "blue", "stamp": live["stamp"]}
    assert (preview.text("/"), router.text("/")) == ("<h1>two</h1>", "<h1>one</h1>")

    project.push({"meitner.yaml": None, "index.html": "<h1>detected</h1>"})
    assert "it removes 3 of 3 functions" in project.wait_reason("AwaitingApproval")
    assert router.get("/api/a?b").json() == live
