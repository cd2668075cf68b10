#!/bin/sh
set -eu
GOOS=wasip1 GOARCH=wasm go build -trimpath -ldflags=-s -o "$DEPLOY_PKG/reverse.wasm" .
