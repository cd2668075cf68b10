import { withQuery } from "../address.js";
import { Chips, Search, Tabs } from "../components/filters.js";
import { Card, Heading, Loaded } from "../components/layout.js";
import { LogLines } from "../components/log-lines.js";
import { Pager } from "../components/table.js";
import { searchLogs, useLiveLogs } from "../logs.js";
import { refreshAll, usePoll } from "../poll.js";
import { html } from "../preact.js";

/**
 * @typedef {import("../types.js").LogEntry} LogEntry
 * @typedef {{scope: import("../scope.js").Scope, filter: Record<string, string>}} LinesProps
 */

const LINES_PER_PAGE = 200;
const FILTERS = ["function", "release", "request", "route", "since", "until", "grep", "kind", "failed"];
const SPANS = [["1h", "1 h"], ["24h", "24 h"], ["", "All"]];
const KINDS = [["", "All lines"], ["output", "Output"], ["request", "Requests"]];

/** @param {import("../scope.js").ViewProps} props */
export function LogsView({ scope, query }) {
  const filter = Object.fromEntries(FILTERS.map((name) => [name, query[name]]));
  const hasOwnStart = !SPANS.some(([span]) => span === (query.since ?? ""));
  return html`
    <${Heading} title="Logs" about="What functions have printed, and a line for each request, newest first.">
      ${!query.live && html`<button onClick=${refreshAll}>Refresh</button>`}
      <a class="button" href=${withQuery({ live: !query.live, until: "" })}>${query.live ? "Stop following" : "Follow live"}</a>
    <//>
    <div class="row">
      <${Search} label="Search for text" name="grep" value=${query.grep} />
      <${Search} label="Function" name="function" value=${query.function} />
      <${Search} label="Request id" name="request" value=${query.request} />
    </div>
    <div class="row">
      <${Tabs} label="Kind" name="kind" value=${query.kind} choices=${KINDS} />
      <${Tabs} label="Result" name="failed" value=${query.failed} choices=${[["", "Any result"], ["true", "Failed"]]} />
      <${Tabs} label="Time" name="since" value=${query.since} choices=${SPANS} />
      <${Chips} query=${query} names=${["release", "route", "until", hasOwnStart ? "since" : ""]} />
    </div>
    ${query.live
      ? html`<${LiveLines} key=${JSON.stringify(filter)} scope=${scope} filter=${filter} />`
      : html`<${FoundLines} scope=${scope} filter=${{ ...filter, cursor: query.cursor }} />`}`;
}

/** @param {LinesProps} props */
function FoundLines({ scope, filter }) {
  // Lines that are being read must not move, so they are not read again unasked.
  const found = usePoll(() => searchLogs(scope, filter, LINES_PER_PAGE), [filter], 0);
  const draw = (/** @type {import("../types.js").Page<LogEntry>} */ { items, cursor }) => html`<${Card}>
    <${LogLines} scope=${scope} lines=${items} empty=${cursor ? "No line so far. The next page searches further back." : "No line matches."} />
    <${Pager} current=${filter.cursor} next=${cursor} />
  <//>`;
  return html`<${Loaded} from=${found} draw=${draw} />`;
}

/** @param {LinesProps} props */
function LiveLines({ scope, filter }) {
  const draw = (/** @type {LogEntry[]} */ lines) => html`<${Card}>
    <${LogLines} scope=${scope} lines=${lines} empty="Waiting for lines." />
  <//>`;
  return html`<${Loaded} from=${useLiveLogs(scope, filter)} draw=${draw} />`;
}
