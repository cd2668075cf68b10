"""What the API server does with Fission's kinds, by their CRDs."""

import json

import pytest

from harness import CommandFailed, condition, eventually
from harness.manifests import environment, fission, plain_function, route


def test_two_field_managers_share_a_functions_secrets_and_config_maps(kube):
    def apply(manager, *mounts):
        function = fission("Function", "a", package={"packageref": {"name": "a"}}, secrets=mounts, configmaps=mounts)
        kube("apply", "--server-side", f"--field-manager={manager}", "-f", "-", input=json.dumps(function))
        spec = kube.get("function", "a")["spec"]
        assert spec["secrets"] == spec["configmaps"]
        return sorted((it["name"], it["mountPath"]) for it in spec["secrets"])

    apply("one", {"name": "db"}, {"name": "db", "mountPath": "old"})
    assert apply("two", {"name": "mail"}) == [("db", ""), ("db", "old"), ("mail", "")]
    assert apply("one", {"name": "db"}) == [("db", ""), ("mail", "")]


def test_any_origin_with_credentials_is_refused(kube):
    with pytest.raises(CommandFailed, match="cannot be given credentials"):
        kube.apply(route("a", corsConfig={"allowOrigins": ["*"], "allowCredentials": True}))


def test_an_origin_with_a_path_is_reported_and_its_route_is_served(kube, site):
    objects = plain_function("a", "echo hello", site.host)
    objects[2]["spec"]["corsConfig"] = {"allowOrigins": ["https://app.test/api"]}
    kube.apply(environment(), *objects)
    eventually(lambda: condition(kube.get("httptrigger", "a"), "RouteAdmitted")["reason"] == "InvalidCorsConfig")
    trigger = kube.get("httptrigger", "a")
    assert [condition(trigger, kind)["status"] for kind in ["Ready", "RouteAdmitted"]] == ["True", "False"]
    assert "https://app.test/api" in condition(trigger, "RouteAdmitted")["message"]
    eventually(lambda: site.text("/a") == "hello")


def test_a_tenant_becomes_ready_and_keeps_its_namespace(kube):
    kube.apply(fission("FissionTenant", kube.namespace, namespace=kube.namespace))
    try:
        eventually(lambda: condition(kube.get("fissiontenant", kube.namespace))["status"] == "True")
        with pytest.raises(CommandFailed, match="namespace cannot be changed"):
            kube.patch("fissiontenant", kube.namespace, {"spec": {"namespace": "other"}})
    finally:
        kube("delete", "fissiontenant", kube.namespace)
