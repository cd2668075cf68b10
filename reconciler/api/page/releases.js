import { age, element, keyed, logBox } from "./dom.js";
import { conditionStatus } from "./status.js";

/**
 * @typedef {object} ReleaseView
 * @property {import("./api.js").Release[]} timeline All of the Repository's Releases.
 * @property {string | undefined} live The name of the live one.
 * @property {import("./api.js").Build[] | undefined} builds Absent while the card is folded.
 * @property {(isOpen: boolean) => void} toggle
 * @property {(action: string) => void} serve Asks whether to make it live. `action` is what the button called that.
 */

/**
 * @param {import("./api.js").Release} release
 * @param {ReleaseView} view
 */
export function releaseCard({ metadata, spec, status = {} }, { timeline, live, builds, toggle, serve }) {
  const { tone, message } = conditionStatus(status.conditions);
  const sequenceOf = (/** @type {string | undefined} */ name) =>
    timeline.find((release) => release.metadata.name === name)?.spec.sequence;
  // Going forward again is asked for as a rollback too, but finds no fault with the Release that it leaves.
  const wasLeftForNewer = (sequenceOf(status.rolledBack?.release) ?? 0) > spec.sequence;
  const rollback = wasLeftForNewer ? undefined : status.rolledBack;

  const facts = [metadata.name, spec.commit.slice(0, 7), spec.author?.split(" <")[0], age(metadata.creationTimestamp)];
  const summary = element(
    "summary",
    element("b", spec.subject || metadata.name),
    " ",
    element("span.badge", rollback ? "Rolled back" : (status.phase ?? "Building")),
    element("span.faint", facts.filter(Boolean).join(" · ")),
  );
  summary.onclick = (event) => toggle(!(/** @type {Element} */ (event.target).closest("details")?.open));

  const details = element("details", summary);
  details.toggleAttribute("open", builds !== undefined);
  if (tone === "bad" || tone === "busy") details.append(element("pre", message));
  if (rollback) {
    const reason = rollback.reason ? `: ${rollback.reason}` : "";
    details.append(element("p", `Rolled back by ${rollback.by ?? "someone"}${reason}`));
  }
  details.append(...list("Changes", status.changes), ...list("Warnings", status.warnings));
  if (builds?.length) details.append(...builds.map(buildSection));
  else if (status.buildLog) details.append(failedBuildSection(status.buildLog));
  if (status.liveSince && status.phase !== "Live") {
    const action = spec.sequence > (sequenceOf(live) ?? Infinity) ? "Go forward" : "Roll back";
    const button = element("button", `${action} to this`);
    button.onclick = () => serve(action);
    details.append(keyed("buttons", element("p.buttons", button)));
  }
  return keyed(metadata.name, element(`li.card.${tone}`, details));
}

/**
 * @param {string} title
 * @param {string[] | undefined} items
 */
export function list(title, items) {
  return items?.length ? [element("h3", title), element("ul", ...items.map((item) => element("li", item)))] : [];
}

/** @param {import("./api.js").Build} build */
function buildSection({ function: name, state, log, omittedBytes }) {
  const section = element("div", element("h3", `Build of ${name}: ${state}`));
  if (omittedBytes > 0) {
    const count = omittedBytes.toLocaleString("en");
    section.append(element("div.faint", `The first ${count} bytes of its log are left out.`));
  }
  if (log) section.append(logBox(`Build log of ${name}`, log));
  return keyed(`build ${name}`, section);
}

/** @param {string} log What a Release keeps of the log. */
export function failedBuildSection(log) {
  const title = "The end of the failed build's log";
  return keyed("failed build", element("div", element("h3", title), logBox(title, log)));
}
