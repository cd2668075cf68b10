import { badge, element, keyed } from "./dom.js";
import { routeFault } from "./status.js";

const MAX_ROUTES = 50;
const STEP_SECONDS = 5;
const STEPS = 120;
const SVG = "http://www.w3.org/2000/svg";

/**
 * A card for each route: first those that fail, then those with calls.
 * @param {import("./api.js").Route[]} routes
 */
export function routeCards(routes) {
  const now = Date.now() / 1000;
  const rank = (/** @type {import("./api.js").Route} */ route) => {
    if (routeFault(route, now)) return 0;
    return route.points.length > 0 ? 1 : 2;
  };
  const shown = routes.toSorted((a, b) => rank(a) - rank(b)).slice(0, MAX_ROUTES);
  const cards = shown.map((route) => routeCard(route, now));
  if (routes.length > MAX_ROUTES) cards.push(element("p.faint", `and ${routes.length - MAX_ROUTES} more`));
  return cards;
}

/**
 * @param {import("./api.js").Route} route
 * @param {number} now In Unix seconds.
 */
function routeCard(route, now) {
  const fault = routeFault(route, now);
  const card = element(
    fault ? "div.card.failing" : "div.card",
    element("code", route.route),
    element("span.faint", ` → ${route.workflow ? `Workflow ${route.workflow}` : route.functions.join(", ")}`),
  );
  if (fault) card.append(" ", badge(fault), element("div.faint", fault.message));
  card.append(plots(route.points, now));
  return keyed(route.name, card);
}

/**
 * @param {import("./api.js").Point[]} points
 * @param {number} now In Unix seconds.
 */
function plots(points, now) {
  // The step that is still being counted would look like a drop.
  const last = Math.floor(now / STEP_SECONDS) - 1;
  const byStep = new Map(points.map((point) => [point.time / STEP_SECONDS, point]));
  const steps = Array.from({ length: STEPS }, (_, index) => byStep.get(last - STEPS + 1 + index));
  if (!steps.some(Boolean)) return element("div.faint", "No calls");
  const failures = steps.map((point) => point?.failuresPerSecond ?? 0);
  return element(
    "div.plots",
    plot("figure", "calls/s", steps.map((point) => point?.callsPerSecond ?? 0)),
    plot(failures.some(Boolean) ? "figure.bad" : "figure.idle", "errors/s", failures),
    plot("figure", "ms mean", steps.map((point) => point?.milliseconds)),
  );
}

/**
 * @param {string} tag
 * @param {string} unit
 * @param {(number | undefined)[]} values
 */
function plot(tag, unit, values) {
  const known = values.flatMap((value, index) => (value === undefined ? [] : [[index, value]]));
  const top = Math.max(...known.map(([, value]) => value));
  const line = document.createElementNS(SVG, "polyline");
  line.setAttribute("points", known.map(([index, value]) => `${index},${1 - value / (top || 1)}`).join(" "));
  const picture = document.createElementNS(SVG, "svg");
  picture.setAttribute("viewBox", `0 0 ${STEPS - 1} 1`);
  picture.setAttribute("preserveAspectRatio", "none");
  picture.setAttribute("aria-hidden", "true");
  picture.append(line);
  const now = known.at(-1)?.[1] ?? 0;
  return element(tag, element("figcaption", element("b", round(now)), ` ${unit} · peak ${round(top)}`), picture);
}

/** @param {number} value */
function round(value) {
  return value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });
}
