// `invoke` and `meitner`: what a handler asks of the platform, on the Release of the request that it is handling.

/**
 * @import { Client } from "./client.js"
 * @import { Request } from "./http.js"
 */

/**
 * Calls a function by its name, which a path and a query may follow. It takes and returns what `fetch` does.
 *
 * The call carries the `baggage` header of the request that is being handled, which names the Release.
 *
 * @this {Request}
 * @param {string} target
 * @param {RequestInit} [init]
 * @returns {Promise<Response>}
 */
export async function invoke(target, init) {
  const headers = new Headers(init?.headers);
  if (this.headers.baggage) headers.append("baggage", String(this.headers.baggage));
  return fetch(`${process.env.MEITNER_URL}/call/${target}`, { redirect: "manual", ...init, headers });
}

/** @type {(keyof Client)[]} */
const METHODS = [
  "enqueue",
  "getJob",
  "getState",
  "setState",
  "deleteState",
  "listState",
  "updateState",
  "publish",
  "startRun",
  "getRun",
  "signalRun",
  "cancelRun",
];

/** Stands in for a `Client`, so that only a function which uses one loads its module. */
export class LazyClient {
  #request;

  /** @param {Request} request */
  constructor(request) {
    this.#request = request;
  }

  static {
    for (const name of METHODS) {
      // A getter, so that a method also works when it is taken out of the object.
      Object.defineProperty(this.prototype, name, {
        /** @this {LazyClient} */
        get() {
          return callLazily.bind(null, this.#request, name);
        },
      });
    }
  }
}

/**
 * @param {Request} request
 * @param {keyof Client} method
 * @param {unknown[]} parameters
 */
async function callLazily(request, method, ...parameters) {
  const client = new (await import("./client.js")).Client(String(request.headers.baggage ?? ""));
  return Reflect.apply(client[method], client, parameters);
}
