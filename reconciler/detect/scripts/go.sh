# shellcheck shell=sh disable=SC2154 # common.sh sets $tools.
# A go.mod that asks for a later Go is an error that names both versions.
export CGO_ENABLED=0 GOTOOLCHAIN=local

# Downloads the modules, and keeps them as the files of a module proxy.
download_modules() {
    cached=file://$(go env GOMODCACHE)/cache/download
    GOPROXY=$cached,$(go env GOPROXY) GOMODCACHE=$tools/modules GOFLAGS=-modcacherw go mod download
    move "$tools/modules/cache" "$SRC_PKG/.meitner/go" download
}

# Compiles net/http and the root package of each direct requirement, and keeps the compiler's cache, so that a change of
# code compiles little else. A builder whose own cache outlasts its builds needs no second one.
precompile_modules() {
    [ ! -e "$(go env GOCACHE)/trim.txt" ] || return 0
    mkdir -p "$SRC_PKG/.meitner/go/compiled"
    (
        use_downloaded_modules
        use_precompiled_modules
        direct=$(go list -e -m -f '{{if not (or .Main .Indirect)}}{{.Path}}{{end}}' all)
        # shellcheck disable=SC2086 # A module's path has no spaces.
        go list -e -trimpath -export -deps net/http encoding/json log $direct >/dev/null
    )
}

# Makes Go take the modules that were downloaded. Private ones are among them, so no other source is asked.
use_downloaded_modules() {
    export GOPROXY="file://$SRC_PKG/.meitner/go/download" GONOPROXY=none
}

# Makes Go take what was compiled with the modules.
use_precompiled_modules() {
    if [ -d "$SRC_PKG/.meitner/go/compiled" ]; then
        export GOCACHE="$SRC_PKG/.meitner/go/compiled"
    fi
}

# compile PACKAGE OUTPUT
compile() {
    printf 'Compiling %s\n' "$1"
    go build -trimpath -buildvcs=false -ldflags='-s -w' -o "$SRC_PKG/$2" "$1"
}
