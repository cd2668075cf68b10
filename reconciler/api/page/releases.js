import { age, element, standing } from "./dom.js";

/**
 * @param {import("./api.js").Release} release
 * @param {import("./api.js").Build[] | undefined} builds Absent while it is folded.
 * @param {{toggle: (isOpen: boolean) => void, rollBack: () => void}} actions
 */
export function releaseCard({ metadata, spec, status = {} }, builds, actions) {
  const { tone, message } = standing(status.conditions);
  const back = status.rolledBack;
  const facts = [metadata.name, spec.commit.slice(0, 7), spec.author?.split(" <")[0], age(metadata.creationTimestamp)];
  const summary = element(
    "summary",
    element("b", spec.subject || metadata.name),
    " ",
    element("span.badge", back ? "Rolled back" : (status.phase ?? "Building")),
    element("span.faint", facts.filter(Boolean).join(" · ")),
  );
  const button = element("button", "Roll back to this");
  button.onclick = actions.rollBack;
  const details = element(
    "details",
    summary,
    (tone === "bad" || tone === "busy") && element("pre", message),
    back && element("p", `Rolled back by ${back.by ?? "someone"}${back.reason ? `: ${back.reason}` : ""}`),
    ...list("Changes", status.changes),
    ...list("Warnings", status.warnings),
    ...(builds ?? []).flatMap((build) => log(`Build of ${build.function}: ${build.state}`, build.log)),
    ...(status.buildLog && !builds?.length ? log("The failed build", status.buildLog) : []),
    Boolean(status.liveSince) && status.phase !== "Live" && element("p.buttons", button),
  );
  details.toggleAttribute("open", builds !== undefined);
  summary.onclick = () => actions.toggle(!details.hasAttribute("open"));
  return element(`li.card.${tone}`, details);
}

/**
 * @param {string} title
 * @param {string[] | undefined} items
 */
function list(title, items) {
  return items?.length ? [element("h3", title), element("ul", ...items.map((item) => element("li", item)))] : [];
}

/**
 * @param {string} title
 * @param {string} text
 */
function log(title, text) {
  return [element("h3", title), ...(text ? [element("pre.log", text)] : [])];
}

/** @param {import("./api.js").Preview} preview */
export function previewCard({ metadata, spec, status = {} }) {
  const { tone, word, message } = standing(status.conditions);
  const link = element("a", status.url);
  if (/^https?:\/\//.test(status.url ?? "")) link.setAttribute("href", status.url ?? "");
  const title = element("b", spec.title || spec.branch || metadata.name);
  const note = tone !== "good" && element("div.faint", message);
  return element(`li.card.${tone}`, title, " ", element("span.badge", word), element("div", link), note);
}
