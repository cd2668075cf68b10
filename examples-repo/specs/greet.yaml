apiVersion: fission.io/v1
kind: Function
metadata:
  name: greet
spec:
  environment: nodejs
  package:
    subpath: functions/greet
    functionName: index
  # Node serves many requests at once.
  requestsPerPod: 50
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: greet
spec:
  relativeurl: /greet/{name}
  methods: [GET]
  functionref:
    name: greet
