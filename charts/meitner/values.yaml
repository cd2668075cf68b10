# The platform image; docs/install.md says how to build it.
image:
  # The image's name, with its registry.
  repository: meitner.local/meitner
  # The image's tag.
  tag: dev
  # "sha256:..."; takes the place of the tag.
  digest: ""
  # When a node pulls the image.
  pullPolicy: IfNotPresent
  # If the images are for one architecture only, amd64 or arm64: all pods, those of functions too, then keep to such nodes.
  architecture: ""

# Serve only these namespaces. Empty: all. `meitner migrate` adds those that it takes over from Fission.
namespaces: []

# A first Repository, applied after each install and upgrade, in a namespace that is made if need be.
repository:
  # The Repository's name. Empty: none is made.
  name: ""
  # Default: the name.
  namespace: ""
  # As in `kubectl explain repo.spec`; `url` is enough.
  spec: {}

# A level, or a filter such as "info,meitner_router=debug".
logLevel: info

crds:
  # Install and upgrade the CRDs with the release. An uninstall never deletes them.
  install: true

# The Secret fission-internal-auth, whose key signs the components' calls to each other.
internalAuth:
  # Set to false to manage the Secret (keys `secret` and, optionally, `oldSecret`) yourself.
  create: true
  # Empty: a hook makes one at the first install, and it is kept from then on.
  secret: ""
  # The previous key, still accepted while a rotation rolls out.
  oldSecret: ""

controllerApi:
  # Who may call it through the API server's proxy, as `meitner logs`, `invoke` and `apply` do. It then checks each
  # user's own rights. Name your own groups where a policy forbids binding system:authenticated.
  groups: ["system:authenticated"]

networkPolicy:
  # Admit to each component only its own ports, and to the executor's only the other components.
  enabled: true
  # Who may scrape metrics, as a NetworkPolicy's `from`. Empty: anyone.
  metricsFrom: []

monitoring:
  # A PodMonitor and a PrometheusRule, for the Prometheus operator.
  prometheusOperator: false
  # A ConfigMap for Grafana's dashboard sidecar.
  grafanaDashboard: false
  # On those objects, for the selectors of Prometheus and Grafana.
  labels: {}

# Functions' output, and a line for each request. storagesvc keeps them beside the archives.
logs:
  # Whether lines are collected at all.
  enabled: true
  # How long they are kept, in hours or less.
  retention: 168h
  # The most that they take, compressed. Beyond it, the function with the most loses its oldest lines.
  sizeMib: 1024
  # A collector that takes OTLP over HTTP, such as http://collector.monitoring:4318. With one, they go there and are not kept.
  otlpEndpoint: ""

# The routers' traces.
openTelemetry:
  # A collector that takes OTLP over HTTP, such as http://collector.monitoring:4318. Empty: no traces.
  endpoint: ""
  # The share of requests with no traceparent that are traced.
  samplingRate: 0.1

# The way out for Git over HTTP(S), forges, S3, issuers' keys, traces and logs. The API server, the components and functions are called directly.
proxy:
  # For https:// addresses, such as http://proxy.example.com:3128.
  httpsProxy: ""
  # For http:// addresses.
  httpProxy: ""
  # For a proxy with a password: a Secret with the keys httpsProxy and, optionally, httpProxy, in place of those values.
  existingSecret: ""
  # Hosts, domains and CIDRs to call directly, besides loopback, link-local addresses, .svc and .cluster.local.
  noProxy: []

# The Secrets with which Meitner's images are pulled. Each namespace with functions needs them too.
imagePullSecrets: []
# The labels of the nodes that the components may run on. Like the next values, it is not for function or build pods.
nodeSelector: {}
# The tolerations of the components' pods.
tolerations: []
# The PriorityClass of the components' pods.
priorityClassName: ""
# The annotations of the components' pods.
podAnnotations: {}
# Whether a component's replicas must be on different nodes (required), as far as there are nodes, or only should (preferred).
spreadReplicas: preferred
# On OpenShift, which gives each namespace IDs of its own, those that are 10001 are left out.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault

