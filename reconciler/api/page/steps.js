// Works out from a run's history how far each of its states has come.

/**
 * @typedef {import("./types.js").RunEvent} RunEvent
 * @typedef {{tone: string, word: string}} Status
 * @typedef {RunEvent & {status: Status}} Visit One try of a state, with its input and what came of it.
 * @typedef {{node: import("./graph.js").GraphNode, status: Status, visits: Visit[]}} Step
 */

export const NOT_REACHED = { tone: "idle", word: "Not reached" };
const SUCCEEDED = { tone: "good", word: "Succeeded" };
const FAILED = { tone: "bad", word: "Failed" };
const RUNNING = { tone: "busy", word: "Running" };
const WAITING = { tone: "busy", word: "Waiting" };
const STOPPED = { tone: "idle", word: "Stopped" };

/**
 * @param {ReturnType<typeof import("./graph.js").graphOf>} graph
 * @param {import("./types.js").Run} run
 * @param {RunEvent[]} events
 * @returns {Step[]}
 */
export function progressOf({ nodes, edges }, run, events) {
  const steps = nodes.map((node) => {
    const own = events.filter(({ state, region, branch }) =>
      state === node.name && (region ?? undefined) === node.region && (node.branch ?? branch) === branch);
    const visits = visitsOf(own, run.phase === "Running");
    return { node, visits, status: statusOf(visits) };
  });

  for (const step of steps) {
    const { id, name, region, state } = step.node;
    const active = run.phase === "Running" ? (run.activeStates ?? []) : [];
    // The first is the run's own state, and the others are those of its branches, which can share a name.
    const isActive = region ? active[0] === region && active.includes(name, 1) && step.status !== SUCCEEDED : active[0] === name;
    if (isActive) step.status = state.type === "Wait" ? WAITING : RUNNING;
    const hasBegun = state.branches && events.some((event) => event.region === id);
    if (hasBegun && step.status === NOT_REACHED) step.status = FAILED;
  }

  markUnrecorded(steps, edges, run);
  return steps;
}

/**
 * Marks the Choices and Succeeds that the run has passed. They record no event, so this goes by the states around them.
 * @param {Step[]} steps
 * @param {import("./graph.js").GraphEdge[]} edges
 * @param {import("./types.js").Run} run
 */
function markUnrecorded(steps, edges, run) {
  const byId = new Map(steps.map((step) => [step.node.id, step]));
  const isReached = (/** @type {Step} */ step) => step.status !== NOT_REACHED;
  const hasEnded = (/** @type {Step} */ { node }) =>
    node.region ? byId.get(node.region)?.status === SUCCEEDED : run.phase === "Succeeded";

  /** @type {(step: Step, way: Step[], ways: Map<Step, Step[]>) => void} Finds where a state leads, through any Choices. */
  const explore = (step, way, ways) => {
    if (ways.has(step)) return;
    ways.set(step, [...way, step]);
    if (step.node.state.type !== "Choice") return;
    for (const next of edges.filter((edge) => edge.from === step.node.id).flatMap((edge) => byId.get(edge.to) ?? [])) {
      explore(next, [...way, step], ways);
    }
  };
  const followed = edges.filter(({ from, to, isCatch }) => {
    const source = byId.get(from);
    if (byId.get(to)?.node.region === from) return source && isReached(source);
    return source?.status === (isCatch ? FAILED : SUCCEEDED);
  });
  for (const first of [steps[0], ...followed.flatMap((edge) => byId.get(edge.to) ?? [])]) {
    const ways = new Map();
    explore(first, [], ways);
    const ends = [...ways.keys()].filter((step) => step.node.state.type !== "Choice");
    const succeeds = ends.filter((step) => step.node.state.type === "Succeed" && hasEnded(step));
    let taken = ends.filter(isReached);
    // Of several ways to end, the history does not say which was taken.
    if (taken.length === 0 && succeeds.length === 1) taken = succeeds;
    const passed = taken.flatMap((end) => ways.get(end));
    if (first.node.state.type === "Choice") passed.push(first);
    for (const step of passed.filter((it) => !isReached(it))) step.status = SUCCEEDED;
  }
}

/**
 * Joins the event that starts each try with the one that ends it.
 * @param {RunEvent[]} events Those of one state.
 * @param {boolean} isRunning Whether the run is.
 */
function visitsOf(events, isRunning) {
  /** @type {Visit[]} */
  const visits = [];
  /** @type {Map<number | null, Visit>} The last visit of each item of a Map, or else of the state. */
  const last = new Map();
  for (const event of events) {
    const before = last.get(event.branch);
    const status = event.errorType ? FAILED : event.type === "RunCancelled" ? STOPPED : SUCCEEDED;
    if (event.type === "StepScheduled") {
      // Only a step's first try holds the input.
      const input = event.input ?? ((event.attempt ?? 1) > 1 ? before?.input : undefined);
      visits.push({ ...event, input, status: isRunning ? RUNNING : STOPPED });
    } else if (before?.type === "StepScheduled") {
      Object.assign(before, { type: event.type, output: event.output, errorType: event.errorType, cause: event.cause, status });
      continue;
    } else if (before && event.type.startsWith("Run") && before.status === status) {
      // The run's end only repeats what its last state gave.
      continue;
    } else if (event.type === "TimerFired" && before?.type === "StepFailed") {
      // The rest before another try is over.
      continue;
    } else {
      visits.push({ ...event, status });
    }
    last.set(event.branch, visits[visits.length - 1]);
  }
  return visits;
}

/**
 * The worst of the last tries of a state's items.
 * @param {Visit[]} visits
 */
function statusOf(visits) {
  const statuses = [...new Map(visits.map((visit) => [visit.branch, visit.status])).values()];
  return [RUNNING, FAILED, STOPPED, SUCCEEDED].find((status) => statuses.includes(status)) ?? NOT_REACHED;
}
