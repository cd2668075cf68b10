"""Functions that say which commit they are, for the tests of rollouts."""

from typing import Any

from harness.http import Endpoint, Response
from harness.manifests import environment, function, route


def node_function(name: str, code: str, host: str | None = None) -> dict[str, Any]:
    """The files of a Node function at /<name>. `code` is its handler."""
    specs = [function(name, "node", "index", requestsPerPod=50), route(name, **({"host": host} if host else {}))]
    return {
        "specs/env-node.yaml": environment("node"),
        f"specs/{name}.yaml": specs,
        f"functions/{name}/index.js": f"module.exports = {code};\n",
    }


def answering(name: str, text: str, host: str | None = None, status: int = 200) -> dict[str, Any]:
    return node_function(name, f"async () => ({{status: {status}, body: '{text}'}})", host)


class Browser:
    """Keeps the last cookie that it was given, whichever router it asks."""

    def __init__(self) -> None:
        self.cookie = ""

    def get(self, http: Endpoint, path: str) -> Response:
        response = http.get(path, headers={"Cookie": self.cookie} if self.cookie else {})
        self.cookie = (response.headers["Set-Cookie"] or self.cookie).partition(";")[0]
        return response


def gate_functions(migration: str = "") -> dict[str, Any]:
    """`migrate` runs a statement. `smoke` fails if the function `a` says "wrong", and passes no baggage on."""
    smoke = """module.exports = async () => {
        const text = await (await fetch(`${process.env.MEITNER_URL}/call/a`)).text();
        return {status: ["one", "two"].includes(text) ? 200 : 500, body: `a says ${text}`};
    };"""
    return {
        "meitner.yaml": "before: [migrate]\nchecks: [smoke]\n",
        "specs/gates.yaml": [function(name, "node", "index") for name in ["migrate", "smoke"]],
        "functions/migrate/index.js": f"module.exports = async () => {{ {migration}; return {{status: 200}}; }};",
        "functions/smoke/index.js": smoke,
    }
