// Lets a server take a burst of new connections at once.
//
// libuv accepts one connection in each turn of the event loop. A turn that answers a thousand requests is long, so the
// last of a burst would wait for many seconds. While connections keep coming, requests wait instead, and turns are short.

import { Readable } from "node:stream";

/** @import { Server } from "node:http" */
/** @import { Handler, Request, Response } from "./http.js" */

/** The longest that requests wait for a burst to end. */
const MAX_HOLD_MS = 100;
const RELEASE = Symbol("release");

/**
 * Gives each of the server's requests to `listener`, as soon as no connection waits to be accepted.
 *
 * @param {Server} server
 * @param {Handler["request"]} listener
 */
export function acceptFirst(server, listener) {
  /** @type {(() => void)[] | undefined} */
  let held;
  let hasAccepted = false;

  /** @param {number} deadline */
  function endOfTurn(deadline) {
    if (hasAccepted && Date.now() < deadline) {
      hasAccepted = false;
      setImmediate(endOfTurn, deadline);
      return;
    }
    // Each has a callback of its own, so that one that throws drops no other.
    for (const release of held ?? []) setImmediate(release);
    held = undefined;
  }

  server.on("connection", () => {
    hasAccepted = true;
    if (held) return;
    held = [];
    setImmediate(endOfTurn, Date.now() + MAX_HOLD_MS);
  });
  server.on("request", (request, response) => {
    if (held) held.push(hold(request, response, listener));
    else listener(request, response);
  });
}

/**
 * Keeps a request's body back too, as a listener expects to be called before any of it has arrived.
 *
 * @param {Request} request
 * @param {Response} response
 * @param {Handler["request"]} listener
 */
function hold(request, response, listener) {
  /** @type {(Buffer | null)[]} */
  const chunks = [];
  request.push = (chunk) => {
    chunks.push(chunk);
    return true;
  };
  // As an event of the request, its release is logged as the request's.
  request.once(RELEASE, () => {
    request.push = Readable.prototype.push;
    if (request.destroyed) return;
    listener(request, response);
    for (const chunk of chunks) request.push(chunk);
  });
  return () => void request.emit(RELEASE);
}
