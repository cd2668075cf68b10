import { authorName } from "../format.js";
import { html } from "../preact.js";
import { statusOf } from "../status.js";
import { CommitLink } from "./links.js";
import { Age, Badge } from "./text.js";

/** @typedef {Pick<import("../types.js").ReleaseSummary, "name" | "commit" | "subject" | "author" | "phase" | "createdAt">} Summary */

/**
 * @param {import("../types.js").Release} release
 * @returns {Summary}
 */
export function summarize({ metadata, spec: { commit, subject = "", author = "" }, status }) {
  return { name: metadata.name, commit, subject, author, phase: status?.phase ?? "Building", createdAt: metadata.creationTimestamp };
}

/**
 * A Release in two lines, which lead to it and to its commit.
 * @param {{scope: import("../scope.js").Scope, release: Summary, children?: import("../preact.js").Children}} props
 */
export function ReleaseSummary({ scope, release, children }) {
  const { rollout } = scope.repository;
  const isRollingOut = rollout?.underWay && rollout.release === release.name;
  return html`<div class="release-summary">
    <div class="grow">
      <a class="subject" href=${scope.href("releases", release.name)}>${release.subject || release.name}</a>
      <div class="byline">
        <span>${release.name}</span>
        <span><${CommitLink} scope=${scope} commit=${release.commit} /></span>
        ${release.author && html`<span>${authorName(release.author)}</span>`}
        <span><${Age} time=${release.createdAt} /></span>
      </div>
    </div>
    ${children}
    <${Badge} status=${statusOf(isRollingOut ? "RollingOut" : release.phase)} />
  </div>`;
}

/** @param {{changes?: string[]}} props Lines such as `added Function cart`. */
export function Changes({ changes = [] }) {
  if (changes.length === 0) return null;
  const draw = (/** @type {string} */ change) => {
    const tone = change.startsWith("added") ? "good" : change.startsWith("removed") ? "bad" : "busy";
    return html`<li class=${tone}>${change}</li>`;
  };
  return html`<ul class="changes mono">${changes.map(draw)}</ul>`;
}
