// Calls a throwaway function of each common form, so that a pod's first real request runs code that is compiled.

import { createHook } from "node:async_hooks";
import { once } from "node:events";
import { connect } from "node:net";
import { json } from "node:stream/consumers";

import { fetchHandler } from "./fetch.js";
import { createHandler } from "./forms.js";
import { createServer } from "./http.js";
import { loadExport } from "./load.js";

/** @import { Handler } from "./http.js" */

const REQUESTS = [
  "GET /?a=1 HTTP/1.1\r\nHost: localhost\r\nX-Meitner-Params: a=1\r\n\r\n",
  "POST / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}",
];

/** @type {Handler} It reads and answers as the server does a request to load. */
const loader = {
  async request(request, response) {
    if (request.method === "POST") await json(request);
    response.writeHead(202).end();
  },
};

/** @type {import("express").RequestHandler} */
export const node = async (request, response) => response.json(request.method === "POST" ? await json(request) : {});

/** It uses a server of its own, and changes no global, so the real function finds no trace of it. */
export async function warm() {
  /** @type {Handler} */
  let handler;
  const { server, messages } = createServer((request, response) => handler.request(request, response));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  // A real request is followed by such a hook, for the sake of its lines in the log.
  const hook = createHook({ init() {} });
  try {
    const handlers = [loader, fetchHandler(() => new Response("warm"), { overrideGlobalObjects: false })];
    for (const name of ["warm.node", "warm.cjs"]) {
      handlers.push(await createHandler(await loadExport(import.meta.dirname, name), messages));
    }
    hook.enable();
    for (handler of handlers) {
      const socket = connect(port, "127.0.0.1").resume();
      socket.write(REQUESTS.join(""));
      await once(socket, "close");
    }
  } finally {
    hook.disable();
    server.close();
  }
}
