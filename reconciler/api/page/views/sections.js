// The views, by the part of the address that names them.

import { FunctionView, FunctionsView } from "./functions.js";
import { JobView } from "./job.js";
import { JobsView } from "./jobs.js";
import { KeyspaceView } from "./keyspace.js";
import { KeyspacesView } from "./keyspaces.js";
import { LogsView } from "./logs.js";
import { OverviewView } from "./overview.js";
import { PreviewsView } from "./previews.js";
import { ReleaseView } from "./release.js";
import { ReleasesView } from "./releases.js";
import { RequestView } from "./request.js";
import { RouteView, RoutesView } from "./routes.js";
import { RunView } from "./run.js";
import { RunsView } from "./runs.js";
import { TriggerView, TriggersView } from "./triggers.js";

/**
 * @typedef {(props: import("../scope.js").ViewProps) => unknown} View
 * @typedef {object} Section
 * @property {string} view
 * @property {string} title
 * @property {View} [list] A section that has one is in the navigation.
 * @property {View} [item]
 * @property {keyof import("../types.js").Rights} [needs]
 * @property {boolean} [startsGroup]
 */

/** @type {Section[]} */
export const SECTIONS = [
  { view: "", title: "Overview", list: OverviewView },
  { view: "releases", title: "Releases", list: ReleasesView, item: ReleaseView },
  { view: "previews", title: "Previews", list: PreviewsView },
  { view: "functions", title: "Functions", list: FunctionsView, item: FunctionView, startsGroup: true },
  { view: "routes", title: "Routes", list: RoutesView, item: RouteView },
  { view: "triggers", title: "Triggers", list: TriggersView, item: TriggerView },
  { view: "logs", title: "Logs", list: LogsView, needs: "readLogs" },
  { view: "requests", title: "Logs", item: RequestView, needs: "readLogs" },
  { view: "jobs", title: "Jobs", list: JobsView, item: JobView, needs: "readJobs", startsGroup: true },
  { view: "runs", title: "Runs", list: RunsView, item: RunView, needs: "readRuns" },
  { view: "state", title: "State", list: KeyspacesView, item: KeyspaceView, needs: "readState" },
];
