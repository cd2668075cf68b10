"""Objects that the CRDs' schemas accept, with extreme numbers, durations and strings. One seed gives the same ones."""

import copy
import re
from collections.abc import Iterator
from random import Random
from typing import Any

from harness.manifests import Object

DURATIONS = ["0s", "1ms", "0.000000000001s", "30m1h", "1.5h1.5h", "2562047h", "2562047788015215h", "9" * 40 + "h"]
# None is an address, so that no component is sent anywhere.
TEXTS = [
    *DURATIONS,
    *(f"@every {duration}" for duration in DURATIONS),
    *["", " ", ".", "..", "-", "/", "//", "*", "%", "%zz", "{", "}", "{x}", "é{x}", "/{x:(}", "/{x:a{9999}{9999}}"],
    *["é" * 70, "💥" * 300, "a" * 64, "a" * 254, "/" + "a/" * 3000, "a" * 70_000, "\0", "a\r\nb: c", "\u202e", '"\\'],
    *["-1", "99999999999999999999", "NaN", "0 0 30 2 *", "TZ=Nowhere * * * * *", "* * * * * *", "upload://", "é://"],
]
TIMES = ["0001-01-01T00:00:00Z", "1969-12-31T23:59:59Z", "9999-12-30T22:00:00Z", "9999-12-31T23:59:59Z"]
# A schema does not look into a pod's spec, so each of its parts can have any shape.
POD_FIELDS = ["containers", "volumes", "env", "resources", "limits", "memory", "name", "ports", "valueFrom", "image"]


def untyped(random: Random, depth: int = 0) -> Any:
    kinds = ["scalar"] if depth > 3 else ["scalar", "list", "object", "object"]
    kind = random.choice(kinds)
    if kind == "list":
        return [untyped(random, depth + 1) for _ in range(random.randrange(3))]
    if kind == "object":
        return {random.choice(POD_FIELDS): untyped(random, depth + 1) for _ in range(random.randrange(3))}
    return random.choice([True, False, 0, -1, 1e308, 2**63 - 1, "1e400", "9999Ei", random.choice(TEXTS)])


def nested(depth: int) -> Object:
    return {"a": nested(depth - 1) if depth else 1}


def extreme(random: Random, schema: Object) -> Any:
    """A value at the edge of what the schema allows."""
    if "enum" in schema:
        return random.choice(schema["enum"])
    if schema.get("x-kubernetes-preserve-unknown-fields"):
        return nested(200) if random.random() < 0.1 else {random.choice(POD_FIELDS): untyped(random)}
    if schema["type"] == "integer":
        return int(random.choice([schema["minimum"], schema["maximum"], schema["maximum"], 0]))
    if schema["type"] == "boolean":
        return random.random() < 0.7
    if schema["type"] == "array":
        return [extreme(random, schema["items"]) for _ in range(random.randrange(1, 3))]
    if schema["type"] == "string":
        texts = TIMES if schema.get("format") == "date-time" else TEXTS
        return random.choice([text for text in texts if re.search(schema.get("pattern", ""), text)] or [""])
    if "additionalProperties" in schema:
        return {random.choice(TEXTS)[:300]: extreme(random, schema["additionalProperties"])}
    fields = schema["properties"].items()
    required = schema.get("required", [])
    return {name: extreme(random, field) for name, field in fields if name in required or random.random() < 0.5}


def fields(schema: Object, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Object]]:
    """The path and the schema of each field that has no fields of its own."""
    if "properties" not in schema:
        yield path, schema
    for name, field in schema.get("properties", {}).items():
        yield from fields(field, (*path, name))


def variants(random: Random, sound: Object, schema: Object, part: str) -> Iterator[Object]:
    """For each field of the spec or the status: a copy of a sound object in which it is extreme, and maybe another.

    An object that is wrong throughout would be refused by the first check, and reach none of the code behind that.
    """
    choices = list(fields(schema["properties"][part], (part,)))
    for choice in choices:
        variant = copy.deepcopy(sound)
        for path, field in [choice, *random.sample(choices, random.randrange(2))]:
            parent = variant
            for name in path[:-1]:
                parent = parent.setdefault(name, {})
            parent[path[-1]] = extreme(random, field)
        yield variant
