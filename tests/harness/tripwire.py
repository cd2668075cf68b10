"""The reconciler as a process on the node, which can be killed just after any one of its writes."""

import re
import select
import signal
import socket
import threading
from contextlib import suppress
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer

from harness.git import write_files
from harness.kube import PLATFORM, Kubectl, api_proxy
from harness.process import Background, binary, free_port
from harness.signing import platform_key

WRITE = re.compile(rb"(POST|PUT|PATCH|DELETE) (/\S*) HTTP/1.1\r\n")
# These leave the cluster's state as it is.
UNCOUNTED = re.compile(rb"/leases|/events|dryRun")


class Tripwire:
    """It passes the reconciler's calls on. The fatal write gets no answer, and no later write gets through."""

    def __init__(self, platform: Kubectl, directory: Path) -> None:
        self._left, self._lock, self.last_write, self.has_tripped = 0, threading.Lock(), "", False
        relay = self._relay

        class Handler(BaseRequestHandler):
            def handle(self) -> None:
                with suppress(OSError):
                    relay(self.request)

        self._server = ThreadingTCPServer(("127.0.0.1", 0), Handler)
        self._server.daemon_threads = True
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        cluster = {"name": "it", "cluster": {"server": f"http://127.0.0.1:{self._server.server_address[1]}"}}
        context = {"name": "it", "context": {"cluster": "it", "user": "it", "namespace": PLATFORM}}
        users = [{"name": "it", "user": {}}]
        write_files(
            directory,
            {"config": {"clusters": [cluster], "contexts": [context], "users": users, "current-context": "it"}},
        )
        arguments = platform.get("deployment", "reconciler")["spec"]["template"]["spec"]["containers"][0]["args"]
        self._command = [it + ".svc.cluster.local" * it.startswith("--storage-url") for it in arguments]
        self._command += [f"--git-cache={directory}/git", f"--port={free_port()}", f"--metrics-port={free_port()}"]
        self._variables = {
            "KUBECONFIG": str(directory / "config"),
            "POD_NAME": "tripwire",
            "FISSION_INTERNAL_AUTH_SECRET": platform_key().decode(),
            "RUST_LOG": "warn",
        }
        self._process = Background(binary(), *self._command, env=self._variables)

    def arm(self, writes: int) -> None:
        """With 0, nothing is fatal."""
        self._left, self.has_tripped = writes, False

    def revive(self) -> None:
        """Starts it again if it has been killed."""
        if self._process.process.poll() is not None:
            self._process.close()
            self._left = 0
            self._process = Background(binary(), *self._command, env=self._variables)

    def close(self) -> None:
        self._left = 0
        self._process.close()
        self._server.shutdown()

    def _relay(self, client: socket.socket) -> None:
        host, port = api_proxy().url.removeprefix("http://").split(":")
        is_fatal, process = False, self._process.process
        with socket.create_connection((host, int(port))) as server:
            for it in (client, server):
                it.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                if source is server and is_fatal:
                    return process.send_signal(signal.SIGKILL)
                if source is client and (write := WRITE.match(data)) and not UNCOUNTED.search(write[2]):
                    with self._lock:
                        if self._left < 0:
                            return
                        if is_fatal := self._left == 1:
                            self.last_write, self.has_tripped = write[0].decode().split(" HTTP")[0], True
                        self._left = -1 if is_fatal else max(self._left - 1, 0)
                (server if source is client else client).sendall(data)
