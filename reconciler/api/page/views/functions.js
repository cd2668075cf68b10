import { FailedRequests } from "../components/failed-requests.js";
import { Cause, InventoryTable, NotServed, RECENT_COLUMNS, STATUS_COLUMN, WithInventory } from "../components/inventory.js";
import { Invoke } from "../components/invoke.js";
import { Card, Heading } from "../components/layout.js";
import { Age, Facts } from "../components/text.js";
import { Traffic } from "../components/traffic.js";
import { html } from "../preact.js";
import { healthStatus } from "../status.js";

/** @param {import("../scope.js").ViewProps} props */
export function FunctionsView({ scope, query }) {
  /** @type {import("../components/table.js").Column<import("../types.js").FunctionSummary>[]} */
  const columns = [
    {
      title: "Function",
      style: "wide",
      cell: (it) => html`<a class="row-link" href=${scope.href("functions", it.name)}>${it.name}</a><${Cause} health=${it.health} isSmall />`,
    },
    STATUS_COLUMN,
    { title: "Environment", style: "extra", cell: (it) => it.environment },
    ...RECENT_COLUMNS,
  ];
  return html`
    <${Heading} title="Functions" about="With their calls in the last ten minutes." />
    <${InventoryTable} scope=${scope} kind="functions" columns=${columns} search=${query.search} />`;
}

/** @param {import("../scope.js").ViewProps} props */
export function FunctionView({ scope, item, query }) {
  /** @param {import("../types.js").Inventory} inventory */
  function draw({ functions, routes, triggers }) {
    const found = functions.find((it) => it.name === item);
    if (!found) return html`<${NotServed} what="function ${item}" />`;
    const ownRoutes = routes.filter((it) => it.functions.includes(item));
    const ownTriggers = triggers.filter((it) => it.function === item);
    const facts = {
      Environment: found.environment,
      Pods: found.activePods,
      Deployed: found.deployedAt && html`<${Age} time=${found.deployedAt} />`,
      Routes: ownRoutes.length > 0 ? ownRoutes.map((it) => html`<div><a class="mono" href=${scope.href("routes", it.name)}>${it.route}</a></div>`) : "None",
      Triggers: ownTriggers.length > 0 && ownTriggers.map(({ name, kind }) => html`<div><a href=${scope.href("triggers", name, { kind })}>${name}</a></div>`),
    };
    return html`
      <${Heading} title=${item} status=${healthStatus(found.health)}>
        <a class="button" href=${scope.href("jobs", "", { function: item })}>Its jobs</a>
        <a class="button" href=${scope.href("logs", "", { function: item })}>Its logs</a>
      <//>
      <${Cause} health=${found.health} />
      <${Card}><${Facts} facts=${facts} /><//>
      <${Traffic} scope=${scope} filter=${{ function: item }} minutes=${query.minutes} />
      <${FailedRequests} scope=${scope} filter=${{ function: item }} />
      <${Invoke} scope=${scope} name=${item} />`;
  }
  return html`<${WithInventory} scope=${scope} draw=${draw} />`;
}
