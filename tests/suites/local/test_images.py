"""The command that builds and pushes the images. The cluster's suite runs what it pushes."""

import base64
import json
import os

import yaml

from harness import Executable, binary, run, write_files
from harness.registry import ARCHITECTURE, HTPASSWD, OTHER_ARCHITECTURE, Registry


def test_environments_are_laid_on_their_bases_and_keep_their_digests(tmp_path):
    names = ["env-node", "env-python", "builder-node"]
    with Registry(tmp_path / "registry") as registry:
        base = registry.put_base("library/base", {"etc/from-base": b"yes"})
        arguments = [f"--only={','.join(names)}", *(f"--base={name}={base}" for name in names)]
        arguments.append(f"--binaries={binary().parent}")
        values = registry.push_images(*arguments).stdout
        runtimes = yaml.safe_load(values)["runtimes"]
        found = [runtimes["node"]["image"], runtimes["python"]["image"], runtimes["node"]["builder"]]
        images = dict(zip(names, found, strict=True))
        settings = {name: registry.unpack(image, tmp_path / name) for name, image in images.items()}
        assert images["env-node"] in registry.push_images("--only=env-node", arguments[1], arguments[-1]).stdout
        refused = registry.push_images(*arguments, env={"DOCKER_CONFIG": str(tmp_path)}, check=False)

    assert (refused.returncode, refused.stdout) == (1, "")
    assert "cannot push to" in refused.stderr and "building" not in refused.stderr
    assert settings["env-node"]["Entrypoint"] == ["node", "/app/server.js"]
    assert (settings["env-node"]["User"], settings["env-node"]["Env"]) == ("10001:10001", ["PATH=/base", "HOME=/tmp"])
    assert (tmp_path / "env-node/etc/from-base").read_text() == "yes"
    for name in ["env-node", "env-python"]:
        assert (tmp_path / name / "usr/local/bin/meitner-env-app").read_bytes() == binary(
            "meitner-env-app"
        ).read_bytes()
    run("node", "-e", "require('express')", cwd=tmp_path / "env-node/app")
    run("python3", "-S", "-c", "import flask, uvicorn", cwd=tmp_path / "env-python/app/vendor")
    assert list((tmp_path / "env-python/app/vendor/uvloop").glob("loop.cpython-313-*.so"))
    assert (tmp_path / "builder-node/usr/local/bin/build").stat().st_mode & 0o111 == 0o111


def test_the_images_of_two_architectures_are_joined_under_one_tag(tmp_path):
    with Registry(tmp_path / "registry") as registry:
        base = registry.put_base("library/base", {})
        foreign = registry.put_base("team/builder-node", {}, OTHER_ARCHITECTURE, "1-other")
        only = "--only=builder-node"
        refused = registry.push_images(only, f"--base=builder-node={foreign}", check=False)
        assert f"it is for {OTHER_ARCHITECTURE}" in refused.stderr
        own = registry.push_images(only, f"--base=builder-node={base}", "--tag=1-own").stdout
        assert "two of the tags are for" in registry.push_images(only, "--join=1-own,1-own", check=False).stderr
        joined = registry.push_images(only, "--tag=1", "--join=1-own,1-other").stdout
        index = registry.call("GET", "/v2/team/builder-node/manifests/1")

    assert index.headers["Docker-Content-Digest"] in joined
    digests = {it["platform"]["architecture"]: it["digest"] for it in index.json()["manifests"]}
    assert set(digests) == {ARCHITECTURE, OTHER_ARCHITECTURE} and digests[ARCHITECTURE] in own


def test_the_identity_token_of_az_acr_login_is_sent_as_the_password(tmp_path):
    user = "00000000-0000-0000-0000-000000000000"
    helper = tmp_path / "docker-credential-azure"
    write_files(
        tmp_path, {helper.name: Executable("""#!/bin/sh\necho '{"Username": "<token>", "Secret": "not-a-secret"}'""")}
    )
    with Registry(tmp_path / "registry") as registry:
        with (registry.directory / "htpasswd").open("a") as logins:
            logins.write(HTPASSWD.replace("tester", user))
        arguments = ["--only=builder-node", f"--base=builder-node={registry.put_base('library/base', {})}"]
        entry = {"auth": base64.b64encode(f"{user}:".encode()).decode(), "identitytoken": "not-a-secret"}
        for config in [{"auths": {registry.address: entry}}, {"credHelpers": {registry.address: "azure"}}]:
            (tmp_path / "config.json").write_text(json.dumps(config))
            env = {"DOCKER_CONFIG": str(tmp_path), "PATH": f"{tmp_path}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
            assert "builder-node@sha256:" in registry.push_images(*arguments, env=env).stdout
