#!/bin/sh
# Meitner wrote this script. It reads $SRC_PKG and writes $DEPLOY_PKG.
set -eu
cd "$SRC_PKG"

# Tools that only this script needs are installed here.
tools=$(mktemp -d)
trap 'rm -rf "$tools"' EXIT

fail() {
    printf 'error: %s\n' "$1" >&2
    exit 1
}

# step DIRECTORY COMMAND: shows and runs one of the app's own commands.
step() {
    printf '$ %s\n' "$2"
    (cd "$SRC_PKG/$1" && sh -c "$2")
}

# move FROM TO PATH...: moves those of the paths that exist from one tree to another.
move() {
    from=$1 to=$2
    shift 2
    for path; do
        if [ -e "$from/$path" ]; then
            mkdir -p "$(dirname "$to/$path")"
            mv "$from/$path" "$to/$path"
        fi
    done
}

# deliver_only DIRECTORY...: the result is these directories. The first is always there.
deliver_only() {
    mkdir -p "$SRC_PKG/$1"
    move "$SRC_PKG" "$DEPLOY_PKG" "$@"
}

# deliver_all_but DIRECTORY...: the result is everything but these directories, which stay where they are.
deliver_all_but() {
    cd "$SRC_PKG/.."
    mv "$SRC_PKG" "$DEPLOY_PKG"
    mkdir "$SRC_PKG"
    move "$DEPLOY_PKG" "$SRC_PKG" "$@"
}

# deliver_site DIRECTORY: the result is what this directory holds.
deliver_site() {
    [ -d "$SRC_PKG/$1" ] ||
        fail "the build made no directory $1; name the one that it makes as \`static\` in meitner.yaml"
    cp -RL "$SRC_PKG/$1/." "$DEPLOY_PKG"
}
