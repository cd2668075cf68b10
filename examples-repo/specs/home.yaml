apiVersion: fission.io/v1
kind: Function
metadata:
  name: home
spec:
  environment: shell
  package:
    subpath: functions/home
    functionName: home.sh
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: home
spec:
  relativeurl: /
  methods: [GET]
  functionref:
    name: home
