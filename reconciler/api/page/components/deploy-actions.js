// The buttons that decide what production serves.

import { shortCommit } from "../format.js";
import { html } from "../preact.js";
import { Action, Field } from "./action.js";

/** @typedef {import("../scope.js").Scope} Scope */

/** @type {(scope: Scope, what: string, body: object) => Promise<unknown>} */
const ask = (scope, what, body) => scope.send("POST", `repositories/${scope.repository.name}/${what}`, body);

/**
 * Makes a Release live that has been so before.
 * @param {{scope: Scope, release: string, isForward?: boolean, label?: string}} props
 */
export function RollBack({ scope, release, isForward, label }) {
  const verb = isForward ? "Go forward" : "Roll back";
  const run = (/** @type {Record<string, string>} */ { reason, pin }) => ask(scope, "rollback", { release, reason, pin: Boolean(pin) });
  return html`<${Action} label=${label ?? `${verb} to this`} confirm=${verb} title="${verb} to ${release}" allowed=${scope.may.deploy} run=${run}>
    <p>It gets all traffic, with no build, and serves until the next commit.</p>
    <${Field} label="Why" name="reason" />
    <label class="row"><input type="checkbox" name="pin" />Hold it through new commits, until someone resumes</label>
  <//>`;
}

/** @param {{scope: Scope}} props */
export function Resume({ scope }) {
  return html`<${Action} label="Resume" title="Follow Git again?" allowed=${scope.may.deploy} run=${() => ask(scope, "resume", {})}>
    <p>This ends any rollback and any suspension. The newest commit is then deployed.</p>
  <//>`;
}

/** @param {{scope: Scope, commit: string}} props */
export function Promote({ scope, commit }) {
  return html`<${Action} label="Promote" style="primary" title="Promote ${shortCommit(commit)}?" allowed=${scope.may.deploy}
    run=${() => ask(scope, "promote", { commit })}>
    <p>The commit is deployed here as it was built in the Repository that this one follows.</p>
  <//>`;
}

/** @param {{scope: Scope, rollout: import("../types.js").Rollout}} props */
export function Steer({ scope, rollout: { release, state } }) {
  /** @type {(label: string, style: string | undefined, effect: string) => unknown} */
  const button = (label, style, effect) => html`<${Action} key=${label} label=${label} style=${style} title="${label} the rollout of ${release}?"
    allowed=${scope.may.deploy}
    run=${(/** @type {Record<string, string>} */ { reason }) => ask(scope, "rollout", { action: label.toLowerCase(), reason })}>
    <p>${effect}</p>
    <${Field} label="Why" name="reason" />
  <//>`;
  return html`
    ${button("Abort", "danger", "All traffic goes back to the live Release, and this one fails.")}
    ${state === "Progressing" && button("Pause", undefined, "It stays at its step until someone advances it.")}
    ${button("Advance", "primary", "It goes to its next step now. After the last step it has all traffic.")}`;
}
