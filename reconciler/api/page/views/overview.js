import { ApiError } from "../api.js";
import { RollBack } from "../components/deploy-actions.js";
import { FailedRequests } from "../components/failed-requests.js";
import { Holds } from "../components/holds.js";
import { Cause } from "../components/inventory.js";
import { Card, Heading } from "../components/layout.js";
import { Serving } from "../components/serving.js";
import { Table } from "../components/table.js";
import { Badge, Notice } from "../components/text.js";
import { Traffic } from "../components/traffic.js";
import { count } from "../format.js";
import { usePoll } from "../poll.js";
import { html } from "../preact.js";
import { healthStatus, isDeadLetter, statusOf } from "../status.js";
import { PreviewView } from "./preview.js";

/** @typedef {{key: string, title: string, href: string, status: import("../status.js").Status}} Problem */

const WORK_POLL_MILLISECONDS = 10000;

/** @param {import("../scope.js").ViewProps} props */
export function OverviewView({ scope, query }) {
  if (scope.preview) return html`<${PreviewView} scope=${scope} preview=${scope.preview} query=${query} />`;
  const { name, url, health, rollbackTarget, rollback, rollout } = scope.repository;
  const canRollBack = rollbackTarget && !rollback && !rollout?.underWay;
  return html`
    <${Heading} title=${name} about=${url}>
      ${canRollBack && html`<${RollBack} scope=${scope} release=${rollbackTarget} label="Roll back to ${rollbackTarget}" />`}
    <//>
    ${scope.overview.stale.map((why) => html`<${Notice} tone="busy">This may be out of date: ${why}<//>`)}
    ${["Stalled", "CannotFetch", "CannotRun"].includes(health.state) && html`<${Cause} health=${health} />`}
    <${Holds} scope=${scope} />
    <div class="columns">
      <${Serving} scope=${scope} />
      <${Problems} scope=${scope} />
    </div>
    <${Traffic} scope=${scope} minutes=${query.minutes} />
    <${FailedRequests} scope=${scope} />`;
}

/** @param {{scope: import("../scope.js").Scope}} props */
function Problems({ scope }) {
  /** @type {import("../poll.js").Polled<import("../types.js").Page<import("../types.js").Job> | null>} */
  const failedJobs = usePoll(() => readFailedJobs(scope), [], WORK_POLL_MILLISECONDS);
  const deadLetters = failedJobs.data?.items.filter(isDeadLetter).length;

  const own = scope.overview.problems.filter(scope.shows);
  /** @type {Problem[]} */
  const problems = own.sort((a, b) => Number(Boolean(b.route)) - Number(Boolean(a.route))).map(({ kind, name, route, health }) => {
    const view = { Function: "functions", HTTPTrigger: "routes" }[kind];
    const href = view ? scope.href(view, name) : scope.href("triggers", name, { kind });
    return { key: `${kind} ${name}`, title: route ?? `${kind} ${name}`, href, status: healthStatus(health) };
  });
  if (deadLetters || failedJobs.error) {
    const title = failedJobs.error ? "Dead letters" : `${failedJobs.data?.cursor ? "At least " : ""}${count(deadLetters ?? 0, "dead letter")}`;
    const status = { ...statusOf(failedJobs.error ? "Unknown" : "Failed"), message: failedJobs.error?.message };
    problems.push({ key: "jobs", title, href: scope.href("jobs", "", { status: "failed" }), status });
  }

  /** @type {import("../components/table.js").Column<Problem>[]} */
  const columns = [
    { title: "What", style: "wide", cell: (it) => html`<a class="row-link" href=${it.href}>${it.title}</a><div class="detail">${it.status.message}</div>` },
    { title: "Status", cell: (it) => html`<${Badge} status=${it.status} />` },
  ];
  const empty = scope.overview.isStale || scope.overview.stale.length > 0 ? "It is not known whether anything is failing." : "Nothing is failing.";
  return html`<${Card} title="Failing">
    <div class="headless"><${Table} columns=${columns} rows=${problems} keyOf=${(/** @type {Problem} */ it) => it.key} empty=${empty} /></div>
  <//>`;
}

/** @param {import("../scope.js").Scope} scope */
async function readFailedJobs(scope) {
  if (!scope.may.readJobs) return null;
  return scope.get("jobs", { status: "failed" }).catch((error) => {
    // An installation with no durable store has no jobs.
    if (error instanceof ApiError && error.status === 501) return null;
    throw error;
  });
}
