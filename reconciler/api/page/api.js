// Calls the API. Paths are relative, so that the console also works behind a proxy.

import { queryString } from "./address.js";

/** A call with no answer is given up after this long, so that it can be tried again. */
const TIMEOUT_MILLISECONDS = 30000;

/** A call that the API has refused or failed. */
export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Has the event `unauthorized` when the API asks for a token, or for another one. */
export const session = new EventTarget();

/** The key of `meitner console`, which its link has left for all tabs, or else the token that this tab signed in with. */
function currentToken() {
  return localStorage.getItem("consoleKey") ?? sessionStorage.getItem("token");
}

/** Whether the user has typed a token in, and so can sign out. */
export function hasOwnToken() {
  return !localStorage.getItem("consoleKey") && Boolean(sessionStorage.getItem("token"));
}

/**
 * A body that is a string is JSON already.
 * @typedef {{method?: string, query?: import("./address.js").Query, body?: object | string, signal?: AbortSignal}} Options
 */

/**
 * @param {string} path
 * @param {Options} options
 */
async function request(path, { method = "GET", query = {}, body, signal = AbortSignal.timeout(TIMEOUT_MILLISECONDS) }) {
  const token = currentToken();
  const headers = new Headers({ "Content-Type": "application/json" });
  if (token) headers.set("X-Meitner-Authorization", `Bearer ${token}`);
  const url = `api/v1/${path}${queryString(query)}`;
  const json = typeof body === "string" ? body : JSON.stringify(body);
  const response = await fetch(url, { method, headers, signal, body: json }).catch(() => {
    throw new Error("The API does not answer");
  });
  if (response.ok) return response;
  // A late answer about an earlier token says nothing of the present one.
  if (response.status === 401 && token === currentToken()) {
    // `meitner console` never asks for a token, so any key of it is from an earlier use of this port.
    localStorage.removeItem("consoleKey");
    session.dispatchEvent(new Event("unauthorized"));
  }
  const answer = await response.json().catch(() => ({}));
  throw new ApiError(response.status, answer.message ?? `The API answered ${response.status}`);
}

/**
 * @param {string} path
 * @param {Options} [options]
 */
export async function call(path, options = {}) {
  const text = await (await request(path, options)).text();
  return text ? JSON.parse(text) : undefined;
}

/**
 * Reads an answer that has JSON on each line. It yields an empty list once connected, and then what each read brings.
 * @param {string} path
 * @param {Options} options
 */
export async function* stream(path, options) {
  const { body } = await request(path, options);
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  yield [];
  while (reader) {
    const { value, done } = await reader.read();
    if (done) return;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop() ?? "";
    yield lines.filter(Boolean).map((line) => JSON.parse(line));
  }
}

/**
 * Takes "there is no such object" for an answer, and no other error.
 * @param {unknown} error
 */
export function nullIfMissing(error) {
  if (error instanceof ApiError && error.status === 404) return null;
  throw error;
}
