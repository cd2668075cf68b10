# New apps from the frameworks' own generators, and a copy of each package that they need. Sourced by tests/cluster.
# The cluster reaches no registry, so test_starters.py serves those copies inside it.
# shellcheck shell=bash

STARTERS=$TOOLS/starters
# The lock files name this address, and the test replaces it with its own.
STARTERS_MIRROR=127.0.0.1:20873

# Verdaccio keeps whatever is asked of it, from the registry that this machine's npm uses.
start_npm_mirror() {
    npm install --prefix "$STARTERS/verdaccio" --loglevel=error verdaccio@6.1
    cat >"$STARTERS/verdaccio.yaml" <<YAML
storage: $STARTERS/npm
uplinks: {upstream: {url: "$(npm config get registry)", timeout: 5m, max_fails: 100}}
packages: {"**": {access: \$all, proxy: upstream}}
web: {enable: false}
log: {type: stdout, level: error}
YAML
    "$STARTERS/verdaccio/node_modules/.bin/verdaccio" --config "$STARTERS/verdaccio.yaml" --listen "$STARTERS_MIRROR" &
    # shellcheck disable=SC2064 # It is this process that is to be ended.
    trap "kill $!" EXIT
    curl --silent --fail --retry 60 --retry-delay 1 --retry-connrefused --noproxy '*' --output /dev/null \
        "http://$STARTERS_MIRROR/-/ping"
}

generate_node_starters() (
    start_npm_mirror
    export NPM_CONFIG_REGISTRY=http://$STARTERS_MIRROR YARN_NPM_REGISTRY_SERVER=http://$STARTERS_MIRROR
    export NPM_CONFIG_YES=true YARN_UNSAFE_HTTP_WHITELIST=127.0.0.1 YARN_ENABLE_IMMUTABLE_INSTALLS=false CI=1
    # With a cache of the user's, a package would not pass through the mirror.
    export NPM_CONFIG_CACHE=$STARTERS/cache/npm YARN_GLOBAL_FOLDER=$STARTERS/cache/berry
    cd "$STARTERS/apps" || exit

    npx express-generator@4 --view=pug --git express
    (cd express && npm install)

    npx fastify-cli@7 generate fastify --esm
    (cd fastify && npm install)

    # The usual template downloads fonts in its build.
    npx create-next-app@16 next --yes --empty --skip-install --disable-git
    (cd next && npx pnpm@10 install --store-dir "$STARTERS/cache/pnpm")

    npx @nestjs/cli@11 new nest --package-manager yarn --skip-install --skip-git
    (cd nest && npx yarn@1 install --registry "$NPM_CONFIG_REGISTRY" --cache-folder "$STARTERS/cache/yarn")

    npx create-vite@8 vite --template react-ts --no-interactive
    (cd vite && touch yarn.lock && YARN_NODE_LINKER=node-modules npx --package=@yarnpkg/cli-dist@4 yarn install)

    rm -rf ./*/{node_modules,.yarn}
)

generate_python_starters() (
    local bin=$TOOLS/python/bin wheel name
    cd "$STARTERS/apps" || exit
    "$bin/uv" tool run --python "$bin/python" --from 'django==5.2.*' django-admin startproject shop
    mv shop django && echo 'django==5.2.*' >django/requirements.txt
    "$bin/uv" init --python "$bin/python" --vcs none --author-from none --name shop uv

    # An index is a directory of files for each project, under its name in lower case.
    "$bin/pip" download --quiet --only-binary :all: --dest "$STARTERS/cache/wheels" \
        'django==5.2.*' gunicorn fastapi uvicorn websockets "uv-build==$("$bin/uv" self version --short)"
    for wheel in "$STARTERS"/cache/wheels/*.whl; do
        name=$(basename "$wheel" | cut -d- -f1 | tr 'A-Z_.' 'a-z--')
        mkdir -p "$STARTERS/pypi/$name" && mv "$wheel" "$STARTERS/pypi/$name"
    done
)

generate_starters() {
    say "Generating apps in $STARTERS"
    rm -rf "$STARTERS" && mkdir -p "$STARTERS/apps"
    generate_node_starters
    generate_python_starters
    rm -rf "$STARTERS/cache"
}

starters() {
    need_python_tools
    once "$STARTERS.stamp" "$(fingerprint "$ROOT/tests/lib/starters.sh")" generate_starters
}
