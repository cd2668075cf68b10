import { element } from "./dom.js";

const STEP_SECONDS = 5;
const STEPS = 120;
const SVG = "http://www.w3.org/2000/svg";

/** @param {import("./api.js").Route} route */
export function routeCard({ route, functions, points }) {
  // The step that is still being counted would look like a drop.
  const last = Math.floor(Date.now() / 1000 / STEP_SECONDS) - 1;
  const byStep = new Map(points.map((point) => [point.time / STEP_SECONDS, point]));
  const steps = Array.from({ length: STEPS }, (_, index) => byStep.get(last - STEPS + 1 + index));
  const plots = steps.some(Boolean)
    ? element(
        "div.plots",
        plot("figure", "calls/s", steps.map((point) => point?.callsPerSecond ?? 0)),
        plot("figure.bad", "errors/s", steps.map((point) => point?.failuresPerSecond ?? 0)),
        plot("figure.good", "ms mean", steps.map((point) => point?.milliseconds)),
      )
    : element("div.faint", "No calls");
  return element("div.card", element("code", route), element("span.faint", ` → ${functions.join(", ")}`), plots);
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
