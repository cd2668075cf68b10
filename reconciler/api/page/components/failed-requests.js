import { duration } from "../format.js";
import { searchLogs } from "../logs.js";
import { usePoll } from "../poll.js";
import { html } from "../preact.js";
import { Card, Loaded } from "./layout.js";
import { Table } from "./table.js";
import { Age, Badge } from "./text.js";

/** @typedef {import("../types.js").LogEntry} LogEntry */

const SHOWN = 10;
/** A search costs more than other calls do. */
const POLL_MILLISECONDS = 5000;

/**
 * The latest failed requests of a route, a function, a Release or a whole track. Each leads to its log lines.
 * @param {{scope: import("../scope.js").Scope, filter?: import("../address.js").Query}} props
 */
export function FailedRequests({ scope, filter = {} }) {
  return scope.may.readLogs ? html`<${Found} scope=${scope} filter=${filter} />` : null;
}

/** @param {{scope: import("../scope.js").Scope, filter: import("../address.js").Query}} props */
function Found({ scope, filter }) {
  const search = { ...filter, failed: true };
  const found = usePoll(() => searchLogs(scope, { ...search, since: "24h" }, SHOWN), [filter], POLL_MILLISECONDS);
  /** @type {import("./table.js").Column<LogEntry>[]} */
  const columns = [
    { title: "Status", cell: (line) => html`<${Badge} status=${{ tone: "bad", word: line.status }} />` },
    {
      title: "Request",
      style: "wide",
      cell: (line) => html`<a class="row-link mono" href=${scope.href("requests", line.requestId ?? "")}>${line.method} ${line.path}</a>`,
    },
    { title: "Function", style: "extra", cell: (line) => line.function },
    { title: "Release", style: "extra", cell: (line) => line.release },
    { title: "Duration", style: "number extra", cell: (line) => duration(line.durationMs ?? 0) },
    { title: "When", style: "number faint", cell: (line) => html`<${Age} time=${line.at} />` },
  ];
  const draw = (/** @type {import("../types.js").Page<LogEntry>} */ { items, cursor }) => html`
    <${Table} columns=${columns} rows=${items} keyOf=${(/** @type {LogEntry} */ line) => `${line.requestId} ${line.at}`}
      empty=${cursor ? "None among the latest lines. Search the logs for older ones." : "No request has failed in the last 24 hours."} />`;
  return html`<${Card} title="Failed requests" actions=${html`<a href=${scope.href("logs", "", search)}>Search all</a>`}>
    <${Loaded} from=${found} draw=${draw} />
  <//>`;
}
