"""The spans that `meitner dev` exports for a request and for all the work that follows from it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from harness import eventually, write_files
from harness.manifests import fission

TRACE, CLIENT_SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"

# Each function notes its `traceparent` and starts the next. Only the environments' helpers pass the header on.
NODE = """
const fs = require("node:fs");

const noted = (next) => async (req, res) => {
  const { headers } = req;
  fs.appendFileSync(process.env.LOG, JSON.stringify([headers["x-fission-function-name"], headers.traceparent]) + "\\n");
  await next(req, res);
  res.json({});
};

exports.front = noted((req) => req.invoke("called"));
exports.job = noted(async (req, res) => {
  if (req.headers["x-fission-invocation-attempt"] === "1") res.status(500);
  else await req.meitner.publish("orders", {});
});
exports.step = noted(() => {});
"""

PYTHON = """
import json, os

def note(request):
    with open(os.environ["LOG"], "a") as log:
        log.write(json.dumps([request.headers["x-fission-function-name"], request.headers["traceparent"]]) + "\\n")

def called(request):
    note(request)
    return request.meitner.enqueue("job", {})

def reader(request):
    note(request)
    return request.meitner.start_run("order", {})
"""


@pytest.fixture
def collector():
    """An OTLP endpoint, which keeps what it gets in `spans`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            batch = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            server.spans += [span for it in batch.resource_spans for scope in it.scope_spans for span in scope.spans]
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def chain_files(log):
    def handler(language, export, **fields):
        return {"path": language, "runtime": language, "handler": f"chain.{export}", "env": {"LOG": str(log)}, **fields}

    functions = {
        "front": handler("node", "front", routes=["/front"]),
        "called": handler("python", "called"),
        "job": handler("node", "job", spec={"invocation": {"retry": {"backoffBase": "20ms"}}}),
        "reader": handler("python", "reader", topics=["orders"]),
        "step": handler("node", "step"),
    }
    task = {"type": "Task", "function": {"name": "step"}}
    states = {"first": {**task, "next": "second"}, "second": {**task, "end": True}}
    return {
        "node/chain.js": NODE,
        "python/chain.py": PYTHON,
        "meitner.yaml": {"functions": functions},
        "specs/order.yaml": [fission("Workflow", "order", startAt="first", states=states)],
    }


def function_of(span):
    return next((it.value.string_value for it in span.attributes if it.key == "faas.invoked_name"), None)


def test_one_trace_covers_a_request_its_call_its_job_its_event_and_its_steps(dev, tmp_path, collector):
    log = tmp_path / "calls"
    endpoint = f"http://127.0.0.1:{collector.server_port}"
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": "100", "no_proxy": "*"}
    running = dev(write_files(tmp_path / "source", chain_files(log)), env=variables)
    running.wait_output("Live: ")
    running.http.text("/front", headers={"traceparent": f"00-{TRACE}-{CLIENT_SPAN}-01"})

    eventually(lambda: log.read_text().count("\n") == 7)
    calls = [json.loads(line) for line in log.read_text().splitlines()]
    assert [name for name, _ in calls] == ["front", "called", "job", "job", "reader", "step", "step"]
    assert [header.split("-")[1] for _, header in calls] == [TRACE] * 7

    # Besides the calls, the acceptance of the job and that of the run have a span each.
    eventually(lambda: len(collector.spans) == len(calls) + 2)
    assert {span.trace_id.hex() for span in collector.spans} == {TRACE}
    spans = {span.span_id.hex(): span for span in collector.spans}

    def functions_down_to(span_id):
        if span_id == CLIENT_SPAN:
            return []
        return [*functions_down_to(spans[span_id].parent_span_id.hex()), function_of(spans[span_id])]

    a_try = ["front", "called", "job", "job"]
    a_step = [*a_try, "reader", None, "step"]
    expected = [["front"], ["front", "called"], a_try, a_try, [*a_try, "reader"], a_step, a_step]
    assert [functions_down_to(header.split("-")[2]) for _, header in calls] == expected
