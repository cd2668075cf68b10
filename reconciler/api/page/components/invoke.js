import { bodyText, duration, toBase64 } from "../format.js";
import { html, useState } from "../preact.js";
import { Field, fieldsOf } from "./action.js";
import { Card } from "./layout.js";
import { Badge, Code, Headers, Notice } from "./text.js";

const METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];

/**
 * A form that calls a function, and shows its answer as text.
 * @param {{scope: import("../scope.js").Scope, name: string}} props
 */
export function Invoke({ scope, name }) {
  const [state, setState] = useState(
    /** @type {{isBusy?: boolean, problem?: string, outcome?: import("../types.js").Outcome, milliseconds?: number}} */ ({}),
  );

  /** @param {Event & {currentTarget: HTMLFormElement}} event */
  async function submit(event) {
    event.preventDefault();
    if (state.isBusy) return;
    const { method, path, headers, body } = fieldsOf(event.currentTarget);
    const start = performance.now();
    setState({ isBusy: true });
    try {
      const invocation = { method, path, headers: parseHeaders(headers), body: toBase64(body) };
      const outcome = await scope.send("POST", `functions/${name}/invoke`, invocation);
      setState({ outcome, milliseconds: performance.now() - start });
    } catch (error) {
      setState({ problem: /** @type {Error} */ (error).message });
    }
  }

  const { outcome } = state;
  const request = outcome?.headers.find(([header]) => /^x-(fission-)?request-id$/i.test(header))?.[1];
  return html`<${Card} title="Call it">
    <div class="padded columns">
      <form class="stack" onSubmit=${submit}>
        <div class="request-line">
          <label class="field"><span>Method</span><select name="method">${METHODS.map((it) => html`<option>${it}</option>`)}</select></label>
          <${Field} label="Path" name="path" value="/" />
        </div>
        <${Field} label="Headers" name="headers" rows="2" placeholder="Content-Type: application/json" />
        <${Field} label="Body" name="body" rows="4" />
        <div class="row">
          <button class="primary" disabled=${!scope.may.invoke} aria-busy=${state.isBusy}>Send</button>
          <span class="detail">
            ${scope.may.invoke ? `This is a real call, in ${scope.preview ? "the preview" : "production"}.` : "You do not have the right to call it."}
          </span>
        </div>
      </form>
      <div class="stack" role="status" aria-label="Answer">
        ${state.problem && html`<${Notice}>${state.problem}<//>`}
        ${outcome && html`
          <div class="row">
            <${Badge} status=${{ tone: outcome.status < 400 ? "good" : "bad", word: outcome.status }} />
            <span class="faint">${duration(state.milliseconds ?? 0)}</span>
            ${request && html`<a href=${scope.href("requests", request)}>Its log lines</a>`}
          </div>
          <${Code} label="Body of the answer" text=${bodyText(outcome.body)} />
          <${Headers} headers=${outcome.headers} />`}
      </div>
    </div>
  <//>`;
}

/** @param {string} text One header on each line. */
function parseHeaders(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  return Object.fromEntries(lines.map((line) => {
    const colon = line.indexOf(":");
    if (colon < 1) throw new Error(`Write each header as "Name: value", which "${line}" is not.`);
    return [line.slice(0, colon).trim(), line.slice(colon + 1).trim()];
  }));
}
