apiVersion: fission.io/v1
kind: Environment
metadata:
  name: shell
spec:
  version: 3
  poolsize: 1
  runtime:
    image: "IMAGE"
