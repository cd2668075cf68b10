"""What an engineer on call uses: kubectl, the command line, the controller API and the console."""

import base64
import hashlib
import json
import os
import re

import pytest
from openapi_spec_validator import validate

from harness import PLATFORM, Background, Endpoint, Kubectl, binary, eventually, meitner, write_files
from harness.manifests import built_function, environment, executor, fission, literal, route, shell_function

pytestmark = pytest.mark.xdist_group("operating")

TALKER = 'echo "called with $(cat)" >&2; echo "$REQUEST_METHOD $HTTP_X_WORD"'


def token(kube, role):
    """That of a new user, who has the chart's role in this namespace."""
    kube("create", "serviceaccount", role)
    kube("create", "rolebinding", role, f"--clusterrole={role}", f"--serviceaccount={kube.namespace}:{role}")
    return kube("create", "token", role).strip()


@pytest.fixture(scope="module")
def app(module_project):
    """Two Releases have been live, and a third does not build."""
    project, host = module_project, module_project.host
    talker = shell_function("talker", TALKER, host, idletimeout=2)
    project.deploy({**talker, "specs/env-binary.yaml": environment(poolsize=1)}, "Add a talker")
    project.deploy(built_function("made", "seq 20000; echo 'echo made' > run.sh", host), "Build something")
    project.failure(project.push(built_function("made", "echo no such compiler; exit 4", host), "Break the build"))
    project.tokens = {role: token(project.kube, f"meitner-{role}") for role in ("view", "operate")}
    project.api = Kubectl(PLATFORM).service("reconciler")
    return project


def call(app, role, method, path, **options):
    headers = {"Authorization": f"Bearer {app.tokens.get(role, role)}"}
    return app.api.request(method, f"/api/v1/namespaces/{app.namespace}/{path}", headers=headers, **options)


def test_kubectl_and_status_say_what_serves_and_what_is_stuck(app):
    listing = eventually(lambda: "does not build" in (it := app.kube("get", "meitner")) and it)
    assert re.search(
        r"app\s+app-2\s+False\s+app-3 at \w{7}: Function made does not build.*app-2 at \w{7} is serving", listing
    )
    described = app.kube("describe", "release", "app-3")
    assert "no such compiler" in described and re.search(r"Warning\s+BuildFailed", described)
    assert "Follows this branch" in app.kube("explain", "repositories.spec.ref.branch")

    status = app.meitner("status", check=False)
    assert status.returncode == 3
    for line in [
        r"^Repository app\s+Stalled",
        r"├─ Release app-2\s+Live",
        r"app-3\s+Failed\s+Break the build; Function made",
        r"└─ HTTPTrigger talker\s+Ready",
    ]:
        assert re.search(line, status.stdout, re.MULTILINE), status.stdout
    [root] = json.loads(app.meitner("status", "-o", "json", check=False).stdout)
    assert [it["name"] for it in root["children"] if it["kind"] == "Release"] == ["app-2", "app-3"]
    with Background(binary(), "status", "--watch", "-n", app.namespace) as watching:
        watching.wait_output("Repository app")
        app.kube.apply(route("absent", host=app.host))
        watching.wait_output("there is no Function absent")
    app.kube("delete", "httptrigger", "absent")


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (fission("Environment", "a", version=9, runtime={"image": "a"}), "less than or equal to 3"),
        (fission("Environment", "a", runtime={}), "runtime.image is required"),
        (fission("Function", "a", environment={"name": "a"}), "packageref.name is required"),
        (route("a", "no-slash"), "must begin with /"),
        (fission("TimeTrigger", "a", cron="* * *", functionref={"name": "a"}), "spec.cron"),
        (fission("MessageQueueTrigger", "a", topic="a", functionref={}), "must name a function"),
        (fission("KubernetesWatchTrigger", "a", type="secret", functionref={"name": "a"}), "spec.type"),
        (fission("CanaryConfig", "a", trigger="a"), "newfunction and oldfunction are required"),
    ],
)
def test_a_mistake_is_refused_at_admission(app, mistake, words):
    assert words in app.kube.run("create", "-f", "-", input=json.dumps(mistake), check=False).stderr


