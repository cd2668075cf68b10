import { go } from "../address.js";
import { Action } from "../components/action.js";
import { Card, Heading, Loaded } from "../components/layout.js";
import { ReleaseLink } from "../components/links.js";
import { Age, Code, Facts, Headers, Notice } from "../components/text.js";
import { bodyText } from "../format.js";
import { usePoll } from "../poll.js";
import { html } from "../preact.js";
import { isDeadLetter, jobStatus } from "../status.js";
import { RetryJobs } from "./jobs.js";

/** @param {import("../scope.js").ViewProps} props */
export function JobView({ scope, item }) {
  const polled = usePoll(() => scope.get(`jobs/${encodeURIComponent(item)}`), []);
  return html`<${Loaded} from=${polled} draw=${(/** @type {import("../types.js").Job} */ job) => drawJob(scope, job)} />`;
}

/**
 * @param {import("../scope.js").Scope} scope
 * @param {import("../types.js").Job} job
 */
function drawJob(scope, job) {
  const { request, result } = job;
  const cancel = () => scope.send("POST", "jobs/cancel", { ids: [job.id] });
  const run = /^run (.+)/.exec(job.origin)?.[1];
  const facts = {
    Origin: run ? html`<a href=${scope.href("runs", run)}>A workflow's run</a>` : job.origin,
    Release: job.release && html`<${ReleaseLink} scope=${scope} name=${job.release} />`,
    Tries: job.attempts,
    Accepted: html`<${Age} time=${job.enqueuedAt} />`,
    "Next try": job.dueAt && html`<${Age} time=${job.dueAt} />`,
    Ended: job.finishedAt && html`<${Age} time=${job.finishedAt} />`,
    Reason: job.reason,
  };
  return html`
    <${Heading} title="Job for ${job.target}" status=${jobStatus(job)} about=${html`<code>${job.id}</code>`}>
      <a class="button" href=${scope.href("logs", "", { request: run ?? job.id })}>Logs</a>
      ${!job.finishedAt && html`<${Action} label="Cancel the job" style="danger" title="Cancel this job?" allowed=${scope.may.changeWork} run=${cancel}>
        <p>It gets no further try.</p>
      <//>`}
      ${isDeadLetter(job) && html`
        <${Action} label="Delete" style="danger" title="Delete this dead letter?" allowed=${scope.may.changeWork}
          run=${() => cancel().then(() => go(scope.href("jobs")))}>
          <p>Its request is lost, and cannot be retried.</p>
        <//>
        <${RetryJobs} scope=${scope} ids=${[job.id]} label="Retry" />`}
    <//>
    ${job.error && job.status !== "succeeded" && html`<${Notice}>${job.error}<//>`}
    <${Card}><${Facts} facts=${facts} /><//>
    <div class="columns">
      ${request && html`<${Card} title="Request" actions=${html`<code>${request.method} ${request.path}</code>`}>
        <div class="padded stack">
          <${Headers} headers=${request.headers} />
          <${Code} label="Body" text=${bodyText(request.body)} />
        </div>
      <//>`}
      ${result && html`<${Card} title="Last answer" actions=${html`<code>${result.status} ${result.contentType}</code>`}>
        <div class="padded"><${Code} label=${result.truncated ? "The start of its body" : "Body"} text=${bodyText(result.body)} /></div>
      <//>`}
    </div>`;
}
