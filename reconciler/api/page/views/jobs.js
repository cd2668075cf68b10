import { Action } from "../components/action.js";
import { Chips, Tabs } from "../components/filters.js";
import { Card, Heading, Loaded } from "../components/layout.js";
import { Pager, Table } from "../components/table.js";
import { Age, Badge } from "../components/text.js";
import { count } from "../format.js";
import { usePoll } from "../poll.js";
import { html } from "../preact.js";
import { isDeadLetter, jobStatus } from "../status.js";

/** @typedef {import("../types.js").Job} Job */

const TABS = [["", "All"], ["pending", "Pending"], ["running", "Running"], ["succeeded", "Succeeded"], ["failed", "Failed"]];

/** @param {import("../scope.js").ViewProps} props */
export function JobsView({ scope, query }) {
  const filter = { status: query.status, function: query.function, cursor: query.cursor };
  /** @type {import("../poll.js").Polled<import("../types.js").Page<Job>>} */
  const jobs = usePoll(() => scope.get("jobs", filter), [filter]);
  const deadLetters = jobs.data?.items.filter(isDeadLetter).map((job) => job.id) ?? [];

  /** @type {import("../components/table.js").Column<Job>[]} */
  const columns = [
    {
      title: "Job",
      style: "wide",
      cell: (job) => html`<a class="row-link" href=${scope.href("jobs", job.id)}>${job.target}</a>
        <div class="detail">${job.error ?? job.id}</div>`,
    },
    { title: "Status", cell: (job) => html`<${Badge} status=${jobStatus(job)} />` },
    { title: "Origin", style: "extra", cell: (job) => job.origin },
    { title: "Release", style: "extra", cell: (job) => job.release },
    { title: "Tries", style: "number extra", cell: (job) => job.attempts },
    { title: "Accepted", style: "number faint", cell: (job) => html`<${Age} time=${job.enqueuedAt} />` },
  ];
  const draw = (/** @type {import("../types.js").Page<Job>} */ { items, cursor }) => html`<${Card}>
    <${Table} columns=${columns} rows=${items} keyOf=${(/** @type {Job} */ job) => job.id} empty="There are no such jobs." />
    <${Pager} current=${query.cursor} next=${cursor} />
  <//>`;

  return html`
    <${Heading} title="Jobs" about="Background calls and events. One that has used up its tries is kept as a dead letter.">
      ${deadLetters.length > 0 && html`<${RetryJobs} scope=${scope} ids=${deadLetters} label="Retry ${count(deadLetters.length, "dead letter")}" />`}
    <//>
    <div class="row">
      <${Tabs} label="Status" name="status" value=${query.status} choices=${TABS} />
      <${Chips} query=${query} names=${["function"]} />
    </div>
    <${Loaded} from=${jobs} draw=${draw} />`;
}

/** @param {{scope: import("../scope.js").Scope, ids: string[], label: string}} props */
export function RetryJobs({ scope, ids, label }) {
  return html`<${Action} label=${label} confirm="Retry" style="primary" title="Retry ${count(ids.length, "dead letter")}?"
    allowed=${scope.may.changeWork} run=${() => scope.send("POST", "jobs/retry", { ids })}>
    <p>The same request is sent again, to the live Release.</p>
  <//>`;
}
