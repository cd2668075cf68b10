# Installs what the tests need, once for each user, outside the checkout. Sourced by the other scripts.
# shellcheck shell=bash

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
TOOLS=${MEITNER_TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/meitner-tests}

say() { printf '%s\n' "$*" >&2; }
die() { say "${0##*/}: $*"; exit 1; }
have() { command -v "$1" >/dev/null; }

# fingerprint FILE...: a short hash of the files' contents.
fingerprint() { cat "$@" | git hash-object --stdin | cut -c1-16; }

# once STAMP VALUE COMMAND...: runs the command unless it has already succeeded for this value.
once() {
    local stamp=$1 value=$2
    shift 2
    mkdir -p "$(dirname "$stamp")"
    (
        if have flock; then flock 9; fi
        [ "$(cat "$stamp" 2>/dev/null)" != "$value" ] || exit 0
        "$@" 9>&-
        echo "$value" >"$stamp"
    ) 9>"$stamp.lock"
}

apt_install() {
    have apt-get || die "install these packages first: $*"
    say "Installing $*"
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -yqq --no-install-recommends "$@" >/dev/null
}

install_python_tools() {
    say "Installing the Python test tools in $TOOLS/python"
    [ -x "$TOOLS/python/bin/pip" ] || python3 -m venv "$TOOLS/python"
    "$TOOLS/python/bin/pip" install -q --no-compile -r "$ROOT/tests/requirements.txt"
}

need_python_tools() {
    local inputs=("$ROOT/tests/requirements.txt" "$ROOT"/runtime/environments/python/{,builder-}requirements.txt)
    once "$TOOLS/python.stamp" "$(fingerprint "${inputs[@]}")" install_python_tools
}

install_node_modules() {
    say "Installing the Node environment's modules in $TOOLS/node"
    mkdir -p "$TOOLS/node"
    cp "$ROOT"/runtime/environments/node/package{,-lock}.json "$TOOLS/node"
    (cd "$TOOLS/node" && npm ci --omit=dev --no-audit --no-fund --no-update-notifier >&2)
}

need_node_modules() {
    once "$TOOLS/node.stamp" "$(fingerprint "$ROOT/runtime/environments/node/package-lock.json")" install_node_modules
}

install_node_linters() {
    say "Installing ESLint and TypeScript in $TOOLS/node-lint"
    mkdir -p "$TOOLS/node-lint"
    cp "$ROOT"/tests/lint/* "$TOOLS/node-lint"
    (cd "$TOOLS/node-lint" && npm install --no-audit --no-fund --no-update-notifier >&2)
}

need_node_linters() {
    once "$TOOLS/node-lint.stamp" "$(fingerprint "$ROOT"/tests/lint/*)" install_node_linters
}

need_wasm_targets() {
    [ -d "$(rustc --print target-libdir --target wasm32-wasip1)" ] || rustup target add wasm32-wasip1
    [ -d "$(rustc --print target-libdir --target wasm32-wasip2)" ] || rustup target add wasm32-wasip2
}

# need_conda PACKAGE VERSION: installs it in $TOOLS/PACKAGE.
need_conda() {
    have micromamba || die "micromamba is needed to install $1"
    once "$TOOLS/$1.stamp" "$2" micromamba create -yq -p "$TOOLS/$1" -c conda-forge "$1=$2"
}

# The tests start servers of their own from these programs.
need_postgres() {
    compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || apt_install postgresql
}

# Debian's is too old for WebAssembly.
need_go() {
    if ! go tool dist list 2>/dev/null | grep wasip1 >/dev/null; then
        need_conda go-nocgo 1.26
        export PATH=$TOOLS/go-nocgo/bin:$PATH
    fi
}
