apiVersion: fission.io/v1
kind: Workflow
metadata:
  name: order
spec:
  startAt: number
  states:
    number:
      type: Task
      function: {name: order-number}
      retry: {maxAttempts: 3}
      next: payment
    # No pod runs for an order while it waits.
    payment:
      type: Wait
      event: paid
      timeout: 12h
      resultPath: $.paid
      end: true
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: order
spec:
  relativeurl: /orders
  methods: [POST]
  functionref:
    workflow: order
