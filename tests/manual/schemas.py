"""Turns a JSON Schema into tables of fields."""

import json
from collections.abc import Iterator
from typing import Any

from manual.markdown import anchor, one_of, prose, table

Schema = dict[str, Any]

HEADER = ["Field", "Type", "Description"]
# Bounds from here on are only those of an integer type.
LARGEST_INT32 = 2**31 - 1


def sections(schema: Schema, path: str) -> list[str]:
    """A section with an object's fields, and then one for each of them that has fields of its own."""
    rows, details = [], []
    for name, field in sorted_fields(schema):
        label = f"`{name}`"
        if nested := list(nested_rows(field, name)):
            heading = f"`{path}.{name}`"
            label = f"[{label}](#{anchor(heading)})"
            details += [f"### {heading}", table(HEADER, nested)]
        rows.append([label, type_name(field), describe(field, name in schema.get("required", []))])
    return [f"## `{path}`", table(HEADER, rows), *details]


def sorted_fields(schema: Schema) -> list[tuple[str, Schema]]:
    return sorted(schema.get("properties", {}).items(), key=lambda field: field[0].lower())


def nested_rows(schema: Schema, path: str) -> Iterator[list[str]]:
    """A row for each field below a schema, at any depth."""
    # They are Kubernetes' usual conditions in every kind.
    if path.rpartition(".")[2] == "conditions":
        return
    for choice in schema.get("anyOf", []):
        yield from nested_rows(choice, path)
    if "items" in schema:
        yield from nested_rows(schema["items"], f"{path}[]")
    if isinstance(schema.get("additionalProperties"), dict):
        yield from nested_rows(schema["additionalProperties"], f"{path}.NAME")
    for name, field in sorted_fields(schema):
        yield [f"`{path}.{name}`", type_name(field), describe(field, name in schema.get("required", []))]
        yield from nested_rows(field, f"{path}.{name}")


def type_name(schema: Schema) -> str:
    if "enum" in schema:
        return one_of(schema["enum"])
    if "items" in schema:
        return f"list of {type_name(schema['items'])}"
    if isinstance(schema.get("additionalProperties"), dict):
        return f"map of {type_name(schema['additionalProperties'])}"
    if "type" not in schema:
        return " or ".join(type_name(choice) for choice in schema.get("anyOf", [])) or "any"
    names = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    return " or ".join("list" if name == "array" else name for name in names if name != "null")


def describe(schema: Schema, is_required: bool = False) -> str:
    sentences = [prose(schema.get("description", ""))]
    if is_required:
        sentences.append("It is required.")
    if schema.get("default", "") != "" and "Default" not in sentences[0]:
        sentences.append(f"Default: `{json.dumps(schema['default'])}`.")
    if schema.get("maximum", LARGEST_INT32) < LARGEST_INT32:
        sentences.append(f"The schema allows up to {schema['maximum']:.0f}.")
    return " ".join(sentences).strip()
