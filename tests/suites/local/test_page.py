"""Releases, previews and the header of `meitner dev`'s console, in a real browser; and the router's traces."""

import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from openapi_spec_validator import validate
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from harness import Endpoint, eventually, meitner, write_files
from harness.console import card, confirm, navigate, row, wait_header
from harness.manifests import built_function, environment, function, route, shell_function

FIRST = "First <img src=x onerror=alert(1)>"


def gate(path):
    """A shell command that waits until the file exists."""
    return f"until [ -e {path} ]; do sleep 0.1; done"


def test_the_keyboard_rolls_back_and_the_header_says_so_and_the_way_back_is_forward(dev, repo, page):
    repo.push(shell_function("hello", "echo one"), FIRST)
    running = dev(repo.url)
    running.wait_answer("/hello", "one")
    repo.push({"functions/hello/run.sh": "echo two"}, "Second")
    running.wait_answer("/hello", "two")
    page.goto(f"{running.page.url}/#/default/local/releases")
    wait_header(page, "Ready")
    assert "Test" in row(page, "Second").inner_text()

    # The list is read apart from the header, and may be older.
    row(page, "First").get_by_role("button", name="Roll back to this").wait_for()
    # The keyboard keeps its place while a new row comes above it.
    page.get_by_role("link", name=FIRST).focus()
    page.keyboard.press("Tab")
    repo.push({"specs/hello.yaml": "kind: [Function"}, "Third")
    row(page, "Third").wait_for()
    wait_header(page, "Stalled")
    page.keyboard.press("Enter")
    page.get_by_role("dialog", name="Roll back to local-1").wait_for()
    page.keyboard.type("too slow\n")
    running.wait_answer("/hello", "one")
    row(page, "Second").get_by_text("Rolled back", exact=True).wait_for()
    page.get_by_text("A rollback holds local-1 until the next commit").wait_for()
    page.get_by_text("Asked for by you: too slow").wait_for()
    row(page, "Second").get_by_role("button", name="Go forward to this").wait_for()

    away = Path(repo.url).rename(f"{repo.url}.away")
    wait_header(page, "Cannot fetch", "Rolled back")
    away.rename(repo.url)

    confirm(page, "Go forward to this", "Go forward")
    running.wait_answer("/hello", "two")
    row(page, "First").get_by_text("Superseded", exact=True).wait_for()
    row(page, "First").get_by_role("button", name="Roll back to this").wait_for()

    validate(running.page.get("/api/openapi.json").json())
    assert "default-src 'self'" in running.page.get("/").headers["Content-Security-Policy"]
    assert Endpoint(running.page.url, "attacker.example:80").get("/api/v1/repositories").status == 403
    form = running.page.post("/api/v1/namespaces/default/repositories/local/rollback", "{}")
    assert form.status == 415


def test_a_rollout_is_advanced_and_aborted_with_buttons(dev, tmp_path, page):
    root = write_files(tmp_path / "site", shell_function("hello", "echo one"))
    running = dev(root, "--rollout=20,60", "--wait-at=20", "--hold=1h")
    running.wait_answer("/hello", "one")
    write_files(root, {"functions/hello/run.sh": "echo two"})
    running.wait_output("Rolling out local-2: 20%")
    page.goto(running.page.url)
    wait_header(page, "Rolling out")
    card(page, "Serving").get_by_text("80%").wait_for()
    confirm(page, "Advance")
    card(page, "Rollout of local-2").locator("[aria-current=step]", has_text="60%").wait_for()
    confirm(page, "Abort")
    running.wait_output("Failed: aborted by you")
    card(page, "Serving").get_by_text("100%").wait_for()


