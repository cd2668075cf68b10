import { duration, number, percent } from "../format.js";
import { usePoll } from "../poll.js";
import { html } from "../preact.js";
import { Tabs } from "./filters.js";
import { Card, Loaded } from "./layout.js";
import { Plot } from "./plot.js";
import { Notice } from "./text.js";

const POLL_MILLISECONDS = 5000;
const SPANS = [["15", "15 min"], ["", "1 h"], ["360", "6 h"]];

/**
 * Rate, errors and latency of a function, a route or a whole track, with its deploys.
 * @param {{scope: import("../scope.js").Scope, filter?: import("../address.js").Query, minutes?: string}} props
 */
export function Traffic({ scope, filter = {}, minutes }) {
  const metrics = usePoll(() => scope.get("metrics", { ...filter, minutes }), [filter, minutes], POLL_MILLISECONDS);

  /** @param {import("../types.js").Metrics} metrics */
  function draw({ points, total, deploys, stepSeconds, completeSince, stale }) {
    const common = { times: points.map((point) => point.time), deploys, stepSeconds };
    /** @type {(label: string, colour: string, field: keyof import("../types.js").Point) => object} */
    const line = (label, colour, field) => ({ label, colour, values: points.map((point) => point[field]) });
    const rate = (/** @type {number} */ value) => `${number(value)}/s`;
    const countedSince = completeSince && completeSince > points[0]?.time && new Date(1000 * completeSince);
    return html`<div>
      ${stale.map((why) => html`<div class="padded"><${Notice} tone="busy">Counts may be too low: ${why}<//></div>`)}
      <div class="plots">
        <${Plot} ...${common} title="Requests" summary=${number(total.calls)} format=${rate} lines=${[line("Rate", "accent", "callsPerSecond")]} />
        <${Plot} ...${common} title="Errors" summary=${percent(total.failures / (total.calls || 1))} format=${rate}
          lines=${[line("5xx", "bad", "failuresPerSecond")]} />
        <${Plot} ...${common} title="Latency, p95" summary=${total.p95 === null ? "No calls" : duration(total.p95)} format=${duration}
          lines=${[line("p50", "teal", "p50"), line("p95", "accent", "p95"), line("p99", "busy", "p99")]} />
      </div>
      ${(deploys.length > 0 || countedSince) && html`<div class="plots-note row detail">
        ${deploys.length > 0 && html`<span>Dashed lines are deploys:</span>`}
        ${deploys.map((it) => html`<a key=${it.release} href=${scope.href("releases", it.release)} title=${it.subject}>${it.release}</a>`)}
        ${countedSince && html`<span class="last">
          A router started at ${countedSince.toLocaleTimeString("en-GB", { timeStyle: "short" })}, so earlier counts may be too low.
        </span>`}
      </div>`}
    </div>`;
  }

  return html`<${Card} title="Traffic" actions=${html`<${Tabs} label="Time" name="minutes" value=${minutes} choices=${SPANS} />`}>
    <${Loaded} from=${metrics} draw=${draw} />
  <//>`;
}
