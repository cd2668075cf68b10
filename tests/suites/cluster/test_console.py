"""Signing in to a cluster's console, in a real browser."""

from harness.console import card, confirm, navigate, row, wait_header
from harness.manifests import shell_function


def token(kube, role):
    """That of a new user, who has the chart's role in this namespace."""
    kube("create", "serviceaccount", role)
    kube("create", "rolebinding", role, f"--clusterrole={role}", f"--serviceaccount={kube.namespace}:{role}")
    return kube("create", "token", role).strip()


def sign_in(page, text):
    page.get_by_label("A Kubernetes token").fill(text)
    page.get_by_role("button", name="Sign in").click()


def test_a_viewer_changes_nothing_and_an_ended_token_leads_back_to_the_same_view(project, platform, page):
    kube = project.kube
    project.deploy(shell_function("hello", "echo one", project.host), "First")
    project.deploy({"functions/hello/run.sh": "echo two"}, "Second")
    address = f"{platform.service('reconciler').url}/#/{kube.namespace}/{project.name}/releases"
    page.goto(address)
    sign_in(page, "forged")
    page.get_by_text("does not accept this token").wait_for()

    sign_in(page, token(kube, "meitner-view"))
    page.get_by_text("View only").wait_for()
    assert row(page, "First").get_by_role("button", name="Roll back to this").is_disabled()
    navigate(page, "Jobs")
    page.get_by_text("You do not have the right to read").wait_for()
    navigate(page, "Functions")
    page.get_by_role("link", name="hello", exact=True).click()
    assert card(page, "Call it").get_by_role("button", name="Send").is_disabled()
    navigate(page, "Releases")

    # The API refuses a deleted account's token as it does an expired one, which would take ten minutes to come by.
    kube("delete", "serviceaccount", "meitner-view")
    page.get_by_text("Your token has expired").wait_for()
    assert page.get_by_text("Second").count() == 0
    sign_in(page, token(kube, "meitner-operate"))
    confirm(page, "Roll back to this", "Roll back")
    assert page.url.endswith(address[address.index("/#") :])
    wait_header(page, "Rolled back")
    page.get_by_text(f"Asked for by system:serviceaccount:{kube.namespace}:meitner-operate").wait_for()

    page.get_by_role("button", name="Sign out").click()
    page.reload()
    page.get_by_role("heading", name="Sign in").wait_for()
    assert page.get_by_role("alert").count() == 0
