"""Functions as MCP tools under `meitner dev`, through the official client."""

import json
from dataclasses import replace

from harness import eventually, meitner, write_files
from harness.manifests import shell_function
from harness.mcp import McpClient

DESCRIPTION = """
functions:
  order:
    handler: order
    runtime: node
    tool:
      description: Finds an order.
      inputSchema:
        type: object
        properties:
          id: {type: integer}
        required: [id]
  private:
    handler: order
    runtime: node
"""
ORDER = """
let calls = 0;
export default {
  async fetch(request) {
    calls += 1;
    const { id } = await request.json();
    if (id === 404) return new Response("no such order", { status: 404 });
    if (id === 500) return new Response("a secret", { status: 500 });
    if (id === 0) return new Response("a".repeat(2 << 20));
    const headers = ["x-meitner-auth", "authorization"].map((name) => request.headers.get(name));
    return Response.json({ id, calls, headers });
  },
};
"""
ACCEPT = {"Accept": "application/json, text/event-stream"}
LIST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


def client(server, **headers):
    return McpClient(f"{server.page.url}/mcp", headers)


def saying(word, name="say", **tool):
    return shell_function(name, f"echo {word}", tool={"description": f"Says {word}.", **tool})


def test_a_tool_is_listed_checked_and_called_by_new_and_old_clients(dev, tmp_path):
    files = {"meitner.yaml": DESCRIPTION, "order.mjs": ORDER}
    server = dev(write_files(tmp_path / "app", files))
    server.wait_output(f"MCP tools at {server.page.url}/mcp: default-order\n")
    agent = client(server, Authorization="Bearer mine")

    for calls, mode in enumerate(["auto", "legacy"], 1):
        each = replace(agent, mode=mode)
        [(name, tool)] = each.tools().items()
        assert (name, tool.description, tool.input_schema["required"]) == ("default-order", "Finds an order.", ["id"])
        assert "arguments/id: want integer, but got string" in each.failure(name, id="seven")
        assert json.loads(each.call(name, id=7)) == {"id": 7, "calls": calls, "headers": ["mcp", None]}

    assert agent.failure("default-order", id=404) == "the function answered 404: no such order"
    assert agent.failure("default-order", id=500).startswith("the function answered 500 to request ")
    assert agent.failure("default-order", id=0) == "the function's answer is over 1048576 bytes"
    assert agent.failure("default-private") == "tool not found: default-private"


def test_other_sites_and_large_requests_are_refused_and_no_tool_means_no_url(dev, tmp_path):
    server = dev(write_files(tmp_path / "app", shell_function("a", "echo a")))
    server.wait_output(f"{server.http.url}/a")

    def post(message=LIST, **headers):
        return server.page.post("/mcp", json=message, headers={**ACCEPT, **headers})

    listed = post()
    assert (listed.json()["result"]["tools"], listed.headers["Mcp-Session-Id"]) == ([], None)
    assert post(Host="site.test").status == post(Origin="http://site.test").status == 403
    assert post({**LIST, "params": {"cursor": "a" * (1 << 20)}}).status == 413
    assert "MCP" not in server.output


def test_tools_switch_with_their_release_and_a_rollout_shares_their_calls(dev, repo):
    repo.push(saying("one"))
    server = dev(repo.url, "--rollout=50", "--wait-at=50", "--hold=1s")
    server.wait_output("Live: local-1")
    agent = client(server)

    repo.push({**saying("two"), **saying("new", "added")})
    server.wait_output("50% of traffic, waiting for")
    for word in ["two", "one"]:
        eventually(lambda: agent.call("default-say") == word)  # noqa: B023
    assert {name: tool.description for name, tool in agent.tools().items()} == {"default-say": "Says one."}

    meitner("rollout", "advance", "--dev", server.page.url.rpartition(":")[2])
    server.wait_output("/mcp: default-added, default-say")
    assert (agent.call("default-added"), agent.tools()["default-say"].description) == ("new", "Says two.")


def test_a_preview_has_its_own_tools_and_none_of_productions(dev, repo):
    repo.push({**saying("main"), **saying("main", "removed")})
    repo.git("checkout", "-q", "-b", "idea")
    repo.push({**saying("idea"), "specs/removed.yaml": None})
    repo.git("checkout", "-q", "main")
    server = dev(repo.url, "--previews")
    port = server.page.url.rpartition(":")[2]
    server.wait_output(f"MCP tools at http://idea.localhost:{port}/mcp: default-say\n")
    server.wait_output(f"MCP tools at {server.page.url}/mcp: default-removed, default-say\n")

    preview = client(server, Host=f"idea.localhost:{port}")
    assert (preview.call("default-say"), client(server).call("default-say")) == ("idea", "main")
    assert preview.failure("default-removed") == "tool not found: default-removed"
    assert server.page.post("/mcp", json=LIST, headers={**ACCEPT, "Host": "gone.localhost"}).status == 404


def test_check_gives_the_line_of_a_bad_schema_and_of_a_bad_name(tmp_path):
    description = "functions:\n  a:\n    handler: a.sh\n    tool:\n      description: Says.\n      toolName: a.b\n"
    description += "      inputSchema:\n        type: object\n        properties: {n: {type: whole}}\n"
    root = write_files(tmp_path / "app", {"meitner.yaml": description, "a.sh": "#!/bin/sh\ncat"})
    checked = meitner("check", root, check=False)
    assert checked.returncode == 1
    for words in ["meitner.yaml:6", "not a valid name for a tool", "meitner.yaml:9", "not a valid JSON Schema"]:
        assert words in checked.stdout + checked.stderr
