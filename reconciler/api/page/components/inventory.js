// What the views of functions, routes and triggers share.

import { duration, number, percent } from "../format.js";
import { usePoll } from "../poll.js";
import { html } from "../preact.js";
import { healthStatus } from "../status.js";
import { Search } from "./filters.js";
import { Card, Heading, Loaded } from "./layout.js";
import { Table } from "./table.js";
import { Badge, Notice } from "./text.js";

/**
 * @typedef {import("../types.js").Inventory} Inventory
 * @typedef {{name: string, kind?: string, route?: string, health: import("../types.js").Health}} Member
 */

/** @type {import("./table.js").Column<Member>} */
export const STATUS_COLUMN = { title: "Status", cell: ({ health }) => html`<${Badge} status=${healthStatus(health)} />` };

/** @type {import("./table.js").Column<{recent: import("../types.js").Recent}>[]} */
export const RECENT_COLUMNS = [
  { title: "Calls", style: "number extra", cell: ({ recent }) => number(recent.calls) },
  { title: "Errors", style: "number", cell: ({ recent }) => (recent.calls > 0 ? percent(recent.failures / recent.calls) : "–") },
  { title: "Mean time", style: "number extra", cell: ({ recent }) => (recent.calls > 0 ? duration(recent.meanMilliseconds) : "–") },
];

/**
 * Reads a track's functions, routes and triggers, and says if their counts cannot be trusted.
 * @param {{scope: import("../scope.js").Scope, draw: (inventory: Inventory) => unknown}} props
 */
export function WithInventory({ scope, draw }) {
  async function read() {
    const { functions, routes, triggers, stale } = await scope.get("inventory", { repository: undefined });
    return { functions: functions.filter(scope.shows), routes: routes.filter(scope.shows), triggers: triggers.filter(scope.shows), stale };
  }
  const inventory = usePoll(read, []);
  const drawAll = (/** @type {Inventory} */ data) => html`
    ${data.stale.map((why) => html`<${Notice} tone="busy">Counts may be too low: ${why}<//>`)}
    ${draw(data)}`;
  return html`<${Loaded} from=${inventory} draw=${drawAll} />`;
}

/**
 * A table of one kind that can be searched. Those that fail come first.
 * @param {object} props
 * @param {import("../scope.js").Scope} props.scope
 * @param {"functions" | "routes" | "triggers"} props.kind
 * @param {import("./table.js").Column<any>[]} props.columns
 * @param {string} [props.search]
 */
export function InventoryTable({ scope, kind, columns, search = "" }) {
  const toneOf = (/** @type {Member} */ it) => healthStatus(it.health).tone;
  const draw = (/** @type {Record<typeof kind, Member[]>} */ inventory) => {
    const rows = inventory[kind].filter((it) => `${it.name} ${it.route ?? ""}`.toLowerCase().includes(search.toLowerCase()));
    rows.sort((a, b) => Number(toneOf(b) === "bad") - Number(toneOf(a) === "bad"));
    return html`<${Card}>
      <${Table} columns=${columns} rows=${rows} toneOf=${toneOf} keyOf=${(/** @type {Member} */ it) => `${it.kind} ${it.name}`}
        empty=${search ? "None matches." : `There are no ${kind}.`} />
    <//>`;
  };
  return html`
    <${Search} label="Search the ${kind}" name="search" value=${search} />
    <${WithInventory} scope=${scope} draw=${draw} />`;
}

/**
 * The cause of a state that is not a good one.
 * @param {{health: import("../types.js").Health, isSmall?: boolean}} props
 */
export function Cause({ health, isSmall }) {
  const { tone, message } = healthStatus(health);
  if (tone === "good" || !message) return null;
  return isSmall ? html`<div class="detail">${message}</div>` : html`<${Notice} tone=${tone}>${message}<//>`;
}

/** @param {{what: string}} props */
export function NotServed({ what }) {
  return html`<${Heading} title="Not found" /><${Notice} tone="idle">There is no ${what} in what is live now.<//>`;
}
