# The test cluster's images, made from this machine's own programs. Sourced by tests/cluster.
# They have the layout of those in Containerfile, which start from public base images instead.
# shellcheck shell=bash

ENVIRONMENTS=$ROOT/runtime/environments
IMAGE_TAG=dev
IMAGE_PATH=PATH=/usr/local/bin:/bin

# image_archive TAG ROOTFS [CONFIG]: prints an image of one layer, in the format of `docker save`.
image_archive() {
    local work architecture
    work=$(mktemp -d)
    architecture=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
    tar -C "$2" -cf "$work/layer.tar" --sort=name --mtime=@0 .
    cat >"$work/config.json" <<JSON
{"os": "linux", "architecture": "$architecture", "config": ${3:-"{}"},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(openssl dgst -sha256 -r "$work/layer.tar" | cut -c1-64)"]}}
JSON
    echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$1\"], \"Layers\": [\"layer.tar\"]}]" >"$work/manifest.json"
    tar -C "$work" -c manifest.json config.json layer.tar
    rm -r "$work"
}

# add_libraries ROOTFS PROGRAM...: the shared libraries that the programs load, each at its own path.
add_libraries() {
    local rootfs=$1
    shift
    { ldd "$@" 2>/dev/null | grep -oP '\s\K/\S+(?= \()' || true; } | sort -u | xargs -r cp -L --parents -t "$rootfs"
}

# A wheel or a Node addon may count on these, as every Linux has them.
add_usual_libraries() {
    ldconfig -p | grep -oP '=> \K/\S+/lib(gcc_s|stdc\+\+|pthread|dl|rt|util|m)\.so\.\d+$' | xargs cp -L --parents -t "$1"
}

add_program() {
    mkdir -p "$1/usr/local/bin"
    cp -L "$2" "$1/usr/local/bin/${3:-${2##*/}}"
    add_libraries "$1" "$2"
}

add_shell() {
    mkdir -p "$1"/{bin,usr/bin,etc} && mkdir -m 1777 "$1/tmp"
    cp "$(command -v busybox)" "$1/bin/"
    chroot "$1" /bin/busybox --install -s /bin
    ln -s /bin/env "$1/usr/bin/env"
    printf 'root:x:0:0::/tmp:/bin/sh\nmeitner:x:10001:10001::/tmp:/bin/sh\n' >"$1/etc/passwd"
}

add_node() {
    have node || die "install Node.js 20.19 or later"
    add_program "$1" "$(node -p process.execPath)" node
    add_usual_libraries "$1"
}

add_python() {
    local prefix library
    prefix=$(python3 -c 'import sys; print(sys.base_prefix)')
    library=$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
    mkdir -p "$1/$prefix/bin" "$1/usr/local/bin"
    tar -c --exclude={site-packages,test,idlelib,tkinter,'config-*','*.opt-?.pyc',EXTERNALLY-MANAGED} -C / "${library#/}" | tar -x -C "$1"
    cp -L "$(python3 -c 'import sys; print(sys.executable)')" "$1/$prefix/bin/python3"
    [ "$prefix" = /usr/local ] || ln -s "$prefix/bin/python3" "$1/usr/local/bin/python3"
    add_libraries "$1" "$(python3 -c 'import sys; print(sys.executable)')" "$library"/lib-dynload/*.so
    add_usual_libraries "$1"
    # Django needs the time zones, which Python's public images have.
    cp -r --parents /usr/share/zoneinfo "$1"
}

add_go() {
    need_go
    mkdir -p "$1/usr/local/go" "$1/usr/local/bin"
    tar -ch --exclude={./test,./api,./doc,./src/cmd,testdata,'*_test.go'} -C "$(go env GOROOT)" . | tar -x -C "$1/usr/local/go"
    ln -s ../go/bin/go "$1/usr/local/bin/go"
}

# fill NAME ROOTFS BINARIES: puts an image's files in place, and prints its entry point as JSON.
fill() {
    local rootfs=$2
    add_shell "$rootfs"
    case $1 in
        busybox) echo '["sh", "-c", "trap exit TERM; sleep 2147483647 & wait"]' ;;
        meitner)
            add_program "$rootfs" "$3/meitner"
            add_program "$rootfs" "$3/meitner-triggers"
            add_program "$rootfs" "$TARGET/sidecar/meitner-fetcher"
            cp -L --parents /etc/ssl/certs/ca-certificates.crt "$rootfs"
            # So that a test can serve archives and images over HTTPS.
            cat "$STATE/pki/ca.crt" >>"$rootfs/etc/ssl/certs/ca-certificates.crt"
            echo '["meitner"]'
            ;;
        nginx)
            add_program "$rootfs" "$(command -v nginx)"
            echo '["nginx"]'
            ;;
        wasm)
            add_program "$rootfs" "$3/meitner-wasm"
            echo '["meitner-wasm"]'
            ;;
        env-binary | env-go)
            add_program "$rootfs" "$3/meitner-env-binary"
            echo '["meitner-env-binary"]'
            ;;
        env-node)
            need_node_modules
            add_node "$rootfs"
            mkdir "$rootfs/app" && cp -r "$ENVIRONMENTS"/node/{*.js,*.cjs,package.json} "$TOOLS/node/node_modules" "$rootfs/app"
            echo '["node", "/app/server.js"]'
            ;;
        env-python)
            add_python "$rootfs"
            mkdir "$rootfs/app" && cp "$ENVIRONMENTS"/python/*.py "$rootfs/app"
            need_python_tools
            "$TOOLS/python/bin/pip" install -q --target "$rootfs/app/vendor" -r "$ENVIRONMENTS/python/requirements.txt" >&2
            # As in the Containerfile. An image keeps no times, so bytecode that depends on them would be stale.
            python3 -m compileall -qqf -j 0 --invalidation-mode unchecked-hash -s "$rootfs" -p / "$rootfs" || true
            echo '["python3", "/app/server.py"]'
            ;;
        builder-node)
            add_node "$rootfs"
            cp -r "$(dirname "$(readlink -f "$(command -v npm)")")/.." "$rootfs/usr/local/npm"
            ln -s ../npm/bin/npm-cli.js "$rootfs/usr/local/bin/npm"
            ;;
        builder-python)
            add_python "$rootfs"
            need_python_tools
            cp -r "$TOOLS"/python/lib/python*/site-packages/pip "$rootfs/$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
            add_program "$rootfs" "$TOOLS/python/bin/uv"
            printf '#!/bin/sh\nexec python3 -m pip "$@"\n' >"$rootfs/usr/local/bin/pip3"
            chmod +x "$rootfs/usr/local/bin/pip3"
            ;;
        builder-go) add_go "$rootfs" ;;
    esac
    # The last release's images have none.
    if [[ $1 == env-* && $IMAGE_TAG == dev ]]; then
        add_program "$rootfs" "$3/meitner-env-app"
    fi
    if [[ $1 == builder-* ]]; then
        add_program "$rootfs" "$ENVIRONMENTS/${1#builder-}/build"
        echo '["build"]'
    fi
}

