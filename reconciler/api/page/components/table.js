import { withQuery } from "../address.js";
import { html, useState } from "../preact.js";
import { Empty } from "./text.js";

/** A repository can have thousands of functions, and drawing them all at each refresh would be slow. */
const ROWS_AT_ONCE = 100;

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: T) => import("../preact.js").Children} cell
 * @property {string} [style] Any of `number`, `wide`, and `extra` for a column that a phone leaves out.
 */

/**
 * A table. A link of the class `row-link` makes its whole row clickable.
 * @template T
 * @param {{columns: Column<T>[], rows: T[], keyOf: (row: T) => string, toneOf?: (row: T) => string, empty: string}} props
 */
export function Table({ columns, rows, keyOf, toneOf, empty }) {
  const [limit, setLimit] = useState(ROWS_AT_ONCE);
  if (rows.length === 0) return html`<${Empty}>${empty}<//>`;
  const drawRow = (/** @type {T} */ row) => html`<tr key=${keyOf(row)} class=${toneOf?.(row) === "bad" ? "failing" : ""}>
    ${columns.map(({ cell, style }) => html`<td class=${style}>${cell(row)}</td>`)}
  </tr>`;
  return html`<div class="table">
    <table>
      <thead><tr>${columns.map(({ title, style }) => html`<th scope="col" class=${style}>${title}</th>`)}</tr></thead>
      <tbody>${rows.slice(0, limit).map(drawRow)}</tbody>
    </table>
    ${rows.length > limit && html`<footer>
      <button onClick=${() => setLimit(limit + ROWS_AT_ONCE)}>Show more of the ${rows.length}</button>
    </footer>`}
  </div>`;
}

/**
 * The links between the pages of a listing.
 * @param {{current?: string, next?: string | null}} props The cursors of this page and the next.
 */
export function Pager({ current, next }) {
  if (!current && !next) return null;
  return html`<footer>
    ${current && html`<a class="button" href=${withQuery({})}>First page</a>`}
    ${next && html`<a class="button" href=${withQuery({ cursor: next })}>Next page</a>`}
  </footer>`;
}
