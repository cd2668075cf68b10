apiVersion: fission.io/v1
kind: Environment
metadata:
  name: nodejs
spec:
  version: 3
  poolsize: 1
  runtime:
    image: meitner.local/env-node:dev
---
apiVersion: fission.io/v1
kind: Environment
metadata:
  name: python
spec:
  version: 3
  poolsize: 1
  runtime:
    image: meitner.local/env-python:dev
  # With a builder, functions in the short form are built. `build` installs their requirements.txt.
  builder:
    image: meitner.local/builder-python:dev
    command: build
