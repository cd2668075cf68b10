# For a tag v1.2.3: pushes the images, and attaches the chart, its values and the command to a release.
# Set the variable IMAGE_PREFIX (HOST/PATH) and the secrets REGISTRY_USER and REGISTRY_PASSWORD.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
jobs:
  release:
    runs-on: ubuntu-22.04
    env:
      PREFIX: ${{ vars.IMAGE_PREFIX }}
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        run: |
          grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          grep -qxF "appVersion: ${GITHUB_REF_NAME#v}" charts/meitner/Chart.yaml
      - run: rustup default 1.95
      - name: Push the images
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${PREFIX%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          cargo run --locked -p meitner-images -- "$PREFIX" >images.yaml
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          helm package charts/meitner
          tar -czf meitner-linux-amd64.tar.gz -C target/release meitner
          gh release create "$GITHUB_REF_NAME" --generate-notes images.yaml meitner-*.tgz meitner-linux-amd64.tar.gz
