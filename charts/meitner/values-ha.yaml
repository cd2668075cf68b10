# No single pod matters. It needs a bucket: set persistence.s3 too.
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
