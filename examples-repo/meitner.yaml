# A small shop, and a script. Three more functions are in specs/, in Fission's form.
functions:
  web:
    path: shop/web
    static: .
    routes: ["GET,HEAD /", "GET,HEAD /assets/*"]

  api:
    path: shop/api
    run: node server.js
    include: [shop/products.json]
    routes: ["/api/*"]

  # It has no route, so only the other functions can call it.
  shipping:
    path: shop/shipping
    handler: shipping.quote

  hello:
    path: functions/hello
    handler: hello.sh
    routes: ["GET /hello"]
    schedule: CRON_TZ=Europe/Berlin */15 * * * *
