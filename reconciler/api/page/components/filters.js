// Controls that narrow a view. Each keeps its value in the address.

import { go, withQuery } from "../address.js";
import { html, useEffect, useState } from "../preact.js";

/**
 * One choice of a few.
 * @param {{label: string, name: string, value?: string, choices: [value: string, text: string][]}} props
 */
export function Tabs({ label, name, value = "", choices }) {
  return html`<nav class="tabs" aria-label=${label}>
    ${choices.map(([choice, text]) => html`<a href=${withQuery({ [name]: choice })} aria-current=${choice === value}>${text}</a>`)}
  </nav>`;
}

/**
 * A text that counts once Enter is pressed.
 * @param {{label: string, name: string, value?: string}} props
 */
export function Search({ label, name, value = "" }) {
  const [text, setText] = useState(value);
  useEffect(() => setText(value), [value]);
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    go(withQuery({ [name]: text }));
  };
  const edit = (/** @type {{currentTarget: HTMLInputElement}} */ { currentTarget }) => {
    setText(currentTarget.value);
    if (!currentTarget.value) go(withQuery({ [name]: "" }));
  };
  return html`<form role="search" onSubmit=${submit}>
    <input type="search" aria-label=${label} placeholder=${label} value=${text} onInput=${edit} />
  </form>`;
}

/**
 * Shows those of the named filters that are set, each as a link that removes it.
 * @param {{query: Record<string, string>, names: string[]}} props
 */
export function Chips({ query, names }) {
  return names.filter((name) => query[name]).map((name) => html`
    <a key=${name} class="chip" href=${withQuery({ [name]: "" })} aria-label="Remove the filter ${name} ${query[name]}">
      <span class="faint">${name}</span>${query[name]}<span class="faint">×</span>
    </a>`);
}
