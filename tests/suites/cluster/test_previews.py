"""A URL for every pull request, on a real Gitea and on mocks of GitHub and GitLab."""

import time
from urllib.parse import urlsplit

import pytest

from harness import PLATFORM, Endpoint, GitRepo, Kubectl, Load, condition, consistently, eventually, run
from harness.forges import APP_CLIENT_ID, MockForge
from harness.manifests import built_function, config_map, environment, fission, route, shell_function

DOMAIN = "preview.test"
STAMP = 'echo "echo {} $(cat /proc/sys/kernel/random/uuid) $TOKEN" > run.sh'


class Pulls:
    """A project's pull requests on Gitea."""

    def __init__(self, project, gitea):
        self.project, self.gitea = project, gitea
        self.root = f"/repos/{project.remote.owner}/{project.remote.name}"
        project.spec["previews"] = {"enabled": True, "domain": DOMAIN}
        self.sandbox = Kubectl(f"{project.namespace}-app-preview")

    def api(self, method, path, json=None):
        return self.gitea.api(method, self.root + path, json)

    def open(self, branch):
        return eventually(lambda: self.api("POST", "/pulls", {"head": branch, "base": "main", "title": branch}))

    def merge(self, number, how):
        def merged():
            # Gitea refuses until it has checked the last push for conflicts, which it may put off until someone looks.
            self.api("GET", f"/pulls/{number}")
            return self.api("POST", f"/pulls/{number}/merge", {"Do": how}) is None

        eventually(merged)

    def comment(self, number, words):
        def only():
            comments = [comment["body"] for comment in self.api("GET", f"/issues/{number}/comments")]
            assert len(comments) == 1 and words in comments[0], comments
            return comments[0]

        return eventually(only)

    def states(self, commit):
        return [it["status"] for it in sorted(self.api("GET", f"/statuses/{commit}"), key=lambda it: it["id"])]


@pytest.fixture
def pulls(project, gitea):
    return Pulls(project, gitea)


def test_a_pull_request_from_opening_to_merging(project, pulls):
    kube, host = project.kube, project.host
    functions = [built_function(name, STAMP.format(name), host) for name in ["a", "same"]]
    base = project.deploy({**functions[0], **functions[1], **shell_function("old", "echo old", host)})
    eventually(lambda: pulls.states(base) == ["pending", "success"])
    production = [project.router.text(path) for path in ["/a", "/same", "/old", "/old"]]

    first = project.push_branch("idea", {**built_function("a", STAMP.format("one"), host), "specs/old.yaml": None})
    pulls.open("idea")
    preview = project.preview("pr-1", first)
    assert preview.host == f"pr-1-app-{project.namespace}.{DOMAIN}"
    assert (preview.text("/a")[:3], preview.text("/same"), preview.get("/old").status) == ("one", production[1], 404)
    comment = pulls.comment(1, f"is ready: http://{preview.host}")
    for words in ["changed Function a", "removed HTTPTrigger old", "reused:\n```text\n same", "/old: 2 requests"]:
        assert words in comment

    with Load(lambda: preview.get("/a"), clients=1) as load:
        broken = project.push_branch("idea", {"functions/a/build.sh": "#!/bin/sh\necho '```'; echo @everyone; exit 1"})
        assert "````text" in pulls.comment(1, "\n @everyone")
        second = project.push_branch("idea", built_function("a", STAMP.format("two"), host))
        project.preview("pr-1", second)
    assert (load.failures, load.sequences(lambda it: it.text[:3])) == ([], [["one", "two"]])
    assert project.router.text("/a") == production[0]
    eventually(
        lambda: [pulls.states(commit)[-1] for commit in [first, broken, second]] == ["success", "failure", "success"]
    )

    built = preview.text("/a")
    pulls.merge(1, "squash")
    eventually(lambda: project.router.text("/a") == built)
    eventually(lambda: not kube.items("previews") and not pulls.sandbox.items("pods"))
    eventually(lambda: {release["spec"]["repository"] for release in kube.items("releases")} == {"app"})
    eventually(lambda: len(kube.items("packages")) == 4)
    assert preview.get("/a").status == 404
    pulls.comment(1, "removed")


