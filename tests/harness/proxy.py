"""An HTTP proxy that records what it is asked for."""

import socket
import threading
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit


class ForwardProxy:
    """Passes every request and tunnel to the server at `url`, whatever host they name, and listens beside it."""

    def __init__(self, url: str) -> None:
        behind = urlsplit(url)
        # The method and the target of each connection's first request.
        self.requests: list[str] = []
        # The Proxy-Authorization of the same requests.
        self.logins: list[str] = []
        proxy = self

        class Handler(StreamRequestHandler):
            rbufsize = 0

            def handle(self) -> None:
                method, target, _ = self.rfile.readline().decode().split()
                lines = list(iter(self.rfile.readline, b"\r\n"))
                proxy.requests.append(f"{method} {target}")
                proxy.logins += [
                    it.split(b": ")[1].decode().strip() for it in lines if it.lower().startswith(b"proxy-a")
                ]
                with socket.create_connection((behind.hostname, behind.port)) as server:
                    if method == "CONNECT":
                        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                    else:
                        path = "/" + target.split("/", 3)[3]
                        head = f"{method} {path} HTTP/1.1\r\nConnection: close\r\n".encode()
                        server.sendall(head + b"".join(lines) + b"\r\n")
                    threading.Thread(target=_copy, args=(self.connection, server), daemon=True).start()
                    _copy(server, self.connection)

        self._server = ThreadingTCPServer((str(behind.hostname), 0), Handler)
        self._server.daemon_threads = True
        self.address = "{}:{}".format(*self._server.socket.getsockname())
        self.url = f"http://{self.address}"

    def __enter__(self) -> "ForwardProxy":
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
