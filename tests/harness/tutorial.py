"""Follows docs/tutorial.md as its reader does.

A block of `sh` is typed into a terminal, and a block of `text` after it is what that prints, where `…` is any text.
With the word `background` after its language, a block belongs to the other terminal, whose command keeps running.
"""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from harness.git import ISOLATED
from harness.process import ROOT, Background, binary, run
from harness.wait import DEADLINE, eventually
from manual.markdown import FENCED_BLOCK

# The numbered sections that need no cluster, and those that do. Both begin by making the app.
LOCAL_STEPS = [1, 2, 3, 4, 5]
CLUSTER_STEPS = [1, 6, 7]


def steps() -> dict[int, list[tuple[str, str]]]:
    """The blocks of each numbered section, each as its kind and its text."""
    sections = re.findall(r"^## (\d+)\. (.*?)(?=^## )", (ROOT / "docs/tutorial.md").read_text(), re.M | re.S)
    return {int(number): FENCED_BLOCK.findall(text) for number, text in sections}


def pattern(shown: str) -> re.Pattern[str]:
    """Matches the lines that the tutorial shows. `dev` may read one edit twice, so its Releases have any number."""
    escaped = r"\s+".join(re.escape(word) for word in shown.split())
    return re.compile(re.sub(r"local\\-\d+", r"local-\\d+", escaped).replace("…", ".*"))


class Reader(ExitStack):
    """`replacements` puts the test's own ports and names in place of those in the tutorial's commands."""

    def __init__(self, directory: Path, replacements: Mapping[str, str]) -> None:
        super().__init__()
        self._directory = directory
        self._directory_file = directory / "working-directory"
        self._replacements = replacements
        self._variables = {**ISOLATED, "PATH": f"{binary().parent}{os.pathsep}{os.environ['PATH']}"}
        self._command = self._output = ""
        self._background: Background | None = None
        self._background_seen = 0

    def follow(self, numbers: Iterable[int]) -> None:
        actions = {
            "sh": self._type,
            "text": self._expect,
            "sh background": self._start,
            "text background": self._expect_in_background,
        }
        for number in numbers:
            for kind, text in steps()[number]:
                actions[kind](text)

    def _adapted(self, command: str) -> str:
        texts = "|".join(re.escape(text) for text in self._replacements)
        return re.sub(texts, lambda found: self._replacements[found[0]], command)

    def _type(self, command: str) -> None:

        script = f"{self._adapted(command)}pwd > '{self._directory_file}'"
        self._command = command
        done = run("bash", "-e", "-c", script, cwd=self._directory, env=self._variables, timeout=DEADLINE)
        self._output = done.stdout
        self._directory = Path(self._directory_file.read_text().strip())

    def _expect(self, shown: str) -> None:
        """Repeats the last command until it prints that, as a test types sooner than a person."""

        def printed() -> bool:
            if not pattern(shown).search(self._output):
                self._type(self._command)
            assert pattern(shown).search(self._output), self._output
            return True

        eventually(printed, what=f"{self._command} to print {shown}")

    def _start(self, command: str) -> None:
        script = f"exec {self._adapted(command)}"
        self._background = self.enter_context(
            Background("bash", "-c", script, cwd=self._directory, env=self._variables)
        )

    def _expect_in_background(self, shown: str) -> None:
        background = self._background
        assert background, "no command runs in the background"
        found = eventually(lambda: pattern(shown).search(background.output, self._background_seen), what=shown)
        self._background_seen = found.end()
