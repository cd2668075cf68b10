/**
 * @typedef {{type: string, status: string, message: string}} Condition
 * @typedef {{name: string, namespace: string, creationTimestamp: string}} Metadata
 * @typedef {{metadata: Metadata, status?: {liveRelease?: string, conditions?: Condition[]}}} Repository
 * @typedef {object} Release
 * @property {Metadata} metadata
 * @property {{repository: string, commit: string, subject?: string, author?: string}} spec
 * @property {ReleaseStatus} [status]
 * @typedef {object} ReleaseStatus
 * @property {string} [phase]
 * @property {string[]} [changes]
 * @property {string[]} [warnings]
 * @property {string} [buildLog]
 * @property {string} [liveSince]
 * @property {{by?: string, reason?: string}} [rolledBack]
 * @property {Condition[]} [conditions]
 * @typedef {{function: string, state: string, log: string}} Build
 * @typedef {object} Preview
 * @property {Metadata} metadata
 * @property {{repository: string, title?: string, branch?: string}} spec
 * @property {{url?: string, conditions?: Condition[]}} [status]
 * @typedef {{time: number, callsPerSecond: number, failuresPerSecond: number, milliseconds: number}} Point
 * @typedef {{name: string, repository: string | null, route: string, functions: string[], points: Point[]}} Route
 */

export class Unauthorized extends Error {}

/**
 * Paths are relative, so that the page also works behind a proxy.
 * @param {string} path
 * @param {object} [body]
 */
export async function call(path, body) {
  const response = await fetch(`api/v1/${path}`, {
    method: body ? "POST" : "GET",
    body: JSON.stringify(body),
    headers: { "Content-Type": "application/json", "X-Meitner-Authorization": `Bearer ${sessionStorage.token ?? ""}` },
  });
  const answer = await response.json().catch(() => ({ message: `the server answered ${response.status}` }));
  if (response.ok) return answer;
  throw new (response.status === 401 ? Unauthorized : Error)(answer.message);
}
