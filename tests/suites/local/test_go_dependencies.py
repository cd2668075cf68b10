"""A change of a Go app's code compiles none of its modules, even in a builder that starts with empty caches."""

import pytest

from harness import go_modules, run, write_files

FIRST_BUILD_SECONDS = 600


def downloaded(root):
    # This module has no package at its root.
    module = "module example.test/app\ngo 1.21\nrequire golang.org/x/sync v0.8.0\n"
    write_files(root, {"go.mod": module, "imports.go": 'package main\nimport _ "golang.org/x/sync/errgroup"\n'})
    run("go", "mod", "tidy", cwd=root)


def vendored(root):
    write_files(root, go_modules.dependencies(2))


@pytest.mark.long
@pytest.mark.parametrize("add_modules", [downloaded, vendored])
def test_a_change_of_code_compiles_only_the_app(dev, tmp_path, add_modules):
    root = write_files(tmp_path / "app", go_modules.server("one"))
    add_modules(root)
    # With -v, Go names each package that it compiles.
    server = dev(root, env={"GOCACHE": str(tmp_path / "empty"), "GOFLAGS": "-v"})
    server.wait_answer("/", "one", timeout=FIRST_BUILD_SECONDS)
    write_files(root, go_modules.server("two"))
    server.wait_answer("/", "two")
    last_build = server.output.rsplit("Compiling .", 1)[1].splitlines()
    assert [line.split("| ")[1] for line in last_build if "(build) | " in line] == ["example.test/app"]
