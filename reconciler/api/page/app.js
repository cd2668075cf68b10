import { Unauthorized, call } from "./api.js";
import { badge, byId, element, keyed, update } from "./dom.js";
import { previewCard } from "./previews.js";
import { releaseCard } from "./releases.js";
import { routeCards } from "./routes.js";
import { repositoryStatuses } from "./status.js";

const POLL_MILLISECONDS = 1500;
/** After this long with no answer, what the page shows no longer counts as known. */
const STALE_MILLISECONDS = 5000;

/**
 * @typedef {object} Snapshot Everything that the page shows.
 * @property {import("./api.js").Repository[]} repositories
 * @property {import("./api.js").Repository} repository The chosen one.
 * @property {import("./api.js").Release[]} releases All of its namespace's, newest first.
 * @property {import("./api.js").Release[]} timeline Those of its production.
 * @property {Map<string, import("./api.js").Build[]>} builds By the name of each Release that is unfolded.
 * @property {import("./api.js").Preview[]} previews
 * @property {import("./api.js").Route[]} routes
 */

/**
 * Whether each Release that the user has touched is unfolded. Of the others, only the newest is.
 * @type {Map<string, boolean>}
 */
const unfolded = new Map();
/** Refreshes can overlap, and are numbered so that only the newest is drawn. */
let newestRefresh = 0;
let newestAnswered = 0;

/** @param {{metadata: {namespace: string, name: string}}} object */
const keyOf = ({ metadata }) => `${metadata.namespace}/${metadata.name}`;

async function refresh() {
  const number = ++newestRefresh;
  const staleTimer = setTimeout(() => {
    if (newestAnswered < number) showUnknown("the API does not answer");
  }, STALE_MILLISECONDS);
  try {
    const snapshot = await read();
    if (number !== newestRefresh) return;
    newestAnswered = number;
    draw(snapshot);
    byId("login").hidden = true;
    showError("");
  } catch (error) {
    if (number !== newestRefresh) return;
    const needsToken = error instanceof Unauthorized;
    byId("login").hidden = !needsToken;
    byId("main").hidden ||= needsToken;
    if (needsToken) showStatuses([]);
    else showUnknown("the API cannot be read");
    showError(needsToken && !sessionStorage.token ? "" : /** @type {Error} */ (error).message);
  } finally {
    clearTimeout(staleTimer);
  }
}

/** @returns {Promise<Snapshot>} */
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
  const timeline = releases.filter((release) => release.spec.repository === name);
  const open = timeline.filter((release, index) => unfolded.get(keyOf(release)) ?? index === 0);
  const builds = new Map();
  await Promise.all(
    open.map(async ({ metadata }) => builds.set(metadata.name, await call(`${base}/releases/${metadata.name}/builds`))),
  );
  return {
    repositories,
    repository,
    releases,
    timeline,
    builds,
    previews: previews.filter((preview) => preview.spec.repository === name),
    routes: routes.filter((route) => (route.repository ?? name) === name),
  };
}

/** @param {Snapshot} snapshot */
function draw({ repositories, repository, releases, timeline, builds, previews, routes }) {
  // A hidden log cannot be scrolled to its end.
  byId("main").hidden = false;
  byId("main").classList.remove("stale");
  byId("repository").hidden = false;
  update(byId("repository"), repositories.map((it) => keyed(keyOf(it), element("option", keyOf(it)))));
  if (byId("repository").value !== keyOf(repository)) byId("repository").value = keyOf(repository);
  showStatuses(repositoryStatuses(repository));

  const cards = timeline.map((release) =>
    releaseCard(release, {
      timeline,
      live: repository.status?.liveRelease,
      builds: builds.get(release.metadata.name),
      toggle(isOpen) {
        unfolded.set(keyOf(release), isOpen);
        refresh();
      },
      serve: (action) => confirmSwitch(repository, release.metadata.name, action),
    }),
  );
  fill("releases", cards);
  fill("routes", routeCards(routes));
  fill("previews", previews.map((preview) => previewCard(preview, releases)));
}

/**
 * @param {string} id
 * @param {Element[]} cards
 */
function fill(id, cards) {
  update(byId(id), cards.length ? cards : [element(id === "routes" ? "p.faint" : "li.faint", "None")]);
}

/** @param {import("./status.js").Status[]} statuses */
function showStatuses(statuses) {
  update(byId("standing"), statuses.map((status) => element("span", badge(status), ` ${status.message}`)));
}

/** @param {string} why */
function showUnknown(why) {
  const note = byId("main").hidden ? "" : ", so what is shown may be out of date";
  showStatuses([{ tone: "bad", word: "Unknown", message: why + note }]);
  byId("main").classList.add("stale");
}

/** @param {string} text */
function showError(text) {
  byId("problem").textContent = text;
  byId("problem").hidden = !text;
}

/**
 * Asks whether to make a Release live, and does so.
 * @param {import("./api.js").Repository} repository
 * @param {string} release
 * @param {string} action "Roll back" or "Go forward".
 */
function confirmSwitch({ metadata }, release, action) {
  const dialog = byId("rollback");
  byId("rollback-title").textContent = `${action} to ${release}`;
  byId("rollback-confirm").textContent = action;
  byId("rollback-reason").value = "";
  dialog.returnValue = "";
  dialog.onclose = () => {
    if (dialog.returnValue !== "go") return;
    const path = `namespaces/${metadata.namespace}/repositories/${metadata.name}/rollback`;
    // The next refresh would wipe a message on the page.
    call(path, { release, reason: byId("rollback-reason").value }).then(refresh, (error) => alert(error.message));
  };
  dialog.showModal();
}

/**
 * Keeps a card open while the user is busy inside it. The newest would otherwise fold when a newer one comes.
 * @param {Event} event
 */
function keepUnfolded({ target }) {
  if (!(target instanceof Element) || target.closest("summary")) return;
  const release = target.closest("details[open]")?.parentElement?.dataset.key;
  const [namespace] = byId("repository").value.split("/");
  if (release) unfolded.set(`${namespace}/${release}`, true);
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.token = byId("token").value.trim();
  refresh();
};
byId("repository").onchange = () => (location.hash = byId("repository").value);
byId("releases").addEventListener("focusin", keepUnfolded);
byId("releases").addEventListener("wheel", keepUnfolded, { passive: true });
onhashchange = refresh;

for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
}
