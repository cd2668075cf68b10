// The bodies of the API's answers, as far as the console reads them. `../src/types/` and `crds/` define them.
// This file has only types, and no browser loads it.

/**
 * @template T
 * @typedef {{items: T[], cursor?: string | null}} Page
 */

/**
 * @typedef {{username: string, dev: boolean, rights: Rights}} Identity
 * @typedef {Record<"view" | "deploy" | "invoke" | "readLogs" | "readJobs" | "readState" | "readRuns" | "changeWork", boolean>} Rights
 * @typedef {{state: string, message: string}} Health
 * @typedef {{type: string, status: string, reason: string, message: string}} Condition
 * @typedef {{name: string, namespace: string, creationTimestamp: string}} Metadata
 */

/**
 * @typedef {{stale: string[], repositories: RepositoryOverview[], problems: Trouble[]}} Overview
 * @typedef {{kind: string, name: string, repository: string | null, route: string | null, health: Health}} Trouble
 * @typedef {{release: string, weight: number}} Share
 * @typedef {{health: Health, live: ReleaseSummary | null, newest: ReleaseSummary | null, serving: Share[]}} TrackOverview
 * @typedef {TrackOverview & RepositoryFields} RepositoryOverview
 * @typedef {object} RepositoryFields
 * @property {string} name
 * @property {string} url
 * @property {boolean} suspended
 * @property {{request: RollbackRequest} | null} rollback
 * @property {string | null} rollbackTarget
 * @property {Rollout | null} rollout
 * @property {{waiting?: string, message?: string} | null} promotion
 * @property {PreviewOverview[]} previews
 * @typedef {TrackOverview & PreviewFields} PreviewOverview
 * @typedef {{name: string, trackName: string, number: number | null, title: string, branch: string, commit: string, url: string | null}} PreviewFields
 * @typedef {{release?: string, pin?: boolean, by?: string, reason?: string}} RollbackRequest
 * @typedef {object} Rollout
 * @property {string} release
 * @property {string} state
 * @property {number} weight
 * @property {string} [message]
 * @property {{weight: number, message: string}[]} [passed]
 * @property {boolean} underWay
 * @property {number[]} steps
 * @property {{changed: number, judged: number, failure?: string} | null} report
 */

/**
 * @typedef {object} ReleaseSummary
 * @property {string} name
 * @property {number} sequence
 * @property {string} commit
 * @property {string} subject
 * @property {string} author
 * @property {string} phase
 * @property {string} message
 * @property {string[]} changes
 * @property {string | null} createdAt
 * @property {string | null} liveSince
 * @typedef {object} Release
 * @property {Metadata} metadata
 * @property {{repository: string, sequence: number, commit: string, subject?: string, author?: string}} spec
 * @property {ReleaseStatus} [status]
 * @typedef {object} ReleaseStatus
 * @property {string} [phase]
 * @property {string[]} [changes]
 * @property {string[]} [warnings]
 * @property {string[]} [reusedBuilds]
 * @property {string} [buildLog]
 * @property {Gate[]} [gates]
 * @property {string} [liveSince]
 * @property {RollbackRequest} [rolledBack]
 * @property {Condition[]} [conditions]
 * @typedef {{stage: string, function: string, state: string, message?: string, output?: string}} Gate
 * @typedef {{function: string, package: string, state: string, log: string, omittedBytes: number}} Build
 */

/**
 * @typedef {{functions: FunctionSummary[], routes: RouteSummary[], triggers: TriggerSummary[], stale: string[]}} Inventory
 * @typedef {{calls: number, failures: number, meanMilliseconds: number}} Recent
 * @typedef {{name: string, environment: string, health: Health, activePods: number | null, deployedAt: string | null, recent: Recent}} FunctionSummary
 * @typedef {{name: string, route: string, functions: string[], workflow?: string, health: Health, recent: Recent}} RouteSummary
 * @typedef {object} TriggerSummary
 * @property {string} kind
 * @property {string} name
 * @property {string} source
 * @property {string | null} function
 * @property {string | null} workflow
 * @property {Health} health
 * @property {string | null} lastRun
 * @property {string | null} nextRun
 * @property {string | null} lastError
 * @property {string | null} lastErrorTime
 * @typedef {{stepSeconds: number, points: Point[], total: Point, deploys: Deploy[], completeSince: number | null, stale: string[]}} Metrics
 * @typedef {Record<"time" | "calls" | "failures" | "callsPerSecond" | "failuresPerSecond", number> & Percentiles} Point
 * @typedef {Record<"p50" | "p95" | "p99", number | null>} Percentiles
 * @typedef {{time: number, release: string, subject: string}} Deploy
 * @typedef {{status: number, headers: [string, string][], body: string}} Outcome
 */

/**
 * @typedef {object} LogEntry
 * @property {string} at
 * @property {string} kind
 * @property {string} function
 * @property {string | null} release
 * @property {string | null} requestId
 * @property {string} text
 * @property {string} [route]
 * @property {string} [method]
 * @property {string} [path]
 * @property {number} [status]
 * @property {number} [durationMs]
 */

/**
 * @typedef {object} Job
 * @property {string} id
 * @property {string | null} release
 * @property {string} origin
 * @property {string} target
 * @property {string} status
 * @property {number} attempts
 * @property {string | null} reason
 * @property {string | null} error
 * @property {string} enqueuedAt
 * @property {string | null} dueAt
 * @property {string | null} finishedAt
 * @property {{method: string, path: string, headers: [string, string][], body: string} | null} [request]
 * @property {{status: number, contentType: string, body: string, truncated: boolean} | null} [result]
 * @typedef {{name: string, keys: number, bytes: number}} Keyspace
 * @typedef {{value: string, version: number, expiresAt: string | null}} Entry
 */

/**
 * @typedef {object} Run
 * @property {string} id
 * @property {string | null} release
 * @property {string} workflow
 * @property {string} phase
 * @property {string | null} errorType
 * @property {string | null} cause
 * @property {string} startedAt
 * @property {string | null} finishedAt
 * @property {string[]} [activeStates]
 * @property {number} [attempts]
 * @property {unknown} [output]
 * @typedef {object} RunEvent
 * @property {number} seq
 * @property {string} at
 * @property {string} type
 * @property {string | null} state
 * @property {number | null} attempt
 * @property {number | null} branch
 * @property {string | null} region
 * @property {unknown} [input]
 * @property {unknown} [output]
 * @property {string | null} errorType
 * @property {unknown} cause
 * @typedef {{startAt: string, states: Record<string, WorkflowState>}} WorkflowSpec
 * @typedef {object} WorkflowState
 * @property {string} [type]
 * @property {{name: string}} [function]
 * @property {string} [next]
 * @property {string} [default]
 * @property {string} [event]
 * @property {boolean} [end]
 * @property {{next: string}[]} [choices]
 * @property {{next: string}[]} [catch]
 * @property {WorkflowSpec[]} [branches]
 */

export {};
