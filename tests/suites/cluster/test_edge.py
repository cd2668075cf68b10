"""HTTPS through a real Ingress controller and a real Gateway."""

import ssl

import pytest

from harness import condition, eventually
from harness.installation import upgraded
from harness.manifests import environment, plain_function, route, shell_function
from harness.parts import Traefik
from harness.tls import certify

pytestmark = pytest.mark.xdist_group("edge")
PROVIDERS = ["ingress", "gateway"]


@pytest.fixture(scope="module")
def edge(module_kube, platform, tmp_path_factory):
    name = module_kube.namespace
    hosts = [f"*.{name}.test", *(f"*.{provider}.{name}.test" for provider in PROVIDERS)]
    with Traefik(module_kube, tmp_path_factory.mktemp("edge"), *hosts) as traefik:
        traefik.issue(platform, name)
        yield traefik
    platform("delete", "secret", name)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_routes_and_previews_are_served_over_https(edge, project, provider):
    host, domain = f"www-{provider}.{edge.name}.test", f"{provider}.{edge.name}.test"
    project.spec["previews"] = {"enabled": True, "branches": "*", "domain": domain, "route": edge.route(provider)}
    config = {**edge.route(provider), "hostnames": [host]}
    routes = [
        route("a", "/items/{id}", "item", host=host, routeConfig=config),
        route("a", name="docs", prefix="/docs", host=host, routeConfig=config),
    ]
    script = 'echo "{} $HTTP_X_FORWARDED_PROTO"'
    project.deploy({**shell_function("a", script.format("production"), host), "specs/routes.yaml": routes})
    client = edge.client(provider, host)
    for path in ["/items/7", "/docs", "/docs/a/b"]:
        assert eventually(lambda path=path: client.text(path)) == "production https"
    # The router has this route, but nothing publishes it.
    assert (project.router.get("/a", headers={"Host": host}).status, client.get("/a").status) == (200, 404)

    commit = project.push_branch("idea", {"functions/a/run.sh": script.format("idea")})
    preview = project.preview("br-idea", commit)
    assert project.kube.get("preview", "app-br-idea")["status"]["url"] == f"https://{preview.host}"
    assert eventually(lambda: edge.client(provider, preview.host).text("/items/7")) == "idea https"
    assert [condition(it, "Published") for it in project.kube.items("httptriggers")] == [{}] * 3


def test_an_ingress_asks_cert_manager_for_a_certificate_and_serves_it_once_it_is_there(edge, kube, platform, tmp_path):
    host, name = f"{kube.namespace}.example.test", kube.namespace
    config = {**edge.route("ingress"), "hostnames": [host], "tls": name}
    config["annotations"]["cert-manager.io/cluster-issuer"] = "letsencrypt"
    kube.apply(
        environment(), *plain_function("a", "echo a", host)[:2], route("a", name=name, host=host, routeConfig=config)
    )
    ingress = eventually(lambda: platform.get("ingress", name))
    assert ingress["metadata"]["annotations"]["cert-manager.io/cluster-issuer"] == "letsencrypt"
    assert ingress["spec"]["tls"] == [{"hosts": [host], "secretName": name}]

    client = edge.client("ingress", host)
    client.authority = certify(tmp_path, host)
    eventually(lambda: edge.client("ingress", f"up.{edge.name}.test").get("/"))
    with pytest.raises(ssl.SSLCertVerificationError):
        client.get("/a")
    # This is all that cert-manager would do.
    platform("create", "secret", "tls", name, f"--cert={tmp_path}/tls.crt", f"--key={tmp_path}/tls.key")
    try:
        assert eventually(lambda: client.text("/a")) == "a"
    finally:
        platform("delete", "secret", name)


def test_a_route_that_is_refused_says_why_until_it_is_mended(edge, kube):
    host = f"{kube.namespace}.{edge.name}.test"
    wrong = {
        "ingress": ({**edge.route("ingress"), "hostnames": ["Not_A_Host"]}, 'Invalid value: "Not_A_Host"'),
        "gateway": ({**edge.route("gateway", sectionName="typo"), "hostnames": [host]}, "Gateway edge refuses it"),
    }

    def publish(provider, config):
        kube.apply(route("a", f"/{provider}", f"{kube.namespace}-{provider}", host=host, routeConfig=config))

    def status(provider, kind):
        return condition(kube.get("httptrigger", f"{kube.namespace}-{provider}"), kind)

    kube.apply(environment(), *plain_function("a", "echo a", host))
    for provider, (config, _) in wrong.items():
        publish(provider, config)
    for provider, (_, words) in wrong.items():
        refusal = eventually(lambda provider=provider: status(provider, "Published"))
        assert refusal["status"] == "False" and words in refusal["message"]
        assert status(provider, "Ready")["status"] == "True" and words in status(provider, "Ready")["message"]
    eventually(lambda: len(kube.events("NotPublished")) == 2)

    for provider in PROVIDERS:
        publish(provider, {**edge.route(provider), "hostnames": [host]})
    for provider in PROVIDERS:
        assert eventually(lambda provider=provider: edge.client(provider, host).text(f"/{provider}")) == "a"
        eventually(lambda provider=provider: not status(provider, "Published"))


@pytest.mark.disruptive
@pytest.mark.long
def test_an_ingress_that_chooses_no_class_gets_the_charts(edge, kube):
    host = f"{kube.namespace}.{edge.name}.test"
    published = route("a", name=kube.namespace, host=host, routeConfig={"hostnames": [host], "tls": edge.name})
    kube.apply(environment(), *plain_function("a", "echo a", host)[:2], published)
    with upgraded(f"router.ingressClassName={edge.name}"):
        assert eventually(lambda: edge.client("ingress", host).text("/a")) == "a"
