functions:
  app:
    # It is built and started as a Go program, as go.mod is here.
    routes: ["/*"]
