"""Functions as MCP tools on a cluster. The test cluster serves them with no token."""

import secrets

import pytest

from harness import condition, eventually, run, unique
from harness.installation import CHART, rendered, settled, upgraded
from harness.manifests import environment, plain_function
from harness.mcp import McpClient, token

SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}


def exposure(kube, name):
    found = condition(kube.get("function", name), "ToolExposed")
    return found.get("status"), found.get("reason")


def test_every_router_serves_a_tool_and_status_says_why_another_is_not_served(kube, site, platform):
    name = unique("greet")
    tool = {"description": "Greets.", "toolName": name, "inputSchema": SCHEMA}
    kube.apply(
        environment(),
        *plain_function("a", "printf 'a '; cat", site.host, tool=tool),
        *plain_function("b", "printf 'b '; cat", site.host, tool=tool),
        *plain_function("c", "echo c", site.host, tool={"description": ["no", "text"]}),
    )
    expected = [("True", "ToolExposed"), ("False", "ToolNameConflict"), ("False", "InvalidTool")]
    eventually(lambda: [exposure(kube, function) for function in "abc"] == expected)
    eventually(lambda: site.text("/c") == "c")

    service = platform.service("mcp", 8890)
    assert service.get("/healthz").status == 200
    for endpoint in [*(platform.pod(pod, 8890) for pod in platform.ready_pods("svc=router")), service]:
        agent = McpClient(f"{endpoint.url}/mcp", mode="legacy")
        eventually(lambda: name in agent.tools())  # noqa: B023
        assert agent.call(name, name="Ada") == 'a {"name":"Ada"}'
    assert "missing properties 'name'" in agent.failure(name)
    assert f"{kube.namespace}-c" not in agent.tools()

    kube.patch("function", "a", {"spec": {"tool": None}})
    eventually(lambda: [exposure(kube, function) for function in "ab"] == [(None, None), ("True", "ToolExposed")])
    eventually(lambda: agent.call(name, name="Ada") == 'b {"name":"Ada"}')


def test_the_chart_serves_no_tool_without_a_key_unless_it_is_told_to():
    def router(values):
        objects = rendered(f"--set={values}")
        by_name = {(it["kind"], it["metadata"]["name"]): it for it in objects}
        [container] = by_name["Deployment", "router"]["spec"]["template"]["spec"]["containers"]
        keys = [it["valueFrom"]["secretKeyRef"]["name"] for it in container["env"] if it["name"] == "MCP_SIGNING_KEY"]
        return ("Service", "mcp") in by_name, keys, "--mcp-allow-insecure" in container["args"]

    assert router("mcp=null") == (False, [], False)
    assert router("mcp.enabled=true,mcp.allowInsecure=true") == (True, [], True)
    assert router("mcp.enabled=true,mcp.allowInsecure=true,authentication.enabled=true") == (True, ["router"], False)
    assert router("mcp.enabled=true,mcp.secretName=agents") == (True, ["agents"], False)
    assert "mcp.enabled needs a key" in run("helm", "template", CHART, "--set=mcp.enabled=true", check=False).stderr


@pytest.mark.long
@pytest.mark.disruptive
def test_a_token_opens_only_the_tools_of_its_namespaces(kube, site, platform):
    kube.apply(environment(), *plain_function("a", "echo $HTTP_X_MEITNER_CALLER", site.host, tool={"description": "a"}))
    name, key, secret = f"{kube.namespace}-a", secrets.token_hex(32), unique("mcp")
    platform.secret(secret, jwtSigningKey=key)
    with upgraded(f"mcp.secretName={secret}"):
        settled(platform)
        service = platform.service("mcp", 8890)
        for headers in [{}, token(secrets.token_hex(32), "*")]:
            assert service.post("/mcp", json={}, headers=headers).status == 401
        assert McpClient(f"{service.url}/mcp", token(key, [kube.namespace])).call(name) == "agent"
        stranger = McpClient(f"{service.url}/mcp", token(key, ["other"]))
        assert (stranger.tools(), stranger.failure(name)) == ({}, f"tool not found: {name}")
    platform("delete", "secret", secret)
