// The word and the colour by which the console shows each state.

/** @typedef {{tone: "good" | "bad" | "busy" | "idle", word: string, message?: string}} Status */

const GOOD = ["Ready", "Live", "Succeeded", "Passed", "Completed"];
const BAD = ["Failed", "Failing", "Stalled", "CannotFetch", "CannotRun", "TimedOut", "Withdrawn", "Unknown"];
const IDLE = ["Superseded", "Cancelled", "Suspended", "Aborted"];

/**
 * @param {string} state As the API names it, such as `CannotFetch` or `pending`.
 * @returns {Status}
 */
export function statusOf(state) {
  const name = state.charAt(0).toUpperCase() + state.slice(1);
  const word = name.replace(/(?<=.)[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
  if (GOOD.includes(name)) return { tone: "good", word };
  if (BAD.includes(name)) return { tone: "bad", word };
  return { tone: IDLE.includes(name) ? "idle" : "busy", word };
}

/** @param {import("./types.js").Health} health */
export function healthStatus({ state, message }) {
  return { ...statusOf(state), message };
}

/**
 * What the header says of a track, the worst first. A rollback that holds is always among it.
 * @param {import("./scope.js").Scope} scope
 */
export function trackStatuses({ track, repository, preview }) {
  const statuses = [healthStatus(track.health)];
  if (!preview && repository.rollback && track.health.state !== "RolledBack") {
    statuses.push({ ...statusOf("RolledBack"), message: "a rollback decides what is live" });
  }
  return statuses;
}

/**
 * The rollback that found fault with a Release. Going forward again is asked for as a rollback too, but finds none.
 * @param {import("./types.js").Release} release
 * @param {import("./types.js").Release[]} releases Those of its track.
 */
export function rollbackOf({ spec, status }, releases) {
  const successor = releases.find((it) => it.metadata.name === status?.rolledBack?.release);
  return (successor?.spec.sequence ?? 0) > spec.sequence ? undefined : status?.rolledBack;
}

/**
 * @param {import("./types.js").Release} release
 * @param {import("./types.js").Release[]} releases Those of its track.
 * @param {import("./types.js").Rollout | null} rollout
 */
export function releaseStatus(release, releases, rollout) {
  const { phase = "Building", conditions = [] } = release.status ?? {};
  const message = conditions.find((it) => it.type === "Ready" && it.status !== "True")?.message;
  if (rollout?.underWay && rollout.release === release.metadata.name) return statusOf("RollingOut");
  if (phase === "Superseded") return statusOf(rollbackOf(release, releases) ? "RolledBack" : phase);
  return { ...statusOf(phase), message };
}

/** @param {import("./types.js").Job} job */
export function isDeadLetter({ status, reason }) {
  return status === "failed" && reason !== "cancelled";
}

/**
 * @param {import("./types.js").Job} job
 * @returns {Status}
 */
export function jobStatus(job) {
  if (isDeadLetter(job)) return { tone: "bad", word: "Dead letter" };
  return statusOf(job.status === "failed" ? "Cancelled" : job.status);
}
