"""A running `meitner dev`."""

import re
from pathlib import Path
from typing import Any

from harness.http import Endpoint
from harness.process import Background, binary, free_port
from harness.wait import DEADLINE, eventually


class Dev(Background):
    def __init__(self, source: object, state: Path, *arguments: object, **options: Any) -> None:
        address = f"127.0.0.1:{free_port()}"
        super().__init__(
            binary(), "dev", source, "--listen", address, "--state", state, "--page-port=0", *arguments, **options
        )
        self.state = state
        self.http = Endpoint(f"http://{address}")

    @property
    def page(self) -> Endpoint:
        return Endpoint(eventually(lambda: re.search(r"traffic: (\S+)", self.output))[1])

    def wait_answer(self, path: str, text: str = "", timeout: float = DEADLINE) -> str:
        """Waits until a GET succeeds with that text in its body, and returns the body."""
        __tracebackhide__ = True

        def answered() -> list[str]:
            if self.process.poll() is not None:
                raise RuntimeError(f"meitner dev exited with {self.process.returncode}:\n{self.output}")
            body = self.http.text(path)
            assert text in body, body
            return [body]

        return eventually(answered, timeout, f"GET {path} to answer {text!r}")[0]
