// The form `fetch`: a function from the web's Request to its Response.

import { RequestError, getRequestListener } from "@hono/node-server";

import { waitUntil } from "./background.js";
import { BadRequest } from "./http.js";
import { LazyClient, invoke } from "./invoke.js";
import { checkBodySize, clientUrl, isTooLarge, pathParams, restoreUrl } from "./request.js";

/** @import { Handler, Request as Incoming, Response as Outgoing } from "./http.js" */

/**
 * A `fetch` method, and a function of three parameters, take `(request, env, context)`. Others take `(request, context)`.
 *
 * @param {Function | {fetch: Function}} exported
 * @param {{overrideGlobalObjects?: boolean}} [options] By default, lighter classes replace Request and Response.
 * @returns {Handler}
 */
export function fetchHandler(exported, options) {
  /** @type {(request: Request, context: object) => unknown} */
  let call;
  if (typeof exported !== "function") call = (request, context) => exported.fetch(request, process.env, context);
  else if (exported.length > 2) call = (request, context) => exported(request, process.env, context);
  else call = (request, context) => exported(request, context);

  const listener = getRequestListener(
    (request, bindings) => {
      const incoming = /** @type {Incoming} */ (bindings.incoming);
      const params = pathParams(incoming);
      const meitner = new LazyClient(incoming);
      const context = { params, waitUntil, passThroughOnException, invoke: invoke.bind(incoming), meitner };
      const result = call(Object.assign(request, { params }), context);
      return result instanceof Response ? result : Promise.resolve(result).then(checkResponse);
    },
    { errorHandler, ...options },
  );
  return {
    request(request, response) {
      restoreUrl(request);
      listener(request, response);
    },
  };
}

/**
 * Makes a Request of one whose body has been kept, and leaves that as it is.
 *
 * @param {Incoming} incoming
 */
export function toRequest(incoming) {
  const { target, host, isSecure } = clientUrl(incoming);
  const { method, rawBody } = incoming;
  const headers = new Headers();
  for (const [name, values] of Object.entries({ ...incoming.headersDistinct, host: [host] })) {
    for (const value of values) headers.append(name, value);
  }
  const url = `${isSecure ? "https" : "http"}://${host}${target}`;
  if (!URL.canParse(url)) throw new BadRequest(400, "the Host header is not valid");
  if (method === "GET" || method === "HEAD") return new Request(url, { method, headers });
  const body = isTooLarge(incoming) ? new ReadableStream({ pull: () => checkBodySize(incoming) }) : rawBody;
  return new Request(url, /** @type {RequestInit} */ ({ method, headers, body, duplex: "half" }));
}

/**
 * Sends a Response that a function of another form has returned.
 *
 * @param {Incoming} request
 * @param {Outgoing} response
 * @param {Response} result
 */
export function sendResponse(request, response, result) {
  return getRequestListener(() => result, { errorHandler, overrideGlobalObjects: false })(request, response);
}

/** @param {unknown} result */
function checkResponse(result) {
  if (result instanceof Response) return result;
  throw new TypeError(`the function returned ${typeof result}, not a Response`);
}

/** @param {unknown} error */
function errorHandler(error) {
  if (error instanceof RequestError) return new Response(error.message, { status: 400 });
  console.error(error);
  return new Response("Internal server error", { status: 500 });
}

/** Cloudflare's context has this, and code written for it may call it. There is no origin to pass a request to. */
function passThroughOnException() {}
