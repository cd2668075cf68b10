"""A real PostgreSQL of a test's own. Its commits are durable, and it keeps its data when it is killed."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness.process import Background, free_port, run, unique
from harness.wait import eventually

USER, PASSWORD = "tester", "postgres-password"


def program(name: str) -> Path:
    """That of the newest version that Debian's packages have installed."""
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), key=lambda path: float(path.parts[-3]))
    if not found:
        raise RuntimeError(f"PostgreSQL's {name} is missing: install Debian's package postgresql")
    return found[-1]


class Postgres:
    """As a context, it runs. On `node.address()`, the test cluster's pods reach it."""

    def __init__(self, host: str = "127.0.0.1") -> None:
        self.host, self.port = host, free_port()
        # It refuses to run as root, and no other user may enter pytest's directories.
        self._as_owner: dict[str, Any] = {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}
        self._directory = Path(tempfile.mkdtemp(prefix="meitner-postgres-"))
        if self._as_owner:
            shutil.chown(self._directory, **self._as_owner)
        (self._directory / "password").write_text(PASSWORD)
        login = [f"--username={USER}", "--pwfile=password", "--auth=scram-sha-256"]
        initdb = [program("initdb"), "--pgdata=data", "--no-sync", "--no-locale", "--encoding=UTF8", *login]
        subprocess.run(initdb, cwd=self._directory, stdout=subprocess.DEVNULL, check=True, **self._as_owner)
        (self._directory / "data/pg_hba.conf").write_text("host all all all scram-sha-256\n")

    def start(self) -> None:
        """Returns once it takes connections, which after a kill is once it has replayed its log."""
        settings = {
            "listen_addresses": self.host,
            "port": self.port,
            "unix_socket_directories": "",
            "fsync": "on",
            "synchronous_commit": "on",
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        self._server = Background(program("postgres"), "-D", "data", *options, cwd=self._directory, **self._as_owner)

        def answers() -> str:
            if self._server.process.poll() is not None:
                raise RuntimeError(f"PostgreSQL exited:\n{self._server.output}")
            return self.sql("SELECT 1")

        eventually(answers)

    def processes(self) -> list[int]:
        """The server and its children. Each of those has a session of its own, so no signal reaches them all."""
        server, found = self._server.process.pid, []
        for path in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if f"\nPPid:\t{server}\n" in (path / "status").read_text():
                    found.append(int(path.name))
        return [server, *found]

    def kill(self) -> None:
        # Stopped, it starts no child that the list would miss.
        self._server.process.send_signal(signal.SIGSTOP)
        pids = self.processes()
        for pid in reversed(pids):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._server.close()
        # A new server refuses to start while any of them has the old one's shared memory.
        eventually(lambda: not any(map(_has_memory, pids)))

    def dsn(self, database: str = "postgres") -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"postgres://{USER}:{PASSWORD}@{host}:{self.port}/{database}"

    def sql(self, script: str) -> str:
        """What psql prints for the script."""
        options = ["--no-psqlrc", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1"]
        return run(program("psql"), *options, self.dsn(), input=script).stdout.strip()

    def create_database(self) -> str:
        """Returns the connection string of an empty one."""
        name = unique("test").replace("-", "_")
        self.sql(f"CREATE DATABASE {name}")
        return self.dsn(name)

    def __enter__(self) -> "Postgres":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        # On SIGTERM it would wait for its clients to leave.
        self._server.stop(signal.SIGINT)
        self._server.close()
        shutil.rmtree(self._directory)


def _has_memory(pid: int) -> bool:
    try:
        return bool(Path(f"/proc/{pid}/maps").read_text())
    except OSError:
        return False
