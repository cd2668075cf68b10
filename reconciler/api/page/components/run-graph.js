import { withQuery } from "../address.js";
import { NODE_HEIGHT, NODE_WIDTH, layOut } from "../graph.js";
import { html, useLayoutEffect, useRef } from "../preact.js";
import { NOT_REACHED } from "../steps.js";

/**
 * A run's states as links, over the arrows between them.
 * @param {{graph: ReturnType<typeof import("../graph.js").graphOf>, steps: import("../steps.js").Step[], chosen?: string}} props
 */
export function RunGraph({ graph, steps, chosen }) {
  const { width, height, nodes, edges } = layOut(graph);
  const statusOf = (/** @type {string} */ id) => steps.find((step) => step.node.id === id)?.status ?? NOT_REACHED;
  const frame = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(() => {
    frame.current?.scrollTo({ left: (frame.current.scrollWidth - frame.current.clientWidth) / 2 });
  }, [width]);

  const drawEdge = (/** @type {typeof edges[number]} */ { from, to, isCatch, path }) => {
    const isReached = statusOf(from) !== NOT_REACHED && statusOf(to) !== NOT_REACHED;
    return html`<path class="edge ${isReached ? "reached" : ""} ${isCatch ? "catch" : ""}" d=${path} marker-end="url(#arrow)" />`;
  };
  const drawNode = (/** @type {typeof nodes[number]} */ { id, name, state, x, y }) => {
    const status = statusOf(id);
    const box = { left: `${x}px`, top: `${y}px`, width: `${NODE_WIDTH}px`, height: `${NODE_HEIGHT}px` };
    return html`<a key=${id} class="node ${status.tone}" style=${box} href=${withQuery({ step: id })} aria-current=${id === chosen} title=${name}>
      <b>${name}</b>
      <span class="detail">${state.type ?? "Task"} · <span class="toned">${status.word}</span></span>
    </a>`;
  };
  return html`<div class="graph" ref=${frame}>
    <div style=${{ width: `${width}px`, height: `${height}px` }}>
      <svg width=${width} height=${height} aria-hidden="true">
        <marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="5" markerHeight="5" orient="auto">
          <path d="M0 0l8 4-8 4z" />
        </marker>
        ${edges.map(drawEdge)}
      </svg>
      ${nodes.map(drawNode)}
    </div>
  </div>`;
}