def test_wait_and_logs_see_a_preview(project, pulls):
    project.spec["interval"] = "2s"
    project.deploy(shell_function("a", "echo production speaks >&2", project.host))
    branches = ["one", "two"]
    commits = [project.push_branch(it, {"functions/a/run.sh": f"echo {it} speaks >&2"}) for it in branches]
    for branch in branches:
        pulls.open(branch)

    def wait(commit, *arguments):
        return project.meitner("wait", "--commit", commit, *arguments, check=False)

    def speakers(*arguments):
        lines = project.meitner("logs", "a", *arguments).stdout.splitlines()
        return {line.removesuffix(" speaks") for line in lines if line.endswith(" speaks")}

    assert f"as the preview http://pr-1-app-{project.namespace}.{DOMAIN}" in wait(commits[0]).stdout
    assert wait(commits[1], "--preview", "pr-2").returncode == 0
    for elsewhere in [["--production"], ["--preview", "pr-2"]]:
        assert wait(commits[0], *elsewhere, "--timeout", "1s").returncode == 2

    for site in [project.router, project.preview("pr-1", commits[0]), project.preview("pr-2", commits[1])]:
        assert site.get("/a").status == 200
    eventually(lambda: speakers() == {"production"})
    for name in ["app-pr-1", "pr-1", "one"]:
        eventually(lambda name=name: speakers("--preview", name) == {"one"})
    assert "no Preview pr-9" in project.meitner("logs", "a", "--preview", "pr-9", check=False).stderr
    assert "no Function typo in" in project.meitner("logs", "typo", "--preview", "pr-1", check=False).stderr

    broken = wait(project.push_branch("two", built_function("made", "echo no such compiler; exit 1", project.host)))
    assert (broken.returncode, "no such compiler" in broken.stderr) == (1, True), broken.stderr
    eventually(lambda: "no such compiler" in project.meitner("logs", "--build", "made", "--preview", "pr-2").stdout)
    assert "no Function or Package made" in project.meitner("logs", "--build", "made", check=False).stderr

    # A fast-forward gives production the very commit that a preview serves already.
    project.repo.git("push", "-q", "origin", "one:main")
    assert wait(commits[0]).stdout == f"app-2 is live, at {commits[0][:7]}\n"


def test_a_preview_cannot_touch_production_or_another_preview(project, pulls, router, platform):
    kube, host, public = project.kube, project.host, f"/{project.namespace}"
    call = f'wget -qO- --header "Host: {host}" "http://$(cat)"'
    files = {
        **shell_function("who", "echo production $(hostname)", host),
        **shell_function(
            "secret",
            f"cat /secrets/{project.namespace}/key/key /configs/default/stage/name",
            host,
            secrets=[{"name": "key"}],
            configmaps=[{"name": "stage"}],
        ),
        **shell_function("relay", call, host),
        # The previews share a waiting pod, which must become one preview's alone.
        "specs/env-binary.yaml": environment(poolsize=1),
        "specs/more.yaml": [route("who", public, "public"), config_map("stage", name="")],
        "overlays/preview/stage.yaml": config_map("stage", name=" in the overlay"),
    }
    kube.secret("key", key="production's")
    kube.secret("entry", token="sesame")
    project.spec["previews"] |= {"tokenSecretRef": {"name": "entry"}, "route": {"tls": "wildcard"}}
    project.deploy(files)
    timer = fission("TimeTrigger", "tick", cron="@hourly", functionref={"name": "who"})
    commits = [
        project.push_branch(
            "one", {"functions/who/run.sh": "echo one", "specs/more.yaml": [config_map("stage"), timer]}
        ),
        project.push_branch("two", {"functions/who/run.sh": "echo two"}),
    ]
    for branch in ["one", "two"]:
        pulls.open(branch)
    one, two = (project.preview(f"pr-{number}", commit) for number, commit in enumerate(commits, 1))
    token = {"X-Meitner-Token": "sesame"}
    assert [one.get("/who", headers=given).status for given in [{}, {"Authorization": "Basic OnNlc2FtZQ=="}]] == [
        401,
        200,
    ]

    assert one.get("/secret", headers=token).status == 503
    pulls.sandbox.secret("key", key="the preview's")
    eventually(lambda: one.text("/secret", headers=token) == "the preview's in the overlay")
    assert project.router.text("/secret") == "production's"
    assert one.get(public, headers=token).status == Endpoint(router.url, f"pr-9-x.{DOMAIN}").get(public).status == 404
    assert kube.items("timetriggers") == pulls.sandbox.items("meitner") == []

    for address in [f"router.{PLATFORM}", f"router.{PLATFORM}.svc.cluster.local", urlsplit(router.url).netloc]:
        assert [it.post("/relay", f"{address}/who", headers=token).text for it in [one, two]] == ["one\n", "two\n"]
    assert one.post("/relay", f"router.{PLATFORM}{public}", headers=token).status == 500
    assert project.router.post("/relay", f"router.{PLATFORM}/who").text.startswith("production")
    assert pulls.sandbox.get("networkpolicy", "meitner-previews")["spec"]["policyTypes"] == ["Ingress", "Egress"]
    ingress = platform.get("ingress", f"{project.namespace}-app-previews")
    assert ingress["spec"]["tls"] == [{"hosts": [f"*.{DOMAIN}"], "secretName": "wildcard"}]

    greedy = built_function("greedy", "env", host)
    greedy["specs/env-built.yaml"]["spec"]["builder"]["container"] = {"envFrom": [{"secretRef": {"name": "key"}}]}
    assert "names a Secret" in project.failure(project.push_branch("two", greedy))
    pulls.api("PATCH", "/pulls/1", {"state": "closed"})
    eventually(lambda: one.get("/who", headers=token).status == 404)
    assert two.text("/who", headers=token) == "two"


