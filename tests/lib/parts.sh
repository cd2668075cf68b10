# Parts that a production cluster has, and only some tests need. Sourced by tests/cluster.
# shellcheck shell=bash

# go_install PACKAGE@VERSION: without the optimizer, as compiling these takes much longer than the tests that run them.
go_install() {
    say "Compiling $1"
    need_go
    (cd "$TOOLS" && CGO_ENABLED=0 GOBIN=$TOOLS/parts go install -gcflags='all=-N -l -dwarf=false' -ldflags='-s -w' "$1")
}

# need_go_program PACKAGE@VERSION
need_go_program() {
    local package=${1%@*}
    once "$TOOLS/${package##*/}.stamp" "$1" go_install "$1"
}

install_gateway_crds() {
    local module
    need_go
    module=$(cd "$TOOLS" && go mod download -json "$1" | grep -oP '"Dir": "\K[^"]+')
    mkdir -p "$TOOLS/parts"
    cat "$module"/config/crd/standard/gateway.networking.k8s.io_*.yaml |
        sed 's/^apiVersion:/---\n&/' >"$TOOLS/parts/gateway-api.yaml"
}

need_traefik() {
    local gateway_api=sigs.k8s.io/gateway-api@v1.5.1
    need_conda traefik 3.7
    once "$TOOLS/gateway-api.stamp" "$gateway_api" install_gateway_crds "$gateway_api"
}

# An old version with known flaws, which is fit only for tests.
need_kube_router() {
    have ipset || apt_install ipset
    need_go_program github.com/cloudnativelabs/kube-router/v2/cmd/kube-router@v2.1.0
}

need_metrics_server() {
    need_go_program sigs.k8s.io/metrics-server/cmd/metrics-server@v0.8.1
}
