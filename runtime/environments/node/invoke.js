// `invoke` and `meitner`: what a handler asks of the platform, on the Release of the request that it is handling.

/**
 * @import { Client } from "./client.js"
 * @import { Request } from "./http.js"
 */

/** The headers that a handler's calls pass on: `baggage` names the Release, and the others are the trace context. */
const PASSED_ON = ["baggage", "traceparent", "tracestate"];

/**
 * @param {Request} request
 * @returns {Record<string, string>}
 */
function contextOf({ headers }) {
  return Object.fromEntries(PASSED_ON.filter((name) => headers[name]).map((name) => [name, String(headers[name])]));
}

/**
 * Calls a function by its name, which a path and a query may follow. It takes and returns what `fetch` does.
 *
 * The call stays on the Release of the request that is being handled, and in its trace unless it names another.
 *
 * @this {Request}
 * @param {string} target
 * @param {RequestInit} [init]
 * @returns {Promise<Response>}
 */
export async function invoke(target, init) {
  const headers = new Headers(init?.headers);
  const hasOwnTrace = headers.has("traceparent");
  for (const [name, value] of Object.entries(contextOf(this))) {
    if (name === "baggage" || !hasOwnTrace) headers.append(name, value);
  }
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
  const client = new (await import("./client.js")).Client(contextOf(request));
  return Reflect.apply(client[method], client, parameters);
}
