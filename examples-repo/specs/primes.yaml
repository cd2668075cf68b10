apiVersion: fission.io/v1
kind: Function
metadata:
  name: primes
spec:
  environment: python
  package:
    subpath: functions/primes
    functionName: primes.main
    buildcmd: python3 sieve.py
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: primes
spec:
  relativeurl: /primes/{n:[0-9]{1,9}}
  methods: [GET]
  functionref:
    name: primes
