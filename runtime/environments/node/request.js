// Recovers what the client sent: its URL, the route's variables, and the bytes of the body.

import { Readable } from "node:stream";

import { BadRequest } from "./http.js";

/** @import { Request } from "./http.js" */

/** The largest body that is read before a handler runs. It is Lambda's limit. */
const MAX_BODY_BYTES = 6 * 1024 * 1024;

/**
 * The route's variables, by their names as the route spells them.
 *
 * @param {Request} request
 * @returns {Record<string, string>}
 */
export function pathParams(request) {
  const encoded = request.headers["x-meitner-params"];
  return encoded ? Object.fromEntries(new URLSearchParams(String(encoded))) : {};
}

/**
 * Whether the router has replaced the client's path and Host, as it does unless a Function has `originalRequest`.
 *
 * @param {Request} request
 */
export function isRewritten({ headers: { host = "" }, socket }) {
  return host.endsWith(`:${socket.localPort}`) && /^[\d[]/.test(host);
}

/**
 * The path and query, Host and scheme that the client used.
 *
 * @param {Request} request
 */
export function clientUrl(request) {
  const { headers } = request;
  let target = request.url ?? "/";
  let host = headers.host ?? "localhost";
  if (isRewritten(request)) {
    const sent = String(headers["x-fission-full-url"] ?? target);
    // In a call by name, the function's own path is what follows the name.
    const [, first, second] = sent.split(/[/?]/, 3);
    const isByName =
      first === "fission-function" || (first === "call" && second === headers["x-fission-function-name"]);
    if (!isByName) target = sent;
    host = forwarded(request, "host") ?? host;
  }
  return { target, host, isSecure: forwarded(request, "proto") === "https" };
}

/**
 * Makes a request look as the client sent it.
 *
 * @param {Request} request
 */
export function restoreUrl(request) {
  const { target, host, isSecure } = clientUrl(request);
  request.url = target;
  if (request.headers.host !== host) {
    request.headers.host = host;
    const index = request.rawHeaders.findIndex((text, index) => index % 2 === 0 && text.toLowerCase() === "host");
    if (index >= 0) request.rawHeaders[index + 1] = host;
  }
  // This is where frameworks read the scheme. A connection carries one request at a time.
  /** @type {{encrypted?: boolean}} */ (request.socket).encrypted = isSecure || undefined;
}

/**
 * What the first proxy said of the client's request.
 *
 * @param {Request} request
 * @param {"host" | "proto"} field
 */
function forwarded({ headers }, field) {
  const listed = headers[field === "host" ? "x-forwarded-host" : "x-forwarded-proto"];
  if (listed) return String(listed).split(",")[0].trim();
  const pairs = headers.forwarded?.split(",")[0].split(";");
  const pair = pairs?.map((text) => text.trim()).find((text) => text.toLowerCase().startsWith(`${field}=`));
  return pair?.slice(field.length + 1).replaceAll('"', "");
}

/** @param {Request} request */
export function hasBody({ headers }) {
  return headers["content-length"] !== undefined || headers["transfer-encoding"] !== undefined;
}

/**
 * Whether a body is a stream of unknown length and of no type that is parsed. A handler gets it as it arrives.
 *
 * @param {Request} request
 */
export function isOpenEnded({ headers }) {
  const parsed = /^(text\/|application\/(json|x-www-form-urlencoded|octet-stream)\s*(;|$))/i;
  return headers["transfer-encoding"] !== undefined && !parsed.test(headers["content-type"] ?? "");
}

/**
 * Waits for the whole body and sets `rawBody`, unless the body is too large. The stream is left unread.
 *
 * It must be called in the turn in which the request arrived.
 *
 * @param {Request} request
 * @returns {Promise<void>}
 */
export function keepRawBody(request) {
  return new Promise((resolve) => {
    if (Number(request.headers["content-length"]) > MAX_BODY_BYTES) return resolve();
    /** @type {Buffer[]} */
    const chunks = [];
    let size = 0;
    // The parser hands over each chunk through `push`, and pauses if that returns false.
    request.push = (chunk) => {
      if (chunk === null) {
        request.rawBody = Buffer.concat(chunks);
      } else {
        chunks.push(chunk);
        size += chunk.length;
      }
      if (chunk === null || size > MAX_BODY_BYTES) {
        request.push = Readable.prototype.push;
        resolve();
      }
      Readable.prototype.push.call(request, chunk);
      return true;
    };
  });
}

/**
 * Whether `keepRawBody` gave up.
 *
 * @param {Request} request
 */
export function isTooLarge(request) {
  return hasBody(request) && !request.rawBody;
}

/** @param {Request} request */
export function checkBodySize(request) {
  if (isTooLarge(request)) throw new BadRequest(413, `the body is larger than ${MAX_BODY_BYTES / 2 ** 20} MiB`);
}