# load_rootfs TAG ROOTFS ENTRY [VARIABLE=VALUE...]: loads a directory as an image with our user, and deletes it.
load_rootfs() {
    local variables
    variables=$(printf '"%s", ' "$IMAGE_PATH" HOME=/tmp "${@:4}")
    chmod -R a+rX "$2"
    image "$1" "$2" "{\"Entrypoint\": $3, \"User\": \"10001:10001\", \"Env\": [${variables%, }]}"
    rm -r "$2"
}

load_image() {
    local rootfs entry
    say "Loading the image meitner.local/$1:$IMAGE_TAG"
    rootfs=$(mktemp -d)
    entry=$(set -e; fill "$1" "$rootfs" "${2:-}")
    load_rootfs "meitner.local/$1:$IMAGE_TAG" "$rootfs" "$entry"
}

# build_image NAME [BINARIES]: does nothing if the cluster has it, made from the same files.
build_image() {
    local inputs=("$ROOT/tests/lib/images.sh")
    case $1 in
        meitner) inputs+=("$2"/meitner{,-triggers} "$TARGET/sidecar/meitner-fetcher") ;;
        wasm) inputs+=("$2/meitner-wasm") ;;
        env-binary | env-go) inputs+=("$2/meitner-env-binary") ;;
        env-* | builder-*) mapfile -t -O 1 inputs < <(find "$ENVIRONMENTS/${1#*-}" -maxdepth 1 -type f | sort) ;;
    esac
    [[ $1 != env-* ]] || inputs+=("$2/meitner-env-app")
    once "$STATE/images/$1" "$(fingerprint "${inputs[@]}")" load_image "$@"
}
