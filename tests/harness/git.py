"""Scratch Git repositories, and files described as a dictionary."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from harness.process import run

# Path to content: text, bytes, an object or a list of objects (written as YAML), or None to delete.
Files = Mapping[str, Any]

ISOLATED = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_AUTHOR_NAME": "Test",
    "GIT_AUTHOR_EMAIL": "test@example.com",
    "GIT_COMMITTER_NAME": "Test",
    "GIT_COMMITTER_EMAIL": "test@example.com",
    "no_proxy": "*",
}


class Executable(str):
    """The text of a file whose executable bit is set."""


class _WithoutAnchors(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def write_files(root: Path, files: Files) -> Path:
    """Saves files below a directory. None deletes one.

    All are written elsewhere first and then moved in, so that a `meitner dev` that watches never deploys half a file.
    """
    with tempfile.TemporaryDirectory() as staging:
        moves: list[tuple[Path | None, Path]] = []
        for index, (name, content) in enumerate(files.items()):
            path = root / name
            if content is None:
                moves.append((None, path))
                continue
            if isinstance(content, dict | list):
                documents = content if isinstance(content, list) else [content]
                content = yaml.dump_all(documents, Dumper=_WithoutAnchors, sort_keys=False)
            staged = Path(staging, str(index))
            staged.write_bytes(content.encode() if isinstance(content, str) else content)
            if isinstance(content, Executable):
                staged.chmod(0o755)
            elif path.is_file():
                shutil.copymode(path, staged)
            moves.append((staged, path))
        for source, path in moves:
            if source is None:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(source, path)
    return root


def read_files(root: Path) -> dict[str, Any]:
    """The text files below a directory, in the form that `write_files` takes."""
    return {
        str(path.relative_to(root)): (Executable if os.access(path, os.X_OK) else str)(path.read_text())
        for path in root.rglob("*")
        if path.is_file() and not {".git", "__pycache__", ".ruff_cache"} & set(path.relative_to(root).parts)
    }


class GitRepo:
    """A working tree on the branch main. Without a URL, it pushes to a new bare repository beside itself."""

    def __init__(self, path: Path, url: str | None = None) -> None:
        self.path = path
        self.url = url or f"{path}.git"
        path.mkdir(parents=True, exist_ok=True)
        self.git("init", "-q", "-b", "main")
        if url is None:
            self.git("init", "-q", "-b", "main", "--bare", self.url)
        self.git("remote", "add", "origin", self.url)

    def git(self, *arguments: object) -> str:
        __tracebackhide__ = True
        return run("git", *arguments, cwd=self.path, env=ISOLATED).stdout.strip()

    def write(self, files: Files) -> None:
        write_files(self.path, files)

    def commit(self, files: Files | None = None, message: str = "Change") -> str:
        """Writes the files over what is there, commits everything, and returns the commit's id."""
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def push(self, files: Files | None = None, message: str = "Change") -> str:
        commit = self.commit(files, message)
        self.git("push", "-q", "--force", "origin", "HEAD")
        return commit
