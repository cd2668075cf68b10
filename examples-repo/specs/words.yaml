# The classic form, as `fission function create --spec` writes it: an archive, a Package and a Function.
kind: ArchiveUploadSpec
name: words-source
include:
  - functions/words/*
---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: words
spec:
  environment:
    name: python
  source:
    type: url
    url: archive://words-source
  buildcmd: ./build.sh
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: words
spec:
  environment:
    name: python
  package:
    packageref:
      name: words
    functionName: words.main
  InvokeStrategy:
    StrategyType: execution
    ExecutionStrategy:
      ExecutorType: poolmgr
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: words
spec:
  relativeurl: /words
  methods: [GET, POST]
  functionref:
    type: name
    name: words
