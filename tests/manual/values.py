"""The reference for the chart: defaults and comments from values.yaml, and types from its schema."""

import json
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

import yaml

from manual.markdown import prose, table
from manual.schemas import Schema, type_name

HEADER = ["Value", "Type", "Default", "Description"]


def page(chart: Path) -> list[str]:
    text = (chart / "values.yaml").read_text()
    defaults = yaml.safe_load(text)
    comments = dict(comments_of(yaml.compose(text), text.splitlines(), ""))
    schema = json.loads((chart / "values.schema.json").read_text())
    general, sections = [], []
    for name, default in defaults.items():
        field = schema["properties"][name]
        found = list(rows(name, default, field, comments))
        if "properties" in field:
            sections += [f"## `{name}`", prose(comments[name]), table(HEADER, found)]
        else:
            general += found
    return [
        "# Chart values",
        "These are the values of the Helm chart, with their defaults. [Install](../install.md) shows how to use the "
        "chart, and [Production](../production.md) says what to set for high availability.",
        "## General",
        table(HEADER, general),
        *filter(None, sections),
    ]


def rows(path: str, default: Any, schema: Schema, comments: dict[str, str]) -> Iterator[list[str]]:
    """A row for each value that the schema does not divide further."""
    if "properties" not in schema:
        yield [f"`{path}`", type_name(schema), f"`{json.dumps(default)}`", prose(comments[path])]
        return
    if "." in path and comments[path]:
        yield [f"`{path}`", "object", "", prose(comments[path])]
    for name, inner in default.items():
        yield from rows(f"{path}.{name}", inner, schema["properties"][name], comments)


def comments_of(node: yaml.Node | None, lines: list[str], prefix: str) -> Iterator[tuple[str, str]]:
    """Each key's path, with the comment that stands right above it."""
    if not isinstance(node, yaml.MappingNode):
        return
    for key, value in node.value:
        above = (line.strip() for line in reversed(lines[: key.start_mark.line]))
        comment = reversed(list(takewhile(lambda line: line.startswith("#"), above)))
        yield prefix + key.value, " ".join(line.removeprefix("#") for line in comment)
        yield from comments_of(value, lines, f"{prefix}{key.value}.")
