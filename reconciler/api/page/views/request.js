import { nullIfMissing } from "../api.js";
import { Card, Heading, Loaded } from "../components/layout.js";
import { LogLines } from "../components/log-lines.js";
import { Changes, ReleaseSummary, summarize } from "../components/release-summary.js";
import { Age, Empty, Facts, Notice } from "../components/text.js";
import { duration } from "../format.js";
import { searchLogs } from "../logs.js";
import { usePoll } from "../poll.js";
import { html } from "../preact.js";

const MAX_LINES = 1000;
/** A function's lines can be kept a moment later than its request's. */
const POLL_MILLISECONDS = 4000;

/** @param {import("../scope.js").ViewProps} props */
export function RequestView({ scope, item }) {
  const found = usePoll(() => searchLogs(scope, { request: item }, MAX_LINES), [], POLL_MILLISECONDS);

  /** @param {import("../types.js").Page<import("../types.js").LogEntry>} page */
  function draw({ items, cursor }) {
    // The calls that a request makes end before it does, so its own line is the newest.
    const request = items.find((line) => line.route) ?? items.find((line) => line.kind === "request");
    const name = request?.release ?? items.find((line) => line.release)?.release;
    const status = request?.status && { tone: request.status >= 500 ? "bad" : "good", word: String(request.status) };
    const facts = request && {
      Route: request.route && html`<a href=${scope.href("routes", request.route)}>${request.route}</a>`,
      Function: request.function && html`<a href=${scope.href("functions", request.function)}>${request.function}</a>`,
      Duration: duration(request.durationMs ?? 0),
      Answered: html`<${Age} time=${request.at} />`,
    };
    return html`
      <${Heading} title=${request ? `${request.method} ${request.path}` : "Request"} status=${status} about=${html`<code>${item}</code>`} />
      ${facts && html`<${Card}><${Facts} facts=${facts} /><//>`}
      <${Card} title="Log lines" actions=${html`<a href=${scope.href("logs", "", { function: request?.function, until: items[0]?.at })}>The lines before it</a>`}>
        ${cursor && html`<${Notice} tone="busy">
          There may be earlier lines. <a href=${scope.href("logs", "", { request: item, cursor })}>Search further back</a>
        <//>`}
        <${LogLines} scope=${scope} lines=${items.toReversed()} isPlain empty="No line of this request is kept." />
      <//>
      ${name && html`<${Commit} scope=${scope} name=${name} />`}`;
  }

  return html`<${Loaded} from=${found} draw=${draw} />`;
}

/** @param {{scope: import("../scope.js").Scope, name: string}} props */
function Commit({ scope, name }) {
  const found = usePoll(() => scope.get(`releases/${name}`).catch(nullIfMissing), [name], 0);
  const draw = (/** @type {import("../types.js").Release | null} */ release) => {
    if (!release) return html`<${Empty}>It ran on the Release ${name}, which is no longer kept.<//>`;
    return html`<div>
      <${ReleaseSummary} scope=${scope} release=${summarize(release)} />
      <${Changes} changes=${release.status?.changes} />
    </div>`;
  };
  return html`<${Card} title="Commit"><${Loaded} from=${found} draw=${draw} /><//>`;
}
