"""Jobs, three-step runs and increments of a counter, with an account of what became of each."""

import json
import queue
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from http.client import HTTPConnection, HTTPException
from typing import Any

from harness import node
from harness.call_log import Call, CallLog
from harness.load import Load
from harness.manifests import fission
from harness.process import unique
from harness.project import Project
from harness.wait import DEADLINE, eventually

STEPS = ("one", "two", "three")
# Of the jobs, and of the steps.
MAX_RUNNING = 32
SENDERS = 16
# After that, a sender takes a request for lost and sends it again.
SEND_TIMEOUT = 5
# How long a request that was already on its way can take to arrive, once its router or its node is back.
ARRIVAL_SECONDS = 3

# `work` takes a moment, so that each fault finds calls under way. The two updates of `count` race with each other too.
CODE = """
const http = require("node:http"), { randomUUID } = require("node:crypto");
const agent = new http.Agent({ keepAlive: true });

const report = (call) => new Promise((resolve, reject) => {
  http.request(process.env.CALL_LOG, { method: "POST", agent }, (answer) => answer.resume().on("end", resolve))
    .on("error", reject).end(JSON.stringify(call));
});

exports.work = async ({ headers, socket, body }, res) => {
  const work = headers["x-fission-workflow-run"] ?? headers["x-fission-invocation-id"].replace("asyncinv/", "");
  const step = headers["x-meitner-workflow-state"] ?? "job", result = randomUUID();
  const addresses = [socket.remoteAddress, socket.localAddress].map((it) => it?.replace("::ffff:", ""));
  await report({ work, step, began: Date.now() / 1000, given: body, result, addresses });
  await new Promise((resolve) => setTimeout(resolve, 20));
  res.json({ ...body, [step]: result });
};

exports.count = async (req, res) => {
  if (req.method === "GET") return res.json((await req.meitner.getState("count")) ?? {});
  let tries = 0;
  const increment = () => req.meitner.updateState("count", (count) => (tries++, (count ?? 0) + 1));
  try {
    res.json({ written: await Promise.all([increment(), increment()]), tries });
  } catch (error) {
    res.status(error.status ?? 502).send(error.message);
  }
};
"""
INCREMENTS_A_REQUEST = 2


def files(host: str, call_log: str) -> dict[str, Any]:
    """A POST of /job makes a job, one of /run starts a run, and one of /count adds to the counter."""
    retry = {"maxAttempts": 10, "backoffBase": "500ms", "backoffCap": "2s"}
    common = {"runtime": "node", "path": "code", "spec": {"requestsPerPod": 200, "concurrency": 2}}
    invocation = {"retry": retry, "maxConcurrency": MAX_RUNNING}
    worker = {**common, "handler": "main.work", "env": {"CALL_LOG": call_log}, "invocation": invocation}
    functions = {
        "job": {**worker, "routes": [{"path": "POST /job", "host": host, "async": True}]},
        "step": worker,
        "count": {**common, "handler": "main.count", "routes": [{"path": "/count", "host": host}]},
    }
    task = {"type": "Task", "function": {"name": "step"}, "timeout": "60s", "retry": retry}
    states = {"one": {**task, "next": "two"}, "two": {**task, "next": "three"}, "three": {**task, "end": True}}
    specs = [
        fission("Workflow", "run", startAt="one", states=states),
        fission("HTTPTrigger", "run", host=host, relativeurl="/run", methods=["POST"], functionref={"workflow": "run"}),
    ]
    return {"meitner.yaml": {"functions": functions}, "specs/run.yaml": specs, "code/main.js": CODE}


