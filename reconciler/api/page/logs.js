// Reads kept logs.

import { useEffect, useState } from "./preact.js";

/** @typedef {import("./types.js").LogEntry} LogEntry */

/** The most calls that one search makes before it leaves it to the reader to go on. */
const MAX_CALLS = 10;
const MAX_LIVE_LINES = 1000;
const EARLIER_LIVE_LINES = 100;
const RECONNECT_MILLISECONDS = 2000;

/**
 * Finds lines, newest first. One call searches for only a few seconds, so a page with too few is followed by the next.
 * @param {import("./scope.js").Scope} scope
 * @param {import("./address.js").Query} filter
 * @param {number} limit
 * @returns {Promise<import("./types.js").Page<LogEntry>>}
 */
export async function searchLogs(scope, filter, limit) {
  const items = [];
  let cursor = /** @type {string | undefined} */ (filter.cursor);
  for (let calls = 0; calls < MAX_CALLS; calls++) {
    /** @type {import("./types.js").Page<LogEntry>} */
    const page = await scope.get("logs", { ...filter, cursor, limit: limit - items.length });
    items.push(...page.items);
    cursor = page.cursor ?? undefined;
    if (!cursor || items.length >= limit) break;
  }
  return { items, cursor };
}

/**
 * The newest lines, as they come. After a break it connects again, and begins anew with the latest.
 * @param {import("./scope.js").Scope} scope
 * @param {import("./address.js").Query} filter
 * @returns {import("./poll.js").Polled<LogEntry[]>}
 */
export function useLiveLogs(scope, filter) {
  const [state, setState] = useState(/** @type {import("./poll.js").Polled<LogEntry[]>} */ ({ data: [] }));
  useEffect(() => {
    const stop = new AbortController();
    async function follow() {
      while (!stop.signal.aborted) {
        /** @type {LogEntry[]} */
        let data = [];
        try {
          for await (const lines of scope.stream("logs", { ...filter, follow: true, limit: EARLIER_LIVE_LINES }, stop.signal)) {
            data = [...lines.reverse(), ...data].slice(0, MAX_LIVE_LINES);
            setState({ data });
          }
        } catch (error) {
          if (!stop.signal.aborted) setState((old) => ({ ...old, error: /** @type {Error} */ (error), isStale: true }));
        }
        await new Promise((resolve) => setTimeout(resolve, RECONNECT_MILLISECONDS));
      }
    }
    follow();
    return () => stop.abort();
  }, [JSON.stringify(filter)]);
  return state;
}
