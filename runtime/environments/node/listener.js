// The form `(req, res)`: Node's request and response, with Express's methods and a parsed body.

import querystring from "node:querystring";

import { useExpress } from "./express.js";
import { sendError } from "./http.js";
import { hasBody, isOpenEnded, keepRawBody, restoreUrl } from "./request.js";

/** @import { Handler, Messages } from "./http.js" */

/**
 * @param {Function} userFunction
 * @param {Messages} messages
 * @returns {Handler}
 */
export function listenerHandler(userFunction, messages) {
  const withExpress = useExpress(messages);
  makeQueryWritable(messages.request);
  return {
    async request(incoming, outgoing) {
      restoreUrl(incoming);
      const { request, response } = withExpress(incoming, outgoing);
      try {
        if (hasBody(request) && !isOpenEnded(request)) {
          await keepRawBody(request);
          request.body = parseBody(request);
        }
        await userFunction(request, response, request.next);
      } catch (error) {
        sendError(response, error);
      }
    },
  };
}

/**
 * Makes `query` a plain property at its first use. Code that was written for Express 4 assigns to it, and an Express 4
 * app that is handed the request replaces its prototype.
 *
 * @param {object} prototype
 */
function makeQueryWritable(prototype) {
  Object.defineProperty(prototype, "query", {
    configurable: true,
    get() {
      return (this.query = Reflect.get(Object.getPrototypeOf(prototype), "query", this));
    },
    set(value) {
      Object.defineProperty(this, "query", { value, writable: true, enumerable: true, configurable: true });
    },
  });
}

/**
 * Parses `rawBody` by its type. The handler may read the stream itself, so a body that does not parse is no error.
 *
 * @param {import("express").Request & {rawBody?: Buffer}} request
 */
function parseBody(request) {
  const { rawBody } = request;
  if (!rawBody || request.headers["content-encoding"]) return undefined;
  if (request.is("urlencoded")) return querystring.parse(rawBody.toString());
  if (request.is("text/*")) return rawBody.toString();
  if (!request.is(["json", "+json"])) return rawBody;
  try {
    return JSON.parse(rawBody.toString());
  } catch {
    return undefined;
  }
}
