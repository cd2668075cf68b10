import { badge, element, keyed } from "./dom.js";
import { failedBuildSection, list } from "./releases.js";
import { previewStatus } from "./status.js";

/**
 * @param {import("./api.js").Preview} preview
 * @param {import("./api.js").Release[]} releases All of the namespace's, newest first.
 */
export function previewCard(preview, releases) {
  const { metadata, spec, status = {} } = preview;
  const state = previewStatus(preview);
  const title = element("b", spec.title || spec.branch || metadata.name);
  const card = element(`li.card.${state.tone}`, title, " ", badge(state));
  if (status.liveCommit && status.url) {
    const link = element("a", status.url);
    if (/^https?:\/\//.test(status.url)) link.setAttribute("href", status.url);
    card.append(keyed("link", element("div", link)));
  }
  if (state.tone !== "good") card.append(element("div.faint", state.message));

  // The Releases of the Preview shop-pr-7 name the track shop.pr-7.
  const track = `${spec.repository}.${metadata.name.slice(spec.repository.length + 1)}`;
  const newest = releases.find((release) => release.spec.repository === track && release.spec.commit === spec.commit);
  card.append(...list("Changes", newest?.status?.changes));
  if (newest?.status?.buildLog) card.append(failedBuildSection(newest.status.buildLog));
  return keyed(metadata.name, card);
}
