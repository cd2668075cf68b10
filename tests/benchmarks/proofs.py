"""A commit that changes every function, each of which must load before it goes live."""

import tempfile
from pathlib import Path

from benchmarks.deploys import POOL, Specs
from benchmarks.machine import milliseconds
from benchmarks.serving import script
from harness import write_files
from harness.installation import released_installed


def seconds_to_change_all(it):
    """From the start of the push until the Repository is Ready."""
    specs = Specs(it, it.options.changed)
    specs.deploy()
    specs.project.connect(verify="All")
    names = [f"f{number}" for number in range(it.options.changed)]
    write_files(specs.path, {f"functions/{name}/index.js": script(f"new {name}") for name in names})
    commit = specs.project.repo.commit()
    it.wait_pool(POOL)

    def deploy():
        specs.send()
        specs.project.wait_live(commit, 3600, 3600)

    elapsed = milliseconds(deploy)
    assert it.router.text(f"/{names[-1]}") == f"new {names[-1]}"
    return elapsed / 1000


def measure(it, record):
    with it.emptied():
        record("all changed s", seconds_to_change_all(it))
    if it.options.released:
        with tempfile.TemporaryDirectory() as scratch, released_installed(Path(scratch)), it.emptied():
            record("all changed with the last release s", seconds_to_change_all(it))
