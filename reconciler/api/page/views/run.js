import { withQuery } from "../address.js";
import { nullIfMissing } from "../api.js";
import { Action, Field } from "../components/action.js";
import { Card, Heading, Loaded } from "../components/layout.js";
import { ReleaseLink } from "../components/links.js";
import { RunGraph } from "../components/run-graph.js";
import { Age, Badge, Facts, Json, Notice } from "../components/text.js";
import { clock, count } from "../format.js";
import { graphOf, graphOfHistory } from "../graph.js";
import { usePoll } from "../poll.js";
import { html, useState } from "../preact.js";
import { statusOf } from "../status.js";
import { progressOf } from "../steps.js";
import { runDuration } from "./runs.js";

/**
 * @typedef {import("../types.js").RunEvent} RunEvent
 * @typedef {{run: import("../types.js").Run, events: RunEvent[], spec?: import("../types.js").WorkflowSpec}} RunWithEvents
 */

const EVENTS_PER_CALL = 1000;
const VISITS_AT_ONCE = 10;

/** @param {import("../scope.js").ViewProps} props */
export function RunView({ scope, item, query }) {
  const path = `runs/${encodeURIComponent(item)}`;

  /** @param {RunWithEvents | undefined} previous A history only grows, so only its new events are read. */
  async function read(previous) {
    const run = await scope.get(path);
    const spec = previous?.spec && previous.run.release === run.release ? previous.spec : await readSpec(scope, run);
    const events = [...(previous?.events ?? [])];
    for (;;) {
      const more = await scope.get(`${path}/history`, { after: events.at(-1)?.seq, data: true, limit: EVENTS_PER_CALL });
      if (more.length === 0) return { run, events, spec };
      events.push(...more);
    }
  }

  /** @param {RunWithEvents} answer */
  function draw({ run, events, spec }) {
    const graph = spec ? graphOf(spec) : graphOfHistory(events);
    const steps = graph.nodes.length > 0 ? progressOf(graph, run, events) : [];
    const chosen = steps.find((step) => step.node.id === query.step);
    const facts = {
      Release: run.release && html`<${ReleaseLink} scope=${scope} name=${run.release} />`,
      Started: html`<${Age} time=${run.startedAt} />`,
      Duration: runDuration(run),
      "Tries of steps": run.attempts,
    };
    return html`
      <${Heading} title="Run of ${run.workflow}" status=${statusOf(run.phase)} about=${html`<code>${run.id}</code>`}>
        <${RunActions} scope=${scope} path=${path} run=${run} steps=${steps} />
      <//>
      ${run.errorType && html`<${Notice}><b>${run.errorType}</b> ${run.cause}<//>`}
      <${Card}><${Facts} facts=${facts} /><//>
      <div class="columns">
        <${Card} title="Steps">
          ${!spec && html`<${Notice} tone="idle">The Workflow as this run had it is no longer kept. These are the steps that it took.<//>`}
          ${steps.length > 0 && html`<${RunGraph} graph=${graph} steps=${steps} chosen=${query.step} />`}
        <//>
        <div class="sticky">
          ${chosen ? html`<${Step} key=${chosen.node.id} scope=${scope} run=${run} step=${chosen} />` : html`<${Card} title="The whole run">
            <div class="padded stack">
              <${Json} label="Input" value=${events[0]?.input} />
              <${Json} label="Output" value=${run.output} />
              <p class="faint">Choose a step to see its input and output.</p>
            </div>
          <//>`}
        </div>
      </div>`;
  }

  return html`<${Loaded} from=${usePoll(read, [])} draw=${draw} />`;
}

/**
 * @param {import("../scope.js").Scope} scope
 * @param {import("../types.js").Run} run
 */
async function readSpec(scope, { workflow, release }) {
  return (await scope.get(`workflows/${workflow}`, { release }).catch(nullIfMissing))?.spec;
}

/** @param {{scope: import("../scope.js").Scope, path: string, run: import("../types.js").Run, steps: import("../steps.js").Step[]}} props */
function RunActions({ scope, path, run, steps }) {
  const allowed = scope.may.changeWork;
  if (run.phase === "Failed" || run.phase === "TimedOut") {
    return html`<${Action} label="Retry" style="primary" title="Retry this run?" allowed=${allowed} run=${() => scope.send("POST", `${path}/retry`, {})}>
      <p>It goes on from the step that failed, on the live Release.</p>
    <//>`;
  }
  if (run.phase !== "Running") return null;
  const awaited = steps.find((step) => step.status.tone === "busy" && step.node.state.event)?.node.state.event;
  const signal = (/** @type {Record<string, string>} */ { name, data }) => {
    // It is checked, and then sent as it was typed, as JavaScript would round a long number.
    JSON.parse(data || "null");
    return scope.send("POST", `${path}/events`, `{"name": ${JSON.stringify(name)}, "data": ${data || "null"}}`);
  };
  return html`
    <${Action} label="Cancel the run" style="danger" title="Cancel this run?" allowed=${allowed} run=${() => scope.send("POST", `${path}/cancel`, {})}>
      <p>No further step is started. What its steps have done is not undone.</p>
    <//>
    ${awaited && html`<${Action} label="Send an event" confirm="Send" style="primary" title="Send an event to this run" allowed=${allowed} run=${signal}>
      <${Field} label="Name" name="name" value=${awaited} required />
      <${Field} label="Data, as JSON" name="data" rows="5" />
    <//>`}`;
}

/** @param {{scope: import("../scope.js").Scope, run: import("../types.js").Run, step: import("../steps.js").Step}} props */
function Step({ scope, run, step: { node, status, visits } }) {
  const [limit, setLimit] = useState(VISITS_AT_ONCE);
  const name = node.state.function?.name;
  const actions = html`
    ${name && html`<a href=${scope.href("logs", "", { function: name, request: run.id })}>Its logs</a>`}
    <a href=${withQuery({ step: "" })}>The whole run</a>`;
  const drawVisit = (/** @type {import("../steps.js").Visit} */ visit) => html`<li key=${visit.seq}>
    <div class="stack grow">
      <div class="row">
        <${Badge} status=${visit.status} />
        ${visit.branch !== null && node.branch === undefined && html`<b>Item ${visit.branch}</b>`}
        ${visit.attempt && html`<b>Try ${visit.attempt}</b>`}
        <span class="detail">${clock(visit.at)}</span>
      </div>
      <${Json} label="Input" value=${visit.input} />
      <${Json} label="Output" value=${visit.output} />
      ${visit.errorType && html`<${Json} label="Error: ${visit.errorType}" value=${visit.cause ?? ""} />`}
    </div>
  </li>`;
  // Of a Map's thousands of items, the failed ones are those that are looked for.
  const sorted = visits.toSorted((a, b) => (visits.length > VISITS_AT_ONCE ? Number(Boolean(b.errorType)) - Number(Boolean(a.errorType)) : 0));
  return html`<${Card} title="Step ${node.name}" actions=${actions}>
    ${visits.length > 0 ? html`<ol class="items">${sorted.slice(0, limit).map(drawVisit)}</ol>` : html`<div class="padded stack">
      <div class="row"><${Badge} status=${status} /><span class="faint">It has recorded no input or output.</span></div>
      <${Json} label="Its definition" value=${node.state} />
    </div>`}
    ${visits.length > limit && html`<footer>
      <button onClick=${() => setLimit(limit + VISITS_AT_ONCE)}>Show more of its ${count(visits.length, "call")}</button>
    </footer>`}
  <//>`;
}
