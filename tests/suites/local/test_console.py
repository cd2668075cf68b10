"""Requests, logs, functions, jobs, state and runs in `meitner dev`'s console, in a real browser."""

import pytest

from harness import eventually, unique
from harness.console import card, confirm, navigate, row
from harness.manifests import fission
from harness.work import app_files, helpers, in_background, running, worker

pytestmark = pytest.mark.xdist_group("console")

SHOP = """
exports.pay = async (req, res) => {
  console.log(`<b>charging</b> ${req.query.card}`);
  res.status(req.query.card === "good" ? 200 : 500).send("<script>throw new Error('ran')</script>");
};
"""


def task(**fields):
    return {"type": "Task", "function": {"name": "step"}, **fields}


ORDER = {
    "reserve": task(inputPath="$.item", resultPath="$.reserved", next="large"),
    "large": {
        "type": "Choice",
        "choices": [{"variable": "$.total", "numericGreaterThan": 100, "next": "refuse"}],
        "default": "approve",
    },
    "refuse": {"type": "Fail"},
    "approve": {"type": "Wait", "event": "approved", "next": "done"},
    "done": {"type": "Succeed"},
}


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    directory = tmp_path_factory.mktemp("console")
    functions = {
        "pay": {"path": "node", "runtime": "node", "handler": "shop.pay", "routes": ["/pay"]},
        "mail": worker(in_background("/mail"), invocation={"retry": {"maxAttempts": 1}}),
        "step": worker(),
        **helpers("node"),
    }
    specs = [
        fission("Workflow", "order", startAt="reserve", states=ORDER),
        fission("HTTPTrigger", "order", relativeurl="/order", methods=["POST"], functionref={"workflow": "order"}),
        fission("TimeTrigger", "yearly", cron="@yearly", functionref={"name": "step"}),
    ]
    with running(directory, {**app_files(directory, functions, *specs), "node/shop.js": SHOP}) as app:
        yield app


def visit(page, app, view=""):
    page.goto(f"{app.server.page.url}/#/default/local/{view}")


def test_a_failing_route_leads_to_its_requests_lines_and_commit_in_three_clicks(app, page):
    app.http.get("/pay?card=good")
    request = app.http.get("/pay?card=expired").headers["X-Fission-Request-Id"]
    visit(page, app, "routes")
    failing, healthy = row(page, "/pay"), row(page, "/order")
    failing.get_by_text("Failing", exact=True).wait_for()
    assert "/pay" in page.locator("tbody tr").first.inner_text()
    colours = {it.evaluate("it => getComputedStyle(it).backgroundColor") for it in (failing, healthy)}
    assert len(colours) == 2

    failing.get_by_role("link", name="/pay").click()
    card(page, "Traffic").get_by_role("link", name="local-1").wait_for()
    assert card(page, "Traffic").locator("canvas").count() == 3
    card(page, "Failed requests").locator(f"a[href$='{request}']", has_text="GET /pay").click()
    card(page, "Log lines").get_by_text("<b>charging</b> expired").wait_for()
    assert "good" not in card(page, "Log lines").inner_text()

    page.reload()
    commit = app.server.page.get("/api/v1/namespaces/default/releases/local-1").json()["spec"]["commit"]
    card(page, "Commit").get_by_text(commit[:7]).first.wait_for()
    card(page, "Commit").get_by_role("link").first.click()
    card(page, "Changes").get_by_text("added Function pay").wait_for()


def test_a_function_is_called_and_its_lines_are_searched_and_followed(app, page):
    visit(page, app, "functions/pay")
    page.get_by_label("Path").fill("/?card=good")
    page.get_by_role("button", name="Send").click()
    card(page, "Call it").get_by_text("<script>throw").wait_for()

    page.get_by_role("link", name="Its logs").click()
    word = unique()
    page.get_by_label("Search for text").fill(word)
    page.keyboard.press("Enter")
    page.get_by_text("No line matches").wait_for()
    page.get_by_role("link", name="Follow live").click()
    page.get_by_text("Waiting for lines").wait_for()
    assert f"grep={word}" in page.url and "function=pay" in page.url
    app.http.get(f"/pay?card={word}")
    page.locator(".lines", has_text=word).wait_for()


