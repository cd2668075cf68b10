// Small pieces that every view uses.

import { age } from "../format.js";
import { html } from "../preact.js";

/** @param {{status: {tone: string, word: string}}} props */
export function Badge({ status }) {
  return html`<span class="badge ${status.tone}">${status.word}</span>`;
}

/** @param {{time?: string | null}} props */
export function Age({ time }) {
  if (!time) return null;
  return html`<time datetime=${time} title=${new Date(time).toLocaleString()}>${age(time)}</time>`;
}

/**
 * A message that stands out from the view around it.
 * @param {{tone?: string, children: import("../preact.js").Children}} props
 */
export function Notice({ tone = "bad", children }) {
  return html`<div class="notice ${tone}" role=${tone === "bad" ? "alert" : undefined}>${children}</div>`;
}

/**
 * What stands in place of a list with nothing in it.
 * @param {{children: import("../preact.js").Children}} props
 */
export function Empty({ children }) {
  return html`<p class="empty">${children}</p>`;
}

/**
 * Labelled values. Those that are absent are left out.
 * @param {{facts: Record<string, import("../preact.js").Children>}} props
 */
export function Facts({ facts }) {
  const present = Object.entries(facts).filter(([, value]) => value || value === 0);
  return html`<dl class="facts">
    ${present.map(([label, value]) => html`<div key=${label}><dt>${label}</dt><dd>${value}</dd></div>`)}
  </dl>`;
}

/**
 * A document or a body, in a box that the keyboard can scroll.
 * @param {{label: string, text: string}} props
 */
export function Code({ label, text }) {
  return html`<figure class="code">
    <figcaption>${label}</figcaption>
    <pre tabindex="0" role="group" aria-label=${label}>${text || html`<span class="faint">Empty</span>`}</pre>
  </figure>`;
}

/** @param {{label: string, value: unknown}} props */
export function Json({ label, value }) {
  if (value === undefined || value === null) return null;
  return html`<${Code} label=${label} text=${typeof value === "string" ? value : JSON.stringify(value, null, 2)} />`;
}

/** @param {{headers: [string, string][]}} props */
export function Headers({ headers }) {
  return html`<${Code} label="Headers" text=${headers.map(([name, value]) => `${name}: ${value}`).join("\n")} />`;
}
