# The platform image. Build it with `tests/images/build`; see docs/install.md.
image:
  repository: meitner.local/meitner
  tag: dev
  # "sha256:..."; takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent

# A level, or a filter such as "info,meitner_router=debug".
logLevel: info

crds:
  # Install and upgrade the CRDs with the release. An uninstall never deletes them.
  install: true

# The Secret fission-internal-auth, whose key signs the components' calls to each other.
internalAuth:
  # Set to false to manage the Secret (keys `secret` and, optionally, `oldSecret`) yourself.
  create: true
  # Empty: generated at the first install and kept from then on. Tools that render the chart
  # without access to the cluster, such as Argo CD, need a value here or `create: false`.
  secret: ""
  # The previous key, still accepted while a rotation rolls out.
  oldSecret: ""

# These apply to the pods of every component, and not to function or build pods.
imagePullSecrets: []
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
