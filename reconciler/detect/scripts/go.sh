# shellcheck shell=sh disable=SC2154 # common.sh sets $tools.
# A go.mod that asks for a later Go is an error that names both versions.
export CGO_ENABLED=0 GOTOOLCHAIN=local

# What a change of code need not make again: Go's caches of modules and of compiled packages.
kept=$SRC_PKG/.meitner/go
# The parts of the standard library that most servers use.
USUAL_PACKAGES='net/http encoding/json log log/slog database/sql html/template embed flag os/signal'
# Of a module with more packages than this, an app uses few, and compiling all would take minutes.
MAX_PACKAGES=64

# Whether the builder's own caches outlast its builds, as a laptop's do. A second set would only have to be unpacked.
has_lasting_caches() {
    [ -w "$(go env GOCACHE)/trim.txt" ]
}

# Downloads the modules, and compiles the packages that the app may import from its direct requirements.
prepare_modules() {
    if has_lasting_caches; then
        go mod download
        return
    fi
    mkdir -p "$kept/modules" "$kept/compiled"
    use_kept_caches
    go mod download
    for module in $(go list -e -m -f '{{if not (or .Main .Indirect)}}{{.Path}}{{end}}' all); do
        importable_packages "$module"
    done | precompile
    # Go needs only the unpacked modules, and each build must unpack all that is kept.
    rm -rf "$kept/modules/cache/vcs"
    if [ -d "$kept/modules/cache" ]; then
        find "$kept/modules/cache" -type f -name '*.zip' -exec rm -f {} +
    fi
}

# Compiles the packages in vendor/, which are exactly those that the app imports.
prepare_vendored_modules() {
    if has_lasting_caches; then return; fi
    mkdir -p "$kept/compiled"
    use_kept_caches
    sed '/^#/d' vendor/modules.txt | tr -d '\r' | precompile
}

# importable_packages MODULE: prints its libraries, or only its root if it has very many.
importable_packages() {
    GOPROXY=off go list -e -find -f '{{if ne .Name "main"}}{{.ImportPath}}{{end}}' "$1/..." 2>/dev/null |
        grep -Ev '/(internal|examples?)(/|$)' >"$tools/packages" || true
    if [ "$(wc -l <"$tools/packages")" -le "$MAX_PACKAGES" ]; then cat "$tools/packages"; else echo "$1"; fi
}

# Compiles the packages on its input, with the flags of `compile`, as those are part of the cache's keys. A package that
# cannot be compiled is passed over, as the app may not import it.
precompile() {
    # shellcheck disable=SC2046,SC2086 # A package's path has no spaces.
    GOPROXY=off go list -e -trimpath -export -deps $USUAL_PACKAGES $(cat) >/dev/null
}

# Makes Go use the caches that came with the dependencies, if any did.
use_kept_caches() {
    if [ -d "$kept/modules" ]; then
        # Go would make the modules' directories read-only, and the build's files could then not be deleted.
        GOFLAGS="$(go env GOFLAGS) -modcacherw"
        export GOFLAGS GOMODCACHE="$kept/modules"
    fi
    if [ -d "$kept/compiled" ]; then export GOCACHE="$kept/compiled"; fi
}

# compile PACKAGE OUTPUT
compile() {
    printf 'Compiling %s\n' "$1"
    go build -trimpath -buildvcs=false -ldflags='-s -w' -o "$SRC_PKG/$2" "$1"
}
