# Applied where the Repository has `overlay: production`. Each document is merged into the object of its name.
kind: Environment
metadata: {name: nodejs}
spec:
  poolsize: 3
  runtime: {image: registry.example.com/meitner/env-node:0.1.0}
---
kind: Environment
metadata: {name: python}
spec:
  runtime: {image: registry.example.com/meitner/env-python:0.1.0}
  builder: {image: registry.example.com/meitner/builder-python:0.1.0}
---
# What meitner.yaml declares can be patched too. Its runtimes' images come from the chart.
kind: Function
metadata: {name: api}
spec: {retainPods: 1}
