apiVersion: fission.io/v1
kind: Function
metadata:
  name: hello
spec:
  environment: shell
  package:
    subpath: functions/hello
    functionName: hello.sh
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: hello
spec:
  relativeurl: /hello
  methods: [GET]
  functionref:
    name: hello