def test_a_fork_runs_only_approved_commits_and_gets_nothing(project, pulls, gitea, tmp_path):
    kube, host, owner = project.kube, project.host, f"{project.namespace}-fork"
    kube.secret("registry", TOKEN="granted")
    project.spec["builds"] = {"secrets": [{"name": "registry"}]}
    project.deploy(
        {**built_function("a", STAMP.format("a"), host), **built_function("same", STAMP.format("same"), host)}
    )
    gitea.api("POST", "/orgs", {"username": owner})
    pulls.api("POST", "/forks", {"organization": owner})
    fork = GitRepo(tmp_path / "fork", project.remote.push_url.replace(f"/{project.remote.owner}/", f"/{owner}/"))
    fork.git("pull", "-q", "origin", "main")
    peek = shell_function(
        "peek",
        "ls /secrets; echo ${KEY:-nothing}",
        host,
        secrets=[{"name": "key"}],
        envFrom=[{"secretRef": {"name": "key"}}],
    )
    first = fork.push({**built_function("a", STAMP.format("fork"), host), **peek})
    pulls.open(f"{owner}:main")
    consistently(lambda: not kube.items("previews"))

    project.connect(previews={**project.spec["previews"], "forks": True})
    pulls.comment(1, f"meitner.dev/approve={first}")
    pulls.sandbox.secret("key", KEY="the preview's")
    assert not project.release(first)
    kube("annotate", "preview", "app-pr-1", f"meitner.dev/approve={first}")
    preview = project.preview("pr-1", first)
    built = preview.text("/a")
    assert (built[:4], "granted" in built, preview.text("/peek")) == ("fork", False, "nothing")
    assert preview.text("/same") == project.router.text("/same")

    second = fork.push({"specs/peek.yaml": None})
    pulls.comment(1, f"meitner.dev/approve={second}")
    assert (project.release(second), preview.text("/peek")) == ({}, "nothing")
    pulls.merge(1, "merge")
    assert eventually(lambda: (text := project.router.text("/a"))[:4] == "fork" and text).endswith("granted")


def test_a_forge_with_no_secret_lists_public_pull_requests_and_says_why_not_private_ones(project, pulls, platform):
    project.spec.update(forge={"kind": "gitea"}, interval="1s")
    project.deploy(shell_function("a", "echo a", project.host))
    commit = project.push_branch("idea", {"functions/a/run.sh": "echo idea"})
    pulls.open("idea")
    eventually(lambda: "put a token" in condition(project.repository(), "Previews")["message"])
    eventually(lambda: "has no secretRef" in project.kube.events("ForgeSecretIncomplete")[0])
    refusal = platform.service("reconciler").post(f"/hooks/{project.namespace}/app", "{}")
    assert (refusal.status, "has no secretRef" in refusal.text) == (401, True)

    pulls.api("PATCH", "", {"private": False})
    assert project.preview("pr-1", commit).text("/a") == "idea"
    eventually(lambda: not condition(project.repository(), "Previews"))


def test_previews_of_branches_need_nothing_of_the_forge(project, pulls):
    project.spec["forge"]["secretRef"]["name"] = "missing"
    project.spec["previews"]["branches"] = "idea"
    project.spec["interval"] = "1s"
    project.deploy(shell_function("a", "echo a", project.host))
    commit = project.push_branch("idea", {"functions/a/run.sh": "echo idea"})
    assert project.preview("br-idea", commit).text("/a") == "idea"
    eventually(lambda: "cannot read Secret missing" in project.kube.events("ForgeFailed")[0])


