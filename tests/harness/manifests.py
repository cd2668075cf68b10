"""Small Fission objects for fixtures. Keyword arguments are fields of the spec."""

import os
from typing import Any

Object = dict[str, Any]


def image(name: str) -> str:
    """For `env-node`: $MEITNER_TEST_IMAGE_ENV_NODE, or else the test cluster's own."""
    return os.environ.get(f"MEITNER_TEST_IMAGE_{name.upper().replace('-', '_')}", f"meitner.local/{name}:dev")


def fission(kind: str, name: str, /, **spec: Any) -> Object:
    return {"apiVersion": "fission.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def environment(language: str = "binary", name: str | None = None, builder: bool = False, **spec: Any) -> Object:
    """An Environment of node, python or binary, named after the language, with one warm pod."""
    defaults = {"version": 3, "poolsize": 1, "runtime": {"image": image(f"env-{language}")}}
    if builder:
        defaults["builder"] = {"image": image(f"builder-{language}"), "command": "build"}
    return fission("Environment", name or language, **{**defaults, **spec})


def function(name: str, environment: str = "binary", entry: str = "run.sh", **spec: Any) -> Object:
    """A Function in the short form, whose code is in functions/<name>."""
    package = {"subpath": f"functions/{name}", "functionName": entry}
    return fission("Function", name, **{"environment": environment, "package": package, **spec})


def route(function: str, url: str | None = None, name: str | None = None, **spec: Any) -> Object:
    """An HTTPTrigger for GET and POST, at /<function> unless a URL or a prefix is given."""
    defaults: Object = {"functionref": {"type": "name", "name": function}, "methods": ["GET", "POST"]}
    if "prefix" not in spec:
        defaults["relativeurl"] = url or f"/{function}"
    return fission("HTTPTrigger", name or function, **{**defaults, **spec})


def shell_function(name: str, script: str, host: str | None = None, **spec: Any) -> dict[str, Any]:
    """The files of a shell function at /<name>, with the Environment that it needs."""
    return {
        "specs/env-binary.yaml": environment("binary"),
        f"specs/{name}.yaml": [function(name, **spec), route(name, **({"host": host} if host else {}))],
        f"functions/{name}/run.sh": script + "\n",
    }
