"""What the black-box suites share. The fixtures built on it are in suites/conftest.py."""

from harness import manifests
from harness.dev import Dev
from harness.git import Executable, Files, GitRepo, read_files, write_files
from harness.gitea import Gitea, GiteaRepo
from harness.http import Endpoint, Response, in_parallel, request
from harness.kube import PLATFORM, Kubectl, condition
from harness.load import Load
from harness.process import EXAMPLES, ROOT, Background, CommandFailed, binary, free_port, meitner, run, unique
from harness.project import Project
from harness.wait import consistently, eventually

__all__ = [
    "EXAMPLES",
    "PLATFORM",
    "ROOT",
    "Background",
    "CommandFailed",
    "Dev",
    "Endpoint",
    "Executable",
    "Files",
    "GitRepo",
    "Gitea",
    "GiteaRepo",
    "Kubectl",
    "Load",
    "Project",
    "Response",
    "binary",
    "condition",
    "consistently",
    "eventually",
    "free_port",
    "in_parallel",
    "manifests",
    "meitner",
    "read_files",
    "request",
    "run",
    "unique",
    "write_files",
]
