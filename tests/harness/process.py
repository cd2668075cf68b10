"""Commands and background processes."""

import os
import random
import secrets
import shlex
import signal
import socket
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from harness.wait import DEADLINE, eventually

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples-repo"

B = TypeVar("B", bound="Background")

# Below the ports that the system gives to a socket that asks for any, and below Kubernetes's node ports.
PORTS = range(21000, 30000)
_port_claims: list[socket.socket] = []


class CommandFailed(AssertionError):
    pass


def unique(prefix: str = "t") -> str:
    """A name that no other test uses, and a valid DNS label if the prefix is one."""
    return f"{prefix}-{secrets.token_hex(3)}"


def free_port() -> int:
    """A TCP port that stays free, however long its server takes to start.

    This process holds the UDP port of the same number until it ends, which keeps other tests from choosing it.
    """
    for port in random.sample(PORTS, 100):
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
            continue
        _port_claims.append(claim)
        return port
    raise RuntimeError(f"found no free port in {PORTS}")


def binary(name: str = "meitner") -> Path:
    """One of this checkout's programs. The suites never build it themselves."""
    default = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "debug"
    path = Path(os.environ.get("MEITNER_TEST_BINARIES", default)) / name
    if not path.exists():
        raise RuntimeError(f"{path} is missing: run `cargo build --workspace`")
    return path


def run(
    *command: object,
    check: bool = True,
    input: str | None = None,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float = 300,
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end. `env` adds to this process's variables."""
    __tracebackhide__ = True
    words = [str(word) for word in command]
    variables = {**os.environ, **(env or {})}
    done = subprocess.run(
        words, input=input or "", cwd=cwd, env=variables, timeout=timeout, capture_output=True, text=True
    )
    if check and done.returncode != 0:
        raise CommandFailed(f"`{shlex.join(words)}` exited with {done.returncode}\n{done.stdout}{done.stderr}")
    return done


def meitner(*arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
    __tracebackhide__ = True
    return run(binary(), *arguments, **options)


class Background:
    """A process in a group of its own, with stdout and stderr kept. As a context, it shows them on an error."""

    def __init__(
        self, *command: object, cwd: Path | None = None, env: Mapping[str, str] | None = None, **options: Any
    ) -> None:
        descriptor, self._log = tempfile.mkstemp(prefix="meitner-test-")
        self._final_output: str | None = None
        self.process = subprocess.Popen(
            [str(word) for word in command],
            cwd=cwd,
            env={**os.environ, **(env or {})},
            stdout=descriptor,
            stderr=descriptor,
            start_new_session=True,
            **{"stdin": subprocess.DEVNULL, **options},
        )
        os.close(descriptor)

    @property
    def output(self) -> str:
        return Path(self._log).read_text(errors="replace") if self._final_output is None else self._final_output

    def wait_output(self, text: str, timeout: float = DEADLINE) -> None:
        __tracebackhide__ = True
        eventually(lambda: text in self.output or self.process.poll() is not None, timeout, f"the output {text!r}")
        assert text in self.output, f"exited with {self.process.returncode} before it printed {text!r}:\n{self.output}"

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        """Signals the process alone, and returns its exit code."""
        self.process.send_signal(how)
        return self.process.wait(60)

    def close(self) -> None:
        if self._final_output is not None:
            return
        with suppress(subprocess.TimeoutExpired):
            self.stop()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._final_output = self.output
        os.remove(self._log)
        # pytest shows what a test printed only if it failed.
        print(f"--- output of {self.process.args!r}\n{self._final_output[-8000:]}")

    def __enter__(self: B) -> B:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
