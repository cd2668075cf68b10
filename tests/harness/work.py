"""Functions and commands for the tests of jobs, state, topics and workflows under `meitner dev`."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from harness.dev import Dev
from harness.git import Files, write_files
from harness.http import Endpoint
from harness.process import meitner
from harness.wait import eventually

# `worker` writes each call into the file $LOG, and then does what the fields of a JSON body say:
#   hold: waits until that file exists     failTries: answers 500 to that many tries
#   status and answer: answers with them   failIn: answers 500 while $VERSION is that
# `helper` calls the helper that its body names. `increment` adds 1 to a key.
NODE = """
const fs = require("node:fs");
const { env, pid } = process;

exports.worker = async (req, res) => {
  const { url, params, body, headers } = req, version = env.VERSION;
  const attempt = Number(headers["x-fission-workflow-attempt"] ?? headers["x-fission-invocation-attempt"]);
  const call = { function: headers["x-fission-function-name"], version, attempt, url, params, body, headers };
  fs.appendFileSync(env.LOG, JSON.stringify(call) + "\\n");
  while (body?.hold && !fs.existsSync(body.hold)) await new Promise((resolve) => setTimeout(resolve, 20));
  const fails = attempt <= Number(body?.failTries ?? env.FAIL_TRIES ?? 0) || body?.failIn === version;
  res.status(fails ? 500 : (body?.status ?? 200)).json(body?.answer ?? { version, pid, got: body });
};

exports.helper = async (req, res) => {
  const increment = (key) => req.meitner.updateState(key, (count) => (count ?? 0) + 1);
  const { name, arguments: given, options } = req.body;
  const helper = name === "increment" ? increment : req.meitner[name];
  try {
    res.json({ result: await helper(...given, ...(Object.keys(options).length ? [options] : [])) });
  } catch (error) {
    res.json({ status: error.status, error: error.message });
  }
};
"""

# The same `helper`, which takes Node's names.
PYTHON = """
import re

def snake(name):
    return re.sub("([A-Z])", r"_\\1", name).lower()

def helper(request):
    def increment(key):
        return request.meitner.update_state(key, lambda count: (count or 0) + 1)

    asked = request.get_json()
    helper = increment if asked["name"] == "increment" else getattr(request.meitner, snake(asked["name"]))
    try:
        result = helper(*asked["arguments"], **{snake(name): value for name, value in asked["options"].items()})
    except Exception as error:
        return {"status": getattr(error, "status", None), "error": str(error)}
    return {"result": result._asdict() if isinstance(result, tuple) else result}
"""

LANGUAGES = ["node", "python"]


class Refused(AssertionError):
    """A helper has thrown."""

    def __init__(self, status: int | None, message: str) -> None:
        super().__init__(message)
        self.status = status


def worker(*routes: object, **fields: Any) -> dict[str, Any]:
    """A function of meitner.yaml."""
    return {"path": "node", "runtime": "node", "handler": "probe.worker", "routes": list(routes), **fields}


def helpers(*languages: str) -> dict[str, Any]:
    """For each language, a function of its name that `App.ask` calls."""
    return {
        name: {"path": name, "runtime": name, "handler": "probe.helper", "routes": [f"/{name}"]} for name in languages
    }


def in_background(path: str) -> dict[str, Any]:
    return {"path": path, "async": True}


def app_files(directory: Path, functions: Mapping[str, Any], *specs: object, version: str = "one") -> dict[str, Any]:
    """The files of a repository whose workers write their calls into `directory`."""
    variables = {"LOG": str(directory / "calls"), "VERSION": version}
    described = {name: {**it, "env": {**variables, **it.get("env", {})}} for name, it in functions.items()}
    files = {"node/probe.js": NODE, "python/probe.py": PYTHON, "meitner.yaml": {"functions": described}}
    return {**files, "specs/all.yaml": list(specs)} if specs else files


class App:
    """A `meitner dev` that serves `app_files`. It is made once a Release is live."""

    def __init__(self, server: Dev, directory: Path) -> None:
        server.wait_output("Live: ")
        self.server, self.http, self._log = server, server.http, directory / "calls"
        self._log.touch()

    def calls(self, function: str | None = None, tag: str | None = None) -> list[dict[str, Any]]:
        """The workers' calls so far. With a tag, only those whose bodies have it."""
        calls = [json.loads(line) for line in self._log.read_text().split("\n")[:-1]]
        return [
            call
            for call in calls
            if function in (None, call["function"]) and (tag is None or tag in json.dumps(call.get("body")))
        ]

    def ask(self, language: str, name: str, *arguments: object, http: Endpoint | None = None, **options: object) -> Any:
        """Has a function call one of its helpers."""
        __tracebackhide__ = True
        answer = (http or self.http).post(
            f"/{language}", json={"name": name, "arguments": arguments, "options": options}
        )
        assert answer.status == 200, answer
        if "error" in answer.json():
            raise Refused(answer.json().get("status"), answer.json()["error"])
        return answer.json().get("result")

    def start(self, path: str, body: object, **options: Any) -> str:
        """Posts to a route that starts a job or a run, and returns its id."""
        __tracebackhide__ = True
        answer = self.http.post(path, json=body, **options)
        assert answer.status == 202, answer
        return str(answer.headers["Location"]).rsplit("/", 1)[1]

    def look_up(self, kind: str, work_id: str) -> Any:
        """What the Location of a 202 gives, for `jobs` or `runs`."""
        return json.loads(self.http.text(f"/.meitner/{kind}/{work_id}"))

    def finished(self, kind: str, work_id: str) -> Any:
        __tracebackhide__ = True
        eventually(lambda: self.look_up(kind, work_id)["status"] in ("succeeded", "failed"))
        return self.look_up(kind, work_id)

    def command(self, *arguments: object, **options: Any) -> Any:
        __tracebackhide__ = True
        return meitner(*arguments, f"--dev={urlsplit(self.server.page.url).port}", **options)

    def json(self, *arguments: object, **options: Any) -> Any:
        """What a command prints with `-o json`."""
        __tracebackhide__ = True
        return json.loads(self.command(*arguments, "-o", "json", **options).stdout)


@contextmanager
def running(directory: Path, files: Files) -> Iterator[App]:
    """For a fixture that the tests of a file share."""
    with Dev(write_files(directory / "source", files), directory / "state") as server:
        yield App(server, directory)
