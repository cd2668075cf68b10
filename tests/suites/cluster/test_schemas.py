"""What the API server does with Fission's kinds, by their CRDs."""

import json

from harness.manifests import fission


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
