"""`cargo install`, in each way that a user can. This compiles everything again, so only `tests/run install` runs it."""

import tarfile

import pytest

from harness import ROOT, Background, Endpoint, eventually, free_port, run

SLOW = {"timeout": 3000}


def packaged(directory):
    """The crates as a registry would have them, with nothing else of the checkout."""
    run("cargo", "package", "--workspace", "--no-verify", "--allow-dirty", "--target-dir", directory, cwd=ROOT, **SLOW)
    patches = []
    for crate in (directory / "package").glob("*.crate"):
        with tarfile.open(crate) as files:
            files.extractall(directory / "crates")
        patches.append(
            f"--config=patch.crates-io.{crate.stem.rsplit('-', 1)[0]}.path='{directory}/crates/{crate.stem}'"
        )
    [command] = (directory / "crates").glob("meitner-[0-9]*")
    return ["--path", command, *patches]


@pytest.mark.parametrize("way", ["path", "git", "crates"])
def test_the_installed_command_runs_outside_the_checkout(way, tmp_path, tmp_path_factory):
    source = {
        "path": lambda: ["--locked", "--path", ROOT / "cli"],
        "git": lambda: ["--locked", "--git", f"file://{ROOT}", "meitner"],
        "crates": lambda: packaged(tmp_path),
    }[way]()
    target = tmp_path_factory.getbasetemp() / "target"
    run("cargo", "install", "--debug", "--root", tmp_path, "--target-dir", target, *source, cwd=tmp_path, **SLOW)
    address, installed = f"127.0.0.1:{free_port()}", tmp_path / "bin/meitner"
    run(installed, "init", "shop", cwd=tmp_path)
    with Background(installed, "dev", "shop", "--listen", address, "--state", "state", cwd=tmp_path):
        assert eventually(lambda: Endpoint(f"http://{address}").text("/hello")) == "Hello, world!"
