"""The web page of `meitner dev`, in a real browser, and the router's traces."""

import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from openapi_spec_validator import validate
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from harness import Endpoint, Load, eventually, meitner, write_files
from harness.manifests import built_function, environment, function, route, shell_function


def badges(page):
    """The words of the header's badges."""
    return page.locator("#standing .badge").all_inner_texts()


def wait_refresh(page):
    """Waits until the page has read and drawn everything once more. A refresh begins only after the last has ended."""
    for _ in range(2):
        with page.expect_response("**/api/v1/repositories"):
            pass


def gate(path):
    """A shell command that waits until the file exists."""
    return f"until [ -e {path} ]; do sleep 0.1; done"


def open_two_releases(dev, repo, page):
    """Opens the page once "First" has been live, and "Second" is."""
    repo.push(shell_function("hello", "echo one"), "First")
    running = dev(repo.url)
    running.wait_answer("/hello", "one")
    page.goto(running.page.url)
    eventually(lambda: badges(page) == ["Ready"])
    repo.push({"functions/hello/run.sh": "echo two"}, "Second")
    page.locator("#releases > li.good", has_text="Second").wait_for()
    return running


def serve(page, subject, action):
    """Makes a Release live with the button on its card."""
    card = page.locator("#releases > li", has_text=subject)
    if not card.locator("details[open]").count():
        card.locator("summary").click()
    card.get_by_role("button", name=f"{action} to this").click()
    page.get_by_role("button", name=action, exact=True).click()


def test_the_page_shows_a_live_build_traffic_and_a_failure_and_rolls_back(dev, repo, page, tmp_path):
    repo.push(shell_function("hello", "echo one"), "First <img src=x onerror=alert(1)>")
    running = dev(repo.url, "--previews")
    running.wait_answer("/hello", "one")
    page.goto(running.page.url)
    page.get_by_text("First <img src=x onerror=alert(1)>").wait_for()

    script = f"echo halfway; {gate(tmp_path / 'go')}; echo 'echo built' > run.sh"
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


def test_a_preview_shows_the_state_of_its_newest_push(dev, repo, page):
    repo.push(shell_function("hello", "echo one"))
    running = dev(repo.url, "--previews")
    running.wait_answer("/hello", "one")
    page.goto(running.page.url)
    repo.git("checkout", "-q", "-b", "idea")
    repo.push({"functions/hello/run.sh": "echo idea"})
    idea = page.locator("#previews > li", has_text="idea")
    idea.get_by_text("Ready", exact=True).wait_for()
    idea.get_by_text("changed Function hello").wait_for()

    repo.push(built_function("made", "echo no such compiler; exit 1"))
    idea.get_by_text("Stalled", exact=True).wait_for()
    idea.locator("pre.log", has_text="no such compiler").wait_for()
    assert idea.get_by_role("link").count() == 1

    repo.git("push", "-q", "origin", "HEAD:refs/heads/unbuilt")
    unbuilt = page.locator("#previews > li", has_text="unbuilt")
    unbuilt.get_by_text("Stalled", exact=True).wait_for()
    assert unbuilt.get_by_role("link").count() == 0
    assert (badges(page), page.locator("#releases > li").count()) == (["Ready"], 1)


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


def test_a_failing_route_stands_out(dev, tmp_path, page):
    files = {**shell_function("good", "echo fine"), **shell_function("worse", "exit 1")}
    running = dev(write_files(tmp_path / "site", files))
    running.wait_answer("/good", "fine")
    assert running.http.get("/worse").status == 500
    page.goto(running.page.url)
    failing = page.locator("#routes > .card", has_text="/worse")
    failing.get_by_text("Failing", exact=True).wait_for()
    assert "100% of calls failed" in page.locator("#routes > .card").first.inner_text()
    healthy = page.locator("#routes > .card", has_text="/good")
    assert healthy.locator(".badge, .bad").count() == 0
    borders = [card.evaluate("it => getComputedStyle(it).borderColor") for card in (failing, healthy)]
    assert borders[0] != borders[1]


