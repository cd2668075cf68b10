# For a tag v1.2.3: pushes the images for amd64 and arm64, and publishes a release with the chart, its values, and the
# command line for Linux and macOS.
# Set the variable IMAGE_PREFIX (HOST/PATH) and the secrets REGISTRY_USER and REGISTRY_PASSWORD.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
env:
  GH_TOKEN: ${{ github.token }}
  PREFIX: ${{ vars.IMAGE_PREFIX }}
  RUST_VERSION: "1.95"
jobs:
  draft:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - name: Check that the tag is the version
        run: |
          grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          grep -qxF "appVersion: ${GITHUB_REF_NAME#v}" charts/meitner/Chart.yaml
      - run: gh release view "$GITHUB_REF_NAME" || gh release create "$GITHUB_REF_NAME" --draft --generate-notes

  images:
    needs: draft
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, architecture: amd64}
          - {runner: ubuntu-24.04-arm, architecture: arm64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup default "$RUST_VERSION"
      # It compiles the bytecode of env-python.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Push this architecture's images
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${PREFIX%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          cargo run --locked -p meitner-images -- "$PREFIX" --tag "${GITHUB_REF_NAME#v}-${{ matrix.architecture }}"

  command:
    needs: draft
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, platform: linux-amd64}
          - {runner: ubuntu-24.04-arm, platform: linux-arm64}
          - {runner: macos-15-intel, platform: darwin-amd64}
          - {runner: macos-15, platform: darwin-arm64}
    runs-on: ${{ matrix.runner }}
    env:
      # So that a user needs no OpenSSL of the same version, or in the same place.
      OPENSSL_STATIC: "1"
    steps:
      - uses: actions/checkout@v5
      - name: Compile on Debian 12, whose C library is older than the runner's
        if: runner.os == 'Linux'
        run: |
          docker run --rm --env OPENSSL_STATIC --volume "$PWD:/src" --workdir /src "rust:$RUST_VERSION-bookworm" \
            cargo build --locked --release -p meitner --features cluster
      - name: Compile
        if: runner.os == 'macOS'
        run: |
          rustup default "$RUST_VERSION"
          OPENSSL_DIR=$(brew --prefix openssl@3) cargo build --locked --release -p meitner --features cluster
      - name: Attach it
        run: |
          target/release/meitner --version
          tar -czf "meitner-${{ matrix.platform }}.tar.gz" -C target/release meitner
          gh release upload "$GITHUB_REF_NAME" --clobber "meitner-${{ matrix.platform }}.tar.gz"

  publish:
    needs: [images, command]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: rustup default "$RUST_VERSION"
      - name: Join the architectures' images
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${PREFIX%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          version=${GITHUB_REF_NAME#v}
          cargo run --locked -p meitner-images -- "$PREFIX" --join "$version-amd64,$version-arm64" >images.yaml
      - name: Publish
        run: |
          helm package charts/meitner
          gh release download "$GITHUB_REF_NAME" --pattern 'meitner-*.tar.gz'
          sha256sum images.yaml meitner-*.tgz meitner-*.tar.gz >SHA256SUMS
          gh release upload "$GITHUB_REF_NAME" --clobber images.yaml meitner-*.tgz SHA256SUMS
          gh release edit "$GITHUB_REF_NAME" --draft=false
