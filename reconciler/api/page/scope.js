// What a view is about: one Repository's production, or one of its previews.

import { addressOf } from "./address.js";
import { call, stream } from "./api.js";

/**
 * @typedef {import("./address.js").Query} Query
 * @typedef {ReturnType<typeof scopeOf>} Scope
 * @typedef {{scope: Scope, item: string, query: Record<string, string>}} ViewProps
 */

/**
 * @param {string} namespace
 * @param {import("./types.js").Overview} overview
 * @param {import("./types.js").RepositoryOverview} repository
 * @param {import("./types.js").PreviewOverview | undefined} preview
 * @param {import("./types.js").Rights} may
 */
export function scopeOf(namespace, overview, repository, preview, may) {
  const base = `namespaces/${encodeURIComponent(namespace)}`;
  const track = { repository: repository.name, preview: preview?.name };
  return {
    overview,
    repository,
    preview,
    may,
    track: preview ?? repository,
    /** What its Releases have in `spec.repository`. */
    trackName: preview?.trackName ?? repository.name,
    /** @type {(view?: string, item?: string, query?: Query) => string} The address of a view of the same track. */
    href: (view = "", item = "", query = {}) => addressOf([namespace, repository.name, view, item], { preview: preview?.name, ...query }),
    /** @type {(path: string, query?: Query) => Promise<any>} */
    get: (path, query) => call(`${base}/${path}`, { query: { ...track, ...query } }),
    /** @type {(method: string, path: string, body?: object, query?: Query) => Promise<any>} */
    send: (method, path, body, query) => call(`${base}/${path}`, { method, body, query: { ...track, ...query } }),
    /** @type {(path: string, query: Query, signal?: AbortSignal) => AsyncGenerator<any[]>} */
    stream: (path, query, signal) => stream(`${base}/${path}`, { query: { ...track, ...query }, signal }),
  };
}
