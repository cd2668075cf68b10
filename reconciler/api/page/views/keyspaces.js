import { Card, Heading, Loaded } from "../components/layout.js";
import { Table } from "../components/table.js";
import { number, size } from "../format.js";
import { usePoll } from "../poll.js";
import { html } from "../preact.js";

/** @typedef {import("../types.js").Keyspace} Keyspace */

/** @param {import("../scope.js").ViewProps} props */
export function KeyspacesView({ scope }) {
  const keyspaces = usePoll(() => scope.get("state"), []);
  /** @type {import("../components/table.js").Column<Keyspace>[]} */
  const columns = [
    { title: "Keyspace", style: "wide", cell: ({ name }) => html`<a class="row-link" href=${scope.href("state", name)}>${name}</a>` },
    { title: "Keys", style: "number", cell: ({ keys }) => number(keys) },
    { title: "Size", style: "number", cell: ({ bytes }) => size(bytes) },
  ];
  const draw = (/** @type {Keyspace[]} */ rows) => html`<${Card}>
    <${Table} columns=${columns} rows=${rows} keyOf=${(/** @type {Keyspace} */ it) => it.name} empty="No function has stored a key." />
  <//>`;
  return html`
    <${Heading} title="State" about="The keys that functions have stored. Each function has a keyspace, which others can share." />
    <${Loaded} from=${keyspaces} draw=${draw} />`;
}
