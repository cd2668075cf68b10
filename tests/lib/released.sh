# The last release of Meitner, built from Git's history, for the upgrade test. Sourced by tests/cluster.
# shellcheck shell=bash

# The commit that test_upgrade.py upgrades from. Move it at each release.
RELEASED_COMMIT=acbf7ae4622998eadd1e3634f3c21dcf29339add
RELEASED=$TOOLS/released/$RELEASED_COMMIT

extract_released() {
    git -C "$ROOT" cat-file -e "$RELEASED_COMMIT^{commit}" ||
        die "the upgrade test needs the commit $RELEASED_COMMIT; in a shallow clone, run: git fetch --unshallow"
    mkdir -p "$RELEASED"
    git -C "$ROOT" archive "$RELEASED_COMMIT" | tar -x -C "$RELEASED"
}

# The programs go to a target directory of their own, and the intermediate files to the checkout's, where most
# dependencies are compiled already. Cargo hashes a wrapper's path into the file names of the workspace's own crates,
# so with one that does nothing they cannot replace the checkout's.
compile_released() {
    say "Building the released commit in $RELEASED"
    printf '#!/bin/sh\nexec "$@"\n' >"$RELEASED/rustc-wrapper"
    chmod +x "$RELEASED/rustc-wrapper"
    (
        cd "$RELEASED" || exit
        export CARGO_TARGET_DIR=$RELEASED/target CARGO_BUILD_BUILD_DIR=$TARGET
        export RUSTC_WORKSPACE_WRAPPER=$RELEASED/rustc-wrapper CARGO_INCREMENTAL=0
        cargo build --locked --workspace "$AS_TESTED" --bin meitner --bin meitner-triggers --bin meitner-env-binary
        cargo rustc --locked -p meitner-fetcher --bin meitner-fetcher --profile sidecar -- -C target-feature=+crt-static
    )
}

build_released() {
    once "$RELEASED.extracted" yes extract_released
    once "$RELEASED.compiled" yes compile_released
}

# Gives the cluster the platform's image and those of the binary environment, with the tag `released`.
load_released() {
    local name
    for name in meitner env-binary builder-binary; do
        TARGET=$RELEASED/target ENVIRONMENTS=$RELEASED/runtime/environments IMAGE_TAG=released \
            once "$STATE/images/$name-released" "$RELEASED_COMMIT" load_image "$name" "$RELEASED/target/debug"
    done
}
