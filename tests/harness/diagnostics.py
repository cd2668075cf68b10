"""What to read when a cluster test fails."""

from collections.abc import Iterable, Iterator

from harness.kube import PLATFORM, Kubectl, condition

COMPONENTS = ("reconciler", "executor", "router", "storagesvc")


def describe(namespaces: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Titled sections on the tests' namespaces and on the platform."""
    for namespace in namespaces:
        kube = Kubectl(namespace)
        yield f"{namespace}: objects", _output(kube, "get", "meitner,pods", "-o", "wide")
        yield f"{namespace}: conditions", _conditions(kube)
        yield f"{namespace}: events", _tail(_output(kube, "events"), 20)
        logs = _output(kube, "logs", "--selector=!none", "--all-containers", "--prefix", "--ignore-errors", "--tail=10")
        yield f"{namespace}: logs", _tail(logs, 40)
    platform = Kubectl(PLATFORM)
    yield "platform: pods", _output(platform, "get", "pods")
    for component in COMPONENTS:
        yield f"platform: {component}", _output(platform, "logs", f"--selector=svc={component}", "--tail=20")


def _conditions(kube: Kubectl) -> str:
    lines = []
    for resource in kube.items("repositories.meitner.dev,releases.meitner.dev,functions.fission.io"):
        ready = condition(resource)
        summary = " ".join(ready.get(field, "-") for field in ("status", "reason", "message"))
        lines.append(f"{resource['kind']}/{resource['metadata']['name']}: Ready {summary}")
    return "\n".join(lines)


def _output(kube: Kubectl, *arguments: str) -> str:
    done = kube.run(*arguments, "--request-timeout=20s", check=False)
    return done.stdout + done.stderr


def _tail(text: str, lines: int) -> str:
    return "\n".join(line[:400] for line in text.splitlines()[-lines:])
