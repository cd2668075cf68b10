# Every image, by target: meitner, and env-NAME and builder-NAME for each of node, python, go and binary.
#   docker build -f Containerfile --target meitner -t REGISTRY/meitner:TAG .

FROM rust:1.95-bookworm AS compiled
RUN apt-get update && apt-get install -y --no-install-recommends cmake
WORKDIR /src
COPY . .
# Packed relocations save an installation about 2 MiB of memory.
RUN RUSTFLAGS=-Clink-arg=-Wl,-z,pack-relative-relocs \
        cargo build --locked --release -p meitner -p meitner-brokers -p meitner-env-binary -p meitner-wasm \
        --features meitner/cluster \
    && cargo rustc --locked -p meitner-fetcher --bin meitner-fetcher --profile sidecar -- -C target-feature=+crt-static \
    && cargo rustc --locked -p meitner-env-app --bin meitner-env-app --profile sidecar -- -C target-feature=+crt-static

FROM debian:bookworm-slim AS base
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libssl3 && rm -rf /var/lib/apt/lists/*
ENV HOME=/tmp
USER 10001:10001

FROM base AS env-binary
COPY --from=compiled /src/target/release/meitner-env-binary /src/target/sidecar/meitner-env-app /usr/local/bin/
ENTRYPOINT ["meitner-env-binary"]

FROM base AS builder-binary
COPY runtime/environments/binary/build /usr/local/bin/

FROM node:22-bookworm-slim AS env-node
# Prisma's engines load OpenSSL, which the builder has and the slim image lacks.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates openssl && rm -rf /var/lib/apt/lists/*
WORKDIR /app
COPY runtime/environments/node/*.js runtime/environments/node/*.cjs runtime/environments/node/package*.json ./
RUN npm ci --omit=dev && npm cache clean --force
COPY --from=compiled /src/target/sidecar/meitner-env-app /usr/local/bin/
ENV HOME=/tmp
USER 10001:10001
ENTRYPOINT ["node", "/app/server.js"]

FROM node:22-bookworm AS builder-node
COPY runtime/environments/node/build /usr/local/bin/
ENV HOME=/tmp
USER 10001:10001

FROM python:3.13-slim-bookworm AS env-python
# The builder compiles psycopg2 and mysqlclient against these.
RUN apt-get update && apt-get install -y --no-install-recommends libpq5 libmariadb3 && rm -rf /var/lib/apt/lists/*
WORKDIR /app
COPY runtime/environments/python/*.py runtime/environments/python/requirements.txt ./
# The base image has no bytecode, and a pod cannot keep any, so each start would compile the standard library.
RUN pip install --no-cache-dir --no-compile --target vendor --requirement requirements.txt \
    && python3 -m compileall -q -j 0 --invalidation-mode unchecked-hash /app /usr/local/lib/python3.13
COPY --from=compiled /src/target/sidecar/meitner-env-app /usr/local/bin/
ENV HOME=/tmp
USER 10001:10001
ENTRYPOINT ["python3", "/app/server.py"]

FROM python:3.13-bookworm AS builder-python
COPY runtime/environments/python/builder-requirements.txt /tmp/
RUN pip install --no-cache-dir --requirement /tmp/builder-requirements.txt
COPY runtime/environments/python/build /usr/local/bin/
ENV HOME=/tmp
USER 10001:10001

FROM env-binary AS env-go

FROM golang:1.26-bookworm AS builder-go
COPY runtime/environments/go/build /usr/local/bin/
ENV HOME=/tmp
USER 10001:10001

FROM base AS meitner
COPY --from=compiled /src/target/release/meitner /src/target/release/meitner-triggers /src/target/release/meitner-wasm \
    /src/target/sidecar/meitner-fetcher /usr/local/bin/
ENTRYPOINT ["meitner"]
