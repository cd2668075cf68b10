"""The manual: its tutorial works, its reference is current, and its links lead somewhere."""

import os

from harness import ROOT, binary, free_port, write_files
from harness.tutorial import CLUSTER_STEPS, LOCAL_STEPS, Reader, steps
from manual import reference
from manual.links import broken_links, links

DOCS = ROOT / "docs"


def test_the_tutorial_works_up_to_the_cluster(tmp_path):
    assert {*LOCAL_STEPS, *CLUSTER_STEPS} == set(steps()), "a step of the tutorial is in no test"
    address, console = f"127.0.0.1:{free_port()}", free_port()
    replacements = {
        "meitner dev": f"meitner dev --listen {address} --page-port {console} --state {tmp_path / 'state'}",
        "localhost:8888": address,
        "--dev": f"--dev {console}",
    }
    with Reader(tmp_path, replacements) as reader:
        reader.follow(LOCAL_STEPS)


def test_the_reference_is_what_the_code_says():
    directory, wanted = DOCS / "reference", reference.pages(ROOT, binary())
    if os.environ.get("UPDATE_DOCS"):
        write_files(directory, {path.name: None for path in directory.glob("*.md")} | wanted)
    found = {path.name: path.read_text() for path in directory.glob("*.md")}
    stale = sorted(name for name in {*found, *wanted} if found.get(name) != wanted.get(name))
    assert not stale, f"docs/reference is out of date; run `cargo build --workspace`, then `{reference.REGENERATE}`"


def test_every_link_leads_to_a_file_and_a_heading():
    pages = [*ROOT.glob("*.md"), *DOCS.rglob("*.md"), ROOT / "examples-repo/README.md"]
    assert [problem for page in pages for problem in broken_links(page)] == []


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    listed = {target for page in [index, DOCS / "reference/resources.md"] for target, _ in links(page)}
    assert set(DOCS.rglob("*.md")) - listed == {index}


def test_a_missing_file_or_heading_is_a_broken_link(tmp_path):
    text = "# `a.b`, c\n[1](#ab-c) [2](#d) [3](b.md) `[4](c.md)`\n```\n# d\n[5](e.md)\n```\n"
    first, second = broken_links(write_files(tmp_path, {"a.md": text}) / "a.md")
    assert "#d of" in first and "b.md, which does not exist" in second
