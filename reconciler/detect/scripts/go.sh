# shellcheck shell=sh disable=SC2154 # common.sh sets $tools.
# A go.mod that asks for a later Go is an error that names both versions.
export CGO_ENABLED=0 GOTOOLCHAIN=local

# Downloads the modules, and keeps them as the files of a module proxy.
download_modules() {
    cached=file://$(go env GOMODCACHE)/cache/download
    GOPROXY=$cached,$(go env GOPROXY) GOMODCACHE=$tools/modules GOFLAGS=-modcacherw go mod download
    move "$tools/modules/cache" "$SRC_PKG/.meitner/go" download
}

# Makes Go take the modules that were downloaded. Private ones are among them, so no other source is asked.
use_downloaded_modules() {
    export GOPROXY="file://$SRC_PKG/.meitner/go/download" GONOPROXY=none
}

# compile PACKAGE OUTPUT
compile() {
    printf 'Compiling %s\n' "$1"
    go build -trimpath -buildvcs=false -ldflags='-s -w' -o "$SRC_PKG/$2" "$1"
}
