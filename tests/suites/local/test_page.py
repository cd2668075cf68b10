"""The web page of `meitner dev`, in a real browser, and the router's traces."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from openapi_spec_validator import validate
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from harness import Endpoint, Load, eventually, meitner, write_files
from harness.manifests import built_function, shell_function


def test_the_page_shows_a_live_build_traffic_and_a_failure_and_rolls_back(dev, repo, page, tmp_path):
    repo.push(shell_function("hello", "echo one"), "First <img src=x onerror=alert(1)>")
    running = dev(repo.url, "--previews")
    running.wait_answer("/hello", "one")
    page.goto(running.page.url)
    page.get_by_text("First <img src=x onerror=alert(1)>").wait_for()

    script = f"echo halfway; until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo 'echo built' > run.sh"
    repo.push({**built_function("slow", script), "functions/hello/run.sh": "echo two"}, "Second")
    page.locator("pre.log", has_text="halfway").wait_for()
    page.get_by_text("Build of slow: running").wait_for()
    (tmp_path / "go").touch()
    page.get_by_text("Build of slow: succeeded").wait_for()
    page.get_by_text("added Function slow").wait_for()
    running.wait_answer("/hello", "two")
    with Load(lambda: running.http.get("/hello")):
        page.locator(".card", has_text="/hello").locator("polyline").first.wait_for(state="attached")

    repo.git("push", "-q", "origin", "HEAD:refs/heads/idea")
    page.get_by_role("link", name="idea.localhost").wait_for()
    repo.push({"specs/hello.yaml": "kind: [Function"}, "Third")
    page.locator("#standing", has_text="Stalled").wait_for()

    page.get_by_text("First <img").click()
    page.get_by_role("button", name="Roll back to this").click()
    page.get_by_label("Why").fill("too slow")
    page.get_by_role("button", name="Roll back", exact=True).click()
    running.wait_answer("/hello", "one")
    page.locator("li", has_text="Second").get_by_text("Rolled back", exact=True).wait_for()

    validate(running.page.get("/api/openapi.json").json())
    assert Endpoint(running.page.url, "attacker.example:80").get("/api/v1/repositories").status == 403
    form = running.page.post("/api/v1/namespaces/default/repositories/local/rollback", "{}")
    assert form.status == 415


def test_a_trace_goes_from_the_client_through_the_router_to_the_function(dev, tmp_path):
    spans = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            batch = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            spans.extend(span for it in batch.resource_spans for scope in it.scope_spans for span in scope.spans)
            self.send_response(200 if self.path == "/v1/traces" else 404)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{collector.server_port}"
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": "100", "no_proxy": "*"}
        running = dev(write_files(tmp_path / "site", shell_function("traced", "echo $HTTP_TRACEPARENT")), env=variables)
        running.wait_answer("/traced")
        trace, parent = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
        seen = running.http.text("/traced?secret=1", headers={"traceparent": f"00-{trace}-{parent}-01"})
        [span] = eventually(lambda: [it for it in spans if it.trace_id.hex() == trace])
        collector.shutdown()
    assert seen == f"00-{trace}-{span.span_id.hex()}-01"
    assert (span.name, span.parent_span_id.hex()) == ("GET /traced", parent)
    assert "secret" not in str(span)


def test_completions_name_the_commands():
    for shell in ("bash", "zsh", "fish"):
        assert "rollback" in meitner("completions", shell).stdout
