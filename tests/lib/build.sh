# Compiles what the tests run. Sourced by the other scripts.
# shellcheck shell=bash

TARGET=${CARGO_TARGET_DIR:-$ROOT/target}
PROBE=$TARGET/probe

# The features of `cargo test --workspace`, so that neither compiles a dependency again.
AS_TESTED=--features=tokio/test-util

build_platform() {
    (cd "$ROOT" && cargo build --locked --workspace $AS_TESTED --bin meitner --bin meitner-triggers \
        --bin meitner-env-binary --bin meitner-env-app)
}

build_all() {
    (cd "$ROOT" && cargo build --locked --workspace $AS_TESTED)
    build_probes
}

# Linked as for the images.
build_release() {
    (cd "$ROOT" && RUSTFLAGS=-Clink-arg=-Wl,-z,pack-relative-relocs cargo build --locked --workspace --release \
        --bin meitner --bin meitner-triggers --bin meitner-env-binary --bin meitner-env-app --bin meitner-wasm)
    build_probes
}

build_probes() {
    need_wasm_targets
    (cd "$ROOT/tests/wasm" && cargo build --quiet --locked --release --target-dir "$PROBE" --target wasm32-wasip2 --lib &&
        cargo build --quiet --locked --release --target-dir "$PROBE" --target wasm32-wasip1 --bins)
}

# It runs inside any builder image, so it is static.
build_fetcher() {
    (cd "$ROOT" && RUSTC_WORKSPACE_WRAPPER="" cargo rustc -p meitner-fetcher --bin meitner-fetcher --profile sidecar -- -C target-feature=+crt-static)
}
