import { Unauthorized, call } from "./api.js";
import { byId, element, standing, update } from "./dom.js";
import { previewCard, releaseCard } from "./releases.js";
import { routeCard } from "./routes.js";

const POLL_MILLISECONDS = 1500;
const MAX_ROUTES = 50;

/** @type {Map<string, boolean>} Whether each Release that was clicked is unfolded. Of the others, only the newest is. */
const unfolded = new Map();
let newestRefresh = 0;

/** @param {import("./api.js").Repository} repository */
const keyOf = ({ metadata }) => `${metadata.namespace}/${metadata.name}`;

async function refresh() {
  const turn = ++newestRefresh;
  try {
    const draw = await read();
    if (turn !== newestRefresh) return;
    draw();
    byId("login").hidden = true;
    complain("");
  } catch (error) {
    const needsToken = error instanceof Unauthorized;
    byId("login").hidden = !needsToken;
    byId("main").hidden ||= needsToken;
    complain(needsToken && !sessionStorage.token ? "" : String(/** @type {Error} */ (error).message));
  }
}

/** Returns what draws it. */
async function read() {
  /** @type {import("./api.js").Repository[]} */
  const repositories = await call("repositories");
  const repository = repositories.find((it) => `#${keyOf(it)}` === location.hash) ?? repositories[0];
  if (!repository) throw new Error("There is no Repository that you may list.");
  const { namespace, name } = repository.metadata;
  const base = `namespaces/${namespace}`;
  /** @type {[import("./api.js").Release[], import("./api.js").Preview[], import("./api.js").Route[]]} */
  const [releases, previews, routes] = await Promise.all([
    call(`${base}/releases`),
    call(`${base}/previews`),
    call(`${base}/routes`),
  ]);
  const cards = releases
    .filter((release) => release.spec.repository === name)
    .map(async (release, index) => {
      const path = `${base}/releases/${release.metadata.name}`;
      const builds = (unfolded.get(path) ?? index === 0) ? await call(`${path}/builds`) : undefined;
      return releaseCard(release, builds, {
        toggle: (isOpen) => (unfolded.set(path, isOpen), refresh()),
        rollBack: () => askToRollBack(`${base}/repositories/${name}/rollback`, release.metadata.name),
      });
    });
  const timeline = await Promise.all(cards);
  const calls = (/** @type {import("./api.js").Route} */ route) => Math.sign(route.points.length);
  const own = routes.filter((route) => (route.repository ?? name) === name).sort((a, b) => calls(b) - calls(a));
  const more = own.length > MAX_ROUTES ? [element("p.faint", `and ${own.length - MAX_ROUTES} more`)] : [];
  return () => {
    const { tone, word, message } = standing(repository.status?.conditions);
    update(byId("repository"), repositories.map((it) => element("option", keyOf(it))));
    byId("repository").value = keyOf(repository);
    update(byId("standing"), [element(`span.${tone}`, element("span.badge", word), ` ${message}`)]);
    fill("releases", timeline);
    fill("routes", [...own.slice(0, MAX_ROUTES).map(routeCard), ...more]);
    fill("previews", previews.filter((preview) => preview.spec.repository === name).map(previewCard));
    byId("repository").hidden = byId("main").hidden = false;
  };
}

/**
 * @param {string} id
 * @param {Element[]} cards
 */
function fill(id, cards) {
  update(byId(id), cards.length ? cards : [element(id === "routes" ? "p.faint" : "li.faint", "None")]);
}

/** @param {string} text */
function complain(text) {
  byId("problem").textContent = text;
  byId("problem").hidden = !text;
}

/**
 * @param {string} path
 * @param {string} release
 */
function askToRollBack(path, release) {
  const dialog = byId("rollback");
  byId("rollback-target").textContent = release;
  dialog.returnValue = byId("rollback-reason").value = "";
  dialog.onclose = () => {
    if (dialog.returnValue !== "go") return;
    // The next refresh would wipe a message on the page.
    call(path, { release, reason: byId("rollback-reason").value }).then(refresh, (error) => alert(error.message));
  };
  dialog.showModal();
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.token = byId("token").value.trim();
  refresh();
};
byId("repository").onchange = () => (location.hash = byId("repository").value);
onhashchange = refresh;

for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
}