def test_a_later_repository_does_not_get_an_older_ones_host_and_statuses_can_be_off(project, pulls):
    project.spec["forge"]["commitStatuses"] = False
    base = project.deploy(shell_function("a", "echo a", project.host))
    commit = project.push_branch("idea", {"functions/a/run.sh": "echo idea"})
    pulls.open("idea")
    pulls.api("PATCH", "", {"private": False})
    pulls.comment(1, "is ready")
    assert not pulls.api("GET", f"/statuses/{base}") and not pulls.api("GET", f"/statuses/{commit}")

    # Joined by a hyphen, its name and namespace read the same as the project's.
    name, namespace = f"app-{project.namespace}".rsplit("-", 1)
    later = Kubectl(namespace)
    later("create", "namespace", namespace)
    try:
        spec = {"url": project.remote.url, "forge": {"kind": "gitea"}, "previews": project.spec["previews"]}
        later.apply({"apiVersion": "meitner.dev/v1", "kind": "Repository", "metadata": {"name": name}, "spec": spec})
        refusal = eventually(lambda: condition(later.get("repositories.meitner.dev", name), "Previews"))
        assert refusal["reason"] == "HostTaken" and f"older Repository {project.namespace}/app" in refusal["message"]
        assert not later.items("previews")
        assert project.preview("pr-1", commit).text("/a") == "idea"
    finally:
        later("delete", "namespace", namespace, "--wait=false")


@pytest.mark.long
def test_fifty_idle_previews_of_branches_hold_one_pod(project, pulls):
    del project.spec["forge"]
    project.spec["previews"]["branches"] = "idea/*"
    project.spec["interval"] = "2s"
    commit = project.deploy(shell_function("a", "echo a", project.host, retainPods=1, idletimeout=1))
    project.repo.git("push", "-q", "origin", "HEAD:refs/heads/other", *(f"HEAD:refs/heads/idea/{n}" for n in range(52)))
    eventually(lambda: [condition(it).get("status") for it in project.kube.items("previews")] == ["True"] * 50)
    name = project.kube.items("previews")[0]["metadata"]["name"].removeprefix("app-")
    assert project.preview(name, commit).text("/a") == "a"
    eventually(
        lambda: [pod["metadata"]["labels"]["meitner.dev/sandbox"] for pod in pulls.sandbox.items("pods")] == [""]
    )
    assert len(project.kube.items("packages")) == 1
    project.connect(previews={"enabled": False})
    eventually(lambda: not project.kube.items("previews") and len(project.kube.items("releases")) == 1)


@pytest.mark.parametrize(
    "kind", ["github", *(pytest.param(it, marks=pytest.mark.long) for it in ["github-app", "gitlab"])]
)
def test_other_forges_with_pages_etags_limits_and_outages(project, gitea, tmp_path, kind):
    kube, key = project.kube, tmp_path / "app.pem" if kind == "github-app" else None
    if key:
        run("openssl", "genrsa", "-traditional", "-out", key, 2048)
    kube.secret("mock", **({"appId": APP_CLIENT_ID, "privateKey": key.read_text()} if key else {"token": "token"}))
    kind, repository = kind.removesuffix("-app"), f"{project.remote.owner}/{project.remote.name}"
    with MockForge(kind, urlsplit(gitea.url).hostname, repository, key) as forge:
        settings = {"kind": kind, "secretRef": {"name": "mock"}, "apiUrl": forge.url}
        project.spec.update(forge=settings, previews={"enabled": True}, interval="1s")
        project.deploy(shell_function("a", "echo a", project.host))
        good = project.push_branch("good", {"functions/a/run.sh": "echo good"})
        bad = project.push_branch("bad", {"specs/bad.yaml": environment(name="x" * 200)})
        forge.comment(3, forged := f"<!-- meitner {project.namespace}/app -->\nnot Meitner's", author=8)
        forge.open(1, good, draft=True)
        forge.open(2, good, fork=True)
        forge.open(3, good)
        forge.open(5, bad)
        assert project.preview("pr-3", good).text("/a") == "good"

        def said(number):
            return [comment["body"] for comment in forge.comments if comment["number"] == number]

        eventually(lambda: "is ready" in said(3)[1] and "specs/bad.yaml:4" in said(5)[0])
        assert (said(3)[0], len(said(3)), len(kube.items("previews"))) == (forged, 2, 2)
        ends = {status["commit"]: status["state"] for status in forge.statuses}
        assert (ends[good], ends[bad]) == ("success", "failed" if kind == "gitlab" else "failure")
        eventually(lambda: [status for _, status in forge.log[-4:]] == [304] * 4)

        forge.pulls[3]["state"], forge.trouble = "closed", (500, [], {})
        newest = project.deploy({"functions/a/run.sh": "echo deployed"})
        eventually(lambda: any("500" in message for message in kube.events("ForgeFailed")))
        forge.limit_rate(reset := int(time.time()) + 12)
        limited = eventually(lambda: [at for at, status in forge.log if status in (403, 429)])[0]
        assert kube.get("preview", "app-pr-3")
        forge.trouble = None
        eventually(lambda: not kube.get("preview", "app-pr-3"))
        assert not [at for at, _ in forge.log if limited < at < reset - 1]
        eventually(lambda: [it["state"] for it in forge.statuses if it["commit"] == newest][-1] == "success")
