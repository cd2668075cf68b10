"""Constant load that accounts for every request."""

import threading
from collections.abc import Callable
from itertools import cycle, groupby

from harness.http import Response
from harness.wait import eventually

Call = Callable[[], Response]


class Load:
    """Calls in a loop from each of several clients, for as long as the context is open. Clients share out a list."""

    def __init__(self, call: Call | list[Call], clients: int = 2, pause: float = 0.05) -> None:
        self.by_client: list[list[Response]] = [[] for _ in range(clients)]
        self.failures: list[Response | Exception] = []
        self._stop = threading.Event()
        calls = cycle(call if isinstance(call, list) else [call])
        self._threads = [
            threading.Thread(target=self._client, args=(next(calls), pause, seen)) for seen in self.by_client
        ]

    @property
    def responses(self) -> list[Response]:
        return [response for seen in self.by_client for response in seen]

    def sequences(self, key: Callable[[Response], object] = lambda r: r.text.strip()) -> list[list[object]]:
        """What each client saw, in order and without repeats: `[["old", "new"], ["old", "new"]]`."""
        return [[value for value, _ in groupby(map(key, seen))] for seen in self.by_client]

    def texts(self) -> set[str]:
        return {response.text.strip() for response in self.responses}

    def wait_more(self, requests: int = 5) -> None:
        """Returns once every client has had that many further answers."""
        goals = [(seen, len(seen) + requests) for seen in self.by_client]
        eventually(lambda: self.failures or all(len(seen) >= goal for seen, goal in goals), what="more answers")

    def _client(self, call: Call, pause: float, seen: list[Response]) -> None:
        while not self._stop.wait(pause):
            try:
                response = call()
            except Exception as error:
                self.failures.append(error)
                continue
            seen.append(response)
            if response.status >= 400:
                self.failures.append(response)

    def __enter__(self) -> "Load":
        for thread in self._threads:
            thread.start()
        try:
            self.wait_more(1)
        except BaseException:
            self._stop.set()
            raise
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        try:
            if error is None:
                self.wait_more(2)
        finally:
            self._stop.set()
            for thread in self._threads:
                thread.join()