router:
  # The number of routers.
  replicas: 2
  # Threads that carry requests, in each. More replicas use the same CPU better than more threads.
  threads: 1
  service:
    # The type of the Service `router`, which takes all requests.
    type: ClusterIP
    # That Service's annotations, as for a cloud's load balancer.
    annotations: {}
  # How many requests may wait for one function, in each router.
  queueDepth: 1000
  # How long a client may stay silent, or leave an answer unread.
  clientTimeout: 75s
  # How long a connection may wait for its next request. Keep it above your load balancer's. Default: clientTimeout.
  idleTimeout: ""
  # How long a stopping router goes on accepting, while load balancers learn of it.
  drainDelaySeconds: 5
  # How long a stopping router then lets its requests run.
  drainSeconds: 80
  # The networks, such as 10.42.0.0/16, of the proxies whose X-Forwarded-For a route's rate limit believes.
  trustedProxies: []
  # Match paths as they were sent, not decoded.
  useEncodedPath: false
  # Let a port-forward call any function by name, as `fission function test` does. Turn it off if a
  # sidecar passes outside requests to the router from 127.0.0.1 with no X-Forwarded-For.
  portForwardCalls: true
  # Make the Ingresses and HTTPRoutes that triggers ask for.
  publishRoutes: true
  # The class of those Ingresses, unless one has the annotation kubernetes.io/ingress.class. Default: the cluster's.
  ingressClassName: ""
  # The requests and limits of each one.
  resources:
    requests: {cpu: 100m, memory: 32Mi}

# With this on, public routes need a token from POST /auth/login.
authentication:
  # Whether the token is required.
  enabled: false
  # A Secret with the keys username, password and jwtSigningKey.
  secretName: router
  # The `iss` of the tokens.
  jwtIssuer: fission
  # The seconds for which a token is good.
  jwtExpiryTime: 120

# Serves the functions that have `tool` to MCP clients, at /mcp of the Service `mcp`. The routers do this, with no further pod.
mcp:
  # Whether tools are served.
  enabled: false
  # The Service's port.
  port: 8890
  # A Secret whose jwtSigningKey signs the clients' tokens. Default: that of `authentication`, if that is enabled.
  secretName: ""
  # With no such Secret, let whoever can reach the Service call every tool of every namespace.
  allowInsecure: false

executor:
  # One leads; any others stand by.
  replicas: 1
  # The requests and limits of each one.
  resources:
    requests: {cpu: 50m, memory: 32Mi}
  # The pods that Functions keep loaded by their `provisionedConcurrency`.
  provisionedConcurrency:
    # Whether any function keeps pods.
    enabled: true
    # A function that asks for more gets this many.
    maxPerFunction: 20
    # How many of one function's start at once, so that other functions still find pods in the pool.
    maxInflightPerFunction: 4
    # How often windows are opened and closed.
    reconcileInterval: 5s

reconciler:
  # One leads; any others stand by, and take webhooks too.
  replicas: 1
  # The requests and limits of each one.
  resources:
    requests: {cpu: 50m, memory: 64Mi}

# Runs timers, message queues, Kubernetes watches, canaries and WorkflowRuns.
triggers:
  # One leads; any others stand by.
  replicas: 1
  # The requests and limits of each one.
  resources:
    requests: {cpu: 20m, memory: 32Mi}

# For Kafka destinations, and for triggers that name no brokers, as those of `mqtkind: fission` do. Every namespace may use it.
kafka:
  # HOST:PORT, separated by commas.
  brokers: ""
  # A Secret in this namespace, with the keys that a trigger's own may have.
  existingSecret: ""

# The sidecar of function and build pods.
fetcher:
  # The registries of OCI packages that speak plain HTTP: HOST[:PORT], separated by commas.
  allowInsecureRegistries: ""
  # The requests and limits of each one.
  resources:
    requests: {cpu: 10m, memory: 8Mi}
    limits: {memory: 128Mi}

# Pushes each build to a registry as an image, so that another cluster deploys the same commit with no build.
packageRegistry:
  # Whether builds are pushed.
  enabled: false
  # A build goes to PREFIX/NAMESPACE/PACKAGE.
  repositoryPrefix: ""
  # What Packages say in its place, if others reach the registry by another name.
  publishedPrefix: ""
  # A Secret of the type kubernetes.io/dockerconfigjson in this namespace, which may push and pull.
  pushSecret: ""
  # The name that built Packages are given in imagePullSecrets.
  pullSecret: ""
  # Those that speak plain HTTP: HOST[:PORT], separated by commas.
  insecureHosts: ""
  # While the registry is down, builds run and stay in the store. With false they wait for it.
  fallbackToStorage: true