def test_invoke_and_logs_also_after_the_pod_is_gone(app):
    operator = ["--token", app.tokens["operate"]]
    with Background(binary(), "logs", "talker", "--follow", "--prefix", "-n", app.namespace) as following:
        answer = app.meitner("invoke", "talker", "-d", "@-", "-H", "X-Word: hi", *operator, input="apples")
        assert answer.stdout == "POST hi\n"
        following.wait_output("called with apples")
        assert re.search(r"Z poolmgr-binary-\w+ called with apples", following.output)
    eventually(lambda: not app.kube.items("pods", "functionName=talker"))
    assert "called with apples" in app.meitner("logs", "talker", "--token", app.tokens["view"]).stdout

    refused = app.meitner("invoke", "talker", "--token", app.tokens["view"], check=False)
    assert (refused.returncode, "may not create functions.fission.io/invoke" in refused.stderr) == (1, True)
    assert "no Function typo" in app.meitner("logs", "typo", check=False).stderr
    assert "no such compiler" in app.meitner("logs", "--build", "made").stdout
    package = app.kube.get("function", "made")["spec"]["package"]["packageref"]["name"]
    assert "\n".join(map(str, range(1, 20001))) in app.meitner("logs", "--build", package).stdout


def test_every_operation_needs_a_token_and_the_right_that_it_names(app, kube):
    description = app.api.get("/api/openapi.json").json()
    validate(description)
    stranger = token(kube, "meitner-operate")
    calls = [(method.upper(), path) for path, methods in description["paths"].items() for method in methods]
    assert len(calls) >= 20
    for method, path in calls:
        path = re.sub(r"\{\w+\}", "app", path.replace("{namespace}", app.namespace).replace("{sha256}", "0" * 64))
        statuses = [
            app.api.request(method, path, json={}, headers={"Authorization": f"Bearer {it}"})
            for it in ("", "forged", stranger)
        ]
        if path == "/api/v1/repositories":
            assert statuses.pop().json() == []
        if path == "/api/v1/user":
            assert statuses.pop().json()["username"].endswith(":meitner-operate")
        assert [it.status for it in statuses] == [401, 401, 403][: len(statuses)], (method, path)
    assert call(app, "view", "GET", "functions/a%2F..%2Fb").status == 400
    assert call(app, "view", "GET", "repositories/app").json()["status"]["liveRelease"] == "app-2"
    assert [it["spec"]["sequence"] for it in call(app, "view", "GET", "releases").json()] == [3, 2, 1]
    assert call(app, "view", "POST", "repositories/app/rollback", json={}).status == 403


def test_a_function_is_made_changed_and_deleted_through_the_api(app):
    code = b"echo uploaded\n# " + base64.b64encode(os.urandom(300_000))
    stored = call(app, "operate", "POST", "archives", body=code).json()
    assert stored["sha256"] == hashlib.sha256(code).hexdigest()
    assert call(app, "view", "GET", f"archives/{stored['sha256']}").body == code
    reference = {"name": "binary"}
    app.kube.apply(
        fission("Package", "first", environment=reference, deployment={"url": stored["url"]}),
        fission("Package", "second", environment=reference, deployment=literal("echo changed >&2; exit 1")),
    )

    def function(package, **spec):
        return fission("Function", "own", environment=reference, package={"packageref": {"name": package}}, **spec)

    assert call(app, "operate", "POST", "functions", json=function("first")).status == 200
    eventually(lambda: app.meitner("invoke", "own").stdout == "uploaded\n")
    assert call(app, "operate", "PUT", "functions/own", json=function("second", **executor("newdeploy"))).status == 200
    eventually(lambda: app.meitner("invoke", "own", check=False).returncode == 3)
    privileged = function("first", podspec={"hostNetwork": True})
    assert "hostNetwork" in call(app, "operate", "PUT", "functions/own", json=privileged).json()["message"]
    assert call(app, "operate", "DELETE", "functions/own").status == 200
    eventually(lambda: not app.kube.items("pods", "functionName=own"))
    assert "changed" in call(app, "view", "GET", "functions/own/log").text
    assert "push a commit" in call(app, "operate", "DELETE", "functions/talker").json()["message"]


