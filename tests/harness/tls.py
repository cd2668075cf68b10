"""Certificates from a private authority, and TLS in front of a plain server."""

import asyncio
import ssl
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from harness.process import run


def certify(directory: Path, *names: str, by: Path | None = None) -> Path:
    """Writes tls.crt and tls.key for IP addresses or host names, and returns the certificate of their authority.

    That is a new one, unless `by` is a directory with its ca.crt and ca.key.
    """
    subjects = ",".join(f"{'IP' if ':' in it or it[-1].isdigit() else 'DNS'}:{it}" for it in names)
    new = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
    if by is None:
        run(*new, "-subj", "/CN=authority", "-keyout", "ca.key", "-out", "ca.crt", cwd=directory)
        by = directory
    signed = ["-CA", str(by / "ca.crt"), "-CAkey", str(by / "ca.key"), "-addext", "basicConstraints=CA:FALSE"]
    name = ["-subj", "/CN=server", "-addext", f"subjectAltName={subjects}"]
    run(*new, *signed, *name, "-keyout", "tls.key", "-out", "tls.crt", cwd=directory)
    return by / "ca.crt"


class TlsProxy:
    """Listens on the same address as the server at `url`. `authority` is the certificate to trust."""

    def __init__(self, url: str, directory: Path) -> None:
        self._behind = urlsplit(url)
        self.authority = certify(directory, str(self._behind.hostname))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(directory / "tls.crt", directory / "tls.key")
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(
            asyncio.start_server(self._relay, self._behind.hostname, 0, ssl=context)
        )
        self.url = "https://{}:{}".format(*self._server.sockets[0].getsockname())

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
            with suppress(OSError):
                while data := await source.read(1 << 16):
                    sink.write(data)
                    await sink.drain()
            sink.close()

        far_reader, far_writer = await asyncio.open_connection(self._behind.hostname, self._behind.port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    def __enter__(self) -> "TlsProxy":
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._server.close)
