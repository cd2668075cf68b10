# shellcheck shell=sh disable=SC2154 # common.sh sets $tools.
export NPM_CONFIG_AUDIT=false NPM_CONFIG_FUND=false NPM_CONFIG_UPDATE_NOTIFIER=false
export HUSKY=0 NEXT_TELEMETRY_DISABLED=1
# Yarn's Plug'n'Play would need Yarn wherever the app runs.
export YARN_NODE_LINKER=node-modules YARN_ENABLE_TELEMETRY=0

# check_node FILE RANGE: warns if this Node.js is not the one that the file asks for. npm has the library for that.
# shellcheck disable=SC2016 # The dollar signs are for JavaScript.
check_node() {
    node -e '
        const [npm, file, range] = process.argv.slice(1);
        let fits = false;
        try {
            fits = module.require("module").createRequire(fs.realpathSync(npm))("semver").satisfies(process.version, range);
        } catch {}
        if (!fits) console.error(`warning: ${file} asks for Node.js ${range}, and this is ${process.version}`);
    ' "$(command -v npm)" "$1" "$2"
}

# Gives npm the token in $NPM_TOKEN, outside the package so that it is not shipped. npm expands the variable itself.
log_in() {
    if [ -n "${NPM_TOKEN:-}" ] && [ -n "${NPM_REGISTRY:-}" ]; then
        export NPM_CONFIG_USERCONFIG="$tools/login"
        printf '%s\n' "//$NPM_REGISTRY/:_authToken=\${NPM_TOKEN}" >"$NPM_CONFIG_USERCONFIG"
    fi
}

# install_tool DIRECTORY PACKAGE: installs a package apart from the app's, from the registry that the app uses.
install_tool() {
    mkdir -p "$1"
    if [ -f .npmrc ]; then cp .npmrc "$1/.npmrc"; fi
    npm install --prefix "$1" --no-save --no-package-lock --loglevel=error "$2"
    rm -f "$1/.npmrc"
}

# use_manager PROGRAM PACKAGE VERSION: puts that version of pnpm or Yarn on the PATH.
use_manager() {
    case $(cd "$tools" && COREPACK_ENABLE_NETWORK=0 "$1" --version 2>/dev/null) in
    "$3" | "$3".*) ;;
    *)
        printf 'Installing %s %s\n' "$1" "$3"
        install_tool "$tools/manager" "$2@$3"
        PATH=$tools/manager/node_modules/.bin:$PATH
        ;;
    esac
}

# Makes Yarn 1 use npm's registry. Its lock file names Yarn's own, which holds the same packages.
point_yarn_at_registry() {
    if ! grep -qs '^"*registry' .yarnrc; then
        YARN_REGISTRY=$(npm config get registry --no-workspaces)
        export YARN_REGISTRY
        if [ -f yarn.lock ]; then
            node -e '
                const registry = process.env.YARN_REGISTRY.replace(/\/*$/, "/");
                const lock = fs.readFileSync("yarn.lock", "utf8");
                fs.writeFileSync("yarn.lock", lock.replace(/https:\/\/registry\.yarnpkg\.com\//g, () => registry));
            '
        fi
    fi
}

# Makes later versions of Yarn use npm's registry.
point_berry_at_registry() {
    if [ -z "${YARN_NPM_REGISTRY_SERVER:-}" ] && ! grep -qs '^npmRegistryServer' .yarnrc.yml; then
        YARN_NPM_REGISTRY_SERVER=$(npm config get registry --no-workspaces)
        export YARN_NPM_REGISTRY_SERVER
    fi
}

# compile SOURCE OUTPUT: turns TypeScript, and the app's files that it imports, into one module of JavaScript.
compile() {
    printf 'Compiling %s\n' "$1"
    .meitner/node/node_modules/.bin/esbuild "./$1" --outfile="./$2" --log-level=warning \
        --bundle --packages=external --platform=node --format=esm --target="node$(node -p process.versions.node)" \
        --define:__dirname=import.meta.dirname --define:__filename=import.meta.filename \
        --banner:js='globalThis.require ??= (await import("node:module")).createRequire(import.meta.url);'
}