# The images that run and build the functions of a meitner.yaml, and a detected app. A Repository takes new ones with
# its next commit or sync. Default: env-NAME and builder-NAME, beside `image.repository` and with `image.tag`.
runtimes:
  node: {image: "", builder: ""}
  python: {image: "", builder: ""}
  go: {image: "", builder: ""}
  binary: {image: "", builder: ""}

# The pods that host WebAssembly functions.
wasm:
  # Default: the platform image.
  image: ""
  # Instances may take half of the memory limit together.
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {memory: 2Gi}

# The pods that host static sites.
static:
  # A host's caches take up to 64 MiB, and slow downloads up to 256 MiB more.
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {memory: 512Mi}

builds:
  # How many builds run at once.
  parallel: 4
  # How long a build may take, unless its Repository says otherwise.
  timeoutSeconds: 1200
  # After a build from Git, a fresh pod waits this long for the Environment's next one. "0": none does.
  spareFor: 1h
  # How often to look for archives that the store has lost.
  auditInterval: 1m
  # An Environment or a Repository may set others. With no request for disk, a builder requests at most 1Gi.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 4Gi, ephemeral-storage: 16Gi}

storagesvc:
  # More than one needs S3.
  replicas: 1
  # The size of the largest archive.
  maxArchiveSizeMib: 2048
  archivePruner:
    # Whether to delete the archives that no Package names and no pod runs.
    enabled: true
    # Minutes, or a duration such as 90s.
    interval: 60
    # How long after its upload an archive is spared.
    grace: 1m
    # Only log what would be deleted.
    dryRun: false
  # For a cloud's workload identity.
  serviceAccountAnnotations: {}
  # The durable store runs here. If you add a memory limit, give it at least 512Mi: it holds large bodies while it commits.
  resources:
    requests: {cpu: 50m, memory: 64Mi}

# The durable store, which holds background jobs, topics, state and the runs of workflows. It is SQLite on storagesvc's volume,
# unless you give it a PostgreSQL. With neither, it is off.
statestore:
  # Off, whatever needs the store answers 501.
  enabled: true
  external:
    # A connection string, such as postgres://meitner:PASSWORD@postgres.example.com/meitner?sslmode=require.
    dsn: ""
    # A Secret in this namespace with the key dsn, in place of that value.
    existingSecret: ""
    # A Secret whose ca.crt signed the server's certificate. Name it in the connection string, as
    # sslmode=verify-full&sslrootcert=/postgres-ca/ca.crt.
    caSecret: ""
  # For each namespace. At a quota, new work is refused, and what was accepted goes on.
  quotas:
    # Unfinished jobs.
    jobs: 100000
    # Unfinished runs.
    runs: 100000
    # Jobs and steps that run at once.
    running: 128
    # The size of all that is stored.
    sizeMib: 1024
  retention:
    # How long a job or a run that has ended well can be looked up.
    finished: 24h
    # How long a dead letter is kept.
    deadLetters: 336h

asyncInvocation:
  # Let any outside client ask for a background call of any function that has a route, by X-Fission-Invoke-Mode: async.
  # Off, that header counts only for a function that has `invocation`.
  enabled: false

persistence:
  # Off, archives last as long as the pod; those that come from Git or from a source are then made again. The durable store
  # then needs PostgreSQL, as it does with s3.
  enabled: true
  # local or s3
  storageType: local
  # The access mode of the volume.
  accessMode: ReadWriteOnce
  # The size of the volume, which holds archives, logs and the durable store.
  size: 8Gi
  # Default: the cluster's default class. "-": none, for a volume that you make yourself.
  storageClass: ""
  # A PersistentVolumeClaim of your own, in place of a new one.
  existingClaim: ""
  s3:
    # The bucket for archives and logs.
    bucketName: ""
    # A prefix for their keys.
    subDir: ""
    # The bucket's region.
    region: ""
    # The URL of an S3 service other than AWS.
    endPoint: ""
    # With no keys here or in existingSecret, the service account's web identity is used.
    accessKeyId: ""
    # The secret of that key.
    secretAccessKey: ""
    # A Secret with the keys accessKeyId and secretAccessKey.
    existingSecret: ""
    # A Secret whose ca.crt signed the endpoint's certificate.
    caSecret: ""
    # With no other credentials, ask the node's metadata service.
    instanceRole: false
