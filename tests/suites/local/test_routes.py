"""Routes' auth and rate limits, and private calls, under `meitner dev`."""

import json

from harness import Endpoint, eventually, write_files
from harness.manifests import environment, function, route, shell_function
from harness.proxy import ForwardProxy
from harness.tokens import ALGORITHMS, bearer, issue

CALLER = """
import os, urllib.error, urllib.request
from flask import request

def main():
    try:
        return urllib.request.urlopen(os.environ["MEITNER_URL"] + request.args["path"], b"sent").read()
    except urllib.error.HTTPError as error:
        return str(error.code)
"""


def test_keys_and_tokens_pass_and_the_function_learns_who_called(dev, tmp_path):
    keys, tokens = issue(iss="https://id.example", aud="shop", sub="ada", name="Zoë")
    script = 'printf "%s\\n" "$HTTP_X_MEITNER_AUTH $HTTP_X_MEITNER_CALLER$HTTP_X_API_KEY" "$HTTP_X_MEITNER_CLAIMS"'
    source = write_files(
        tmp_path / "source", {**shell_function("who", script), **shell_function("keys", f"echo '{keys}'")}
    )
    server = dev(source, env={"SHOP_KEYS_BOB": "open"})
    assert server.wait_answer("/who") == ""

    jwt = {"issuer": "https://id.example", "audience": "shop", "jwksUrl": f"{server.http.url}/keys"}
    limit = {"requests": len(ALGORITHMS), "per": "24h", "by": "key"}
    guarded = route("who", auth={"apiKey": {"secret": "shop-keys"}, "jwt": jwt}, rateLimit=limit)
    closed = route("who", "/closed", "closed", auth={"apiKey": {"secret": "other"}})
    write_files(source, {"specs/who.yaml": [function("who"), guarded, closed]})
    eventually(lambda: server.http.get("/who").status == 401)

    for algorithm in ALGORITHMS:
        caller, claims = server.http.text("/who", headers=bearer(tokens[algorithm])).splitlines()
        assert (caller, json.loads(claims)["name"]) == ("jwt ada", "Zoë")
    assert server.http.get("/who", headers=bearer(tokens["RS256"])).status == 429
    assert server.http.text("/who", headers={"X-API-Key": "open", "X-Meitner-Caller": "root"}) == "api-key bob"
    assert server.http.get("/who", headers={"X-API-Key": "shut"}).status == 401
    assert "no variable OTHER_<NAME>" in server.http.get("/closed", headers={"X-API-Key": "open"}).json()["message"]

    write_files(source, {"specs/who.yaml": [function("who"), route("who", auht={"apiKey": {"secret": "shop-keys"}})]})
    server.wait_output("spec.auht, which would leave the route open")
    assert server.http.get("/who").status == 401


def test_a_private_call_needs_no_route_passes_no_proxy_and_stays_in_its_preview(dev, repo):
    def private(word):
        return {"functions/private/run.sh": f'echo "{word} $HTTP_X_MEITNER_CALLER $(cat) $REQUEST_URI"'}

    specs = [environment(), environment("python"), function("front", "python", "main.main"), function("private")]
    guarded = route("front", "/guarded", "guarded", auth={"apiKey": {"secret": "keys"}})
    repo.push(
        {"specs/all.yaml": [*specs, route("front"), guarded], "functions/front/main.py": CALLER, **private("main")}
    )
    repo.git("checkout", "-qb", "idea")
    repo.push(private("idea"))
    repo.git("checkout", "-q", "main")
    # A first run installs Python's packages, which must not go through the test's proxy.
    first = dev(repo.url)
    first.wait_output("Live: ")
    assert first.stop() == 0
    with ForwardProxy(first.http.url) as proxy:
        variables = {"http_proxy": proxy.url, "no_proxy": "", "NO_PROXY": "", "KEYS_A": "open"}
        server = dev(repo.url, "--previews", env=variables)
        assert server.wait_answer("/front?path=/call/private/a%3Fb") == "main front sent /a?b"
    assert proxy.requests == []
    assert [server.http.text(f"/front?path={path}") for path in ["/call/nobody", "/private"]] == ["404", "404"]
    assert server.http.get("/private").status == 404

    preview = Endpoint(server.http.url, "idea.localhost")
    assert eventually(lambda: preview.text("/front?path=/call/private")) == "idea front sent /"
    assert [it.get("/guarded?path=/", headers={"X-API-Key": "open"}).status for it in [server.http, preview]] == [
        200,
        503,
    ]
