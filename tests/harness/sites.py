"""Static sites."""

from typing import Any

from harness.manifests import fission, route


def site(name: str, directory: str = "", host: str = "", prefix: str = "/", **spec: Any) -> dict[str, Any]:
    """The specs of a site that serves `directory` of sites/<name> under `prefix`."""
    package = {"subpath": f"sites/{name}", "functionName": directory}
    function = fission("Function", name, **{"package": package, "static": {}, **spec})
    trigger = route(name, prefix=prefix, methods=["GET", "HEAD", "POST"], **({"host": host} if host else {}))
    return {f"specs/{name}.yaml": [function, trigger]}
