import { Builds } from "../components/builds.js";
import { FailedRequests } from "../components/failed-requests.js";
import { Cause } from "../components/inventory.js";
import { Card, Heading } from "../components/layout.js";
import { CommitLink, PreviewLink } from "../components/links.js";
import { Changes } from "../components/release-summary.js";
import { Serving } from "../components/serving.js";
import { Empty, Facts } from "../components/text.js";
import { Traffic } from "../components/traffic.js";
import { authorName } from "../format.js";
import { html } from "../preact.js";
import { healthStatus } from "../status.js";
import { previewTitle } from "./previews.js";

/**
 * A preview's overview. From here on, every view is about the preview.
 * @param {{scope: import("../scope.js").Scope, preview: import("../types.js").PreviewOverview, query: Record<string, string>}} props
 */
export function PreviewView({ scope, preview, query }) {
  const { newest, health } = preview;
  const facts = {
    Branch: preview.branch,
    "Newest commit": html`<${CommitLink} scope=${scope} commit=${preview.commit} />`,
    Author: authorName(newest?.author),
  };
  const isBuilding = newest?.phase === "Building" || newest?.phase === "Failed";
  const noChanges = newest && newest.phase !== "Failed" ? "It has the same functions and triggers." : "They are not known.";
  return html`
    <${Heading} title=${previewTitle(preview)} status=${healthStatus(health)} about=${html`<${PreviewLink} preview=${preview} />`}>
      <a class="button" href=${scope.href("logs")}>Its logs</a>
      <a class="button" href=${scope.href("", "", { preview: "" })}>Back to production</a>
    <//>
    <${Cause} health=${health} />
    <${Card}><${Facts} facts=${facts} /><//>
    <div class="columns">
      <${Serving} scope=${scope} />
      <${Card} title="Changes from production">
        ${newest?.changes.length ? html`<${Changes} changes=${newest.changes} />` : html`<${Empty}>${noChanges}<//>`}
      <//>
    </div>
    ${isBuilding && html`<${Builds} scope=${scope} release=${newest.name} whole=${query.log} />`}
    <${Traffic} scope=${scope} minutes=${query.minutes} />
    <${FailedRequests} scope=${scope} />`;
}
