# No single pod or node matters. It needs a bucket: set persistence.s3 too.
# Background jobs, state and workflows need PostgreSQL here: set statestore.external.existingSecret, or they are off.
spreadReplicas: required
# A replica on a lost node is replaced after this time, and not after Kubernetes' five minutes.
tolerations:
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
router:
  replicas: 3
executor:
  replicas: 2
reconciler:
  replicas: 2
triggers:
  replicas: 2
storagesvc:
  replicas: 2
persistence:
  storageType: s3
