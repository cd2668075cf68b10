functions:
  hello:
    path: functions/hello
    runtime: python
    handler: hello.main
    routes: ["GET /hello"]
