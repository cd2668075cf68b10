// Lays a Workflow's states out in rows, so that its arrows lead downwards and pass between the states.

/**
 * @typedef {object} GraphNode
 * @property {string} id
 * @property {string} name
 * @property {import("./types.js").WorkflowState} state
 * @property {string} [region] The Parallel or Map state whose branch it is in.
 * @property {number} [branch] That branch, for a Parallel state. A Map's one branch runs for each item.
 * @typedef {{from: string, to: string, isCatch?: boolean}} GraphEdge
 * @typedef {{row: number, width: number, x: number, above: Slot[]}} Slot A node's place in a row, or a passing arrow's.
 */

export const NODE_WIDTH = 168;
export const NODE_HEIGHT = 52;
const ROW_HEIGHT = 92;
const GAP = 20;

/**
 * Lists the states, those of branches too, and what leads to what. The first node is where a run starts.
 * @param {import("./types.js").WorkflowSpec} spec
 */
export function graphOf(spec) {
  /** @type {GraphNode[]} */
  const nodes = [];
  /** @type {GraphEdge[]} */
  const edges = [];

  /**
   * @param {import("./types.js").WorkflowSpec} part
   * @param {string} prefix Keeps apart the states of different branches, which may have one name.
   * @param {{region?: string, branch?: number, after?: string}} parent
   */
  function add(part, prefix, { region, branch, after }) {
    for (const [name, state] of Object.entries(part.states)) {
      const from = prefix + name;
      nodes.push({ id: from, name, state, region, branch });
      const next = state.branches ? [] : [state.next, ...(state.choices ?? []).map((it) => it.next), state.default];
      for (const target of new Set(next)) {
        if (target) edges.push({ from, to: prefix + target });
      }
      for (const rule of state.catch ?? []) edges.push({ from, to: prefix + rule.next, isCatch: true });
      if (after && (state.end || state.type === "Succeed")) edges.push({ from, to: after });
      state.branches?.forEach((inner, index) => {
        edges.push({ from, to: `${name}/${index}/${inner.startAt}` });
        add(inner, `${name}/${index}/`, { region: name, branch: state.type === "Map" ? undefined : index, after: state.next });
      });
    }
  }

  add(spec, "", {});
  nodes.sort((a, b) => Number(b.id === spec.startAt) - Number(a.id === spec.startAt));
  const ids = new Set(nodes.map((node) => node.id));
  return { nodes, edges: edges.filter((edge) => ids.has(edge.to)) };
}

/**
 * The states that a run has been in, one after another. It stands in for a Workflow that is no longer kept.
 * @param {import("./types.js").RunEvent[]} events
 * @returns {{nodes: GraphNode[], edges: GraphEdge[]}}
 */
export function graphOfHistory(events) {
  /** @type {Map<string, GraphNode>} */
  const byId = new Map();
  for (const { state, region } of events) {
    const id = `${region ?? ""}/${state}`;
    if (state) byId.set(id, { id, name: state, region: region ?? undefined, state: { type: "Step" } });
  }
  const nodes = [...byId.values()];
  return { nodes, edges: nodes.slice(1).map((node, index) => ({ from: nodes[index].id, to: node.id })) };
}

/**
 * Orders the nodes so that each comes before those that it leads to, but for the arrows that close a loop.
 * @param {{nodes: GraphNode[], edges: GraphEdge[]}} graph
 */
function sorted({ nodes, edges }) {
  const seen = new Set();
  /** @type {string[]} */
  const order = [];
  /** @param {string} id */
  function visit(id) {
    if (seen.has(id)) return;
    seen.add(id);
    for (const edge of edges.filter((it) => it.from === id).reverse()) visit(edge.to);
    order.unshift(id);
  }
  for (const node of nodes) visit(node.id);
  return order;
}

/**
 * Gives each node its top left corner, and each edge an SVG path.
 * @param {{nodes: GraphNode[], edges: GraphEdge[]}} graph
 */
export function layOut(graph) {
  /** @type {Slot[][]} */
  const rows = [];
  /** @type {(row: number, width: number) => Slot} */
  const addSlot = (row, width) => {
    const slot = { row, width, x: 0, above: [] };
    (rows[row] ??= []).push(slot);
    return slot;
  };
  /** @type {Record<string, Slot>} */
  const slots = Object.create(null);
  for (const id of sorted(graph)) {
    const rowsAbove = graph.edges.filter((edge) => edge.to === id).map((edge) => slots[edge.from]?.row ?? -1);
    slots[id] = addSlot(Math.max(-1, ...rowsAbove) + 1, NODE_WIDTH);
  }

  const chains = graph.edges.map(({ from, to }) => {
    const [top, bottom] = [slots[from], slots[to]].sort((a, b) => a.row - b.row);
    if (top === bottom) return [top];
    const chain = [top];
    for (let row = top.row + 1; row < bottom.row; row++) chain.push(addSlot(row, 0));
    chain.push(bottom);
    chain.slice(1).forEach((slot, index) => slot.above.push(chain[index]));
    return top === slots[from] ? chain : chain.reverse();
  });

  const widthOf = (/** @type {Slot[]} */ row) => row.reduce((sum, slot) => sum + slot.width + GAP, GAP);
  const width = Math.max(...rows.map(widthOf)) + 2 * GAP;
  const pull = (/** @type {Slot} */ slot) => slot.above.reduce((sum, it) => sum + it.x / slot.above.length, 0);
  for (const row of rows) {
    let left = (width - widthOf(row)) / 2 + GAP;
    for (const slot of row.sort((a, b) => pull(a) - pull(b))) {
      slot.x = left + slot.width / 2;
      left += slot.width + GAP;
    }
  }

  return {
    width,
    height: (rows.length - 1) * ROW_HEIGHT + NODE_HEIGHT,
    nodes: graph.nodes
      .map((node) => ({ ...node, x: slots[node.id].x - NODE_WIDTH / 2, y: slots[node.id].row * ROW_HEIGHT }))
      .sort((a, b) => a.y - b.y || a.x - b.x),
    edges: graph.edges.map((edge, index) => ({ ...edge, path: pathThrough(chains[index]) })),
  };
}

/** @param {Slot[]} chain */
function pathThrough(chain) {
  const [first, ...rest] = chain;
  if (rest.length === 0) return `M${first.x + NODE_WIDTH / 2},${first.row * ROW_HEIGHT + 14} c28,-8 28,32 0,24`;
  const goesUp = rest[0].row < first.row;
  // An arrow back is moved aside, or it would lie on the arrow forward.
  const xOf = (/** @type {Slot} */ slot) => slot.x + (goesUp ? slot.width / 3 : 0);
  const curves = rest.map((slot, index) => {
    const before = chain[index];
    const start = before.row * ROW_HEIGHT + (goesUp ? 0 : NODE_HEIGHT);
    const end = slot.row * ROW_HEIGHT + (goesUp ? NODE_HEIGHT : 0);
    const middle = (start + end) / 2;
    return `${index === 0 ? "M" : "L"}${xOf(before)},${start} C${xOf(before)},${middle} ${xOf(slot)},${middle} ${xOf(slot)},${end}`;
  });
  return curves.join(" ");
}
