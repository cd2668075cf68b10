"""Small Fission objects for fixtures. Keyword arguments are fields of the spec."""

import base64
import io
import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

Object = dict[str, Any]


@dataclass
class Defaults:
    """What a spec has unless its test says otherwise. The cluster suite's conftest.py changes them for some tests."""

    poolsize: int = 1
    # Of a function that names no executor. With None, the field is left out.
    requests_per_pod: int | None = None


DEFAULTS = Defaults()


def image(name: str) -> str:
    """For `env-node`: $MEITNER_TEST_IMAGE_ENV_NODE, or else the test cluster's own."""
    return os.environ.get(f"MEITNER_TEST_IMAGE_{name.upper().replace('-', '_')}", f"meitner.local/{name}:dev")


def fission(kind: str, name: str, /, **spec: Any) -> Object:
    return {"apiVersion": "fission.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def environment(language: str = "binary", name: str | None = None, builder: bool = False, **spec: Any) -> Object:
    """An Environment of node, python or binary, named after the language."""
    defaults = {"version": 3, "poolsize": DEFAULTS.poolsize, "runtime": {"image": image(f"env-{language}")}}
    if builder:
        defaults["builder"] = {"image": image(f"builder-{language}"), "command": "build"}
    return fission("Environment", name or language, **{**defaults, **spec})


def _with_defaults(spec: Object) -> Object:
    """A Function's spec."""
    if DEFAULTS.requests_per_pod is None or "InvokeStrategy" in spec:
        return spec
    return {"requestsPerPod": DEFAULTS.requests_per_pod, **spec}


def function(name: str, environment: str = "binary", entry: str = "run.sh", **spec: Any) -> Object:
    """A Function in the short form, whose code is in functions/<name>."""
    package = {"subpath": f"functions/{name}", "functionName": entry}
    return fission("Function", name, **{"environment": environment, "package": package, **_with_defaults(spec)})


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


def built_function(name: str, script: str, host: str | None = None, **spec: Any) -> dict[str, Any]:
    """The files of a shell function at /<name>, whose build runs `script` and must leave a run.sh."""
    return {
        "specs/env-built.yaml": environment("binary", "built", builder=True),
        f"specs/{name}.yaml": [function(name, "built", **spec), route(name, **({"host": host} if host else {}))],
        f"functions/{name}/build.sh": f"#!/bin/sh\nset -e\n{script}\n",
    }


def plain_function(name: str, code: str, host: str, environment: str = "binary", **spec: Any) -> list[Object]:
    """A Package, a Function and a route at /<name>, to apply with kubectl. The code is one file."""
    reference, spec = {"name": environment}, _with_defaults(spec)
    return [
        fission("Package", name, environment=reference, deployment=literal(code)),
        fission("Function", name, environment=reference, package={"packageref": {"name": name}}, **spec),
        route(name, host=host),
    ]


def literal(content: str | bytes) -> Object:
    return {"literal": base64.b64encode(content.encode() if isinstance(content, str) else content).decode()}


def zipped(files: Mapping[str, str | bytes]) -> bytes:
    """Equal files give equal bytes, and all are executable."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100755 << 16
            writer.writestr(entry, content)
    return archive.getvalue()


def config_map(name: str, /, **data: str) -> Object:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def executor(kind: str, **strategy: Any) -> Object:
    """The fields of a Function's spec that choose its executor."""
    return {"InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": kind, **strategy}}}


def source(name: str, script: str, word: str = "", environment: str = "binary", **spec: Any) -> Object:
    """A Package whose source is a build.sh and a file `word`."""
    files = {"build.sh": f"#!/bin/sh\n{script}\n", "word": word}
    return fission("Package", name, environment={"name": environment}, source=literal(zipped(files)), **spec)
