"""The command that builds and pushes the images. The cluster's suite runs what it pushes."""

import yaml

from harness import binary, run
from harness.registry import Registry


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
