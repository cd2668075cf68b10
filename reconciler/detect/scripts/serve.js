// Serves what a module exports, for an app that does not listen by itself: `node serve.mjs FILE`.

import http from "node:http";
import net from "node:net";
import path from "node:path";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { pathToFileURL } from "node:url";

/**
 * Turns a function from a Request to a Response into a listener for Node's server.
 *
 * @param {(request: Request) => Response | Promise<Response>} fetch
 * @returns {http.RequestListener}
 */
function listenerOf(fetch) {
  return async (incoming, outgoing) => {
    const hungUp = new AbortController();
    outgoing.on("close", () => outgoing.writableFinished || hungUp.abort());
    try {
      const scheme = incoming.headers["x-forwarded-proto"] === "https" ? "https" : "http";
      const hasBody = incoming.method !== "GET" && incoming.method !== "HEAD";
      const request = new Request(`${scheme}://${incoming.headers.host}${incoming.url}`, {
        method: incoming.method,
        headers: Object.entries(incoming.headers).map(([name, value]) => [name, String(value)]),
        body: hasBody ? /** @type {any} */ (Readable.toWeb(incoming)) : null,
        signal: hungUp.signal,
        ...{ duplex: "half" },
      });
      const response = await fetch(request);
      outgoing.writeHead(response.status, [...response.headers].flat());
      await pipeline(/** @type {any} */ (response.body ?? []), outgoing);
    } catch (error) {
      if (!hungUp.signal.aborted) console.error(error);
      if (outgoing.headersSent) outgoing.destroy();
      else outgoing.writeHead(500).end("Internal Server Error");
    }
  };
}

/**
 * The server for an exported value, if it is something that can answer requests.
 *
 * @param {any} app
 * @returns {Promise<net.Server | undefined>}
 */
async function serverOf(app) {
  if (app instanceof net.Server) return app;
  if (typeof app?.fetch === "function") {
    const context = { waitUntil: (/** @type {unknown} */ work) => Promise.resolve(work).catch(console.error) };
    return http.createServer(listenerOf((request) => app.fetch(request, process.env, context)));
  }
  // Fastify.
  if (app?.server instanceof net.Server && typeof app.ready === "function") return app.ready().then(() => app.server);
  // Koa.
  if (typeof app?.callback === "function") return http.createServer(app.callback());
  // Express, or a plain `(req, res)`.
  if (typeof app === "function") return http.createServer(app);
  return undefined;
}

// The app sees itself as the program.
const file = process.argv[2];
process.argv.splice(1, 2, path.resolve(file));
const module = await import(pathToFileURL(process.argv[1]).href);
let server;
for (const app of [module.default?.default, module.default, module.app, module.default?.app, module.server, module]) {
  server ??= await serverOf(app);
}
if (!server) {
  // It may yet start a server of its own.
  process.once("beforeExit", () => {
    console.error(`${file} starts no server and exports none; write the command as \`run\` in meitner.yaml`);
    process.exitCode = 1;
  });
} else if (!server.listening) {
  // Longer than the router keeps an idle connection.
  Object.assign(server, { keepAliveTimeout: 120_000 });
  server.listen(Number(process.env.PORT), process.env.HOST);
}
