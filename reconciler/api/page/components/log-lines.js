import { clock } from "../format.js";
import { html } from "../preact.js";
import { Empty } from "./text.js";

/** @typedef {import("../types.js").LogEntry} LogEntry */

/** Keeps a line's element its own as newer ones come above it, so that the browser holds the reader's place. */
const keys = new WeakMap();
let lastKey = 0;

/**
 * Kept lines. The time of one that belongs to a request is a link to that request.
 * @param {{scope: import("../scope.js").Scope, lines: LogEntry[], empty: string, isPlain?: boolean}} props
 */
export function LogLines({ scope, lines, empty, isPlain }) {
  if (lines.length === 0) return html`<${Empty}>${empty}<//>`;
  const draw = (/** @type {LogEntry} */ line) => {
    if (!keys.has(line)) keys.set(line, ++lastKey);
    const time = html`<time datetime=${line.at}>${clock(line.at)}</time>`;
    return html`<li key=${keys.get(line)} class="${line.kind} ${(line.status ?? 0) >= 500 ? "failed" : ""}">
      ${line.requestId && !isPlain ? html`<a href=${scope.href("requests", line.requestId)} title="Show its request">${time}</a>` : time}
      <span class="source" title=${line.release ?? undefined}>${line.function}</span>
      <span class="text">${line.text}</span>
    </li>`;
  };
  return html`<ol class="lines mono">${lines.map(draw)}</ol>`;
}
