"""Functions made of the modules in tests/wasm."""

from functools import cache
from typing import Any

from harness.manifests import executor, fission, route
from harness.process import binary


@cache
def module(kind: str) -> bytes:
    """`component` or `command`, as `tests/run` and `tests/cluster up` build them."""
    built = {"component": "wasm32-wasip2/release/probe.wasm", "command": "wasm32-wasip1/release/command.wasm"}
    return (binary().parent.parent / "probe" / built[kind]).read_bytes()


def wasm_function(name: str, kind: str = "component", host: str | None = None, **spec: Any) -> dict[str, Any]:
    """The files of a function that does what the path after /<name> says."""
    package = {"subpath": f"functions/{name}", "functionName": "main.wasm"}
    function = fission("Function", name, **{"package": package, **executor("wasm"), **spec})
    return {
        f"specs/{name}.yaml": [function, route(name, prefix=f"/{name}", **({"host": host} if host else {}))],
        f"functions/{name}/main.wasm": module(kind),
    }
