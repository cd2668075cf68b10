import { shortCommit } from "../format.js";
import { html } from "../preact.js";

/** @param {{scope: import("../scope.js").Scope, name: string}} props */
export function ReleaseLink({ scope, name }) {
  return html`<a href=${scope.href("releases", name)}>${name}</a>`;
}

/**
 * A commit's id. It is a link to the forge if the Repository's URL tells where that is.
 * @param {{scope: import("../scope.js").Scope, commit: string}} props
 */
export function CommitLink({ scope, commit }) {
  const url = scope.repository.url.replace(/^(?:ssh:\/\/)?git@([^:/]+)(?::\d+\/|[:/])/, "https://$1/").replace(/(\.git)?\/?$/, "");
  const id = html`<code title=${commit}>${shortCommit(commit)}</code>`;
  if (!/^https?:\/\//.test(url)) return id;
  const path = url.startsWith("https://bitbucket.org/") ? "commits" : "commit";
  return html`<a href="${url}/${path}/${commit}" target="_blank">${id}</a>`;
}

/**
 * Where a preview is served, once a push of it has gone live.
 * @param {{preview: import("../types.js").PreviewOverview}} props
 */
export function PreviewLink({ preview: { url } }) {
  if (!url || !/^https?:\/\//.test(url)) return null;
  return html`<a href=${url} target="_blank">${url.replace(/^https?:\/\//, "")}</a>`;
}

/**
 * What a route or a trigger calls.
 * @param {{scope: import("../scope.js").Scope, functions: (string | null)[], workflow?: string | null}} props
 */
export function TargetLinks({ scope, functions, workflow }) {
  if (workflow) return html`<a href=${scope.href("runs", "", { workflow })}>Workflow ${workflow}</a>`;
  return functions.map((name, index) => name && html`${index > 0 && ", "}<a href=${scope.href("functions", name)}>${name}</a>`);
}
