import { shortCommit } from "../format.js";
import { html } from "../preact.js";
import { Promote, Resume } from "./deploy-actions.js";
import { Rollout } from "./rollout.js";

/**
 * What keeps production from simply serving the newest commit: a rollback, a suspension, a promotion or a rollout.
 * @param {{scope: import("../scope.js").Scope}} props
 */
export function Holds({ scope }) {
  if (scope.preview) return null;
  const { rollback, suspended, promotion, rollout } = scope.repository;
  const { release, by, reason, pin } = rollback?.request ?? {};
  /** @type {(title: string, text: string | undefined, button: unknown) => unknown} */
  const hold = (title, text, button) => html`<div class="notice busy hold"><div><b>${title}</b><div>${text}</div></div>${button}</div>`;
  const resume = html`<${Resume} scope=${scope} />`;
  const holdsUntil = `A rollback holds ${release} until ${pin ? "someone resumes" : "the next commit"}`;
  return html`
    ${rollback && hold(holdsUntil, `Asked for by ${by || "someone"}${reason ? `: ${reason}` : ""}`, resume)}
    ${suspended && hold("This Repository is suspended", "No commit is fetched or deployed.", resume)}
    ${promotion?.waiting && hold(
      `Commit ${shortCommit(promotion.waiting)} waits to be promoted`,
      promotion.message,
      html`<${Promote} scope=${scope} commit=${promotion.waiting} />`,
    )}
    ${rollout?.underWay && html`<${Rollout} scope=${scope} rollout=${rollout} />`}`;
}
