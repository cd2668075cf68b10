# A WebAssembly function, built from Go. Its Environment only builds: the module runs in the namespace's host.
apiVersion: fission.io/v1
kind: Environment
metadata: {name: go-wasm}
spec:
  builder: {image: "golang:1.26", command: sh build.sh}
---
apiVersion: fission.io/v1
kind: Function
metadata: {name: reverse}
spec:
  environment: go-wasm
  package: {subpath: functions/reverse, functionName: reverse.wasm}
  InvokeStrategy: {ExecutionStrategy: {ExecutorType: wasm}}
  resources: {limits: {memory: 64Mi}}
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata: {name: reverse}
spec:
  relativeurl: /reverse
  methods: [POST]
  functionref: {name: reverse}
