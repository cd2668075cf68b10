import { html } from "../preact.js";
import { Card } from "./layout.js";
import { ReleaseLink } from "./links.js";
import { ReleaseSummary } from "./release-summary.js";
import { Empty } from "./text.js";

/**
 * What a track serves, and its newest Release if that is another.
 * @param {{scope: import("../scope.js").Scope}} props
 */
export function Serving({ scope }) {
  const { live, newest, serving } = scope.track;
  const shown = [live, newest?.name === live?.name ? null : newest].filter((it) => it !== null);
  const others = serving.filter((share) => share.weight > 0 && !shown.some((it) => it.name === share.release));
  const traffic = (/** @type {string} */ name) => {
    const weight = serving.find((share) => share.release === name)?.weight ?? (name === live?.name ? 100 : 0);
    return html`<span class="share" title="Its part of the traffic">${weight}%</span>`;
  };
  return html`<${Card} title="Serving" actions=${html`<a href=${scope.href("releases")}>All Releases</a>`}>
    ${!live && html`<${Empty}>No Release has gone live yet.<//>`}
    ${shown.map((it) => html`<${ReleaseSummary} key=${it.name} scope=${scope} release=${it}>${traffic(it.name)}<//>`)}
    ${others.map(({ release }) => html`<div key=${release} class="release-summary">
      <div class="grow"><${ReleaseLink} scope=${scope} name=${release} /></div>${traffic(release)}
    </div>`)}
  <//>`;
}
