import { html, useLayoutEffect, useRef } from "../preact.js";

/** How near to its end a log counts as being at its end. */
const END_PIXELS = 4;

/**
 * A log that follows its end as it grows, unless its reader has scrolled back.
 *
 * A log that loses its start would move the lines that are being read. It then stands still until the reader is back
 * at its end.
 * @param {{label: string, text: string}} props
 */
export function LogBox({ label, text }) {
  const box = useRef(/** @type {HTMLElement | null} */ (null));

  function update() {
    const log = box.current;
    const shown = log?.textContent ?? "";
    if (!log || text === shown) return;
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < END_PIXELS;
    // Appending keeps the reader's selection.
    if (text.startsWith(shown)) log.append(text.slice(shown.length));
    else if (isAtEnd) log.textContent = text;
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  }

  useLayoutEffect(update, [text]);
  return html`<pre ref=${box} class="log" tabindex="0" role="group" aria-label=${label} onScroll=${update}></pre>`;
}
