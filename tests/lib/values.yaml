# The test cluster is one small node, and tests should not wait a minute for a lost archive to be noticed.
builds:
  auditInterval: 10s
  resources:
    requests: {cpu: 1m, memory: 16Mi}
fetcher:
  # Where the tests of OCI packages start one.
  allowInsecureRegistries: 10.244.0.1:5001
  resources:
    requests: {cpu: 1m}
kafka:
  # Where the queue tests start one.
  brokers: 10.244.0.1:9092
mcp:
  # Fission's own test of tools brings no token.
  enabled: true
  allowInsecure: true
router:
  drainSeconds: 20
  queueDepth: 200
static:
  resources:
    requests: {cpu: 1m}
wasm:
  # Apart from the platform's, so that the cluster can start before wasmtime is compiled.
  image: meitner.local/wasm:dev
  resources:
    requests: {cpu: 1m}
