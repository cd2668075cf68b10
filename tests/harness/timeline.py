"""What a test did to the cluster and what became of each request, in the order of time."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timezone
from itertools import groupby

from harness.diagnostics import COMPONENTS
from harness.http import Endpoint, Response
from harness.kube import PLATFORM, Kubectl
from harness.load import Call


@dataclass
class Attempt:
    """One request. Its times are those of `time.time`, so that they can be compared with logs and statuses."""

    way: str
    path: str
    began: float
    ended: float
    # 0 if there was no answer. `text` is then the error.
    status: int
    text: str


class Timeline:
    """As a context, it prints itself on an error, with the pods, Events and logs of that time."""

    def __init__(self, kube: Kubectl) -> None:
        self.attempts: list[Attempt] = []
        self._kube, self._began = kube, time.time()
        self._notes: list[tuple[float, str]] = []

    def note(self, what: str) -> float:
        """Records something that has just happened, and returns the time."""
        now = time.time()
        self._notes.append((now, what))
        return now

    def calls(self, way: str, endpoint: Endpoint, paths: Iterable[str], timeout: float = 60) -> list[Call]:
        """A call of each path, for a Load. `way` names the endpoint."""

        def recorded(path: str) -> Call:
            def call() -> Response:
                began = time.time()
                try:
                    response = endpoint.get(path, timeout=timeout)
                except Exception as error:
                    self.attempts.append(Attempt(way, path, began, time.time(), 0, repr(error)))
                    raise
                self.attempts.append(Attempt(way, path, began, time.time(), response.status, response.text.strip()))
                return response

            return call

        return [recorded(path) for path in paths]

    def failures(self) -> list[Attempt]:
        return [it for it in self.attempts if it.status != 200]

    def summary(self) -> str:
        slowest = max((it.ended - it.began for it in self.attempts if it.status == 200), default=0)
        return f"{len(self.attempts)} requests, {len(self.failures())} failed, slowest answer {slowest:.1f} s"

    def _lines(self) -> list[str]:
        """The notes, and one line for each run of equal outcomes that a client saw."""
        entries = [(at, f"=== {what}") for at, what in self._notes]
        in_order = sorted(self.attempts, key=lambda it: (it.way, it.path, it.began))
        # The router's errors differ in the request's id alone.
        for _, group in groupby(in_order, lambda it: (it.way, it.path, it.status, it.status != 200 or it.text)):
            first, *_ = same = list(group)
            slowest = max(it.ended - it.began for it in same)
            extent = f"{len(same)} until {_clock(same[-1].ended)}, slowest {slowest:.1f} s"
            entries.append((first.began, f"{first.way} {first.path}: {first.status} {first.text[:300]} ({extent})"))
        return [f"{_clock(at)} {line}" for at, line in sorted(entries)]

    def __enter__(self) -> "Timeline":
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None:
            return
        print("--- timeline, in UTC", *self._lines(), sep="\n")
        platform = Kubectl(PLATFORM)
        logs = ["logs", f"--since={int(time.time() - self._began) + 1}s", "--prefix", "--ignore-errors", "--tail=150"]
        commands = [(platform, ["get", "nodes"])]
        for kube in (platform, self._kube):
            commands += [(kube, ["get", "pods", "--output=wide"]), (kube, ["events"])]
        commands += [(platform, [*logs, f"--selector=svc={name}"]) for name in COMPONENTS]
        # A leader that is replaced exits.
        commands.append((platform, [*logs, "--selector=svc in (executor,reconciler)", "--previous"]))
        for kube, arguments in commands:
            done = kube.run(*arguments, "--request-timeout=20s", check=False)
            lines = (done.stdout + done.stderr).splitlines()[-60 if arguments == ["events"] else 0 :]
            print(f"--- {kube.namespace}: {' '.join(arguments)}", *(line[:500] for line in lines), sep="\n")


def _clock(at: float) -> str:
    return datetime.fromtimestamp(at, timezone.utc).strftime("%H:%M:%S.%f")[:-5]
