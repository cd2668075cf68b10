"""Clients for background work, which keep their connections and cost the machine little."""

import asyncio
import json
import re
import time
from urllib.parse import urlsplit

from harness import Endpoint
from harness.wait import DEADLINE

CONNECTIONS = 64
JSON = {"Content-Type": "application/json"}
WAIT = {"Prefer": "wait=30"}


class Client:
    """Sends one request at a time. It connects anew after a pause, in which the server may have hung up."""

    def __init__(self, url):
        self._connection, self._used_at = Endpoint(url).connect(600), 0

    def send(self, method, path, body=None, headers=None):
        """Returns the answer, which must be a success, and its JSON."""
        if time.monotonic() - self._used_at > 2:
            self._connection.close()
        self._connection.request(method, path, body, headers or {})
        answer = self._connection.getresponse()
        text, self._used_at = answer.read(), time.monotonic()
        assert answer.status < 300, f"{method} {path}: {answer.status} {text}"
        return answer, json.loads(text)

    def get(self, path):
        return self.send("GET", path)[1]

    def start(self, method, path, body=None, headers=None):
        """Returns the Location of the job or the run."""
        return self.send(method, path, body, headers)[0].headers["Location"]

    def wait(self, location):
        """Returns what the Location gives once the job or the run has succeeded."""
        end = time.monotonic() + DEADLINE
        while (found := self.send("GET", location, headers=WAIT)[1])["status"] != "succeeded":
            assert found["status"] != "failed" and time.monotonic() < end, found
        return found


def send_many(url, method, path, count, body="", headers=None):
    """Sends the request that many times, as fast as it is answered. Each must get a 202. Returns their bodies."""
    address, bodies, numbers = urlsplit(url), [], iter(range(count))
    fields = {"Host": address.netloc, "Content-Length": len(body), **(headers or {})}
    lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items()), "", body]
    request = "\r\n".join(lines).encode()

    async def send_on_one_connection():
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        for _ in numbers:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            bodies.append(await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1])))
            assert head.startswith(b"HTTP/1.1 202"), head + bodies[-1]
        writer.close()

    async def send_on_all():
        await asyncio.gather(*(send_on_one_connection() for _ in range(CONNECTIONS)))

    asyncio.run(send_on_all())
    return bodies
