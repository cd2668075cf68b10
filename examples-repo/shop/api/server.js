// An ordinary server, which knows nothing of Meitner but how to call another function.

const { readFileSync } = require("node:fs");
const { createServer } = require("node:http");

/** @type {{id: string, name: string, cents: number, grams: number}[]} */
const products = JSON.parse(readFileSync(`${__dirname}/../products.json`, "utf8"));

/**
 * Prices a basket such as `assam=2&pot=1`.
 * @param {URLSearchParams} basket
 * @returns {Promise<[number, unknown]>}
 */
async function checkout(basket) {
  let goods = 0;
  let grams = 0;
  for (const [id, count] of basket) {
    const product = products.find((it) => it.id === id);
    if (!product) return [400, { error: `There is no product ${id}.` }];
    if (!/^\d{1,2}$/.test(count)) return [400, { error: "You can have from 0 to 99 of a product." }];
    goods += product.cents * Number(count);
    grams += product.grams * Number(count);
  }
  const answer = await fetch(`${process.env.MEITNER_URL}/call/shipping?grams=${grams}`);
  if (!answer.ok) throw new Error(`shipping answered ${answer.status}`);
  const { cents: shipping } = /** @type {{cents: number}} */ (await answer.json());
  return [200, { goods, shipping, total: goods + shipping }];
}

/**
 * @param {import("node:http").IncomingMessage} request
 * @returns {Promise<[number, unknown]>}
 */
async function route(request) {
  const url = new URL(request.url ?? "/", "http://localhost");
  if (url.pathname === "/api/products") return [200, products];
  if (url.pathname === "/api/checkout") return checkout(url.searchParams);
  return [404, { error: "There is no such path." }];
}

createServer(async (request, response) => {
  const [status, body] = await route(request).catch((error) => {
    console.error(error);
    return /** @type {const} */ ([502, { error: "The price of shipping is not known just now." }]);
  });
  response.writeHead(status, { "Content-Type": "application/json" }).end(JSON.stringify(body));
}).listen(Number(process.env.PORT ?? 3000));
