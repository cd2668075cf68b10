# The images that Fission's integration suite asks for, made from the test cluster's own. Sourced by tests/cluster.
# The cluster has no route out, so each builder holds the one library that the suite has it install.
# shellcheck shell=bash

# Where a builder has that library, and its caches.
OFFLINE=/offline

# Each add_* function takes a ROOTFS and adds files to it. Each also sets `variables` to those of the image.

add_nothing() { variables=(); }

add_npm_cache() {
    local project
    project=$(mktemp -d)
    echo '{"dependencies": {"moment": "*"}}' >"$project/package.json"
    (cd "$project" && npm install --cache "$1$OFFLINE" --no-audit --no-fund --no-update-notifier >&2)
    rm -r "$project"
    # The cache is keyed by URL.
    variables=("NPM_CONFIG_REGISTRY=$(npm config get registry)" "NPM_CONFIG_CACHE=$OFFLINE" NPM_CONFIG_OFFLINE=true)
}

add_wheels() {
    "$TOOLS/python/bin/pip" download -q --only-binary=:all: --dest "$1$OFFLINE" pyyaml >&2
    variables=(PIP_NO_INDEX=1 "PIP_FIND_LINKS=$OFFLINE")
}

add_cgi_form() { variables=(HANDLER_FORM=cgi); }

add_go_handler_build() {
    local project
    need_go
    add_program "$1" "$ROOT/tests/lib/fission/build-go-handler" build
    project=$(mktemp -d)
    printf 'module example\ngo 1.16\nrequire golang.org/x/example v0.0.0-20210811190340-787a929d5a0d\n' >"$project/go.mod"
    (cd "$project" && GOMODCACHE=$1$OFFLINE/modules go mod download golang.org/x/example)
    # On a small machine, compiling the standard library in each build would outlast the suite's patience.
    (cd "$project" && GOCACHE=$1$OFFLINE/cache CGO_ENABLED=0 go build -mod=mod -trimpath net/http/cgi)
    rm -r "$project"
    variables=(GOPROXY=off "GOMODCACHE=$OFFLINE/modules" "GOCACHE=$OFFLINE/cache")
}

add_home_page() {
    mkdir "$1/www"
    echo hello >"$1/www/index.html"
    variables=()
}

# load_variant TAG NAME ADD [ENTRY]: loads the image NAME with what the function ADD gives it, and perhaps another entry point.
load_variant() {
    local rootfs entry variables
    say "Loading the image $1"
    rootfs=$(mktemp -d)
    entry=$(set -e; fill "$2" "$rootfs" "$(cat "$STATE/binaries")")
    "$3" "$rootfs"
    [ ! -e "$rootfs$OFFLINE" ] || chown -R 10001:10001 "$rootfs$OFFLINE"
    load_rootfs "$1" "$rootfs" "${4:-$entry}" "${variables[@]}"
}

load_fission_images() {
    need_python_tools
    # Some of the suite's specs name these two.
    load_variant ghcr.io/fission/node-env:latest env-node add_nothing
    load_variant ghcr.io/fission/node-builder:latest builder-node add_npm_cache
    load_variant meitner.local/offline-builder-python:dev builder-python add_wheels
    load_variant meitner.local/handler-env-go:dev env-go add_cgi_form
    load_variant meitner.local/handler-builder-go:dev builder-go add_go_handler_build
    # shellcheck disable=SC2016
    load_variant meitner.local/httpd:dev busybox add_home_page \
        '["sh", "-c", "trap exit TERM; httpd -f -p $PORT -h /www & wait"]'
}
