// Keeps what a view shows up to date, and knows when it is not.

import { useEffect, useState } from "./preact.js";

const POLL_MILLISECONDS = 1500;
/** After this long with no answer, the last one no longer counts as known. */
const STALE_MILLISECONDS = 5000;

/**
 * @template T
 * @typedef {object} Polled
 * @property {T} [data] The last answer.
 * @property {Error} [error] Why the last try failed.
 * @property {boolean} [isStale] Whether `data` may be out of date.
 */

const refreshes = new EventTarget();

/** Has everything read again now, as after a change. */
export function refreshAll() {
  refreshes.dispatchEvent(new Event("refresh"));
}

/**
 * Reads something now, and again and again while the tab is visible.
 * @template T
 * @param {(previous: T | undefined) => Promise<T>} read
 * @param {unknown[]} inputs What `read` depends on. When they change, the last answer is dropped.
 * @param {number} [milliseconds] The rest between an answer and the next call. With 0 there is none until `refreshAll`.
 * @returns {Polled<T>}
 */
export function usePoll(read, inputs, milliseconds = POLL_MILLISECONDS) {
  const key = JSON.stringify(inputs);
  const [state, setState] = useState(/** @type {Polled<T> & {key?: string}} */ ({}));

  useEffect(() => {
    /** @type {T | undefined} */
    let data;
    /** @type {Error | undefined} */
    let error;
    let timer = 0;
    /** Calls can overlap, and are numbered so that only the newest counts. */
    let newest = 0;

    async function poll() {
      clearTimeout(timer);
      const number = ++newest;
      const markStale = () => setState({ key, data, error, isStale: true });
      // A tab that is shown again must not present its old answer as a fresh one.
      if (document.hidden) return markStale();
      timer = setTimeout(markStale, STALE_MILLISECONDS);
      const result = await read(data).then(
        (answer) => ({ data: answer, error: undefined }),
        (failure) => ({ data, error: failure }),
      );
      if (number !== newest) return;
      ({ data, error } = result);
      setState({ key, data, error, isStale: Boolean(error) });
      clearTimeout(timer);
      if (milliseconds > 0 || error) timer = setTimeout(poll, milliseconds || POLL_MILLISECONDS);
    }

    function onVisibilityChange() {
      if (milliseconds > 0 || data === undefined) poll();
    }

    poll();
    refreshes.addEventListener("refresh", poll);
    document.addEventListener("visibilitychange", onVisibilityChange);
    return () => {
      newest++;
      clearTimeout(timer);
      refreshes.removeEventListener("refresh", poll);
      document.removeEventListener("visibilitychange", onVisibilityChange);
    };
  }, [key]);

  return state.key === key ? state : {};
}