def test_the_header_is_not_ready_while_git_is_unreadable_or_the_api_hangs(dev, repo, page):
    running = open_two_releases(dev, repo, page)
    away = Path(repo.url).rename(f"{repo.url}.away")
    page.locator("#standing .badge.bad").wait_for()
    assert "Ready" not in badges(page)
    away.rename(repo.url)
    eventually(lambda: badges(page) == ["Ready"])

    running.process.send_signal(signal.SIGSTOP)
    try:
        page.locator("#standing", has_text="the API does not answer").wait_for()
        assert badges(page) == ["Unknown"]
    finally:
        running.process.send_signal(signal.SIGCONT)
    eventually(lambda: badges(page) == ["Ready"])


def test_the_header_is_not_ready_while_a_function_cannot_run(dev, tmp_path, page):
    files = {
        **shell_function("hello", "echo one"),
        "specs/other.yaml": [environment("cobol"), function("ledger", "cobol"), route("ledger")],
        "functions/ledger/run.sh": "STOP RUN.",
    }
    running = dev(write_files(tmp_path / "site", files))
    running.wait_answer("/hello", "one")
    page.goto(running.page.url)
    eventually(lambda: badges(page) == ["Cannot run"])
    assert "ledger" in page.locator("#standing").inner_text()


def test_the_header_says_that_a_rollback_holds_and_the_way_back_is_forward(dev, repo, page):
    running = open_two_releases(dev, repo, page)
    serve(page, "First", "Roll back")
    running.wait_answer("/hello", "one")
    eventually(lambda: badges(page) == ["Rolled back"])
    assert "until the next commit" in page.locator("#standing").inner_text()
    assert page.get_by_role("button", name="Roll back to this").count() == 0

    away = Path(repo.url).rename(f"{repo.url}.away")
    eventually(lambda: badges(page) == ["Cannot fetch", "Rolled back"])
    away.rename(repo.url)

    serve(page, "Second", "Go forward")
    running.wait_answer("/hello", "two")
    first = page.locator("#releases > li", has_text="First")
    first.get_by_text("Superseded", exact=True).wait_for()
    first.get_by_role("button", name="Roll back to this").wait_for()


def test_a_growing_log_can_be_read_from_the_start_and_says_when_that_is_lost(dev, repo, page, tmp_path):
    steps = ["seq 100", "seq 101 200", "seq 201 300", "seq 301 100000", "echo echo > run.sh"]
    script = "\n".join(f"{step}; {gate(tmp_path / str(number))}" for number, step in enumerate(steps))
    repo.push(built_function("slow", script))
    page.goto(dev(repo.url).page.url)
    log = page.locator("pre.log")

    def grow(step, last_line):
        (tmp_path / str(step)).touch()
        log.filter(has_text=last_line).wait_for()

    def distance_from_end():
        return log.evaluate("it => it.scrollHeight - it.scrollTop - it.clientHeight")

    log.filter(has_text="100").wait_for()
    grow(0, "200")
    assert distance_from_end() < 4

    log.evaluate("it => { it.scrollTop = 40; }")
    grow(1, "300")
    assert (log.evaluate("it => it.scrollTop"), page.get_by_text("left out").count()) == (40, 0)

    shown = log.inner_text()
    (tmp_path / "2").touch()
    page.get_by_text("bytes of its log are left out").wait_for()
    assert log.inner_text().startswith(shown) and log.evaluate("it => it.scrollTop") == 40
    log.evaluate("it => { it.scrollTop = it.scrollHeight; }")
    log.filter(has_text="100000").wait_for()
    assert distance_from_end() < 4


def test_the_keyboard_keeps_its_place_as_the_page_changes(dev, repo, page):
    open_two_releases(dev, repo, page)
    page.locator("summary", has_text="First").focus()
    page.keyboard.press("Enter")
    wait_refresh(page)
    page.keyboard.press("Tab")
    assert page.locator(":focus").inner_text() == "Roll back to this"

    repo.push({"functions/hello/run.sh": "echo three"}, "Third")
    page.locator("#releases > li.good", has_text="Third").wait_for()
    page.keyboard.press("Enter")
    page.get_by_role("heading", name="Roll back to local-1").wait_for()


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
