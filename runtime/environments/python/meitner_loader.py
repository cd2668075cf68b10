"""Turns a package and an entry point into the function to call."""

import importlib
import importlib.util
import sys
import sysconfig
import traceback
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

HERE = Path(__file__).resolve().parent


class NoSuchFunction(Exception):
    pass


def load_function(package: Path, entry_point: str) -> Callable[[], Any]:
    """The entry point is `module.function`; both parts default to `main`. A lone file is its own module."""
    module_name, _, function_name = entry_point.rpartition(".")
    module = import_from(package, module_name or "main") if package.is_dir() else import_file(package)
    function: object = getattr(module, function_name or "main", None)
    if not callable(function):
        defined = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise NoSuchFunction(
            f"{module.__file__} has no function {function_name or 'main'!r}; it defines: {', '.join(defined) or 'none'}"
        )
    return function


def import_from(directory: Path, module_name: str) -> ModuleType:
    """The package's modules and dependencies come after the standard library, and before the environment's."""
    standard = sysconfig.get_path("stdlib")
    others = [path for path in sys.path if not path.startswith(standard) or path.endswith("-packages")]
    sys.path[:] = [*(path for path in sys.path if path not in others), str(directory), *others]
    return importlib.import_module(module_name)


def import_file(path: Path) -> ModuleType:
    # The file has no extension, so its loader must be named.
    loader = SourceFileLoader("mod", str(path))
    spec = importlib.util.spec_from_file_location(loader.name, path, loader=loader)
    assert spec is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def describe_failure(error: BaseException) -> str:
    """The error first, since a status may show one line only; then the frames of the function's own code."""
    ours = (str(HERE / "server.py"), str(HERE / "meitner_loader.py"), "<frozen ", importlib.__file__)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    place = traceback.format_exception_only(error)[:-1] if isinstance(error, SyntaxError) else []
    return "".join([f"{type(error).__name__}: {error}\n", *traceback.format_list(frames), *place]).rstrip()
