import { count } from "../format.js";
import { html } from "../preact.js";
import { statusOf } from "../status.js";
import { Steer } from "./deploy-actions.js";
import { Card } from "./layout.js";
import { Badge, Notice } from "./text.js";

/**
 * A rollout's steps and how far it has come, with its buttons while it is under way.
 * @param {{scope: import("../scope.js").Scope, rollout: import("../types.js").Rollout}} props
 */
export function Rollout({ scope, rollout }) {
  const { release, state, underWay, report, passed = [] } = rollout;
  const weight = state === "Completed" ? 100 : rollout.weight;
  const status = statusOf(state);
  const drawStep = (/** @type {number} */ step) => {
    const isPresent = step === weight && state !== "Completed";
    const tone = isPresent ? status.tone : step <= weight ? "good" : "";
    return html`<li class=${tone} aria-current=${isPresent ? "step" : undefined}>
      <b>${step}%</b>
      <span class="detail">${passed.find((it) => it.weight === step)?.message}</span>
    </li>`;
  };
  return html`<${Card} title="Rollout of ${release}" actions=${underWay && html`<${Steer} scope=${scope} rollout=${rollout} />`}>
    <div class="padded stack">
      <div class="row"><${Badge} status=${status} /><span>${rollout.message}</span></div>
      <ol class="rollout">${[...rollout.steps, 100].map(drawStep)}</ol>
      ${report?.failure && html`<${Notice}>${report.failure}<//>`}
      ${underWay && report && html`<p class="detail">
        Compared with the live Release in this step: ${report.judged} of ${count(report.changed, "changed function")}.
      </p>`}
    </div>
  <//>`;
}
