"""The reference for the command line, from what `--help` prints."""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from manual.markdown import anchor, prose, table

# The heading of the options that most commands share. The page lists them once.
SHARED_GROUP = "Cluster"
SHARED_HEADING = "Options for a cluster"
# Under a heading, a line that is indented by this much goes on with the entry above it.
CONTINUATION = " " * 10


@dataclass
class Help:
    """What `--help` says of one command."""

    name: str
    about: str
    usage: str
    # For each heading, the arguments, options or subcommands with their descriptions.
    groups: dict[str, dict[str, str]]


def page(binary: Path) -> list[str]:
    root, *commands = walk(binary, [])
    shared: dict[str, str] = {}
    for command in commands:
        shared |= command.groups.get(SHARED_GROUP, {})
    return [
        "# Commands",
        "This is what `meitner --help` says of each command. An error exits with 1, unless the command says otherwise. "
        "[Operating](../operating.md#the-command-line) explains how the commands reach a cluster.",
        subcommands(root),
        f"## {SHARED_HEADING}",
        options("Option", shared),
        *(block for command in commands for block in section(command)),
    ]


def walk(binary: Path, words: list[str]) -> Iterator[Help]:
    """A command, and then all that are below it."""
    # With no variables, as the help shows the values of those that it reads.
    printed = subprocess.run([binary, *words, "--help"], env={}, capture_output=True, text=True, check=True).stdout
    command = parse(" ".join(["meitner", *words]), printed)
    yield command
    for name in command.groups.get("Commands", {}):
        yield from walk(binary, [*words, name])


def parse(name: str, printed: str) -> Help:
    about, _, rest = printed.partition("\n\nUsage: ")
    usage, _, rest = rest.partition("\n\n")
    groups: dict[str, dict[str, str]] = {}
    entries: dict[str, str] = {}
    entry = ""
    for line in filter(str.strip, rest.splitlines()):
        if not line.startswith(" "):
            entries = groups.setdefault(line.removesuffix(":"), {})
        elif line.startswith(CONTINUATION):
            entries[entry] = sentence(entries[entry]) + " " + line.strip().removeprefix("- ")
        else:
            entry, _, description = line.strip().partition("  ")
            entries[entry] = description.strip()
    for entries in groups.values():
        entries.pop("help", None)
        entries.pop("-h, --help", None)
    return Help(name, about, usage, groups)


def section(command: Help) -> Iterator[str]:
    yield f"{'#' * len(command.name.split())} {command.name}"
    yield describe(command.about)
    yield f"```text\n{command.usage}\n```"
    for heading, entries in command.groups.items():
        if heading == "Commands":
            yield subcommands(command)
        elif entries and heading != SHARED_GROUP:
            yield options(heading, entries)
    if flags := re.findall(r"--[\w-]+", " ".join(command.groups.get(SHARED_GROUP, {}))):
        listed = ", ".join(f"`{flag}`" for flag in flags)
        yield f"It takes these [{SHARED_HEADING.lower()}](#{anchor(SHARED_HEADING)}): {listed}."


def subcommands(command: Help) -> str:
    rows = [
        [f"[`{name}`](#{anchor(f'{command.name} {name}')})", describe(about)]
        for name, about in command.groups["Commands"].items()
    ]
    return table(["Command", "Description"], rows)


def options(heading: str, entries: dict[str, str]) -> str:
    return table([heading, "Description"], ([f"`{name}`", describe(text)] for name, text in entries.items()))


def describe(text: str) -> str:
    """Makes sentences of a description and of the notes in brackets after it, such as `[default: 1]`."""
    note = r'\[(default|env|possible values): "?(.*?)"?=?\]\.?'
    labels = {"default": "Default", "env": "Variable", "possible values": "Possible values"}
    notes = [f"{labels[kind]}: `{value.replace(', ', '`, `')}`." for kind, value in re.findall(note, text) if value]
    return " ".join([sentence(prose(re.sub(note, "", text))), *notes]).strip()


def sentence(text: str) -> str:
    return text if not text or text.endswith((".", ":")) else f"{text}."
