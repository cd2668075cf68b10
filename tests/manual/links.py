"""Finds the links between Markdown files, and those that lead nowhere."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from manual.markdown import CODE_SPAN, FENCED_BLOCK, anchor


def links(page: Path) -> Iterator[tuple[Path, str]]:
    """The file and the fragment of each link that stays within the repository."""
    text = CODE_SPAN.sub("", FENCED_BLOCK.sub("", page.read_text()))
    for link in re.findall(r"\]\(([^)\s]+)\)", text):
        if "://" not in link:
            path, _, fragment = link.partition("#")
            yield (page.parent / path).resolve() if path else page, fragment


def anchors(page: Path) -> set[str]:
    """The fragments of a page's headings. A repeated heading gets a number."""
    headings = re.findall(r"^#+ (.+)$", FENCED_BLOCK.sub("", page.read_text()), re.MULTILINE)
    counts = Counter(anchor(heading) for heading in headings)
    return {f"{name}-{number}" if number else name for name, count in counts.items() for number in range(count)}


def broken_links(page: Path) -> Iterator[str]:
    for target, fragment in links(page):
        if not target.exists():
            yield f"{page} links to {target}, which does not exist"
        elif fragment and fragment not in anchors(target):
            yield f"{page} links to #{fragment} of {target}, which has no such heading"
