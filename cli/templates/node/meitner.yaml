functions:
  app:
    # It is started by `npm start`, as package.json has that script.
    routes: ["/*"]
