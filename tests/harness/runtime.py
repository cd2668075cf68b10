"""An environment's server by itself, with no router or fetcher before it."""

import shutil
import sys
from pathlib import Path
from typing import Any

from harness.git import write_files
from harness.http import Endpoint, Response
from harness.process import ROOT, Background, binary
from harness.wait import eventually

ENVIRONMENTS = ROOT / "runtime/environments"


class Runtime(Background):
    """The file's extension chooses the environment. A file with none is an app's, and `code` is then its command."""

    def __init__(self, volume: Path, file: str, code: str, **variables: str) -> None:
        self._package = write_files(volume / "package", {file: code})
        kind = Path(file).suffix
        self._entry = {".sh": file, "": code}.get(kind, "main.main")
        command: list[object]
        if kind == ".py":
            command = [sys.executable, ENVIRONMENTS / "python/server.py"]
        elif kind == ".js":
            # A copy, which can have the test tools' modules beside it.
            server = shutil.copytree(ENVIRONMENTS / "node", volume / "server")
            (server / "node_modules").symlink_to(Path(sys.prefix).parent / "node/node_modules")
            command = ["node", server / "server.js"]
        else:
            command = [binary("meitner-env-binary" if kind else "meitner-env-app")]
        port = volume / "port"
        own = {"RUNTIME_HOST": "127.0.0.1", "RUNTIME_PORT": "0", "RUNTIME_PORT_FILE": str(port)}
        own |= {"USERFUNCVOL": str(volume), "PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": ""}
        super().__init__(*command, env=own | variables)
        self.port = int(eventually(lambda: port.read_text().strip()))
        self.http = Endpoint(f"http://127.0.0.1:{self.port}")

    def load(self, **fields: Any) -> Response:
        request = {"filepath": str(self._package), "functionName": self._entry, **fields}
        return self.http.post("/v2/specialize", json=request)
