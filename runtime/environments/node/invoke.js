// `invoke`: calls another function of the same Release.

/** @import { Request } from "./http.js" */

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
