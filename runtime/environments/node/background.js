// `waitUntil`: work that goes on after the answer. A pod is not stopped while the marker file exists.

import { rmSync, writeFileSync } from "node:fs";
import path from "node:path";

const MARKER = path.join(process.env.USERFUNCVOL || "/userfunc", ".meitner-busy");
/** The marker outlasts the work by this much, so that a run of short tasks does not write it each time. */
const LINGER_MS = 250;

/** @type {Set<Promise<unknown>>} */
const pending = new Set();
let isMarked = false;
/** @type {NodeJS.Timeout | undefined} */
let unmarking;

/**
 * Keeps the pod alive until a promise has settled. A rejection goes to the log.
 *
 * @param {unknown} work
 */
export function waitUntil(work) {
  if (typeof (/** @type {Promise<unknown> | undefined} */ (work)?.then) !== "function") {
    throw new TypeError(`waitUntil takes a promise, and was given ${typeof work}`);
  }
  const settled = Promise.resolve(work)
    .catch((error) => console.error("work that was given to waitUntil failed:", error))
    .then(() => {
      pending.delete(settled);
      unmarking = unmarking?.refresh() ?? setTimeout(() => mark(pending.size > 0), LINGER_MS).unref();
    });
  pending.add(settled);
  mark(true);
}

/** Resolves when no work is left, including what the work itself adds. */
export async function finishBackgroundWork() {
  while (pending.size > 0) await Promise.all(pending);
  mark(false);
}

/** @param {boolean} isBusy */
function mark(isBusy) {
  if (isBusy === isMarked) return;
  isMarked = isBusy;
  try {
    if (isBusy) writeFileSync(MARKER, "");
    else rmSync(MARKER, { force: true });
  } catch (error) {
    console.error(`waitUntil cannot keep this pod alive: ${error}`);
  }
}
