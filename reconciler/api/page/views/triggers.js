import { FailedRequests } from "../components/failed-requests.js";
import { Cause, InventoryTable, NotServed, STATUS_COLUMN, WithInventory } from "../components/inventory.js";
import { Card, Heading } from "../components/layout.js";
import { TargetLinks } from "../components/links.js";
import { Age, Code, Facts } from "../components/text.js";
import { Traffic } from "../components/traffic.js";
import { age } from "../format.js";
import { html } from "../preact.js";
import { healthStatus } from "../status.js";

/** @type {Record<string, string>} */
const KINDS = { TimeTrigger: "Timer", MessageQueueTrigger: "Queue", KubernetesWatchTrigger: "Watch" };

/** @param {import("../scope.js").ViewProps} props */
export function TriggersView({ scope, query }) {
  /** @type {import("../components/table.js").Column<import("../types.js").TriggerSummary>[]} */
  const columns = [
    {
      title: "Trigger",
      style: "wide",
      cell: ({ name, kind, source }) => html`<a class="row-link" href=${scope.href("triggers", name, { kind })}>${name}</a>
        <div class="byline"><span>${KINDS[kind] ?? kind}</span><span>${source}</span></div>`,
    },
    STATUS_COLUMN,
    { title: "Leads to", style: "extra", cell: (it) => html`<${TargetLinks} scope=${scope} functions=${[it.function]} workflow=${it.workflow} />` },
    { title: "Last call", style: "number faint", cell: (it) => html`<${Age} time=${it.lastRun} />` },
    { title: "Next call", style: "number faint extra", cell: (it) => html`<${Age} time=${it.nextRun} />` },
  ];
  return html`
    <${Heading} title="Triggers" about="Timers, message queues, and watches of Kubernetes objects." />
    <${InventoryTable} scope=${scope} kind="triggers" columns=${columns} search=${query.search} />`;
}

/** @param {import("../scope.js").ViewProps} props */
export function TriggerView({ scope, item, query }) {
  /** @param {import("../types.js").Inventory} inventory */
  function draw({ triggers }) {
    const found = triggers.find((it) => it.name === item && it.kind === (query.kind ?? it.kind));
    if (!found) return html`<${NotServed} what="trigger ${item}" />`;
    const facts = {
      [KINDS[found.kind] ?? found.kind]: html`<code>${found.source}</code>`,
      "Leads to": html`<${TargetLinks} scope=${scope} functions=${[found.function]} workflow=${found.workflow} />`,
      "Last call": found.lastRun && html`<${Age} time=${found.lastRun} />`,
      "Next call": found.nextRun && html`<${Age} time=${found.nextRun} />`,
    };
    const lastErrorLabel = found.lastErrorTime ? `Its latest failure, ${age(found.lastErrorTime)}` : "Its latest failure";
    return html`
      <${Heading} title=${item} status=${healthStatus(found.health)} />
      <${Cause} health=${found.health} />
      <${Card}>
        <${Facts} facts=${facts} />
        ${found.lastError && html`<div class="padded"><${Code} label=${lastErrorLabel} text=${found.lastError} /></div>`}
      <//>
      ${found.function && html`
        <p class="detail">What follows is about all calls of ${found.function}, from this trigger or not.</p>
        <${Traffic} scope=${scope} filter=${{ function: found.function }} minutes=${query.minutes} />
        <${FailedRequests} scope=${scope} filter=${{ function: found.function }} />`}`;
  }
  return html`<${WithInventory} scope=${scope} draw=${draw} />`;
}