def test_a_dead_letter_is_read_and_retried_and_a_key_is_edited(app, page):
    tag = unique()
    app.finished("jobs", app.start("/mail", {"tag": tag, "status": 422}))
    app.ask("node", "increment", "carts/7")
    visit(page, app)
    card(page, "Failing").get_by_role("link", name="1 dead letter").click()
    page.get_by_role("link", name="mail", exact=True).click()
    card(page, "Request").get_by_text(tag).wait_for()
    confirm(page, "Retry")
    eventually(lambda: len(app.calls(tag=tag)) == 2)

    navigate(page, "State")
    page.get_by_role("link", name="node", exact=True).click()
    page.get_by_role("link", name="carts/7").click()
    page.get_by_role("button", name="Edit").click()
    page.get_by_role("dialog").get_by_label("Value").fill("40")
    app.ask("node", "increment", "carts/7")
    # What the function wrote since the dialog opened is not overwritten.
    page.get_by_role("button", name="Save").click()
    page.get_by_role("dialog").get_by_role("alert").wait_for()
    page.keyboard.press("Escape")
    card(page, "carts/7").get_by_role("group", name="Value").filter(has_text="2").wait_for()
    page.get_by_role("button", name="Edit").click()
    page.get_by_role("dialog").get_by_label("Value").fill("40")
    page.get_by_role("button", name="Save").click()
    card(page, "carts/7").get_by_role("group", name="Value").filter(has_text="40").wait_for()
    app.ask("node", "increment", "carts/7")
    card(page, "carts/7").get_by_role("group", name="Value").filter(has_text="41").wait_for()


def test_a_run_is_a_graph_with_each_steps_input_and_output(app, page):
    run = app.start("/order", {"total": 5, "item": {"name": "lamp", "answer": {"shelf": "B7"}}})
    visit(page, app, "runs")
    row(page, run).get_by_role("link").click()

    def steps():
        return {it.split()[0]: it.split("· ")[1] for it in card(page, "Steps").get_by_role("link").all_inner_texts()}

    waiting = {"reserve": "Succeeded", "large": "Succeeded", "approve": "Waiting"}
    eventually(lambda: steps() == {**waiting, "refuse": "Not reached", "done": "Not reached"})
    card(page, "Steps").get_by_role("link", name="reserve").click()
    given, gave = (card(page, "Step reserve").get_by_role("group", name=it).inner_text() for it in ("Input", "Output"))
    assert "lamp" in given and "total" not in given and '"reserved"' in gave

    confirm(page, "Send an event", "Send")
    eventually(lambda: steps() == {**waiting, "approve": "Succeeded", "refuse": "Not reached", "done": "Succeeded"})


def test_each_view_opens_at_its_address_and_fits_a_phone(app, page):
    page.set_viewport_size({"width": 360, "height": 700})
    lists = ["Releases", "Previews", "Functions", "Routes", "Triggers", "Logs", "Jobs", "Runs", "State"]
    titles = {name.lower(): name for name in lists}
    titles |= {"": "local", "functions/pay": "pay", "triggers/yearly": "yearly", "nonsense": "Not found"}
    for view, title in titles.items():
        visit(page, app, view)
        page.get_by_role("heading", name=title, exact=True, level=1).wait_for()
        eventually(lambda: page.get_by_role("progressbar").count() == 0)
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 360, view
        # The page also says this while an answer is some seconds late.
        eventually(lambda: page.get_by_text("What is shown may be out of date").count() == 0, what=f"a fresh {view}")

    def background():
        return page.locator("body").evaluate("it => getComputedStyle(it).backgroundColor")

    light = background()
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    page.get_by_role("heading", level=1).wait_for()
    assert background() != light
