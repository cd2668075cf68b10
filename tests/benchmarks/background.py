"""The start of a job, a read of state, and the rate under a backlog, on SQLite and on PostgreSQL."""

import re
import sqlite3
import tempfile
import time
from contextlib import closing, contextmanager
from statistics import median

from benchmarks.client import Client, send_many
from benchmarks.machine import milliseconds, settle
from benchmarks.serving import script
from harness import eventually, node
from harness.installation import settled, upgraded
from harness.postgres import Postgres

SAMPLES = 100
# Between two samples, so that each finds the system idle.
PAUSE = 0.02
# For each of `--seconds`.
BACKLOG = 500
TURNS = 3
ASYNC = {"X-Fission-Invoke-Mode": "async"}

# It has one pod, and does what `?do=` says. Its clock is the one that the benchmark reads.
CODE = """
const http = require("node:http"), { once, EventEmitter } = require("node:events");
const agent = new http.Agent({ keepAlive: true }), events = new EventEmitter().setMaxListeners(0);
const now = () => Number(process.hrtime.bigint()) / 1e6;
let isHeld = false, done = 0;

const send = (method, path) => new Promise((resolve, reject) => {
  http.request(process.env.MEITNER_URL + path, { method, agent }, (answer) => {
    answer.resume().on("end", answer.statusCode < 300 ? resolve : () => reject(new Error(answer.statusCode)));
  }).on("error", reject).end(method === "PUT" ? "hello" : undefined);
});

const timed = async (action) => {
  const began = now();
  await action();
  return now() - began;
};

const actions = {
  stamp: now,
  write: () => timed(() => send("PUT", "/state/key")),
  read: () => timed(() => send("GET", "/state/key")),
  call: () => timed(() => send("GET", "/call/hello")),
  hold: () => { isHeld = true; return done = 0; },
  job: async () => {
    if (isHeld) await once(events, "released");
    events.emit(String(++done));
    return done;
  },
  release: (count) => timed(() => {
    isHeld = false;
    events.emit("released");
    return once(events, count);
  }),
  done: () => done,
};

module.exports = async (req, res) => {
  const query = new URLSearchParams(req.url.split("?")[1]);
  res.json(await actions[query.get("do")](query.get("count")));
};
"""


@contextmanager
def on_postgres(it):
    """Gives the installation an empty store in a new PostgreSQL, and yields that."""
    with Postgres(node.address()) as postgres, upgraded(f"statestore.external.dsn={postgres.create_database()}"):
        settled(it.home)
        yield postgres


def sqlite_commit():
    """The milliseconds of a durable commit of one row, on the disk of the test cluster's volumes."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(sqlite3.connect(f"{scratch}/db", isolation_level=None)) as db,
    ):
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE rows (number INT)")
        return median(idle_samples(lambda: milliseconds(lambda: db.execute("INSERT INTO rows VALUES (1)"))))


def postgres_commit(postgres):
    """The same in that PostgreSQL, as psql times it."""
    sample = f"\\timing on\nINSERT INTO rows VALUES (1);\n\\timing off\nSELECT pg_sleep({PAUSE});\n"
    output = postgres.sql(f"CREATE TABLE rows (number INT);\n{sample * SAMPLES}")
    return median(map(float, re.findall(r"Time: ([\d.]+) ms", output)))


def idle_samples(sample):
    found = []
    for _ in range(SAMPLES):
        time.sleep(PAUSE)
        found.append(sample())
    return found


def job_start(client):
    """The milliseconds from sending a job until its function begins."""
    sent = 1000 * time.monotonic()
    location = client.start("GET", "/probe?do=stamp", headers=ASYNC)
    # A lookup would compete with the job.
    time.sleep(PAUSE)
    return client.wait(location)["result"]["body"] - sent


def backlog_rate(it, client, waiting, timed):
    """The jobs a second for the first `timed` of so many."""
    client.get("/probe?do=hold")
    send_many(it.router.url, "GET", "/probe?do=job", waiting, headers=ASYNC)
    elapsed = client.get(f"/probe?do=release&count={timed}")
    eventually(lambda: client.get("/probe?do=done") >= waiting, 600)
    return 1000 * timed / elapsed


def measure_store(it, record, commit):
    client = Client(it.router.url)
    eventually(lambda: client.get("/probe?do=write"))
    send_many(it.router.url, "GET", "/probe?do=stamp", 200, headers=ASYNC)
    # In turns, and the first are left out, as Node compiles the code meanwhile.
    pairs = [(client.get("/probe?do=read"), client.get("/probe?do=call")) for _ in range(6 * SAMPLES)][SAMPLES:]
    record("state read ms", median(read for read, _ in pairs))
    record("private call ms", median(call for _, call in pairs))

    settle(5)
    direct, one_commit = median(idle_samples(lambda: milliseconds(lambda: client.get("/probe?do=stamp")))), commit()
    record("direct call ms", direct)
    record("commit ms", one_commit)
    record("direct call and commit ms", direct + one_commit)
    record("job's start ms", median(idle_samples(lambda: job_start(client))))

    backlog = BACKLOG * it.options.seconds
    for name, waiting in [("one backlog", backlog), ("ten backlogs", 10 * backlog)] * TURNS:
        record(f"jobs/s of {name}", backlog_rate(it, client, waiting, backlog))


def measure(it, record):
    it.kube.apply(it.environment("node", it.options.env_image, 0))
    it.apply_function("hello", "node", script("hello"), idletimeout=900)
    spec = {"requestsPerPod": 1000, "functionTimeout": 600, "invocation": {"maxConcurrency": 64}}
    it.apply_function("probe", "node", CODE, **spec)
    eventually(lambda: it.router.text("/hello") and it.router.text("/probe?do=stamp"))
    measure_store(it, lambda name, value: record(f"SQLite: {name}", value), sqlite_commit)
    with on_postgres(it) as postgres:
        measure_store(it, lambda name, value: record(f"PostgreSQL: {name}", value), lambda: postgres_commit(postgres))
