// What the page says of each object's state. Nothing here touches the document.

/**
 * @typedef {object} Status
 * @property {"good" | "bad" | "busy" | "idle"} tone The class that colours it.
 * @property {string} word The text of its badge.
 * @property {string} message
 */

/** How far back a failed call makes its route a failing one. */
const FAILURE_WINDOW_SECONDS = 60;

/**
 * @param {import("./api.js").Condition[] | undefined} conditions
 * @param {string} type
 */
function find(conditions, type) {
  return conditions?.find((condition) => condition.type === type);
}

/**
 * The state that kstatus' three conditions give.
 * @param {import("./api.js").Condition[] | undefined} conditions
 * @returns {Status}
 */
export function conditionStatus(conditions) {
  const ready = find(conditions, "Ready");
  const message = ready?.message ?? "";
  if (ready?.status === "True") return { tone: "good", word: "Ready", message };
  if (find(conditions, "Stalled")?.status === "True") return { tone: "bad", word: "Stalled", message };
  if (find(conditions, "Reconciling")?.status === "True") return { tone: "busy", word: "Working", message };
  return { tone: "idle", word: "Idle", message };
}

/**
 * The header's states, the worst first. It says Ready only if all that Git has is served, and can run.
 *
 * A Repository's own `Ready` is also true during a rollback, whatever Git does, and while it is suspended.
 * @param {import("./api.js").Repository} repository
 * @returns {Status[]}
 */
export function repositoryStatuses({ metadata, spec, status = {} }) {
  const own = conditionStatus(status.conditions);
  /** @type {Status[]} */
  const faults = [];
  const fetched = find(status.conditions, "Fetched");
  if (fetched?.status === "False" && !spec.suspend) {
    faults.push({ tone: "bad", word: "Cannot fetch", message: fetched.message });
  }
  const runnable = find(status.conditions, "Runnable");
  if (runnable?.status === "False") faults.push({ tone: "bad", word: "Cannot run", message: runnable.message });

  if (status.rollback) {
    const isDone = find(status.conditions, "Ready")?.reason === "RolledBack";
    if (isDone) return [...faults, { ...own, tone: own.tone === "bad" ? "bad" : "busy", word: "Rolled back" }];
    return [...faults, own, { tone: "busy", word: "Rollback", message: "a rollback decides what is live" }];
  }
  if (own.tone !== "good") {
    // The Repository's own message may be about one of the faults, which is then said once.
    const same = faults.find((fault) => own.message.includes(fault.message));
    const merged = same && own.tone !== "bad" ? { ...same, message: own.message } : own;
    return [...faults.filter((fault) => fault !== same), merged];
  }
  if (spec.suspend) return [...faults, { ...own, tone: "idle", word: "Suspended" }];
  if (faults.length > 0) return faults;
  if ((status.observedGeneration ?? 0) < (metadata.generation ?? 0)) {
    return [{ tone: "busy", word: "Working", message: "its settings have changed" }];
  }
  return [own];
}

/**
 * The state of a preview's newest push, even while an older one serves.
 * @param {import("./api.js").Preview} preview
 * @returns {Status}
 */
export function previewStatus({ spec, status = {} }) {
  const own = conditionStatus(status.conditions);
  if (own.tone === "bad" || own.tone === "busy" || status.liveCommit === spec.commit) return own;
  return { tone: "busy", word: "Working", message: `waiting for commit ${spec.commit.slice(0, 7)}` };
}

/**
 * What is wrong with a route, if anything is: routers refuse it, or calls have failed of late.
 * @param {import("./api.js").Route} route
 * @param {number} now In Unix seconds.
 * @returns {Status | undefined}
 */
export function routeFault({ problem, points }, now) {
  if (problem) return { tone: "bad", word: "Not served", message: problem };
  let calls = 0;
  let failures = 0;
  for (const point of points.filter(({ time }) => time > now - FAILURE_WINDOW_SECONDS)) {
    calls += point.callsPerSecond;
    failures += point.failuresPerSecond;
  }
  if (failures === 0) return undefined;
  const percent = Math.round((100 * failures) / calls);
  return { tone: "bad", word: "Failing", message: `${percent || "under 1"}% of calls failed in the last minute` };
}
