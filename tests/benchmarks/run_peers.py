"""The same three steps on DBOS and on Restate, from the npm packages in a directory. Both listen on loopback."""

import tempfile
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from benchmarks.client import JSON, Client, send_many
from harness import Background, Endpoint, eventually, free_port, run

INPUT, OUTPUT = '{"steps": 0}', {"steps": 3}
# DBOS has 10 connections by default.
DBOS_POOL_SIZE = 20

# Each app counts the runs that have ended with the right output, and gives that number on $PORT.
# DBOS runs its steps in the process that was asked. No queue stands before them, as it would be polled.
DBOS_APP = """
const { DBOS } = require("@dbos-inc/dbos-sdk"), { json } = require("node:stream/consumers");
const { DATABASE, POOL_SIZE, PORT } = process.env;
let finished = 0;

const workflow = DBOS.registerWorkflow(async (document) => {
  for (const name of ["one", "two", "three"]) {
    document = await DBOS.runStep(async () => ({ steps: document.steps + 1 }), { name });
  }
  return document;
}, { name: "run" });

const server = require("node:http").createServer(async (request, response) => {
  if (request.method === "GET") return response.end(String(finished));
  const input = await json(request);
  if (request.url === "/call") return response.end(JSON.stringify(await workflow(input)));
  const handle = await DBOS.startWorkflow(workflow)(input);
  response.statusCode = 202;
  response.end(JSON.stringify({ runId: handle.workflowID }));
  if ((await handle.getResult()).steps === 3) finished++;
});

DBOS.setConfig({
  name: "bench", applicationVersion: "1", logLevel: "warn",
  systemDatabaseUrl: DATABASE, systemDatabasePoolSize: Number(POOL_SIZE),
});
DBOS.launch().then(() => server.listen(PORT, "127.0.0.1"));
"""
RESTATE_APP = """
const restate = require("@restatedev/restate-sdk");
let finished = 0;

const run = async (context, document) => {
  for (const name of ["one", "two", "three"]) {
    document = await context.run(name, () => ({ steps: document.steps + 1 }));
  }
  if (document.steps === 3) finished++;
  return document;
};

const handler = restate.createEndpointHandler({ services: [restate.service({ name: "bench", handlers: { run } })] });
require("node:http2").createServer(handler).listen(process.env.SERVICE_PORT, "127.0.0.1");
require("node:http").createServer((_, answer) => answer.end(String(finished))).listen(process.env.PORT, "127.0.0.1");
"""


class Peer:
    """At `url`, the path `call` answers with the output of a run, and `send` once a run is stored."""

    def __init__(self, url, call, send, counter_url):
        self._url, self._call, self._send = url, call, send
        self._client, self._counter, self._goal = Client(url), Client(counter_url), 0
        eventually(lambda: self.run_one() == OUTPUT)

    def run_one(self):
        return self._client.send("POST", self._call, INPUT.encode(), JSON)[1]

    def start_many(self, count):
        self._goal = self._counter.get("/") + count
        send_many(self._url, "POST", self._send, count, INPUT, JSON)

    def is_idle(self):
        return self._counter.get("/") >= self._goal

    def check(self):
        assert self._counter.get("/") == self._goal


@contextmanager
def running(*command, **options):
    """What the process has printed is shown only on an error."""
    process = Background(*command, **options)
    try:
        yield
        with redirect_stdout(None):
            process.close()
    finally:
        process.close()


def app(options, code, **variables):
    texts = {name: str(value) for name, value in variables.items()}
    return running(options.peers_node, "--eval", code, cwd=options.peers, env={"NODE_ENV": "production", **texts})


@contextmanager
def dbos(options, database):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with app(options, DBOS_APP, DATABASE=database, POOL_SIZE=DBOS_POOL_SIZE, PORT=port):
        eventually(lambda: Endpoint(url).text("/"), 60)
        yield Peer(url, "/call", "/send", url)


@contextmanager
def restate(options):
    """Its server has its defaults, by which it syncs its log before it answers.

    With telemetry off it still tries to reach GitHub, so run it only with no route out, as in the test cluster.
    """
    version = run(options.peers_node, "--print", "parseInt(process.versions.node)").stdout
    assert int(version) >= 22, "Restate's SDK needs Node 22 or later: give one with --peers-node"
    [server] = Path(options.peers).resolve().glob("node_modules/@restatedev/restate-server-*/bin/restate-server")
    ingress, admin, fabric, service, counter = (free_port() for _ in range(5))
    settings = {
        "RESTATE_DISABLE_TELEMETRY": "true",
        "RESTATE_LISTEN_MODE": "tcp",
        "RESTATE_BIND_ADDRESS": f"127.0.0.1:{fabric}",
        "RESTATE_ADVERTISED_ADDRESS": f"http://127.0.0.1:{fabric}",
        "RESTATE_INGRESS__BIND_ADDRESS": f"127.0.0.1:{ingress}",
        "RESTATE_ADMIN__BIND_ADDRESS": f"127.0.0.1:{admin}",
        "RESTATE_ADVERTISED_HOST": "127.0.0.1",
    }
    with (
        tempfile.TemporaryDirectory() as data,
        running(server, f"--base-dir={data}", "--log-filter=warn", "--no-logo", env=settings),
        app(options, RESTATE_APP, SERVICE_PORT=service, PORT=counter, RESTATE_LOGGING="WARN"),
    ):
        deployment = {"uri": f"http://127.0.0.1:{service}"}
        eventually(lambda: Endpoint(f"http://127.0.0.1:{admin}").post("/deployments", json=deployment).status < 300, 60)
        yield Peer(f"http://127.0.0.1:{ingress}", "/bench/run", "/bench/run/send", f"http://127.0.0.1:{counter}")
