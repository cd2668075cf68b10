// The address holds all that chooses a view: `#/NAMESPACE/REPOSITORY/VIEW/ITEM?FILTERS`.
// It is in the fragment, so that the console works under any prefix that a proxy gives it.

import { useEffect, useState } from "./preact.js";

/**
 * @typedef {Record<string, string | number | boolean | null | undefined>} Query
 * @typedef {{namespace: string, repository: string, view: string, item: string, query: Record<string, string>}} Address
 */

/**
 * Makes a query, with its `?`, of the values that are set.
 * @param {Query} query
 */
export function queryString(query) {
  const parameters = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    if (value) parameters.set(name, String(value));
  }
  return parameters.size > 0 ? `?${parameters}` : "";
}

/**
 * @param {string[]} parts The namespace, the Repository, and then any view and item.
 * @param {Query} [query]
 */
export function addressOf(parts, query = {}) {
  return `#/${parts.filter(Boolean).map(encodeURIComponent).join("/")}${queryString(query)}`;
}

/** @returns {Address} */
function currentAddress() {
  const [, path, search] = /^#?\/?([^?]*)(.*)$/s.exec(location.hash) ?? [];
  const [namespace = "", repository = "", view = "", item = ""] = path.split("/").map(decode);
  return { namespace, repository, view, item, query: Object.fromEntries(new URLSearchParams(search)) };
}

/** @param {string} part */
function decode(part) {
  try {
    const text = decodeURIComponent(part);
    // A browser would take these for steps in the path of a call to the API.
    return text === "." || text === ".." ? "" : text;
  } catch {
    return part;
  }
}

export function useAddress() {
  const [address, setAddress] = useState(currentAddress);
  useEffect(() => {
    const update = () => setAddress(currentAddress());
    addEventListener("hashchange", update);
    update();
    return () => removeEventListener("hashchange", update);
  }, []);
  return address;
}

/**
 * The present address, with some of its filters changed.
 * @param {Query} changes
 */
export function withQuery(changes) {
  const { namespace, repository, view, item, query } = currentAddress();
  return addressOf([namespace, repository, view, item], { ...query, cursor: undefined, ...changes });
}

/** @param {string} address */
export function go(address) {
  location.hash = address;
}
