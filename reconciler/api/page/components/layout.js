// The frames that a view is made of.

import { ApiError } from "../api.js";
import { html, useEffect } from "../preact.js";
import { Badge, Notice } from "./text.js";

/** @typedef {import("../preact.js").Children} Children */

/**
 * A view's title, with its buttons as children.
 * @param {{title: string, status?: {tone: string, word: string}, about?: Children, children?: Children}} props
 */
export function Heading({ title, status, about, children }) {
  useEffect(() => {
    document.title = `${title} · Meitner`;
  }, [title]);
  return html`<div class="heading">
    <div>
      <div class="row"><h1>${title}</h1>${status && html`<${Badge} status=${status} />`}</div>
      ${about && html`<p class="faint">${about}</p>`}
    </div>
    <div class="row">${children}</div>
  </div>`;
}

/** @param {{title?: string, actions?: Children, children: Children}} props */
export function Card({ title, actions, children }) {
  return html`<section class="card" aria-label=${title}>
    ${title && html`<header><h2>${title}</h2><div class="row">${actions}</div></header>`}
    ${children}
  </section>`;
}

/**
 * Draws an answer once it has come. An error is shown as one, and an old answer is marked as old.
 * @template T
 * @param {{from: import("../poll.js").Polled<T>, draw: (data: T) => Children}} props
 */
export function Loaded({ from: { data, error, isStale }, draw }) {
  const problem = error?.message ?? (isStale ? "Waiting for the API" : "");
  if (data === undefined) {
    // That the installation keeps no logs, or has no store, is a choice and not a fault.
    if (error instanceof ApiError && error.status === 501) return html`<${Notice} tone="idle">${problem}<//>`;
    if (problem) return html`<${Notice} tone=${error ? "bad" : "busy"}>${problem}<//>`;
    return html`<div class="loading" role="progressbar" aria-label="Loading"></div>`;
  }
  return html`<div class="stack">
    ${problem && html`<${Notice} tone=${error ? "bad" : "busy"}>${problem}. What is shown may be out of date.<//>`}
    <div class="stack ${isStale ? "stale" : ""}">${draw(data)}</div>
  </div>`;
}

export function Brand() {
  return html`<a class="brand" href="#/" aria-label="Meitner"><img src="icon.svg" width="26" height="26" alt="" /><span>Meitner</span></a>`;
}

/**
 * A page with one card, and no navigation.
 * @param {{children: Children}} props
 */
export function Alone({ children }) {
  return html`<main class="alone"><div class="card stack"><${Brand} />${children}</div></main>`;
}
