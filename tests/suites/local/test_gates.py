"""`before` functions and checks, under `meitner dev`."""

from harness import write_files
from harness.rollouts import answering, gate_functions


def test_gates_run_once_against_the_new_release_and_a_failure_stops_it(dev, tmp_path):
    log = tmp_path / "migrations"
    files = {**answering("a", "one"), **gate_functions(f"require('fs').appendFileSync('{log}', 'ran ')")}
    root = write_files(tmp_path / "app", files)
    server = dev(root)
    server.wait_output("Passed: check smoke, for local-1")
    server.wait_output("Live: local-1")
    assert log.read_text() == "ran "

    write_files(root, {"functions/a/index.js": answering("a", "wrong")["functions/a/index.js"]})
    server.wait_output("Failed: check smoke answered 500: a says wrong")
    assert server.http.text("/a") == "one"

    write_files(root, {"functions/a/index.js": answering("a", "two")["functions/a/index.js"]})
    server.wait_answer("/a", "two")
    assert log.read_text() == "ran " * 3