class Workload:
    """As a context, it deploys its functions. Threads send what it is offered, each until it gets a 202."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.log = CallLog(node.address())
        self.offered = 0
        # The ids that the 202s gave.
        self.jobs: list[str] = []
        self.runs: list[str] = []
        # The status of every other answer, or 0 where there was none.
        self.refusals: list[int] = []
        self._unsent: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._suspensions: list[tuple[set[str], float, float]] = []
        self._stop = threading.Event()

    def __enter__(self) -> "Workload":
        with ExitStack() as stack:
            stack.enter_context(self.log)
            self.project.deploy(files(self.project.host, self.log.url))
            for _ in range(SENDERS):
                threading.Thread(target=self._sender, daemon=True).start()
            stack.callback(self._stop.set)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def offer(self, jobs: int, runs: int) -> None:
        places = [(n / count, path) for path, count in [("/job", jobs), ("/run", runs)] for n in range(count)]
        for _, path in sorted(places):
            self._unsent.put(path)
        self.offered += jobs + runs

    def wait_accepted(self) -> None:
        def is_accepted() -> bool:
            assert len(self.jobs) + len(self.runs) == self.offered, f"refusals: {Counter(self.refusals)}"
            return True

        eventually(is_accepted, 2 * DEADLINE, "a 202 for all that was offered")

    def unfinished(self) -> int:
        """How many of the jobs and runs on offer have not had their last call."""
        accepted = [(set(self.jobs), "job"), (set(self.runs), STEPS[-1])]
        return self.offered - sum(len(ids & self.log.work_at(step)) for ids, step in accepted)

    def wait_called(self) -> None:
        def is_called() -> bool:
            assert self.unfinished() == 0, f"{self.unfinished()} of {self.offered} have not had their last call"
            return True

        self.wait_accepted()
        eventually(is_called, 2 * DEADLINE, "the last call of all that was accepted")

    @contextmanager
    def suspending(self, addresses: set[str]) -> Iterator[None]:
        """Notes that these pods are frozen or unplugged meanwhile. Nobody can recall a request that they had begun."""
        began = time.time()
        yield
        self._suspensions.append((addresses, began, time.time() + ARRIVAL_SECONDS))

    def verify(self, faults: int) -> str:
        """Waits for the end of all work, and fails if any was lost or ran after it had finished. Returns a summary."""
        self.wait_called()
        calls: dict[tuple[str, str], list[Call]] = defaultdict(list)
        for call in list(self.log.calls):
            calls[call.work, call.step].append(call)
        jobs, runs = self._finished("jobs", "status", "succeeded"), self._finished("runs", "phase", "Succeeded")
        assert set(self.jobs) - set(jobs) == set(self.runs) - set(runs) == set(), "the store has lost accepted work"

        late = [call for job in self.jobs for call in calls[job, "job"] if call.began > jobs[job]]
        for run in self.runs:
            output = eventually(lambda run=run: json.loads(self.project.router.text(f"/.meitner/runs/{run}")))["output"]
            for number, step in enumerate(STEPS):
                tries = calls[run, step]
                assert output[step] in [call.result for call in tries], (output, tries)
                # Had an earlier step's result been lost and made again, some call would have been given another one.
                assert all(call.given == {it: output[it] for it in STEPS[:number]} for call in tries), (output, tries)
                following = [call.began for it in STEPS[number + 1 :] for call in calls[run, it]]
                late += [call for call in tries if call.began > min(following, default=runs[run])]
        assert [call for call in late if not self._was_suspended(call)] == [], "these ran after they had finished"

        # Only a call that is under way at a fault may be repeated.
        repeats = sum(len(tries) - 1 for tries in calls.values())
        assert repeats <= faults * 2 * MAX_RUNNING
        assert set(self.refusals) <= {0, 503}, Counter(self.refusals)
        return (
            f"{len(self.jobs)} jobs and {len(self.runs)} runs accepted and finished; "
            f"{len(self.refusals)} requests were sent again; {repeats} calls were repeated; "
            f"{len(late)} that a frozen or unplugged pod had begun arrived after their step had finished"
        )

    @contextmanager
    def counting(self) -> Iterator[Load]:
        """Clients add to the counter meanwhile. Give the result to `verify_count` afterwards."""
        router = self.project.router
        # A cold start may take longer than the clients wait.
        assert router.get("/count").status == 200
        with Load(lambda: router.post("/count", timeout=SEND_TIMEOUT), clients=3, pause=0.2) as load:
            yield load

    def verify_count(self, load: Load) -> str:
        """Fails if the counter lacks an increment that was confirmed, or has one that nobody made."""
        answers = [response.json() for response in load.responses if response.status == 200]
        written = [count for answer in answers for count in answer["written"]]
        conflicts = sum(answer["tries"] for answer in answers) - len(written)
        # A request that failed may have written.
        uncertain = INCREMENTS_A_REQUEST * len(load.failures)
        final = eventually(lambda: json.loads(self.project.router.text("/count")))
        assert [count for count, times in Counter(written).items() if times > 1] == [], "two increments wrote these"
        assert max(written) <= final["value"] == final["version"] <= len(written) + uncertain
        assert conflicts > 0, "no two increments raced"
        return (
            f"the counter is at {final['value']} after {len(written)} confirmed increments, "
            f"{uncertain} uncertain ones and {conflicts} conflicts"
        )

    def _was_suspended(self, call: Call) -> bool:
        return any(pods & set(call.addresses) and start < call.began < end for pods, start, end in self._suspensions)

    def _finished(self, kind: str, field: str, success: str) -> dict[str, float]:
        """Waits until the store has no unfinished `jobs` or `runs`, and returns when each ended, by its id."""

        def listing() -> list[dict[str, Any]]:
            done = self.project.meitner(kind, "list", "--limit", 10 * self.offered, "-o", "json")
            items = json.loads(done.stdout)
            assert [it for it in items if not it["finishedAt"]][:3] == []
            return list(items)

        items = eventually(listing, what=f"all {kind} to end")
        assert [it for it in items if it[field] != success][:3] == []
        return {it["id"]: datetime.fromisoformat(it["finishedAt"]).timestamp() for it in items}

    def _sender(self) -> None:
        connection = self.project.router.connect(SEND_TIMEOUT)
        while not self._stop.is_set():
            try:
                path = self._unsent.get(timeout=0.5)
            except queue.Empty:
                continue
            key = unique(unique())
            while not self._send(connection, path, key) and not self._stop.wait(0.25):
                connection.close()
        connection.close()

    def _send(self, connection: HTTPConnection, path: str, key: str) -> bool:
        headers = {"Host": self.project.host, "Content-Type": "application/json", "X-Fission-Dedup-Key": key}
        try:
            connection.request("POST", path, b"{}", headers)
            answer = connection.getresponse()
            answer.read()
        except (OSError, HTTPException):
            self.refusals.append(0)
            return False
        if answer.status != 202:
            self.refusals.append(answer.status)
            return False
        (self.jobs if path == "/job" else self.runs).append(answer.headers["Location"].rsplit("/", 1)[1])
        return True
