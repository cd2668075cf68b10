import { FailedRequests } from "../components/failed-requests.js";
import { Cause, InventoryTable, NotServed, RECENT_COLUMNS, STATUS_COLUMN, WithInventory } from "../components/inventory.js";
import { Heading } from "../components/layout.js";
import { TargetLinks } from "../components/links.js";
import { Traffic } from "../components/traffic.js";
import { html } from "../preact.js";
import { healthStatus } from "../status.js";

/** @param {import("../scope.js").ViewProps} props */
export function RoutesView({ scope, query }) {
  /** @type {import("../components/table.js").Column<import("../types.js").RouteSummary>[]} */
  const columns = [
    {
      title: "Route",
      style: "wide",
      cell: (it) => html`<a class="row-link mono" href=${scope.href("routes", it.name)}>${it.route}</a><${Cause} health=${it.health} isSmall />`,
    },
    STATUS_COLUMN,
    { title: "Leads to", style: "extra", cell: (it) => html`<${TargetLinks} scope=${scope} functions=${it.functions} workflow=${it.workflow} />` },
    ...RECENT_COLUMNS,
  ];
  return html`
    <${Heading} title="Routes" about="With their calls in the last ten minutes." />
    <${InventoryTable} scope=${scope} kind="routes" columns=${columns} search=${query.search} />`;
}

/** @param {import("../scope.js").ViewProps} props */
export function RouteView({ scope, item, query }) {
  /** @param {import("../types.js").Inventory} inventory */
  function draw({ routes }) {
    const found = routes.find((it) => it.name === item);
    if (!found) return html`<${NotServed} what="route ${item}" />`;
    const about = html`Leads to <${TargetLinks} scope=${scope} functions=${found.functions} workflow=${found.workflow} />`;
    return html`
      <${Heading} title=${found.route} status=${healthStatus(found.health)} about=${about}>
        <a class="button" href=${scope.href("logs", "", { route: item })}>Its requests</a>
      <//>
      <${Cause} health=${found.health} />
      <${Traffic} scope=${scope} filter=${{ route: found.route }} minutes=${query.minutes} />
      <${FailedRequests} scope=${scope} filter=${{ route: item }} />`;
  }
  return html`<${WithInventory} scope=${scope} draw=${draw} />`;
}
