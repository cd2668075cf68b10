import { refreshAll } from "../poll.js";
import { html, useId, useLayoutEffect, useRef, useState } from "../preact.js";
import { Notice } from "./text.js";

/**
 * @typedef {object} ActionProps
 * @property {string} label The text of the button.
 * @property {string} title The question that the dialog asks.
 * @property {string} [confirm] The text of the dialog's button. Default: `label`.
 * @property {"primary" | "danger"} [style]
 * @property {boolean} allowed Whether the user has the right. The server checks that too.
 * @property {(fields: Record<string, string>) => Promise<unknown>} run It is given the values of the dialog's fields.
 * @property {import("../preact.js").Children} [children] What the dialog explains, and its fields.
 */

/**
 * A button that changes something, once a dialog has been confirmed.
 * @param {ActionProps} props
 */
export function Action(props) {
  // The dialog keeps the props that it was opened with, so a refresh cannot change what the user is agreeing to.
  const [asked, setAsked] = useState(/** @type {ActionProps | undefined} */ (undefined));
  const hint = props.allowed ? undefined : "You do not have the right to do this";
  return html`
    <button class=${props.style} disabled=${!props.allowed} title=${hint} onClick=${() => setAsked(props)}>
      ${props.label}
    </button>
    ${asked && html`<${Dialog} ...${asked} onClose=${() => setAsked(undefined)} />`}`;
}

/** @param {ActionProps & {onClose: () => void}} props */
function Dialog({ label, title, confirm = label, style, run, children, onClose }) {
  const dialog = useRef(/** @type {HTMLDialogElement | null} */ (null));
  const titleId = useId();
  const [isBusy, setBusy] = useState(false);
  const [problem, setProblem] = useState("");
  useLayoutEffect(() => dialog.current?.showModal(), []);

  /** @param {Event & {currentTarget: HTMLFormElement}} event */
  async function submit(event) {
    event.preventDefault();
    if (isBusy) return;
    setBusy(true);
    try {
      await run(fieldsOf(event.currentTarget));
      dialog.current?.close();
    } catch (error) {
      setProblem(/** @type {Error} */ (error).message);
    }
    setBusy(false);
    refreshAll();
  }

  return html`<dialog ref=${dialog} aria-labelledby=${titleId} onClose=${onClose}>
    <form class="stack" onSubmit=${submit}>
      <h2 id=${titleId}>${title}</h2>
      ${children}
      ${problem && html`<${Notice}>${problem}<//>`}
      <div class="row end">
        <button type="button" onClick=${() => dialog.current?.close()}>Close</button>
        <button class=${style ?? "primary"} aria-busy=${isBusy}>${confirm}</button>
      </div>
    </form>
  </dialog>`;
}

/** @param {HTMLFormElement} form */
export function fieldsOf(form) {
  return Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)]));
}

/**
 * A labelled field of a form. With `rows` it takes several lines.
 * @param {{label: string, name: string, value?: string, rows?: number, required?: boolean, placeholder?: string}} props
 */
export function Field({ label, value, rows, ...attributes }) {
  const input = rows
    ? html`<textarea rows=${rows} spellcheck=${false} defaultValue=${value} ...${attributes} />`
    : html`<input autocomplete="off" defaultValue=${value} ...${attributes} />`;
  return html`<label class="field"><span>${label}</span>${input}</label>`;
}
