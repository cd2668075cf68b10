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

  # A step of the workflow in specs/order.yaml.
  order-number:
    path: shop/orders
    handler: orders.number

  # The caller gets a 202 at once, and the function runs as a job.
  order-paid:
    path: shop/orders
    handler: orders.paid
    routes:
      - {path: "/orders/{order}/paid", methods: [POST], async: true}

  hello:
    path: functions/hello
    handler: hello.sh
    routes: ["GET /hello"]
    schedule: CRON_TZ=Europe/Berlin */15 * * * *
