"""A Node function that remembers its calls, for the tests of triggers."""

from typing import Any

from harness.http import Endpoint
from harness.manifests import environment, function, route

# It echoes each body. `fail` always gets a 500, `flaky` twice, and `held` until /release. /slow takes a minute.
# `large` gets an answer of 2 MB. The body `impostor`, or the path /impostor, gets a 503 that claims to be the router's.
CODE = """
const calls = [], seen = {};
let isHeld = true, running = 0, peak = 0;
module.exports = async ({ request }) => {
  const path = request.get("X-Fission-Full-Url");
  if (request.method === "GET" && path.endsWith("/calls")) return { status: 200, body: { calls, peak } };
  if (path.endsWith("/release")) { isHeld = false; return { status: 200, body: "" }; }
  const body = typeof request.body === "string" ? request.body : JSON.stringify(request.body);
  const headers = body?.includes(":") && !body.includes("{") ? undefined : request.headers;
  calls.push({ at: Date.now() / 1000, method: request.method, path, body, headers });
  seen[body] = (seen[body] ?? 0) + 1;
  const pause = path.endsWith("/slow") ? 60000 : body?.startsWith("nap") ? 100 : 0;
  peak = Math.max(peak, ++running);
  if (pause) await new Promise((resolve) => setTimeout(resolve, pause));
  running--;
  if (body === "large") return { status: 200, body: "x".repeat(2e6) };
  if (body === "impostor" || path.endsWith("/impostor")) {
    return { status: 503, headers: { "X-Fission-Component": "router" }, body: "" };
  }
  const fails = path.endsWith("/fail") || body === "fail"
    || (body === "flaky" && seen[body] <= 2) || (body === "held" && isHeld);
  return { status: fails ? 500 : 200, headers: { "Content-Type": "text/plain" }, body: body ?? "" };
};
"""


def files(host: str | None = None, name: str = "recorder") -> dict[str, Any]:
    """It has one instance, so that all calls are in one list."""
    specs = [
        function(name, "node", "index", concurrency=1, requestsPerPod=200, idletimeout=900),
        route(name, prefix=f"/{name}/", **({"host": host} if host else {})),
    ]
    return {"specs/env-node.yaml": environment("node"), f"specs/{name}.yaml": specs, f"functions/{name}/index.js": CODE}


def calls(http: Endpoint, name: str = "recorder") -> list[dict[str, Any]]:
    return list(http.get(f"/{name}/calls").json()["calls"])


def ticks(http: Endpoint, timer: str) -> list[dict[str, Any]]:
    return [call for call in calls(http) if (call.get("headers") or {}).get("x-fission-timer-name") == timer]
