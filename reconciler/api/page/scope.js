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
 * @param {import("./types.js").Overview & {isStale?: boolean}} overview
 * @param {import("./types.js").RepositoryOverview} repository
 * @param {import("./types.js").PreviewOverview | undefined} preview
 * @param {import("./types.js").Rights} may
 */
export function scopeOf(namespace, overview, repository, preview, may) {
  const base = `namespaces/${encodeURIComponent(namespace)}`;
  /** @type {(path: string, query?: Query) => Query} */
  const inTrack = (path, query = {}) => {
    // A name or an id is one object's in the whole namespace. Without the Repository, it also finds one that is not from Git.
    const isNamed = query.function || query.route || query.request || /^(jobs|runs)\//.test(path);
    return { repository: isNamed ? undefined : repository.name, preview: preview?.name, ...query };
  };
  return {
    overview,
    repository,
    preview,
    may,
    track: preview ?? repository,
    /** @type {(object: {repository: string | null}) => boolean} What is not from Git is shown with each Repository. */
    shows: (object) => (object.repository ?? repository.name) === repository.name,
    /** What its Releases have in `spec.repository`. */
    trackName: preview?.trackName ?? repository.name,
    /** @type {(view?: string, item?: string, query?: Query) => string} The address of a view of the same track. */
    href: (view = "", item = "", query = {}) => addressOf([namespace, repository.name, view, item], { preview: preview?.name, ...query }),
    /** @type {(path: string, query?: Query) => Promise<any>} */
    get: (path, query) => call(`${base}/${path}`, { query: inTrack(path, query) }),
    /** @type {(method: string, path: string, body?: object | string, query?: Query) => Promise<any>} */
    send: (method, path, body, query) => call(`${base}/${path}`, { method, body, query: inTrack(path, query) }),
    /** @type {(path: string, query: Query, signal?: AbortSignal) => AsyncGenerator<any[]>} */
    stream: (path, query, signal) => stream(`${base}/${path}`, { query: inTrack(path, query), signal }),
  };
}
