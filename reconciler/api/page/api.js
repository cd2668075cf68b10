/**
 * @typedef {{type: string, status: string, reason: string, message: string}} Condition
 * @typedef {{name: string, namespace: string, creationTimestamp: string, generation?: number}} Metadata
 * @typedef {{metadata: Metadata, spec: {suspend?: boolean}, status?: RepositoryStatus}} Repository
 * @typedef {object} RepositoryStatus
 * @property {number} [observedGeneration]
 * @property {string} [liveRelease]
 * @property {object} [rollback]
 * @property {Condition[]} [conditions]
 * @typedef {object} Release
 * @property {Metadata} metadata
 * @property {{repository: string, sequence: number, commit: string, subject?: string, author?: string}} spec
 * @property {ReleaseStatus} [status]
 * @typedef {object} ReleaseStatus
 * @property {string} [phase]
 * @property {string[]} [changes]
 * @property {string[]} [warnings]
 * @property {string} [buildLog]
 * @property {string} [liveSince]
 * @property {{release?: string, by?: string, reason?: string}} [rolledBack]
 * @property {Condition[]} [conditions]
 * @typedef {{function: string, state: string, log: string, omittedBytes: number}} Build
 * @typedef {object} Preview
 * @property {Metadata} metadata
 * @property {{repository: string, commit: string, title?: string, branch?: string}} spec
 * @property {{url?: string, liveCommit?: string, conditions?: Condition[]}} [status]
 * @typedef {{time: number, callsPerSecond: number, failuresPerSecond: number, milliseconds: number}} Point
 * @typedef {object} Route
 * @property {string} name
 * @property {string | null} repository
 * @property {string} route
 * @property {string[]} functions
 * @property {string} [workflow]
 * @property {string} [problem]
 * @property {Point[]} points
 */

/** A call with no answer is given up after this long, so that the page can try again. */
const TIMEOUT_MILLISECONDS = 30000;

export class Unauthorized extends Error {}

/**
 * Calls the API, with a POST if there is a body. Paths are relative, so that the page also works behind a proxy.
 * @param {string} path
 * @param {object} [body]
 */
export async function call(path, body) {
  const response = await fetch(`api/v1/${path}`, {
    method: body ? "POST" : "GET",
    body: JSON.stringify(body),
    headers: { "Content-Type": "application/json", "X-Meitner-Authorization": `Bearer ${sessionStorage.token ?? ""}` },
    signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS),
  });
  if (response.ok) return response.json();
  const answer = await response.json().catch(() => ({ message: `the server answered ${response.status}` }));
  throw new (response.status === 401 ? Unauthorized : Error)(answer.message);
}
