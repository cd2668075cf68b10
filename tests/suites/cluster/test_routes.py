"""Routes' auth and rate limits, and private calls, in a cluster."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PLATFORM, Endpoint, condition, eventually
from harness.manifests import environment, executor, fission, function, image, plain_function, route
from harness.tokens import bearer, issue

WHO = 'echo "$HTTP_X_MEITNER_AUTH $HTTP_X_MEITNER_CALLER"'
CALL = """
async function call(url) {
  const query = new URL(url, "http://x").searchParams;
  if (query.has("wait")) console.log("waiting");
  await new Promise((done) => setTimeout(done, query.get("wait") * 1000));
  const answer = await fetch(`${process.env.MEITNER_URL}/call/${query.get("name")}`);
  return answer.ok ? await answer.text() : String(answer.status);
}
"""
HANDLER = CALL + "module.exports = async ({request}) => ({status: 200, body: await call(request.url)});"
SERVER = CALL + 'require("http").createServer(async (it, answer) => answer.end(await call(it.url))).listen(9000);'


def test_keys_and_tokens_on_every_router(kube, site, routers):
    host, path = site.host, f"/{kube.namespace}/keys"
    keys, tokens = issue(iss="https://id.example", aud="shop", sub="ada")

    def jwt(origin):
        return {"jwt": {"issuer": "https://id.example", "audience": "shop", "jwksUrl": origin + path}}

    kube.apply(
        environment(poolsize=0),
        *plain_function("keys", f"echo '{keys}'", host),
        *plain_function("who", WHO, host),
        route("keys", path, "keys-at-any-host"),
        route("who", "/key", "key", host=host, auth={"apiKey": {"secret": "keys"}}),
        route("who", "/jwt", "jwt", host=host, auth=jwt(f"http://router.{PLATFORM}")),
        # The same keys, at the routers' own loopback.
        route("who", "/loopback", "loopback", host=host, auth=jwt("http://127.0.0.1:8888")),
        route("who", "/limit", "limit", host=host, rateLimit={"requests": 2, "per": "24h"}),
    )
    eventually(lambda: condition(kube.get("httptrigger", "key"))["reason"] == "NoApiKeys")
    assert site.get("/key", headers=bearer("open")).status == 503
    kube.secret("keys", bob="open\n")
    eventually(lambda: site.text("/keys"))
    each = [Endpoint(router.url, host) for router in routers]
    for router in each:
        assert eventually(lambda router=router: router.text("/key", headers=bearer("open"))) == "api-key bob"
        assert router.text("/jwt", headers=bearer(tokens["RS256"])) == "jwt ada"
        assert router.get("/loopback", headers=bearer(tokens["RS256"])).status == 503
        assert [router.get(path).status for path in ["/key", "/jwt"]] == [401, 401]
        forged = [router.get("/limit", headers={"X-Forwarded-For": f"192.0.2.{n}"}).status for n in range(3)]
        assert forged == [200, 200, 429]
    kube.secret("keys", bob="new")
    eventually(lambda: all(router.get("/key", headers=bearer("open")).status == 401 for router in each))
    eventually(lambda: condition(kube.get("httptrigger", "key"))["status"] == "True")


def test_kubectl_cannot_leave_a_mistyped_route_open(kube, site):
    keys = {"apiKey": {"secret": "keys"}}
    kube.apply(*plain_function("who", WHO, site.host), route("who", name="all", prefix="/", host=site.host))

    def write(name, fields, *command):
        trigger = json.dumps(route("who", f"/{name}", name, host=site.host, **fields))
        return kube.run(*command, "-f", "-", input=trigger, check=False).returncode == 0

    mistakes = [
        {"auht": keys},
        {"auth": None},
        {"auth": {}},
        {"auth": {"apikey": {}}},
        {"auth": {"jwt": {"issuer": "i"}}},
    ]
    commands = [["apply"], ["apply", "--validate=false"], ["apply", "--server-side"], ["create"]]
    cases = {f"r{m}{c}": (fields, it) for m, fields in enumerate(mistakes) for c, it in enumerate(commands)}
    accepted = [name for name, (fields, command) in cases.items() if write(name, fields, *command)]
    assert "r00" not in accepted and "r01" in accepted
    for name in accepted:
        eventually(lambda name=name: site.get(f"/{name}").json()["reason"] == "route_closed", what=str(cases[name]))
        eventually(lambda name=name: "closed" in condition(kube.get("httptrigger", name))["message"])


def test_each_executor_calls_its_own_repository_and_a_preview_only_itself(project):
    kube, host = project.kube, project.host
    project.spec.update(hosts=[host], previews={"enabled": True, "domain": "preview.test", "branches": "idea"})
    container = {"name": "own", "image": image("env-node"), "command": ["node", "-e", SERVER]}
    podspec = {"containers": [{**container, "ports": [{"containerPort": 9000}]}]}
    callers = [
        function("pooled", "node", "index"),
        function("deployed", "node", "index", **executor("newdeploy", MaxScale=1)),
        fission("Function", "image", podspec=podspec, **executor("container", MaxScale=1)),
    ]
    names = [caller["metadata"]["name"] for caller in callers]
    routes = [route(name, host=host) for name in names]
    files = {f"functions/{name}/index.js": HANDLER for name in names[:2]}
    specs = [environment(), environment("node", poolsize=1), function("private"), *callers, *routes]
    project.deploy({"specs/all.yaml": specs, "functions/private/run.sh": WHO, **files})
    commit = project.push_branch("idea", {"functions/private/run.sh": "echo idea"})
    waiting = eventually(lambda: kube.ready_pods("environmentName=node,managed=true"))
    kube.apply(*plain_function("plain", HANDLER, host, "node"))

    assert eventually(lambda: project.router.text("/plain?name=private")) == "function plain"
    eventually(lambda: kube.pods_of("plain") == [waiting[0]["metadata"]["name"]])
    for name in names:
        assert project.router.text(f"/{name}?name=private") == f"function {name}"
        assert project.router.text(f"/{name}?name=plain") == "404"
    assert project.preview("br-idea", commit).text("/pooled?name=private") == "idea"


@pytest.mark.long
def test_a_pod_that_is_stopping_can_still_call(kube, site):
    kube.apply(environment(), environment("node"), *plain_function("who", WHO, site.host))
    kube.apply(*plain_function("front", HANDLER, site.host, "node"))
    eventually(lambda: site.text("/front?name=who") == "function front")
    [pod] = eventually(lambda: kube.pods_of("front"))
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(site.text, "/front?name=who&wait=6")
        eventually(lambda: "waiting" in kube("logs", pod, "-c", "node"))
        kube("delete", "pod", pod, "--wait=false")
        assert answer.result() == "function front"
