import { html, useLayoutEffect, useRef } from "../preact.js";
import uPlot from "../vendor/uplot.mjs";

const HEIGHT = 170;
const FONT = "11px system-ui, sans-serif";

/**
 * @typedef {object} PlotProps
 * @property {string} title
 * @property {string} summary The figure that stands for the whole plot.
 * @property {number[]} times In Unix seconds.
 * @property {number} stepSeconds
 * @property {{label: string, colour: string, values: (number | null)[]}[]} lines `colour` names a CSS variable.
 * @property {(value: number) => string} format
 * @property {import("../types.js").Deploy[]} deploys
 */

/**
 * Lines over time, with a dashed line at each deploy.
 * @param {PlotProps} props
 */
export function Plot(props) {
  const frame = useRef(/** @type {HTMLElement | null} */ (null));
  const plot = useRef(/** @type {uPlot | null} */ (null));
  const latest = useRef(props);
  latest.current = props;

  useLayoutEffect(() => {
    const element = /** @type {HTMLElement} */ (frame.current);
    const made = new uPlot(optionsOf(element, () => latest.current), [[]], element);
    const resizing = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height: HEIGHT }));
    resizing.observe(element);
    plot.current = made;
    return () => {
      resizing.disconnect();
      made.destroy();
    };
  }, []);
  useLayoutEffect(() => plot.current?.setData([props.times, ...props.lines.map((line) => line.values)]));

  return html`<figure class="plot">
    <figcaption><span class="detail">${props.title}</span><b>${props.summary}</b></figcaption>
    <div ref=${frame} role="img" aria-label="${props.title} over time"></div>
  </figure>`;
}

/**
 * @param {HTMLElement} element
 * @param {() => PlotProps} props
 * @returns {uPlot.Options}
 */
function optionsOf(element, props) {
  // A canvas knows neither CSS variables nor `light-dark`, so the element works the colour out.
  const colourOf = (/** @type {string} */ name) => {
    element.style.outlineColor = `var(--${name})`;
    return getComputedStyle(element).outlineColor;
  };
  const { lines, format } = props();
  const clock = (/** @type {number} */ time) => new Date(1000 * time).toLocaleTimeString("en-GB", { timeStyle: "short" });
  const axis = { font: FONT, stroke: () => colourOf("faint"), ticks: { show: false } };
  return {
    width: element.clientWidth,
    height: HEIGHT,
    padding: [16, 14, 0, 0],
    cursor: { y: false, drag: { x: false, y: false }, sync: { key: "traffic", setSeries: false } },
    legend: { markers: { width: 0, fill: (_, index) => `var(--${lines[index - 1]?.colour})` } },
    scales: {
      // The last step reaches to now, and may hold a deploy.
      x: { range: (_, min, max) => [min, max + props().stepSeconds] },
      y: { range: (_, __, max) => [0, 1.1 * max || 1] },
    },
    axes: [
      { ...axis, size: 26, space: 70, grid: { show: false }, values: (_, times) => times.map(clock) },
      { ...axis, size: 56, space: 36, grid: { width: 1, stroke: () => colourOf("line") }, values: (_, values) => values.map(format) },
    ],
    series: [
      { label: " ", value: (_, time) => (time === null ? "" : clock(time)) },
      ...lines.map(({ label, colour }) => /** @type {uPlot.Series} */ ({
        label,
        width: 1.5,
        stroke: () => colourOf(colour),
        fill: lines.length === 1 ? () => colourOf(colour).replace(")", ", 0.12)") : undefined,
        // A value with a gap on each side has no line to be seen by.
        points: { show: false, size: 4, filter: (plot, index) => lonePoints(plot.data[index]) },
        value: (_, value) => (value === null ? "" : format(value)),
      })),
    ],
    hooks: { draw: [(plot) => drawDeploys(plot, props().deploys, colourOf("faint"))] },
  };
}

/** @param {ArrayLike<number | null | undefined>} values */
function lonePoints(values) {
  const isSet = (/** @type {number} */ index) => typeof values[index] === "number";
  return Array.from(values, (_, index) => index).filter((index) => isSet(index) && !isSet(index - 1) && !isSet(index + 1));
}

/**
 * @param {uPlot} plot
 * @param {import("../types.js").Deploy[]} deploys
 * @param {string} colour
 */
function drawDeploys(plot, deploys, colour) {
  const { ctx: pen, bbox } = plot;
  const scale = devicePixelRatio;
  pen.save();
  Object.assign(pen, { strokeStyle: colour, fillStyle: colour, lineWidth: scale, textAlign: "right", textBaseline: "bottom" });
  pen.font = FONT.replace("11", String(11 * scale));
  pen.setLineDash([3 * scale, 3 * scale]);
  let freeUpTo = Infinity;
  for (const { time, release } of deploys.toReversed()) {
    const x = plot.valToPos(time, "x", true);
    pen.beginPath();
    pen.moveTo(x, bbox.top);
    pen.lineTo(x, bbox.top + bbox.height);
    pen.stroke();
    // Of labels that would overlap, the newest is drawn.
    if (x > freeUpTo) continue;
    pen.fillText(release, x + 4 * scale, bbox.top - 2 * scale);
    freeUpTo = x - pen.measureText(release).width - 8 * scale;
  }
  pen.restore();
}
