"""Turns a package and an entry point into the function to call."""

import importlib
import importlib.util
import site
import sys
import sysconfig
import traceback
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

HERE = Path(__file__).resolve().parent
# Where a build that was made for a repository with no specs, or for meitner.yaml, installs dependencies.
DEPENDENCIES = ".meitner/python"


class CannotServe(Exception):
    pass


def add_to_path(package: Path, entry_point: str) -> list[Path]:
    """Puts the package's modules and dependencies after the standard library, and before the environment's.

    Returns the directories that hold them.
    """
    if not package.is_dir():
        return []
    root, _ = locate(package, entry_point)
    own = [directory for directory in (root, *root.parents) if directory.is_relative_to(package)]
    dependencies = package / DEPENDENCIES
    directories = [*own, *(path for path in (root / "src", dependencies) if path.is_dir())]

    standard = sysconfig.get_path("stdlib")
    others = [path for path in sys.path if not path.startswith(standard) or path.endswith("-packages")]
    sys.path[:] = [*(path for path in sys.path if path not in others), *map(str, directories), *others]
    if dependencies in directories:
        # This reads the .pth files, by which some dependencies add themselves.
        site.addsitedir(str(dependencies))
    return directories


def locate(package: Path, entry_point: str) -> tuple[Path, list[str]]:
    """The directory from which the entry point's module is imported, and the parts of its name there."""
    directory, _, name = entry_point.lstrip("/").rpartition("/")
    root, parts = package / directory, (name.rpartition(".")[0] or "main").split(".")
    while root != package and (root / "__init__.py").exists():
        root, parts = root.parent, [root.name, *parts]
    return root, parts


def load_function(package: Path, entry_point: str) -> Callable[..., Any]:
    """The entry point is `directory/module.function`; the last two default to `main`. A lone file is its own module."""
    function_name = entry_point.rpartition("/")[2].rpartition(".")[2]
    module = import_from(*locate(package, entry_point)) if package.is_dir() else import_file("mod", package)
    function: object = getattr(module, function_name or "main", None)
    if not callable(function):
        defined = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise CannotServe(
            f"{module.__file__} has no function {function_name or 'main'!r}; it defines: {', '.join(defined) or 'none'}"
        )
    return function


def import_from(root: Path, parts: list[str]) -> ModuleType:
    """Imports a module by its name, or by its file if the name leads elsewhere, as `email` and `calendar` do."""
    stem = root.joinpath(*parts)
    files = [file for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")) if file.is_file()]
    if files and not is_found_at(root / parts[0]):
        return import_file(f"handler_{parts[-1]}", files[0])
    return importlib.import_module(".".join(parts))


def is_found_at(stem: Path) -> bool:
    """Whether importing the last name of this path would give the module or package that is there."""
    try:
        spec = importlib.util.find_spec(stem.name)
    except (ImportError, ValueError):
        return False
    return spec is not None and (spec.origin == f"{stem}.py" or str(stem) in (spec.submodule_search_locations or []))


def import_file(name: str, path: Path) -> ModuleType:
    # The file may have no extension, so its loader must be named.
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def describe_failure(error: BaseException) -> str:
    """The error first, since a status may show one line only; then the frames of the function's own code."""
    ours = (str(HERE / "meitner_"), "<frozen ", importlib.__file__)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    place = traceback.format_exception_only(error)[:-1] if isinstance(error, SyntaxError) else []
    return "".join([f"{type(error).__name__}: {error}\n", *traceback.format_list(frames), *place]).rstrip()
