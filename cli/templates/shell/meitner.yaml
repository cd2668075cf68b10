functions:
  hello:
    path: functions/hello
    runtime: binary
    handler: hello.sh
    routes: ["GET /hello"]
