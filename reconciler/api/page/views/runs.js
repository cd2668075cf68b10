import { Chips, Tabs } from "../components/filters.js";
import { Card, Heading, Loaded } from "../components/layout.js";
import { Pager, Table } from "../components/table.js";
import { Age, Badge } from "../components/text.js";
import { duration } from "../format.js";
import { usePoll } from "../poll.js";
import { html } from "../preact.js";
import { statusOf } from "../status.js";

/** @typedef {import("../types.js").Run} Run */

const TABS = [["", "All"], ["Running", "Running"], ["Succeeded", "Succeeded"], ["Failed", "Failed"], ["TimedOut", "Timed out"], ["Cancelled", "Cancelled"]];

/** @param {import("../scope.js").ViewProps} props */
export function RunsView({ scope, query }) {
  const filter = { phase: query.phase, workflow: query.workflow, cursor: query.cursor };
  const runs = usePoll(() => scope.get("runs", filter), [filter]);
  /** @type {import("../components/table.js").Column<Run>[]} */
  const columns = [
    {
      title: "Workflow",
      style: "wide",
      cell: (run) => html`<a class="row-link" href=${scope.href("runs", run.id)}>${run.workflow}</a>
        <div class="detail">${run.errorType ?? run.id}</div>`,
    },
    { title: "Status", cell: (run) => html`<${Badge} status=${statusOf(run.phase)} />` },
    { title: "Release", style: "extra", cell: (run) => run.release },
    { title: "Duration", style: "number extra", cell: runDuration },
    { title: "Started", style: "number faint", cell: (run) => html`<${Age} time=${run.startedAt} />` },
  ];
  const draw = (/** @type {import("../types.js").Page<Run>} */ { items, cursor }) => html`<${Card}>
    <${Table} columns=${columns} rows=${items} keyOf=${(/** @type {Run} */ run) => run.id} empty="There are no such runs." />
    <${Pager} current=${query.cursor} next=${cursor} />
  <//>`;
  return html`
    <${Heading} title="Runs" about="The runs of workflows, newest first." />
    <div class="row">
      <${Tabs} label="Status" name="phase" value=${query.phase} choices=${TABS} />
      <${Chips} query=${query} names=${["workflow"]} />
    </div>
    <${Loaded} from=${runs} draw=${draw} />`;
}

/** @param {Run} run */
export function runDuration({ startedAt, finishedAt }) {
  return duration(Math.max(0, (finishedAt ? Date.parse(finishedAt) : Date.now()) - Date.parse(startedAt)));
}