def test_the_console_reads_what_serves_and_offers_a_viewer_no_action(app):
    def rights(role):
        headers = {"Authorization": f"Bearer {app.tokens[role]}"}
        user = app.api.get(f"/api/v1/user?namespace={app.namespace}", headers=headers).json()
        return {right for right, has in user["rights"].items() if has}

    assert rights("view") == {"view", "readLogs"}
    assert rights("operate") >= {"view", "deploy", "invoke", "changeWork"}
    overview = call(app, "view", "GET", "overview").json()
    [repository] = overview["repositories"]
    assert (overview["stale"], repository["health"]["state"]) == ([], "Stalled")
    assert (repository["live"]["name"], repository["newest"]["phase"]) == ("app-2", "Failed")

    assert app.router.text("/made") == "made"
    total = call(app, "view", "GET", "metrics?repository=app&function=made").json()["total"]
    assert total["calls"] >= 1 and total["p50"] > 0

    def made():
        return next(it for it in call(app, "view", "GET", "inventory").json()["functions"] if it["name"] == "made")

    eventually(lambda: (it := made())["health"]["state"] == "Ready" and it["activePods"] >= 1)
    [build] = call(app, "view", "GET", "releases/app-3/builds").json()
    assert "no such compiler" in call(app, "view", "GET", f"packages/{build['package']}/log").text


def console(app, *arguments):
    return Background(binary(), "console", "--no-browser", "-n", app.namespace, *arguments)


def link(running):
    """The proxy's address, and its key."""
    running.wait_output("Ctrl-C")
    return re.search(r"(http://\S+)/sign-in#(\S+)", running.output).groups()


def test_meitner_console_acts_as_its_user_and_only_for_who_has_the_link(app):
    with console(app, "--token", app.tokens["view"]) as running:
        url, key = link(running)
        proxy, signed = Endpoint(url), {"X-Meitner-Authorization": f"Bearer {key}"}
        assert proxy.get("/api/v1/user", headers=signed).json()["username"].endswith(":meitner-view")
        rollback = proxy.post(f"/api/v1/namespaces/{app.namespace}/repositories/app/rollback", json={}, headers=signed)
        assert "may not patch" in rollback.json()["message"]
        assert proxy.get("/").headers["Content-Type"].startswith("text/html")
        assert "open the link" in proxy.get("/api/v1/user").json()["message"]
        assert Endpoint(url, "site.test").get("/api/v1/user", headers=signed).status == 403
        assert proxy.get("/../app.js").status == 400
        assert running.stop() == 0
    refused = app.meitner("console", "--no-browser", "--token", "forged", check=False)
    assert refused.returncode == 1 and "sign-in" not in refused.stdout


def test_meitner_console_signs_a_browser_in_with_the_kubeconfig_and_rolls_back(app, page):
    with console(app) as running:
        url, key = link(running)
        with page.expect_response(lambda response: "/api/v1/" in response.url) as first:
            page.goto(f"{url}/sign-in#{key}")
        assert first.value.status == 200 and key not in page.url
        path = f"/api/v1/namespaces/{app.namespace}/repositories/app/rollback"
        asked = Endpoint(url).post(path, json={}, headers={"X-Meitner-Authorization": f"Bearer {key}"})
        assert asked.json()["release"] == "app-1"
    eventually(
        lambda: call(app, "view", "GET", "overview").json()["repositories"][0]["health"]["state"] == "RolledBack"
    )
    assert app.router.get("/talker").headers["X-Meitner-Release"] == "app-1"


def test_a_working_directory_is_applied_with_no_git_server(kube, site, tmp_path):
    def apply(*arguments):
        return meitner("apply", tmp_path, "-n", kube.namespace, *arguments, check=False)

    files = {**shell_function("here", "echo one", site.host), "specs/env-binary.yaml": environment(poolsize=0)}
    write_files(tmp_path, {**files, ".gitignore": "*.env", "functions/here/secret.env": "kept at home"})
    assert json.loads(apply("-o", "json").stdout)["result"] == "done"
    assert site.text("/here") == "one"
    write_files(tmp_path, {"functions/here/run.sh": "ls"})
    assert apply("-m", "List the files").stdout.startswith("local-2 is live")
    assert site.text("/here") == "run.sh"
    assert apply("-m", "List the files").stdout.startswith("local-2 is live")
    write_files(tmp_path, {"specs/broken.yaml": route("nothing")})
    assert "is not in the specs" in apply().stderr
    meitner("rollback", "-n", kube.namespace)
    assert site.text("/here") == "one"

    kube.patch("repo", "local", {"spec": {"url": "https://git.invalid/a.git"}})
    assert "follows Git" in apply().stderr
