# shellcheck shell=sh disable=SC2154 # common.sh sets $tools.
packages=$SRC_PKG/.meitner/python

# check_python warning|error FILE SPECIFIER: says if this Python is not the one that the file asks for.
check_python() {
    python3 - "$@" <<'END'
import platform, sys
from pip._vendor.packaging.specifiers import InvalidSpecifier, SpecifierSet

severity, file, wanted = sys.argv[1:]
try:
    fits = SpecifierSet(wanted).contains(platform.python_version(), prereleases=True)
except InvalidSpecifier:
    fits = False
if not fits:
    print(f"{severity}: {file} asks for Python {wanted}, and this is {platform.python_version()}", file=sys.stderr)
    sys.exit(severity == "error")
END
}

# pip_install DIRECTORY ARGUMENT...
pip_install() {
    target=$1
    shift
    PIP_ROOT_USER_ACTION=ignore PIP_REQUIRE_VIRTUALENV=false PIP_USER=false python3 -m pip install \
        --disable-pip-version-check --no-input --progress-bar off --no-compile --no-warn-conflicts --target "$target" "$@"
}

# uv_install ARGUMENT...: lets uv make a virtual environment, and keeps its packages and their commands.
uv_install() {
    if ! command -v uv >/dev/null; then
        echo "Installing uv"
        pip_install "$tools/uv" --quiet uv
        PATH=$tools/uv/bin:$PATH
    fi
    if [ -n "${PIP_INDEX_URL:-}" ]; then export UV_DEFAULT_INDEX="${UV_DEFAULT_INDEX:-$PIP_INDEX_URL}"; fi
    VIRTUAL_ENV='' UV_PROJECT_ENVIRONMENT=$tools/venv UV_PYTHON_DOWNLOADS=never UV_LINK_MODE=copy \
        uv sync --python "$(python3 -c 'import sys; print(sys.executable)')" --no-dev --no-editable "$@"
    mkdir -p "$SRC_PKG/.meitner"
    mv "$tools"/venv/lib/python*/site-packages "$packages"
    rm -f "$packages"/_virtualenv.* "$tools"/venv/bin/*activate* "$tools"/venv/bin/pydoc.bat
    mkdir -p "$packages/bin"
    for command in "$tools"/venv/bin/*; do
        [ -L "$command" ] || mv "$command" "$packages/bin"
    done
}

# add_server MODULE PACKAGE...: installs a server unless the app's dependencies have brought it. They come first.
add_server() {
    if [ ! -d "$packages/$1" ]; then
        shift
        pip_install "$packages/.server" "$@"
    fi
}

# Lets the packages run at another path, and under the same interpreter at another path.
make_relocatable() {
    mkdir -p "$packages/bin"
    python3 - "$packages" <<'END'
import pathlib, re, sys

packages = pathlib.Path(sys.argv[1])
# An installer names the interpreter in a command's first line, or in its second if the path is long or has a space.
interpreter = re.compile(rb"\A#!(/bin/sh\n'''exec' .*\n' '''|.*python[\d.]*)\n")
for command in [*packages.glob("bin/*"), *packages.glob(".server/bin/*")]:
    if command.is_file():
        command.write_bytes(interpreter.sub(b"#!/usr/bin/env python3\n", command.read_bytes()))

(packages / "bin/python").write_text('#!/bin/sh\nexec python3 "$@"\n')
(packages / "bin/python").chmod(0o755)
# Python reads no .pth file in a directory of PYTHONPATH, but it imports this module.
(packages / "sitecustomize.py").write_text("import os, site\n\nsite.addsitedir(os.path.dirname(__file__))\n")
END
    compile_python --invalidation-mode unchecked-hash "$packages"
}

# compile_python ARGUMENT...: makes bytecode. Archives keep no times, so it must depend on hashes and not on those.
compile_python() {
    # Some packages hold files that are not meant to compile.
    python3 -m compileall -qq -j 2 "$@" || true
}

# Makes bytecode of the app's own modules, in place of any that its build has left.
compile_app() {
    compile_python -f --invalidation-mode checked-hash -x '/\.meitner/python/' "$SRC_PKG"
}
