"""Writes and reads the little Markdown that the other modules need."""

import re
from collections.abc import Iterable, Sequence

# A fenced block, with the words after its opening fence and then its text.
FENCED_BLOCK = re.compile(r"^ *```([^\n]*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
CODE_SPAN = re.compile(r"((?<!`)(`+)(?!`).+?(?<!`)\2(?!`))")


def anchor(heading: str) -> str:
    """The fragment that GitHub gives a heading."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def prose(text: str) -> str:
    """A description as one line, in which only code spans are Markdown."""
    pieces = CODE_SPAN.split(" ".join(text.split()))
    plain = [re.sub(r"([<*\[])", r"\\\1", piece) for piece in pieces[::3]]
    return "".join(before + span for before, span in zip(plain, [*pieces[1::3], ""], strict=True))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def one_of(values: Iterable[object]) -> str:
    """Such as "`a`, `b` or `c`". The empty text only stands for the default, so it is left out."""
    *others, last = [f"`{value}`" for value in values if value not in ("", None)]
    return f"{', '.join(others)} or {last}" if others else last
