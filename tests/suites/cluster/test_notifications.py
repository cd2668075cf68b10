"""Notifications, with the recorder as both a signed webhook and Slack."""

import base64
import hmac
import json
import secrets

import pytest

from harness import condition, consistently, eventually, recorder, unique
from harness.installation import leader
from harness.kube import PLATFORM
from harness.manifests import route
from harness.rollouts import answering


@pytest.mark.disruptive
@pytest.mark.long
def test_each_change_is_told_once_across_an_outage_and_a_new_leader(project, platform):
    name, key = unique("recorder"), secrets.token_bytes(32)
    url = f"http://router.{PLATFORM}.svc.cluster.local/{name}"

    def point_webhook_at(path):
        project.kube.secret("hook", url=f"{url}/{path}", key=f"whsec_{base64.b64encode(key).decode()}")

    def posted(path):
        return [call for call in recorder.calls(project.router, name) if call["path"].endswith(f"/{path}")]

    def told():
        bodies = [json.loads(call["body"]) for call in posted("hook")]
        return [(body["type"], body["data"].get("release") or body["data"]["count"]) for body in bodies]

    def notifying():
        return condition(project.repository(), "Notifying")

    job = route("a", "/job", "job", host=project.host, invocationMode="async")
    refuser = {**answering("a", "no", project.host, 400), "specs/job.yaml": job}
    project.deploy({**recorder.files(name=name), **refuser})
    assert project.router.post("/job").status == 202
    eventually(lambda: "http_4xx" in project.meitner("jobs", "list").stdout)

    # Neither that Release nor that dead letter is news. Slack's Secret is missing at first.
    point_webhook_at("fail")
    slack = {"name": "slack", "format": "slack", "secretRef": {"name": "slack"}, "events": ["release.failed"]}
    project.connect(notifications=[{"name": "hook", "secretRef": {"name": "hook"}}, slack])
    eventually(lambda: "cannot notify slack: cannot read Secret slack" in notifying()["message"])
    project.kube.secret("slack", url=f"{url}/slack")
    eventually(lambda: notifying()["status"] == "True")

    # The webhook fails, which holds up neither a deploy nor Slack.
    project.failure(project.push({"specs/broken.yaml": "kind: ["}, "Tell <!channel>"))
    project.deploy({"specs/broken.yaml": None, **answering("b", "one", project.host)})
    eventually(lambda: "cannot notify hook: it answers 500 (2 waiting" in notifying()["message"])
    assert project.kube.events("NotificationFailed")
    [message] = eventually(lambda: posted("slack"))
    assert "Release app-2 failed" in message["body"] and "Tell &lt;!channel&gt;" in message["body"]

    first = leader(platform, "reconciler")
    platform("delete", "pod", first)
    point_webhook_at("hook")
    eventually(lambda: project.repository()["status"]["leader"] != first)
    expected = [("release.failed", "app-2"), ("release.live", "app-3")]
    eventually(lambda: told() == expected)

    project.meitner("rollback")
    expected += [("release.withdrawn", "app-3"), ("release.live", "app-1")]
    eventually(lambda: sorted(told()) == sorted(expected))
    assert project.router.post("/job").status == 202
    expected += [("jobs.failed", 1)]
    eventually(lambda: told()[4:] == expected[4:])
    consistently(lambda: len(told()) == len(expected) and len(posted("slack")) == 1)
    assert notifying()["status"] == "True"

    ids = [call["headers"]["webhook-id"] for call in posted("hook")]
    assert len(set(ids)) == len(ids)
    assert {call["headers"]["webhook-id"] for call in posted("fail")} == {ids[0]}
    for call in posted("hook"):
        headers = call["headers"]
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.{call['body']}"
        signature = base64.b64encode(hmac.digest(key, signed.encode(), "sha256")).decode()
        assert headers["webhook-signature"] == f"v1,{signature}"

    project.connect(notifications=[])
    eventually(lambda: not notifying() and "notifications" not in project.repository()["status"])