def test_a_growing_log_can_be_scrolled_back_and_read_whole(dev, repo, page, tmp_path):
    steps = ["seq 100", "seq 101 200", "seq 201 300", "seq 301 30000", "echo echo > run.sh"]
    script = "\n".join(f"{step}; {gate(tmp_path / str(number))}" for number, step in enumerate(steps))
    repo.push(built_function("slow", script))
    page.goto(f"{dev(repo.url).page.url}/#/default/local/releases/local-1")
    build = card(page, "Build of slow")
    log = build.locator("pre.log")

    def grow(step, last_line):
        (tmp_path / str(step)).touch()
        log.filter(has_text=last_line).wait_for()

    def distance_from_end():
        return log.evaluate("it => it.scrollHeight - it.scrollTop - it.clientHeight")

    log.filter(has_text="100").wait_for()
    build.get_by_text("Running", exact=True).wait_for()
    grow(0, "200")
    assert distance_from_end() < 4

    log.evaluate("it => { it.scrollTop = 40; }")
    grow(1, "300")
    assert (log.evaluate("it => it.scrollTop"), page.get_by_text("left out").count()) == (40, 0)

    shown = log.inner_text()
    (tmp_path / "2").touch()
    page.get_by_text("of its log are left out").wait_for()
    assert log.inner_text().startswith(shown) and log.evaluate("it => it.scrollTop") == 40
    log.evaluate("it => { it.scrollTop = it.scrollHeight; }")
    log.filter(has_text="30000").wait_for()
    assert distance_from_end() < 4

    for step in "34":
        (tmp_path / step).touch()
    build.get_by_text("Succeeded", exact=True).wait_for()
    card(page, "Changes").get_by_text("added Function slow").wait_for()
    page.get_by_role("link", name="Show the whole log").click()
    eventually(lambda: "\n".join(map(str, range(1, 30001))) in log.text_content())


def test_a_preview_shows_its_changes_and_the_state_of_its_newest_push(dev, repo, page):
    repo.push(shell_function("hello", "echo one"))
    repo.git("checkout", "-q", "-b", "idea")
    running = dev(repo.url, "--previews")
    running.wait_answer("/hello", "one")
    repo.push({"functions/hello/run.sh": "echo idea"})
    page.goto(f"{running.page.url}/#/default/local/previews")
    row(page, "idea").get_by_text("Ready", exact=True).wait_for()
    page.get_by_role("link", name="idea", exact=True).click()
    card(page, "Changes from production").get_by_text("changed Function hello").wait_for()

    repo.push(built_function("made", "echo no such compiler; exit 1"))
    repo.git("push", "-q", "origin", "HEAD:refs/heads/unbuilt")
    wait_header(page, "Stalled")
    page.locator("pre.log", has_text="no such compiler").wait_for()
    page.get_by_role("link", name="idea.localhost").wait_for()

    navigate(page, "Previews")
    row(page, "unbuilt").get_by_text("Stalled", exact=True).wait_for()
    assert row(page, "unbuilt").get_by_role("link", name="localhost").count() == 0
    wait_header(page, "Ready")
    navigate(page, "Releases")
    row(page, "local-1").wait_for()
    assert page.locator("tbody tr").count() == 1


def test_the_header_is_not_ready_while_the_api_hangs_or_a_function_cannot_run(dev, tmp_path, page):
    root = write_files(tmp_path / "site", shell_function("hello", "echo one"))
    running = dev(root)
    page.goto(running.page.url)
    wait_header(page, "Ready")
    running.process.send_signal(signal.SIGSTOP)
    try:
        wait_header(page, "Unknown")
        assert "It is not known whether anything is failing" in card(page, "Failing").inner_text()
    finally:
        running.process.send_signal(signal.SIGCONT)
    wait_header(page, "Ready")

    specs = [environment("cobol"), function("ledger", "cobol"), route("ledger")]
    write_files(root, {"functions/ledger/run.sh": "STOP RUN.", "specs/other.yaml": specs})
    wait_header(page, "Cannot run")
    assert "ledger" in page.locator("#standing").inner_text()


def test_a_route_counts_only_its_own_calls_in_production(dev, repo):
    routes = [route("hello", "/x", name, methods=[name.upper()]) for name in ("get", "post", "put")]
    repo.push({**shell_function("hello", "echo one"), "specs/more.yaml": routes})
    repo.git("push", "-q", "origin", "HEAD:refs/heads/idea")
    running = dev(repo.url, "--previews")
    running.wait_answer("/hello", "one")
    api = "/api/v1/namespaces/default"
    url = eventually(lambda: running.page.get(f"{api}/previews").json()[0]["status"]["url"])
    preview = Endpoint(running.http.url, url.split("//")[1])
    eventually(lambda: preview.text("/x") == "one")
    assert [running.http.request(method, "/x").status for method in ("GET", "POST", "POST")] == [200] * 3

    def calls():
        listed = running.page.get(f"{api}/routes").json()
        return {it["name"]: round(5 * sum(point["callsPerSecond"] for point in it["points"])) for it in listed}

    counts = eventually(lambda: "put" in (found := calls()) and found)
    assert [counts[name] for name in ("get", "post", "put")] == [1, 2, 0]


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
