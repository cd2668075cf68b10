import { Builds } from "../components/builds.js";
import { FailedRequests } from "../components/failed-requests.js";
import { Card, Heading, Loaded } from "../components/layout.js";
import { CommitLink } from "../components/links.js";
import { Changes } from "../components/release-summary.js";
import { Rollout } from "../components/rollout.js";
import { Age, Badge, Code, Empty, Facts, Notice } from "../components/text.js";
import { authorName } from "../format.js";
import { html } from "../preact.js";
import { releaseStatus, rollbackOf, statusOf } from "../status.js";
import { ServeAgain, useReleases } from "./releases.js";

/** @param {import("../scope.js").ViewProps} props */
export function ReleaseView({ scope, item, query }) {
  /** @param {import("../types.js").Release[]} releases */
  function draw(releases) {
    const release = releases.find((it) => it.metadata.name === item);
    if (!release) return html`<${Heading} title="Not found" /><${Notice} tone="idle">There is no Release ${item}. Only the latest are kept.<//>`;
    const { metadata, spec, status = {} } = release;
    const { rollout } = scope.repository;
    const standing = releaseStatus(release, releases, rollout);
    const rollback = rollbackOf(release, releases);
    const facts = {
      Release: item,
      Commit: html`<${CommitLink} scope=${scope} commit=${spec.commit} />`,
      Author: authorName(spec.author),
      Created: html`<${Age} time=${metadata.creationTimestamp} />`,
      "Went live": status.liveSince && html`<${Age} time=${status.liveSince} />`,
      "Builds reused": status.reusedBuilds?.length,
    };
    return html`
      <${Heading} title=${spec.subject || item} status=${standing}>
        <a class="button" href=${scope.href("logs", "", { release: item })}>Its logs</a>
        <${ServeAgain} scope=${scope} release=${release} />
      <//>
      ${standing.message && html`<${Notice} tone=${standing.tone}>${standing.message}<//>`}
      ${rollback && html`<${Notice} tone="busy">Rolled back by ${rollback.by || "someone"}${rollback.reason && `: ${rollback.reason}`}<//>`}
      ${status.warnings && html`<${Notice} tone="busy"><b>Warnings</b>${status.warnings.map((it) => html`<div>${it}</div>`)}<//>`}
      <${Card}><${Facts} facts=${facts} /><//>
      ${rollout?.release === item && html`<${Rollout} scope=${scope} rollout=${rollout} />`}
      <div class="columns">
        <${Card} title="Changes">
          ${status.changes ? html`<${Changes} changes=${status.changes} />` : html`<${Empty}>None is recorded.<//>`}
        <//>
        <${Card} title="Checks">
          ${status.gates ? html`<ol class="items">${status.gates.map(drawGate)}</ol>` : html`<${Empty}>None has run.<//>`}
        <//>
      </div>
      <${Builds} scope=${scope} release=${item} failedLog=${status.buildLog} whole=${query.log} />
      <${FailedRequests} scope=${scope} filter=${{ release: item }} />`;
  }
  return html`<${Loaded} from=${useReleases(scope)} draw=${draw} />`;
}

/** @param {import("../types.js").Gate} gate */
function drawGate(gate) {
  return html`<li key="${gate.stage} ${gate.function}">
    <div class="grow">
      <div class="row"><b>${gate.function}</b><span class="detail">${gate.stage}</span></div>
      <div class="detail">${gate.message}</div>
      ${gate.output && html`<${Code} label="Its answer" text=${gate.output} />`}
    </div>
    <${Badge} status=${statusOf(gate.state)} />
  </li>`;
}
